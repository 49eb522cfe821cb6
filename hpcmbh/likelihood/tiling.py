"""The time-frequency tiles of the multirate likelihood, and a signal's path through them.

A waveform is a function along one axis (time, or frequency), and follows a *track* along the
other. A *tile* holds the noise-filtered data within a stretch ``rate`` wide of the track's
variable, sampled ``rate`` times per unit of the axis. Each *level* has half the rate of the one
before, and its tiles' centres are a quarter of the rate apart. Level 0 is the unfiltered data.

A signal is cut into cross-faded *pieces*, each in the narrowest tile that holds its track. The
number of samples then grows only as the square root of the number of cycles.
"""

import math

import numpy as np

from hpcmbh.compiled import Pointer, Struct, inline, internal
from hpcmbh.physics.waveform import AXIS_END, END_BANDWIDTH, call_follow

MAX_LEVELS = 24
PASSBAND = 0.35
"""A tile is flat within this many rates of its centre, and falls to zero at half a rate."""
MARGIN = 14
"""The filter spreads the data over this many samples beyond each end."""
INWARD_CYCLES = 0.7
"""A frequency spreads over about a cycle. Reading the window so much further inside the data keeps
a signal at an edge from seeming fainter than it is, which would make false peaks in ln L."""
_HALF_WIDTH = 0.25
_FADE = 24
_SHORTEST = 64
_EXIT_MARGIN = 8  # in units of sqrt(df/dt), which is how sharp a chirp's frequency is

TILING = np.dtype(
    [
        *((name, "i8") for name in ("levels", "along_time", "table", "table_size", "cumulative")),
        *((name, "f8") for name in ("axis_origin", "axis_low", "axis_high")),
        *((name, "f8") for name in ("track_origin", "track_low", "table_rate")),
        *((name, "f8") for name in ("cut", "negligible", "lowest_track")),
        ("rate", "f8", MAX_LEVELS),
        *((name, "i8", MAX_LEVELS) for name in ("first_tile", "last_tile")),
        *((name, "i8", MAX_LEVELS) for name in ("first_sample", "last_sample")),
        *((name, "i8", MAX_LEVELS) for name in ("data", "power")),
        # The piece that `next_piece` last chose.
        *((name, "i8") for name in ("level", "tile", "is_first", "is_last")),
        *((name, "f8") for name in ("low", "high", "low_fade", "high_fade", "crossed")),
    ]
)
"""Places on the axis and the track are counted from their origins. Signals stop at the frequency
``cut``, and where a piece adds less than the fraction ``negligible`` of their power. Along time,
``lowest_track`` is the band's lowest frequency. ``cumulative`` is `Multirate.cumulative_weight`."""


@inline
def track_at(tiling: Struct, follow: int, coefficients: Pointer, place: float) -> float:
    """Return a signal's track at a place on the axis."""
    return float(
        call_follow(follow, coefficients, place + tiling.axis_origin) - tiling.track_origin
    )


@inline
def _floor(tiling: Struct, rate: float) -> float:
    """Return the lowest place that a level has data for."""
    low = tiling.axis_low - MARGIN / rate
    return float(low if tiling.along_time else max(low, 1 / rate))


@internal
def _cut_place(tiling: Struct, follow: int, coefficients: Pointer, end: float) -> float:
    """Return where on the axis a signal reaches the frequency ``cut``, or else infinity."""
    if not tiling.along_time:
        return float(tiling.cut)
    if not end < math.inf or track_at(tiling, follow, coefficients, end) < tiling.cut:
        return math.inf
    far, near = max(end - tiling.axis_low, 1.0), 1 / tiling.rate[0]
    for _ in range(10):
        middle = math.sqrt(far * near)
        if track_at(tiling, follow, coefficients, end - middle) < tiling.cut:
            far = middle
        else:
            near = middle
    return end - far


@internal
def _exit_place(tiling: Struct, follow: int, coefficients: Pointer, end: float) -> float:
    """Return a frequency at which a chirp is well past the data's end, or else infinity.

    Set how many of level 0's samples it has ``crossed`` in the data, at its last pace there.
    """
    tiling.crossed = math.inf
    span, inside, outside = (tiling.table_size - 1) / tiling.table_rate, tiling.axis_low, end / 4
    if tiling.along_time or not track_at(tiling, follow, coefficients, outside) > span:
        return math.inf
    for _ in range(12):
        middle = math.sqrt(inside * outside)
        if track_at(tiling, follow, coefficients, middle) < span:
            inside = middle
        else:
            outside = middle
    delay = track_at(tiling, follow, coefficients, 1.01 * outside)
    delay -= track_at(tiling, follow, coefficients, outside)
    pace = 0.01 * outside / max(delay, 1e-9)
    tiling.crossed = pace * span * tiling.rate[0]
    return float(outside + _EXIT_MARGIN * math.sqrt(pace))


