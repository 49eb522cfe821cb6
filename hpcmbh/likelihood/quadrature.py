"""The F-statistic's N and M as weighted sums over points (Cornish & Porter, Eqs. 35 and 36).

N is the sum of ``data * B``, and M that of ``weight * B conj(B)``, which is the stationary-phase
approximation. The points come from tiles here, and from a fixed rule in `rules`.
"""

import math

import numpy as np

from hpcmbh.compiled import Pointer, Struct, doubles, inline, internal, pointer, singles
from hpcmbh.likelihood.tiling import INWARD_CYCLES, begin, next_piece, piece_samples, track_at
from hpcmbh.physics.waveform import (
    AXIS_END,
    BASIS,
    CHUNK,
    COEFFICIENT_COUNT,
    POINTS,
    TRACK,
    WORK_SIZE,
    call_evaluate,
    combined,
    evaluate_chunk,
)

# The work buffer goes on with a row of weights, four of data, another source's rows, and six sums.
WEIGHT = WORK_SIZE
_DATA = WEIGHT + CHUNK
_OTHER = _DATA + 4 * CHUNK
_BEATS = _OTHER + WORK_SIZE
BUFFER_SIZE = _BEATS + 8

NEIGHBOUR_SIZE = COEFFICIENT_COUNT + 4
"""Each harmonic of another source is given as its coefficients, then its amplitudes."""

_FEWEST_CROSSED = 2.5  # with fewer, as few as one sample may lie between the ramps
# A quadratic is N, and then M row by row.
_RIGHT, _LEFT, _MIXED_REAL, _MIXED_IMAG = 4, 14, 6, 7


@internal
def accumulate(work: Pointer, count: int, channels: int, out: Pointer) -> None:
    """Add the loaded rows' sums to N, and to the four numbers of M that `complete` reads."""
    n0 = n1 = n2 = n3 = right = left = mixed_real = mixed_imag = 0.0
    for channel in range(channels):
        basis = pointer(work, BASIS + 4 * CHUNK * channel)
        data = pointer(work, _DATA + 2 * CHUNK * channel)
        for j in range(count):
            a, b, c, d = (basis[j], basis[CHUNK + j], basis[2 * CHUNK + j], basis[3 * CHUNK + j])
            real, imag, weight = data[j], data[CHUNK + j], work[WEIGHT + j]
            n0 += real * a - imag * b
            n1 -= real * b + imag * a
            n2 += real * c - imag * d
            n3 -= real * d + imag * c
            right += weight * (a * a + b * b)
            left += weight * (c * c + d * d)
            mixed_real += weight * (a * c + b * d)
            mixed_imag += weight * (b * c - a * d)
    out[0] += n0
    out[1] += n1
    out[2] += n2
    out[3] += n3
    out[_RIGHT] += right
    out[_LEFT] += left
    out[_MIXED_REAL] += mixed_real
    out[_MIXED_IMAG] += mixed_imag


@inline
def smoothstep(x: float) -> float:
    """Rise smoothly from 0 at or below 0, to 1 at or above 1."""
    x = min(max(x, 0.0), 1.0)
    return x * x * (3 - 2 * x)


@inline
def _resolved(tiling: Struct, apart: float) -> float:
    """Fade the product of two tracks, before they are so far apart as to alias in this tile."""
    closeness = 2.5 / tiling.rate[tiling.level] if tiling.level else 0.0
    return smoothstep(2 - closeness * abs(apart))


@internal
def _add_beats(tiling: Struct, work: Pointer, count: int, channels: int, beats: Pointer) -> None:
    """Add the sums of ``weight * B B``, in the order RR, LL and RL, real part first.

    These oscillate at twice a signal's frequency, and cancel unless that is the sampling rate.
    """
    s0 = s1 = s2 = s3 = s4 = s5 = 0.0
    for channel in range(channels):
        basis = pointer(work, BASIS + 4 * CHUNK * channel)
        for j in range(count):
            a, b, c, d = (basis[j], basis[CHUNK + j], basis[2 * CHUNK + j], basis[3 * CHUNK + j])
            weight = work[WEIGHT + j] * _resolved(tiling, 2 * work[TRACK + j] - tiling.rate[0])
            s0 += weight * (a * a - b * b)
            s1 += weight * 2 * a * b
            s2 += weight * (c * c - d * d)
            s3 += weight * 2 * c * d
            s4 += weight * (a * c - b * d)
            s5 += weight * (b * c + a * d)
    for i, total in enumerate((s0, s1, s2, s3, s4, s5)):
        beats[i] += total


