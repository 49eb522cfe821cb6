"""Split the posterior into blocks that can be sampled apart, and build each one's target.

A source loud enough never to vanish is *anchored*: it is sampled on nodes, in one block with the
anchored sources whose errors overlap its own. All fainter sources are *free*: they are born and
die anywhere in the prior, in the data less the anchored sources' best fits. What this leaves out
is measured afterwards against the exact likelihood.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hpcmbh.errors import InputError
from hpcmbh.inference.observation import Observation, Stretch
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.model import Member, Model, source_at
from hpcmbh.likelihood.nodes import Interpolant, Patch
from hpcmbh.likelihood.tiles import Tiles
from hpcmbh.physics.parameters import Source
from hpcmbh.sampling.target import POWER, Amplitudes, Noise
from hpcmbh.search.modes import envelope, find_modes, plateau, training_set
from hpcmbh.search.polish import LEAST_HEAT, LEAST_SLACK
from hpcmbh.seeds import generator

ANCHOR_SNR = 12.0
"""Above this, ln L exceeds any prior's Occam penalty by some 30, so a source never dies."""
NODE_TOLERANCE = 0.01
_NEGLIGIBLE_POWER, _STARTS, _ENVELOPE_DRAWS = 1e-5, 64, 1000
# A fainter source may have a `plateau`. One that then needs so many nodes is `charted`.
_PLATEAU_SNR, _MANY_NODES = 100.0, 36


@dataclass(frozen=True)
class Block:
    """Some of the ``anchored`` sources (``members``), and free sources of some kinds.

    ``free`` maps each such kind to its range of counts, and ``guesses`` are where they may be.
    ``fineness`` and ``training`` (a member's rows) say how the nodes are to be refined.
    Its groups are the members, and then the free kinds.
    """

    anchored: Sequence[Source]
    members: Sequence[int]
    free: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    guesses: Sequence[Source] = ()
    fineness: float = 1.0
    training: Sequence[np.ndarray] = ()

    @property
    def kinds(self) -> list[str]:
        """The kind of each group."""
        return [self.anchored[index].waveform.kind for index in self.members] + list(self.free)

    def product(self, observation: Observation) -> InnerProduct:
        """Return the inner product of this block's season."""
        near = [] if self.free else [self.anchored[index] for index in self.members]
        return observation.product(self.anchored, near)

    def tiles(self, observation: Observation, kind: str) -> Tiles:
        """Return the tiles on which its free sources of one kind live."""
        return observation.tiles(Stretch(kind, (0, observation.stream.size)), self.anchored)

    @property
    def without_guesses(self) -> "Block":
        """The block as far as its target goes, so that a new guess makes no old work stale."""
        return replace(self, guesses=())


def _refuse_contradiction(observation: Observation, source: Source) -> None:
    """Refuse a fixed prior on the scale that a fit has left, since the data flatly contradict it.

    Its posterior would lie wherever the source is faintest or loudest, which no nodes cover.
    """
    name, kind = source.waveform.scale_name, source.waveform.kind
    fixed = name not in (observation.job.sources.of(kind).widen or ())
    if fixed and not observation.spaces[kind].allows_scale(source):
        raise InputError(
            f"a source was found at {name} {source.parameters()[name]:.3g}, far outside the "
            f"prior; widen sources.{kind}.prior.{name}"
        )


def build_nodes(observation: Observation, block: Block) -> dict[str, Any]:
    """Return each member's patch, modes and starting points, and the couplings between members.

    A member whose posterior is wide enough to be charted also has ``seeds`` for that, and one
    with fringes has draws from their `envelope`.
    """
    product, residual = block.product(observation), observation.residual(block.anchored)
    interpolants, patches = [], {}
    for place, index in enumerate(block.members):
        source = block.anchored[index]
        space = observation.spaces[source.waveform.kind]
        _refuse_contradiction(observation, source)
        rng = generator(observation.job.seed, f"nodes/{index}")
        modes, losses = find_modes(product, space, source, LEAST_SLACK, rng)
        modes = modes[losses < LEAST_SLACK]
        rows = training_set(product, space, modes, LEAST_HEAT, None, rng)
        starts = rows[len(modes) :][space.allows_scale(source_at(space, rows[len(modes) :]))]
        fringed = envelope(product, space, source, modes, rng)
        rows = np.vstack([rows, fringed, *block.training[place : place + 1]])
        if wide := modes[0, POWER] < _PLATEAU_SNR**2 or any(map(len, block.training[place:][:1])):
            rows = np.vstack([rows, spread := plateau(product, space, source, rows, rng)])
        tolerance = NODE_TOLERANCE / block.fineness
        interpolants.append(Interpolant(product, space, source, source_at(space, rows), tolerance))
        wide = wide and len(interpolants[-1].nodes) > _MANY_NODES
        patches[str(place)] = {
            "patch": interpolants[-1].patch(residual)._asdict(),
            "modes": modes,
            "envelope": fringed[:_ENVELOPE_DRAWS],
            "starts": rng.permutation(starts)[:_STARTS],
            "seeds": np.vstack([modes, rng.permutation(spread)[:_STARTS]]) if wide else modes[:0],
        }
    couplings = {
        f"{a},{b}": matrix
        for b, later in enumerate(interpolants)
        for a, matrix in enumerate(later.couplings(interpolants[:b]))
    }
    return {"patches": patches, "couplings": couplings}


def _free_member(observation: Observation, block: Block, kind: str, **facts: Any) -> Member:
    tiles = block.tiles(observation, kind)
    held = sum(source.waveform.kind == kind for source in block.anchored)
    return Member.free(tiles, _NEGLIGIBLE_POWER, count=block.free[kind], held=held, **facts)


def block_model(observation: Observation, block: Block, nodes: Mapping[str, Any]) -> Model:
    """Return a block's target, given what `build_nodes` made of it."""

    def build() -> Model:
        product, members, facts = block.product(observation), [], {}
        if observation.job.sample.method == "maximised":
            facts["amplitudes"] = Amplitudes.MAXIMISE_TWO
        for kind, own in zip(block.kinds, nodes["patches"].values(), strict=False):
            patch, space = Patch(**own["patch"]), observation.spaces[kind]
            members.append(Member.anchored(product, space, patch, **facts))
        members += [_free_member(observation, block, kind, **facts) for kind in block.free]
        couplings = {
            (int(pair.split(",")[0]), int(pair.split(",")[1])): matrix
            for pair, matrix in nodes["couplings"].items()
        }
        noise = Noise()
        if observation.samples_level:
            residual = observation.residual(block.anchored)
            noise = Noise(product.noise_power, product(residual, residual))
        return Model(members, couplings, noise)

    # A model with free sources holds their tiles, so only the latest is kept.
    return observation.keep("free model" if block.free else "model", block.without_guesses, build)
