"""A block is a part of the posterior that is sampled by itself. This builds its likelihood.

A source that is too loud ever to vanish is a *member* of a fixed-dimension block, with the others
whose errors overlap its own, and has a reduced-order likelihood. Fainter ones are born and die
anywhere in the prior, in the one trans-dimensional block, on the multirate likelihood of the data
less the loud ones' best fits. The audit measures what this leaves out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hpcmbh.errors import InputError
from hpcmbh.likelihood.coarse import rule_for
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.model import Member, Model, source_at, symmetries
from hpcmbh.likelihood.reduced_order import ReducedBasis, RoqWeights
from hpcmbh.noise.model import Noise
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.observation import Observation
from hpcmbh.pipeline.segments import Residual, Segment, multirate
from hpcmbh.pipeline.training import BASIS_TOLERANCE, is_curved, train
from hpcmbh.sampling.target import Amplitudes, UnknownLevel
from hpcmbh.seeds import generator

LOUD_SNR = 9.5
"""Above this, ln L is some 10 over the usual threshold, and the odds of dying are under 1e-3."""
_HIGHEST_FLOOR = 8.0  # in SNR; a higher one would cut into the posteriors of detected sources
_NEGLIGIBLE_POWER = 1e-5
_MANY_NODES = 36  # a single peak takes fewer
_SHARE_DRAWS, _ORIENTATIONS = 150, 16  # these give a share of a half to 5%


class Jumps(NamedTuple):
    """A kind's range of ``counts`` in a block, and ln of its prior's share above the floor."""

    counts: tuple[int, int]
    log_share: float = 0.0


@dataclass(frozen=True)
class Block:
    """The ``members`` among the ``loud`` sources, and faint ones of the kinds that have ``jumps``.

    Its groups are the members, and then those kinds. ``fineness`` divides the tolerance of the
    members' bases, and ``training`` has more rows for each to be trained on.
    """

    loud: Sequence[Source]
    noise: Noise
    members: Sequence[int]
    jumps: Mapping[str, Jumps] = field(default_factory=dict)
    fineness: float = 1.0
    training: Sequence[np.ndarray] = ()

    @property
    def kinds(self) -> list[str]:
        """The kind of each group."""
        return [self.loud[index].waveform.kind for index in self.members] + list(self.jumps)

    def product(self, observation: Observation) -> InnerProduct:
        """Return the inner product for this block's month, if it has only one."""
        near = [] if self.jumps else [self.loud[index] for index in self.members]
        return observation.product(self.noise, near)


class Roq(NamedTuple):
    """A member's likelihood, and rows at its ``modes`` and for chains' ``starts``.

    ``couplings`` are with each earlier member. A wide posterior also has ``seeds`` from all over
    it, and one with fringes has draws from their `envelope`.
    """

    weights: RoqWeights
    couplings: list[np.ndarray]
    modes: np.ndarray
    starts: np.ndarray
    seeds: np.ndarray
    envelope: np.ndarray


def snr_floor(observation: Observation, kind: str) -> float:
    """Return the SNR below which the sampler's prior has no sources of a kind."""
    return min(observation.job.sources.of(kind).min_snr, _HIGHEST_FLOOR)


