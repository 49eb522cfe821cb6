"""The kernel of the reduced-order likelihood: N and M from each harmonic's values at its nodes."""

import numpy as np

from hpcmbh.compiled import Pointer, Struct, doubles, internal, pointer, sum_outer
from hpcmbh.harmonics import MAX_HARMONICS
from hpcmbh.physics.waveform import BASIS, CHUNK, COEFFICIENT_COUNT, evaluate_chunk
from hpcmbh.sampling.target import LINEAR, SQUARE, cross_block, own_quadratic

NODES = np.dtype(
    [
        *((name, "i8") for name in ("size", "points", "upper", "linear", "values", "mapped")),
        ("edges", "i8", MAX_HARMONICS + 1),
    ]
)
"""A node has two of the ``size`` rows, and ``edges`` are where each harmonic's begin. ``upper`` is
half of G, as [block of four rows][column][row]. ``linear`` is [row][channel, padded to four]."""


@internal
def fill_values(prior: Struct, coefficients: Pointer, nodes: Struct, work: Pointer) -> None:
    """Fill ``nodes.values``: v for each of the four unit amplitudes, in each of two channels."""
    for harmonic in range(prior.harmonics):
        own, stop = (
            pointer(coefficients, COEFFICIENT_COUNT * harmonic),
            nodes.edges[harmonic + 1] // 2,
        )
        for first in range(nodes.edges[harmonic] // 2, stop, CHUNK):
            count, points = min(CHUNK, stop - first), pointer(doubles(nodes.points), first)
            evaluate_chunk(prior.evaluate[harmonic], own, points, count, work)
            for j in range(count):
                target = pointer(doubles(nodes.values), 16 * (first + j))
                for k in range(4):
                    at = BASIS + 2 * k * CHUNK + j
                    target[2 * k], target[2 * k + 1] = work[at], -work[at + CHUNK]
                    target[8 + 2 * k], target[9 + 2 * k] = work[at + CHUNK], work[at]


@internal
def sum_nodes(
    prior: Struct, coefficients: Pointer, nodes: Struct, work: Pointer, out: Pointer
) -> None:
    """Add a signal's N and M on the nodes to a zeroed quadratic."""
    fill_values(prior, coefficients, nodes, work)
    edges, values, mapped = nodes.edges, doubles(nodes.values), doubles(nodes.mapped)
    for later in range(prior.harmonics):
        first, stop, own = edges[later], edges[later + 1], own_quadratic(out, later)
        linear = pointer(doubles(nodes.linear), 4 * first)
        sum_outer(linear, 4, pointer(values, 8 * first), stop - first, work)
        for channel in range(prior.channels):
            for i in range(4):
                own[LINEAR + i] += work[12 * channel + i]
        for row in range(0, stop, 4):
            column = max(row, first)
            block = pointer(doubles(nodes.upper), row * nodes.size + 4 * column)
            sum_outer(
                block, 4, pointer(values, 8 * column), stop - column, pointer(mapped, 8 * row)
            )
        for earlier in range(later + 1):
            row, block = edges[earlier], cross_block(out, prior.harmonics, earlier, later)
            for channel in range(prior.channels):
                left, count = pointer(values, 8 * row + 4 * channel), edges[earlier + 1] - row
                sum_outer(left, 8, pointer(mapped, 8 * row), count, work)
                half = pointer(work, 4 * channel)
                for i in range(4):
                    for j in range(4):
                        if earlier < later:
                            block[4 * i + j] += half[8 * i + j]
                        else:
                            own[SQUARE + 4 * i + j] += half[8 * i + j] + half[8 * j + i]
