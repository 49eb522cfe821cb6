"""LISA's sources as a target for the sampler: each group's prior and fast likelihood.

A group is one of three things. A *free* group's sources roam the whole prior on tiles. An
*anchored* source stays near its reference, on nodes; its reference is already subtracted from the
data, so an anchored source that a state lacks counts as being there. A *mimic* is compared with
one noise-free signal on a sparse rule, which maps the posterior cheaply before nodes exist.
"""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from hpcmbh.compiled import jit, location, pointer
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.model_kernels import ANCHORED, FREE, MEMBER, MIMIC, addresses
from hpcmbh.likelihood.nodes import NODES, Patch
from hpcmbh.likelihood.quadrature import NEIGHBOUR_SIZE
from hpcmbh.likelihood.space import Space
from hpcmbh.likelihood.sparse import curvature, sparse_rule
from hpcmbh.likelihood.tiles import Tiles
from hpcmbh.physics.parameters import Source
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
    Noise,
    Target,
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


def source_at(space: Space, rows: np.ndarray) -> Source:
    """Return the physical source in one of the sampler's rows, or many."""
    return space.source(rows[..., POSITION:AMPLITUDES], rows[..., AMPLITUDES:POWER])


class Member:
    """One group of a model. ``facts`` are any of Group's fields that differ from the defaults."""

    def __init__(self, product: InnerProduct, space: Space, role: int, **facts: object) -> None:
        self.record = np.zeros((), MEMBER)
        self.record["role"], self.record["space"] = role, space.record[0]
        self.record["bounds"] = [[-np.inf], [np.inf]]
        self._arrays: list[object] = []
        by_distance = space.waveform.scale_name == "luminosity_distance"
        usual = Group(
            count=(1, 1),
            widths=space.widths,
            periods=space.periods,
            amplitudes=Amplitudes.UNIFORM_DISTANCE if by_distance else Amplitudes.UNIFORM_SCALE,
            scale=space.scale,
            curvature=lambda row: curvature(product, space, row[POSITION:], row[AMPLITUDES:POWER]),
            symmetries=space.sky_modes,
        )
        self.group = dataclasses.replace(usual, **facts)  # type: ignore[arg-type]

    def hold(self, array: np.ndarray) -> int:
        """Keep an array alive for as long as this member, and return its address."""
        array = np.ascontiguousarray(array, float)
        self._arrays.append(array)
        return location(array)

    @classmethod
    def free(cls, tiles: Tiles, negligible: float, **facts: object) -> "Member":
        """Make a group on tiles. Signals may lose the fraction ``negligible`` of their power."""
        member = cls(tiles.product, tiles.space, FREE, **facts)
        member._arrays.append(tiles)
        member.record["tiling"] = tiles.record[0]
        member.record["tiling"]["negligible"] = negligible
        member.record["neighbours"] = member.hold(np.zeros((member.group.count[1], NEIGHBOUR_SIZE)))
        return member

    @classmethod
    def mimic(
        cls, product: InnerProduct, space: Space, signal: Source, **facts: object
    ) -> "Member":
        """Make a source whose ln L is minus half its squared distance from ``signal``."""
        member, grid = cls(product, space, MIMIC, **facts), product.grid
        points, weights = sparse_rule(product, signal, 192, margin=8)
        values = signal.analytic(grid.settings, points, 2)
        data = weights * values.conj()
        rows = [points, weights, data[0].real, data[0].imag, data[1].real, data[1].imag]
        member.record["rule"], member.record["rule_size"] = (
            member.hold(np.array(rows)),
            len(points),
        )
        member.record["offset"] = -np.sum((data * values)[: grid.channels].real) / 2
        return member

    @classmethod
    def anchored(
        cls, product: InnerProduct, space: Space, patch: Patch, **facts: object
    ) -> "Member":
        """Make a source on nodes."""
        member, record = cls(product, space, ANCHORED, **facts), np.zeros((), NODES)
        spare = len(patch.factor) % 4
        size = len(patch.factor) + spare
        factor = np.pad(patch.factor, (0, spare))
        whitened = patch.centre @ patch.factor.T

        def by_column(rows: np.ndarray) -> int:
            return member.hold(np.pad(rows.T, ((0, spare), (0, 4 - len(rows)))))

        record["count"], record["size"] = len(patch.nodes), size
        record["points"], record["linear"] = (
            member.hold(patch.nodes),
            member.hold(np.zeros(4 * size)),
        )
        record["factor"] = member.hold(factor.reshape(-1, 4, size).transpose(0, 2, 1))
        record["values"], record["mapped"] = (member.hold(np.zeros(8 * size)) for _ in range(2))
        member.record["nodes"], member.record["centre_power"] = (record, np.sum(whitened**2))
        member.record["bounds"][:, : space.dimension] = patch.bounds
        member.record["alone"] = by_column(patch.pull + whitened @ patch.factor)
        member.record["centre"] = by_column(patch.centre)
        member.record["change"] = member.hold(np.zeros(2 * size))
        return member


class Model(Target):
    """A target made of members. ``couplings[a, b]`` is from `Interpolant.couplings`."""

    def __init__(
        self,
        members: Sequence[Member],
        couplings: Mapping[tuple[int, int], np.ndarray] | None = None,
        noise: Noise | None = None,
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
        super().__init__(functions, groups, noise or Noise(), (members, records, table))

    def cut_at(self, frequency: float) -> None:
        """Stop every free source's template at this frequency, as frequency annealing does."""
        self.owner[1]["tiling"]["cut"] = frequency  # type: ignore[index]