def log_share_above_floor(observation: Observation, kind: str, noise: Noise) -> float:
    """Return ln of the prior's share above the floor in SNR, which normalises what is left."""
    prior, product, floor = (
        observation.priors[kind],
        observation.product(noise),
        snr_floor(observation, kind),
    )
    grid, rng, snrs = product.grid, generator(0, "floor"), []
    for position in prior.draw(rng, _SHARE_DRAWS):
        cosines, turns = rng.uniform(-1, 1, (_ORIENTATIONS, 1)), rng.random((_ORIENTATIONS, 2))
        psi, azimuth = 2 * np.pi * turns.T[..., None]
        circular = (1 + cosines * [1, -1]) ** 2 / 4 * np.exp(2j * (azimuth + psi * [1, -1]))
        positions = np.tile(position, (_ORIENTATIONS, 1))
        rule = rule_for(product, prior.source(position, np.ones(4), 0.0), 48)
        sources = prior.source(positions, circular.view(float), azimuth[:, 0])
        snrs.append(np.sqrt(np.maximum(rule.power(rule.values(grid, sources)), 0)))
    # The SNR is in proportion to the scale, whose prior is uniform in it or in its inverse.
    (low, high), snr = prior.ranges[prior.waveform.scale_name], np.maximum(snrs, 1e-100)
    by_distance = prior.waveform.scale_name == "luminosity_distance"
    above = snr / floor - low if by_distance else high - floor / snr
    if not (share := np.clip(above / (high - low), 0, 1).mean()):
        raise InputError(
            f"no source in the prior reaches an SNR of {floor:g}; lower sources.{kind}.min_snr, or "
            f"widen sources.{kind}.prior.{prior.waveform.scale_name}"
        )
    return float(np.log(share))


def build_roqs(observation: Observation, block: Block) -> list[Roq]:
    """Return each member's reduced-order quadrature."""
    product, bases, roqs = block.product(observation), list[ReducedBasis](), []
    for place, index in enumerate(block.members):
        source, rng = block.loud[index], generator(observation.job.seed, f"basis/{index}")
        prior, kind = observation.priors[source.waveform.kind], source.waveform.kind
        lessons = block.training[place : place + 1]
        rows, modes, starts, seeds, fringed, is_fringed = train(
            product, prior, source, lessons, block.fineness, rng
        )
        # The posterior would lie wherever the source is faintest or loudest, which no basis covers.
        name = source.waveform.scale_name
        if not len(starts) or not (observation.scale_widens(kind) or prior.allows_scale(source)):
            raise InputError(
                f"a source was found at {name} {source.parameters()[name]:.3g}, outside the prior; "
                f"widen sources.{kind}.prior.{name}"
            )
        tolerance = BASIS_TOLERANCE / block.fineness
        basis = ReducedBasis(product, prior, source, source_at(prior, rows), tolerance)
        weights, couplings = basis.weights(observation.residual(block.loud)), basis.couplings(bases)
        if not (is_fringed or is_curved(prior, source) or len(basis.nodes[0]) > _MANY_NODES):
            seeds = seeds[:0]
        roqs.append(Roq(weights, couplings, modes, starts, seeds, fringed))
        bases.append(basis)
    return roqs


def block_model(observation: Observation, block: Block, roqs: Sequence[Roq]) -> Model:
    """Return a block's target for the sampler."""

    def build() -> Model:
        product, members, facts = block.product(observation), [], dict[str, Any]()
        maximised = observation.job.sample.method == "maximised"
        if maximised:
            facts["amplitudes"] = Amplitudes.MAXIMISE_TWO
        for kind, roq in zip(block.kinds, roqs, strict=False):
            prior = observation.priors[kind]
            twins = symmetries(product, prior, [source_at(prior, row) for row in roq.modes[:2]])
            members.append(
                Member.reduced_order(product, prior, roq.weights, symmetries=twins, **facts)
            )
        for kind, jumps in block.jumps.items():
            data = multirate(observation, Segment(kind), Residual(block.loud, block.noise))
            facts["count"], facts["log_share"] = jumps
            facts["held"] = sum(source.waveform.kind == kind for source in block.loud)
            facts["least_power"] = 0.0 if maximised else snr_floor(observation, kind) ** 2
            members.append(Member.multirate(data, data.prior, _NEGLIGIBLE_POWER, **facts))
        couplings = {(a, b): m for b, roq in enumerate(roqs) for a, m in enumerate(roq.couplings)}
        level = UnknownLevel()
        if observation.samples_level:
            residual = observation.residual(block.loud)
            level = UnknownLevel(product.noise_power, product(residual, residual))
        return Model(members, couplings, level)

    # A multirate likelihood is large, so only the latest is kept.
    return observation.keep("jumping model" if block.jumps else "model", block, build)
