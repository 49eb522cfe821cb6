"""N and M on points that all of a source's harmonics share, with the products between those."""

import math
from typing import Any

import numpy as np

from hpcmbh.compiled import Pointer, Struct, doubles, inline, internal, pointer
from hpcmbh.elementary import exp
from hpcmbh.harmonics import MAX_HARMONICS
from hpcmbh.likelihood.quadrature import BUFFER_SIZE, WEIGHT, accumulate, complete, own_power
from hpcmbh.physics.waveform import (
    AXIS_END,
    BASIS,
    CHUNK,
    COEFFICIENT_COUNT,
    POINTS,
    TRACK,
    call_evaluate,
    evaluate_chunk,
)
from hpcmbh.sampling.target import cross_block, own_quadratic

# The work buffer goes on with each harmonic's track and basis, and then scratch space.
_KEPT_SIZE = 9 * CHUNK
_SPANS = BUFFER_SIZE + MAX_HARMONICS * _KEPT_SIZE
_CELLS = _SPANS + CHUNK
_SHARES = _CELLS + CHUNK
RULE_BUFFER_SIZE = _SHARES + MAX_HARMONICS
# A sum follows a beat of up to this many cycles between its points, and aliases one of a whole.
_RESOLVED = 0.35
# Harmonics cross at so many points, whose first steps in ln f resolve a ringdown three times over.
_CROSSING_POINTS, _FIRST_STEP = 64, 0.05


@inline
def coherence(cycles: Any) -> Any:
    """Fade the product of two harmonics that beat so fast between points that it sums to zero."""
    x = np.minimum(np.maximum(2 - np.abs(cycles) / _RESOLVED, 0.0), 1.0)
    return x * x * (3 - 2 * x)


@inline
def _kept(work: Pointer, harmonic: int) -> Pointer:
    return pointer(work, BUFFER_SIZE + _KEPT_SIZE * harmonic)


@internal
def _keep(work: Pointer, harmonic: int, count: int) -> None:
    for row in range(9):
        source, target = (
            pointer(work, TRACK + row * CHUNK),
            pointer(_kept(work, harmonic), row * CHUNK),
        )
        for j in range(count):
            target[j] = source[j]


@internal
def _add_cross(
    earlier: Pointer, later: Pointer, weights: Pointer, count: int, channels: int, block: Pointer
) -> None:
    """Add two harmonics' products to their block of M, given each one's basis rows."""
    for hand in range(2):
        right_real = right_imag = left_real = left_imag = 0.0
        for channel in range(channels):
            first = pointer(earlier, 4 * CHUNK * channel + 2 * CHUNK * hand)
            second = pointer(later, 4 * CHUNK * channel)
            for j in range(count):
                real, imag = weights[j] * first[j], weights[j] * first[CHUNK + j]
                right_real += real * second[j] + imag * second[CHUNK + j]
                right_imag += imag * second[j] - real * second[CHUNK + j]
                left_real += real * second[2 * CHUNK + j] + imag * second[3 * CHUNK + j]
                left_imag += imag * second[2 * CHUNK + j] - real * second[3 * CHUNK + j]
        for column, real, imag in ((0, right_real, right_imag), (2, left_real, left_imag)):
            corner = pointer(block, 8 * hand + column)
            corner[0], corner[1] = corner[0] + real, corner[1] + imag
            corner[4], corner[5] = corner[4] - imag, corner[5] + real


@internal
def sum_rule(
    prior: Struct, coefficients: Pointer, rule: Pointer, size: int, work: Pointer, out: Pointer
) -> None:
    """Add a signal's N and M on a fixed rule to a zeroed quadratic.

    The rule is a table whose first row has the points. Each harmonic then has a row of weights,
    four of data, and one of weights for its product with each earlier harmonic.
    """
    for first in range(0, size, CHUNK):
        count, row = min(CHUNK, size - first), pointer(rule, size + first)
        for k in range(prior.harmonics):
            own = pointer(coefficients, COEFFICIENT_COUNT * k)
            evaluate_chunk(prior.evaluate[k], own, pointer(rule, first), count, work)
            for target in range(WEIGHT, WEIGHT + 5 * CHUNK, CHUNK):
                for j in range(count):
                    work[target + j] = row[j]
                row = pointer(row, size)
            accumulate(work, count, prior.channels, own_quadratic(out, k))
            for earlier in range(k):
                basis = pointer(_kept(work, earlier), CHUNK)
                block = cross_block(out, prior.harmonics, earlier, k)
                _add_cross(basis, pointer(work, BASIS), row, count, prior.channels, block)
                row = pointer(row, size)
            if k + 1 < prior.harmonics:
                _keep(work, k, count)
    for k in range(prior.harmonics):
        complete(own_quadratic(out, k))


@internal
def _place_crossings(tiling: Struct, top: float, work: Pointer) -> None:
    """Set points from ``top`` down, ever further apart, with their spans and their 4 df / S."""
    depth, period = math.log(top / tiling.axis_low), tiling.rate[0]
    linear = min(_FIRST_STEP * _CROSSING_POINTS, depth)
    cumulative, high = doubles(tiling.cumulative), top
    for j in range(_CROSSING_POINTS):
        x = (j + 1) / _CROSSING_POINTS
        low = top * exp(-x * (linear + (depth - linear) * x**3))
        work[POINTS + j], work[_SPANS + j] = (low + high) / 2, high - low
        first, stop = int(low * period), int(high * period) + 1
        work[_CELLS + j] = (
            4 * (high - low) * (cumulative[stop] - cumulative[first]) / (stop - first)
        )
        high = low


@internal
def sum_crossings(
    prior: Struct, coefficients: Pointer, tiling: Struct, work: Pointer, out: Pointer
) -> None:
    """Add the products between harmonics, which no one tile holds, to a quadratic.

    They are of weight only where the harmonics' tracks meet: in the merger, or if m is the same.
    """
    top, count = min(coefficients[AXIS_END], tiling.axis_high), _CROSSING_POINTS
    if not top > tiling.axis_low:
        return
    _place_crossings(tiling, top, work)
    window, last, basis = doubles(tiling.table), tiling.table_size - 1.0, pointer(work, BASIS)
    for k in range(prior.harmonics):
        call_evaluate(prior.evaluate[k], pointer(coefficients, COEFFICIENT_COUNT * k), work, count)
        for j in range(count):
            place = (work[TRACK + j] - tiling.track_origin) * tiling.table_rate
            seen = window[int(place)] if 0 <= place <= last else 0.0
            work[WEIGHT + j] = math.sqrt(work[_CELLS + j] * seen)
        power = 1e-300
        for row in range(4 * prior.channels):
            for j in range(count):
                basis[CHUNK * row + j] *= work[WEIGHT + j]
                power += basis[CHUNK * row + j] ** 2
        # With more power here than on the tiles, M could give a signal a negative squared norm.
        work[_SHARES + k] = math.sqrt(min(own_power(own_quadratic(out, k)) / power, 1.0))
        for earlier in range(k):
            kept, block = _kept(work, earlier), cross_block(out, prior.harmonics, earlier, k)
            share = work[_SHARES + k] * work[_SHARES + earlier]
            for j in range(count):
                work[WEIGHT + j] = share * coherence(work[_SPANS + j] * (work[TRACK + j] - kept[j]))
            _add_cross(
                pointer(kept, CHUNK), basis, pointer(work, WEIGHT), count, prior.channels, block
            )
        _keep(work, k, count)
