"""LISA's sources as a target for the sampler: each group's prior and fast likelihood.

A group has one of three likelihoods. On the *multirate* one, its sources roam the whole prior. On
the *reduced-order* one, a single source stays near its reference. That reference is already
subtracted from the data, so a state that lacks the source counts as having it. The *coarse* one
sums over a few points, either heterodyned data or one zero-noise signal. It climbs and maps a
posterior cheaply before there is a reduced basis.
"""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from hpcmbh.compiled import location
from hpcmbh.likelihood.coarse import Rule, curvature, fringe_step, rule_for
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.model_kernels import COARSE, MEMBER, MULTIRATE, REDUCED_ORDER, addresses
from hpcmbh.likelihood.multirate import Multirate
from hpcmbh.likelihood.nodes import NODES
from hpcmbh.likelihood.quadrature import NEIGHBOUR_SIZE
from hpcmbh.likelihood.reduced_order import RoqWeights
from hpcmbh.physics.parameters import Source
from hpcmbh.priors.prior import Prior
from hpcmbh.sampling.target import (
    AMPLITUDES,
    AZIMUTH,
    POSITION,
    POWER,
    SOURCE_SIZE,
    Amplitudes,
    Functions,
    Group,
    Target,
    UnknownLevel,
    quadratic_size,
)

# A signal's distance from another needs no more points than the first. Each point of one with
# harmonics costs six times as much, and the second still finds its modes and their extents.
_ZERO_NOISE_POINTS = 128, 40


def source_at(prior: Prior, rows: np.ndarray) -> Source:
    """Return the physical source in one of the sampler's rows, or many."""
    position, amplitudes = rows[..., POSITION:AMPLITUDES], rows[..., AMPLITUDES:POWER]
    return prior.source(position, amplitudes, rows[..., AZIMUTH][()])


def row_of(prior: Prior, source: Source) -> np.ndarray:
    """Undo `source_at` for one source. The row's group and power are left at zero."""
    row = np.zeros(SOURCE_SIZE)
    row[POSITION : POSITION + prior.dimension] = prior.position(source.shape)
    row[AMPLITUDES:POWER], row[AZIMUTH] = source.amplitudes, source.azimuth or 0.0
    return row


def symmetries(product: InnerProduct, prior: Prior, sources: Sequence[Source]) -> np.ndarray:
    """Return a `Group`'s jumps: to the other sky modes, and along two of some sources' fringes."""
    steps = [fringe_step(product, prior, own) for own in sources[:2] if own.azimuth is not None]
    hops = [(np.ones(prior.dimension), n * step) for step in steps for n in (-2, -1, 1, 2)]
    return np.concatenate([prior.sky_modes, np.reshape(hops, (-1, 2, prior.dimension))])


