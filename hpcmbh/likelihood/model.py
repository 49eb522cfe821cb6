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

from hpcmbh.compiled import jit, location, pointer
from hpcmbh.likelihood.coarse import Quadrature, coarse_quadrature, curvature
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.model_kernels import COARSE, MEMBER, MULTIRATE, REDUCED_ORDER, addresses
from hpcmbh.likelihood.multirate import Multirate
from hpcmbh.likelihood.quadrature import NEIGHBOUR_SIZE
from hpcmbh.likelihood.reduced_order import NODES, RoqWeights
from hpcmbh.physics.parameters import Source
from hpcmbh.priors.prior import Prior
from hpcmbh.sampling.target import (
    AMPLITUDES,
    LINEAR,
    OFFSET,
    POSITION,
    POWER,
    QUADRATIC_SIZE,
    SOURCE_SIZE,
    SQUARE,
    Amplitudes,
    Functions,
    Group,
    Target,
    UnknownLevel,
    call_evaluate,
    call_focus,
)


@jit
def _quadratics(
    f: Functions, group: int, positions: np.ndarray, others: np.ndarray, out: np.ndarray
) -> None:
    call_focus(f.focus, f.context, group, pointer(others, 0), len(others), -1)
    for row in range(len(positions)):
        position, quadratic = pointer(positions[row], 0), pointer(out[row], 0)
        call_evaluate(f.evaluate, f.context, group, position, quadratic)


def quadratics(
    target: Target, group: int, positions: np.ndarray, others: np.ndarray | None = None
) -> np.ndarray:
    """Return the quadratic at each row of positions, given some other sources."""
    out = np.empty((len(positions), QUADRATIC_SIZE))
    others = np.zeros((0, SOURCE_SIZE)) if others is None else np.ascontiguousarray(others)
    _quadratics(target.functions, group, np.ascontiguousarray(positions), others, out)
    return out


def log_likelihoods(target: Target, rows: np.ndarray) -> np.ndarray:
    """Return the ln L of each row by itself, as a source of the first group."""
    values, a = quadratics(target, 0, rows[:, POSITION:AMPLITUDES]), rows[:, AMPLITUDES:POWER]
    pulls = (
        values[:, LINEAR:SQUARE]
        - np.einsum("kij,kj->ki", values[:, SQUARE:OFFSET].reshape(-1, 4, 4), a) / 2
    )
    return np.asarray(values[:, OFFSET] + np.einsum("ki,ki->k", pulls, a))


def source_at(prior: Prior, rows: np.ndarray) -> Source:
    """Return the physical source in one of the sampler's rows, or many."""
    return prior.source(rows[..., POSITION:AMPLITUDES], rows[..., AMPLITUDES:POWER])


class Member:
    """One group of a model. ``facts`` are any of Group's fields that differ from the defaults."""

    def __init__(
        self,
        product: InnerProduct,
        prior: Prior,
        role: int,
        rule: Quadrature | None,
        **facts: object,
    ) -> None:
        self.record = np.zeros((), MEMBER)
        self.record["role"], self.record["prior"] = role, prior.record[0]
        self.record["bounds"] = [[-np.inf], [np.inf]]
        self._arrays: list[object] = []
        by_distance = prior.waveform.scale_name == "luminosity_distance"
        usual = Group(
            count=(1, 1),
            widths=prior.widths,
            periods=prior.periods,
            amplitudes=Amplitudes.UNIFORM_DISTANCE if by_distance else Amplitudes.UNIFORM_SCALE,
            scale=prior.scale,
            curvature=lambda row: curvature(
                product, prior, row[POSITION:], row[AMPLITUDES:POWER], rule
            ),
            symmetries=prior.sky_modes,
        )
        self.group = dataclasses.replace(usual, **facts)  # type: ignore[arg-type]

    def hold(self, array: np.ndarray) -> int:
        """Keep an array alive for as long as this member, and return its address."""
        array = np.ascontiguousarray(array, float)
        self._arrays.append(array)
        return location(array)

    @classmethod
    def multirate(cls, data: Multirate, negligible: float, **facts: object) -> Member:
        """Make a group that roams the prior. Signals may lose a ``negligible`` share of power."""
        member = cls(data.product, data.prior, MULTIRATE, None, **facts)
        member._arrays.append(data)
        member.record["tiling"] = data.tiling[0]
        member.record["tiling"]["negligible"] = negligible
        member.record["neighbours"] = member.hold(np.zeros((member.group.count[1], NEIGHBOUR_SIZE)))
        return member

    @classmethod
    def coarse(
        cls,
        product: InnerProduct,
        prior: Prior,
        rule: Quadrature,
        data: np.ndarray,
        **facts: object,
    ) -> Member:
        """Make a source on a quadrature, with (d|h) = Re sum(data h) over it and the channels."""
        member = cls(product, prior, COARSE, rule, **facts)
        rows = [*rule, data[0].real, data[0].imag, data[-1].real, data[-1].imag]
        member.record["rule"] = member.hold(np.array(rows))
        member.record["rule_size"] = len(rule.points)
        return member

    @classmethod
    def zero_noise(
        cls, product: InnerProduct, prior: Prior, signal: Source, **facts: object
    ) -> Member:
        """Make a source whose ln L is minus half its squared distance from ``signal``."""
        rule, grid = coarse_quadrature(product, signal, 128, margin=8), product.grid
        values = signal.analytic(grid.settings, rule.points, grid.channels)
        member = cls.coarse(product, prior, rule, rule.weights * values.conj(), **facts)
        member.record["offset"] = -np.sum(rule.weights * abs(values) ** 2) / 2
        return member

    @classmethod
    def reduced_order(
        cls, product: InnerProduct, prior: Prior, roq: RoqWeights, **facts: object
    ) -> Member:
        """Make a source that stays near a reference."""
        member, record = cls(product, prior, REDUCED_ORDER, None, **facts), np.zeros((), NODES)
        spare = len(roq.factor) % 4
        size = len(roq.factor) + spare
        factor = np.pad(roq.factor, (0, spare))
        whitened = roq.centre @ roq.factor.T

        def by_column(rows: np.ndarray) -> int:
            return member.hold(np.pad(rows.T, ((0, spare), (0, 4 - len(rows)))))

        record["count"], record["size"] = len(roq.nodes), size
        record["points"], record["linear"] = (
            member.hold(roq.nodes),
            member.hold(np.zeros(4 * size)),
        )
        record["factor"] = member.hold(factor.reshape(-1, 4, size).transpose(0, 2, 1))
        record["values"], record["mapped"] = (member.hold(np.zeros(8 * size)) for _ in range(2))
        member.record["nodes"], member.record["centre_power"] = (record, np.sum(whitened**2))
        member.record["bounds"][:, : prior.dimension] = roq.bounds
        member.record["alone"] = by_column(roq.pull + whitened @ roq.factor)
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
            matrix = np.pad(matrix, [(0, size % 4) for size in matrix.shape])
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