@inline
def _include_beats(beats: Pointer, out: Pointer) -> None:
    """Add `_add_beats` to a completed M, one 2 x 2 block at a time."""
    for corner, i in ((4, 0), (14, 2), (6, 4), (12, 4)):
        out[corner] += beats[i]
        out[corner + 5] -= beats[i]
        out[corner + 1] -= beats[i + 1]
        out[corner + 4] -= beats[i + 1]


@inline
def complete(out: Pointer) -> None:
    """Fill the real 4 x 4 matrix M from the four numbers of its Hermitian 2 x 2 form."""
    out[9], out[19] = out[_RIGHT], out[_LEFT]
    out[11] = out[12] = out[17] = out[_MIXED_REAL]
    out[16] = out[_MIXED_IMAG]
    out[10] = out[13] = -out[_MIXED_IMAG]


@inline
def own_power(out: Pointer) -> float:
    """Return a harmonic's power at unit amplitudes, summed over both polarisations."""
    return float(out[_RIGHT] + out[_LEFT])


@internal
def _load(tiling: Struct, first: int, count: int, work: Pointer) -> None:
    """Fill the rows of weights and data, faded, for some samples of the present piece."""
    level, origin, track_origin = tiling.level, tiling.axis_origin, tiling.track_origin
    low, high = tiling.low + origin, tiling.high + origin
    rise, fall = 1 / max(tiling.low_fade, 1e-30), 1 / max(tiling.high_fade, 1e-30)
    # Shared fades sum to one, but the fade at a frequency cut is part of the template.
    squared = 1.0 if tiling.is_first else 0.0
    table, rate, last = (doubles(tiling.table), tiling.table_rate, tiling.table_size - 1.001)
    inward = 0.0 if tiling.along_time else INWARD_CYCLES * rate
    for j in range(count):
        place = (work[TRACK + j] - track_origin) * rate
        place += math.copysign(inward / max(work[POINTS + j], 1e-6), last / 2 - place)
        if tiling.along_time:  # a frequency above Nyquist shows as its alias
            place = abs(place - 2 * last * np.floor(place / (2 * last) + 0.5))
        place = min(max(place, 0.0), last)
        cell = np.uint32(place)
        work[WEIGHT + j] = table[cell] + (place - cell) * (table[cell + 1] - table[cell])
    offset = first - tiling.first_sample[level]
    power = pointer(doubles(tiling.power[level]), offset)
    for j in range(count):
        point = work[POINTS + j]
        late = smoothstep((high - point) * fall + (fall > 1e29) * (high >= point))
        fade = late * smoothstep((point - low) * rise + (rise > 1e29))
        work[_OTHER + j] = fade
        work[WEIGHT + j] *= power[j] * fade * (1 + squared * (late - 1))
    if level == 0 and not tiling.along_time:  # what lies far outside the data would wrap round
        for j in range(count):
            beyond = abs((work[TRACK + j] - track_origin) * rate / last - 0.5) - 0.5
            work[_OTHER + j] *= smoothstep((0.4 - beyond) / 0.25)
    stride = tiling.last_sample[level] - tiling.first_sample[level] + 9
    offset += 4 * stride * (tiling.tile - tiling.first_tile[level])
    for row in range(4):
        data, target = (pointer(singles(tiling.data[level]), offset + row * stride), row * CHUNK)
        for j in range(count):
            work[_DATA + target + j] = work[_OTHER + j] * data[j]


@internal
def _meets(tiling: Struct, follow: int, neighbour: Pointer) -> bool:
    """Return whether another source's track passes through the present piece's tile."""
    if neighbour[AXIS_END] < tiling.low + tiling.axis_origin:
        return False
    rate = tiling.rate[tiling.level]
    centre = tiling.tile * rate / 4
    return bool(
        tiling.level == 0
        or (
            track_at(tiling, follow, neighbour, tiling.low) < centre + 0.75 * rate
            and track_at(tiling, follow, neighbour, tiling.high) > centre - 0.75 * rate
        )
    )