class Member:
    """One group of a model. ``facts`` are any of Group's fields that differ from the defaults."""

    def __init__(
        self, product: InnerProduct, prior: Prior, role: int, rule: Rule | None, **facts: object
    ) -> None:
        self.record = np.zeros((), MEMBER)
        self.record["role"], self.record["prior"] = role, prior.record[0]
        self.record["bounds"] = [[-np.inf], [np.inf]]
        weights, self._arrays = prior.waveform.weights, list[object]()
        self.record["quadratic_size"] = quadratic_size(len(weights))
        self.record["table"][: weights.size] = weights.ravel()
        by_distance = prior.waveform.scale_name == "luminosity_distance"
        usual = Group(
            count=(1, 1),
            widths=prior.widths,
            periods=prior.periods,
            amplitudes=Amplitudes.UNIFORM_DISTANCE if by_distance else Amplitudes.UNIFORM_SCALE,
            scale=prior.scale,
            curvature=lambda row: curvature(
                product, prior, row[POSITION:], row[AMPLITUDES:POWER], row[AZIMUTH], rule
            ),
            symmetries=prior.sky_modes,
            weights=weights,
        )
        self.group = dataclasses.replace(usual, **facts)  # type: ignore[arg-type]

    def hold(self, array: np.ndarray) -> int:
        """Keep an array alive for as long as this member, and return its address."""
        array = np.ascontiguousarray(array, float)
        self._arrays.append(array)
        return location(array)

    @classmethod
    def multirate(cls, data: Multirate, prior: Prior, negligible: float, **facts: object) -> Member:
        """Make a group that roams the prior. Signals may lose a ``negligible`` share of power."""
        member = cls(data.product, prior, MULTIRATE, None, **facts)
        member._arrays.append(data)
        member.record["tiling"] = data.tiling[0]
        member.record["tiling"]["negligible"] = negligible
        room = member.group.count[1] * len(prior.waveform.parts)
        member.record["neighbours"] = member.hold(np.zeros((room, NEIGHBOUR_SIZE)))
        return member

    @classmethod
    def coarse(
        cls, product: InnerProduct, prior: Prior, rule: Rule, data: np.ndarray, **facts: object
    ) -> Member:
        """Make a source on a rule, with (d|h) = Re sum(data h) by harmonic, channel and point."""
        member = cls(product, prior, COARSE, rule, **facts)
        rows = [rule.points]
        for k, own in enumerate(data):
            rows += [rule.weights[k, k], own[0].real, own[0].imag, own[-1].real, own[-1].imag]
            rows += list(rule.weights[k, :k])
        member.record["rule"] = member.hold(np.array(rows))
        member.record["rule_size"] = len(rule.points)
        return member

    @classmethod
    def zero_noise(
        cls, product: InnerProduct, prior: Prior, signal: Source, **facts: object
    ) -> Member:
        """Make a source whose ln L is minus half its squared distance from ``signal``."""
        rule = rule_for(product, signal, _ZERO_NOISE_POINTS[signal.azimuth is not None], margin=8)
        values = rule.values(product.grid, signal)
        facts["symmetries"] = symmetries(product, prior, [signal] * 2)
        member = cls.coarse(product, prior, rule, rule.weighted(values).conj(), **facts)
        member.record["offset"] = -rule.power(values) / 2
        return member

    @classmethod
    def reduced_order(
        cls, product: InnerProduct, prior: Prior, roq: RoqWeights, **facts: object
    ) -> Member:
        """Make a source that stays near a reference."""
        member, record = cls(product, prior, REDUCED_ORDER, None, **facts), np.zeros((), NODES)
        size, edges = len(roq.gram), 2 * np.cumsum([0, *roq.counts])
        # G is this, which is upper triangular in blocks of four, plus its transpose.
        blocks = np.arange(size) // 4
        upper = roq.gram * np.heaviside(blocks - blocks[:, None], 0.5)

        def by_column(rows: np.ndarray) -> int:
            return member.hold(np.pad(rows.T, ((0, 0), (0, 4 - len(rows)))))

        record["size"], record["edges"][: len(edges)] = size, edges
        record["points"] = member.hold(roq.nodes)
        record["upper"] = member.hold(upper.reshape(-1, 4, size).transpose(0, 2, 1))
        for name, columns in ("linear", 4), ("values", 8), ("mapped", 8):
            record[name] = member.hold(np.zeros(columns * size))
        pulled = roq.centre @ roq.gram
        member.record["nodes"], member.record["centre_power"] = record, np.sum(pulled * roq.centre)
        member.record["bounds"][:, : prior.dimension] = roq.bounds
        member.record["alone"] = by_column(roq.pull + pulled)
        member.record["centre"] = by_column(roq.centre)
        member.record["change"] = member.hold(np.zeros(2 * size))
        return member


class Model(Target):
    """A target made of members. ``couplings[a, b]`` is from `ReducedBasis.couplings`."""

    def __init__(
        self,
        members: Sequence[Member],
        couplings: Mapping[tuple[int, int], np.ndarray] | None = None,
        noise: UnknownLevel | None = None,
    ) -> None:
        # Addresses are below 2^53, so a table of doubles holds them exactly.
        table = np.zeros((len(members), len(members)))
        for (first, second), matrix in (couplings or {}).items():
            table[first, second] = members[first].hold(matrix)
            table[second, first] = members[first].hold(matrix.T)
        records = np.array([member.record for member in members])
        records["couplings"] = [location(row) for row in table]
        functions = Functions(*addresses(), location(records))
        groups = tuple(member.group for member in members)
        super().__init__(functions, groups, noise or UnknownLevel(), (members, records, table))

    def cut_at(self, frequency: float) -> None:
        """Stop every multirate template at this frequency, as frequency annealing does."""
        self.owner[1]["tiling"]["cut"] = frequency  # type: ignore[index]