@internal
def begin(tiling: Struct, follow: int, coefficients: Pointer) -> None:
    """Get ready to walk back along a signal from its end."""
    end = coefficients[AXIS_END] - tiling.axis_origin
    cut = _cut_place(tiling, follow, coefficients, end) if tiling.cut < math.inf else math.inf
    cut = min(cut, _exit_place(tiling, follow, coefficients, end))
    tiling.low, tiling.low_fade = min(end, cut), -1.0 if cut < end else 0.0
    tiling.level, tiling.is_first, tiling.is_last = tiling.levels, 2, 0


@internal
def next_piece(tiling: Struct, follow: int, coefficients: Pointer) -> bool:
    """Choose the piece before the last one chosen. Return whether there is one."""
    if tiling.is_last:
        return False
    tiling.is_first = first = max(tiling.is_first - 1, 0)
    is_cut = tiling.low_fade < 0
    joint = tiling.low + max(tiling.low_fade, 0.0)
    # A step of more than one level would leave too few samples for the shared fade.
    level = min(tiling.level + 1, tiling.levels - 1) + 1
    top = track_at(tiling, follow, coefficients, joint) if not first else 0.0
    while True:
        level -= 1
        rate = tiling.rate[level]
        high, spread = min(joint, tiling.axis_high + MARGIN / rate), 0.0
        high_fade = _FADE / rate if is_cut and high == joint else max(tiling.low_fade, 0.0)
        if first:
            top = track_at(tiling, follow, coefficients, high)
            if not is_cut and (high == joint or joint == math.inf):
                spread = coefficients[END_BANDWIDTH]
        floor = _floor(tiling, rate)
        low = max(high - max(_SHORTEST / rate, high_fade + _FADE / rate), floor)
        if level == 0:
            tile = 0
            break
        if high <= floor == 1 / rate:  # a wider tile reaches lower frequencies
            continue
        bottom = track_at(tiling, follow, coefficients, low)
        if not max(top, bottom) - min(top, bottom) + 2 * spread < 2 * _HALF_WIDTH * rate:
            continue
        tile = math.ceil((max(top, bottom) + spread) * 4 / rate) - 1
        edge = (tile / 4 - _HALF_WIDTH) * rate
        held = tiling.first_tile[level] <= tile <= tiling.last_tile[level]
        held = held and high * rate <= tiling.last_sample[level]
        if held and min(top, bottom) - spread >= edge:
            break
    if high <= floor:
        return False
    if level > 0 and spread == 0:
        low = _extend(tiling, follow, coefficients, low, floor, edge, rate)
    elif level == 0 and not first:  # unfiltered pieces grow, in case no tile ever fits
        low = max(low - 0.25 * (tiling.high - tiling.low) * (tiling.level == 0), floor)
    tiling.level, tiling.tile, tiling.low, tiling.high = level, tile, low, high
    tiling.high_fade, tiling.low_fade = high_fade, _FADE / rate if low > floor else 0.0
    tiling.is_last = low <= floor
    if tiling.track_low > -math.inf and not tiling.is_last:
        whole = track_at(tiling, follow, coefficients, low + tiling.low_fade)
        tiling.is_last = whole < tiling.track_low - 0.05 * rate
    return True


@internal
def _extend(
    tiling: Struct,
    follow: int,
    coefficients: Pointer,
    low: float,
    floor: float,
    edge: float,
    rate: float,
) -> float:
    """Return how far below ``low`` the track stays above a tile's lower edge, within reason.

    A longer piece would stay in a wide tile when a narrower, cheaper one could take over.
    """
    for samples in (64, 32, 16):
        trial = max(low - samples / rate, floor)
        if track_at(tiling, follow, coefficients, trial) >= edge:
            low = trial
    return low


@inline
def piece_samples(tiling: Struct) -> tuple[int, int]:
    """Return the index of the piece's first sample, and of its last."""
    rate = tiling.rate[tiling.level]
    return math.ceil(tiling.low * rate), math.floor(tiling.high * rate)