@internal
def _subtract(evaluate: int, tiling: Struct, neighbour: Pointer, count: int, work: Pointer) -> None:
    """Take another source out of the loaded data, wherever the two tracks are close."""
    other, amplitudes = pointer(work, _OTHER), pointer(neighbour, COEFFICIENT_COUNT)
    evaluate_chunk(evaluate, neighbour, pointer(work, POINTS), count, other)
    for j in range(count):
        ours, theirs = work[TRACK + j], other[TRACK + j]
        direct = work[WEIGHT + j] * _resolved(tiling, ours - theirs)
        beat = work[WEIGHT + j] * _resolved(tiling, ours + theirs - tiling.rate[0])
        beat *= tiling.along_time
        for channel in range(2):
            real, imag = combined(other, BASIS + 4 * CHUNK * channel + j, amplitudes)
            work[_DATA + 2 * CHUNK * channel + j] -= (direct + beat) * real
            work[_DATA + (2 * channel + 1) * CHUNK + j] += (direct - beat) * imag


@internal
def _caution(tiling: Struct, follow: int, coefficients: Pointer) -> float:
    """Return a factor by which stationary phase may fall short of a signal's power.

    In red noise, a signal of very few cycles, or one that barely enters the band, has most of its
    power in the sidebands of its ends. Too little power makes false peaks in ln L.
    Each term is an envelope of measured shortfalls. Along frequency, a slow chirp can cross short
    data between two samples, and so seem to have no power in them at all.
    """
    if not tiling.along_time:
        return float(1 + (_FEWEST_CROSSED / tiling.crossed) ** 8)
    span = min(coefficients[AXIS_END] - tiling.axis_origin, tiling.axis_high)
    if not (tiling.lowest_track > 0 and span > 0):
        return 1.0
    cycles = span * track_at(tiling, follow, coefficients, span / 2)
    top = track_at(tiling, follow, coefficients, span - 1)
    brief, low = 30 / (1 + (cycles / 1.5) ** 4), 40 / (1 + (top / tiling.lowest_track / 1.35) ** 16)
    if span == tiling.axis_high:  # with no merger, a long signal has no sidebands to speak of
        low /= 1 + (cycles / 20) ** 4
    return float(1 + brief + low)


@internal
def sum_tiles(
    prior: Struct,
    harmonic: int,
    coefficients: Pointer,
    tiling: Struct,
    neighbours: Pointer,
    neighbour_count: int,
    earlier_power: float,
    work: Pointer,
    out: Pointer,
) -> None:
    """Add a harmonic's N and M to a zeroed quadratic, with some neighbours taken out of the data.

    What is negligible is measured against its own power and the ``earlier_power`` together.
    """
    follow = prior.follow[harmonic]
    begin(tiling, follow, coefficients)
    earlier, beats = math.inf, pointer(work, _BEATS)
    for i in range(6):
        beats[i] = 0.0
    while next_piece(tiling, follow, coefficients):
        before = own_power(out)
        start, last = piece_samples(tiling)
        spacing, origin = 1 / tiling.rate[tiling.level], tiling.axis_origin
        from_nyquist = abs(tiling.tile / 4 - tiling.rate[0] * spacing / 2)
        beating = tiling.along_time and from_nyquist < 0.75
        for first in range(start, last + 1, CHUNK):
            count = min(CHUNK, (last + 8 - first) // 8 * 8)
            for j in range(count):
                work[POINTS + j] = origin + spacing * (first + j)
            call_evaluate(prior.evaluate[harmonic], coefficients, work, count)
            _load(tiling, first, count, work)
            for other in range(neighbour_count):
                neighbour = pointer(neighbours, other * NEIGHBOUR_SIZE)
                if _meets(tiling, prior.follow[other % prior.harmonics], neighbour):
                    _subtract(
                        prior.evaluate[other % prior.harmonics], tiling, neighbour, count, work
                    )
            accumulate(work, count, prior.channels, out)
            if beating:
                _add_beats(tiling, work, count, prior.channels, beats)
        added = own_power(out) - before
        # A harmonic's first pieces are faint too, so it must have passed its loudest.
        if max(added, earlier) < min(tiling.negligible * (before + earlier_power), before / 8):
            break
        earlier = added
    caution = _caution(tiling, follow, coefficients)
    for entry in (_RIGHT, _LEFT, _MIXED_REAL, _MIXED_IMAG):
        out[entry] *= caution
    complete(out)
    _include_beats(beats, out)
