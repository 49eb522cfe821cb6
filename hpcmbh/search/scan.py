"""Maximise over the coalescence time with one FFT (Cornish & Porter, Eqs. 51 to 53).

As in the paper, LISA is held still: the template is the stationary-phase spectrum of a source at
the ecliptic pole, and each channel has its own amplitude and phase. So a scan only suggests a
time, and the F-statistic is evaluated afterwards.
"""

import math

import numpy as np

from hpcmbh.compiled import jit, pointer, sincos
from hpcmbh.likelihood.fourier import plan
from hpcmbh.likelihood.space import decode
from hpcmbh.likelihood.tiles import Tiles
from hpcmbh.physics.constants import AU_SECONDS
from hpcmbh.physics.waveform import (
    AXIS_END,
    BASIS,
    CHUNK,
    COALESCENCE_TIME,
    COEFFICIENT_COUNT,
    LATITUDE,
    PHASE,
    POINTS,
    TRACK,
    WORK_SIZE,
    call_evaluate,
    call_prepare,
)

_KNOTS = 64
# Rows of the knot table. Amplitude and power belong to the interval above each knot.
_BIN, _TIME, _PHASE, _AMPLITUDE, _POWER = range(5)
_LAG_BLOCKS = 96
# A scan's overhead, in the time that this many frequency bins take.
_FIXED_COST = 1500


@jit
def _tabulate(
    spaces: np.ndarray,
    position: np.ndarray,
    arrival: float,
    along_time: bool,
    period: float,
    band: tuple[float, float],
    cumulative: np.ndarray,
    buffer: np.ndarray,
    knots: np.ndarray,
) -> None:
    """Fill the knots of the part of a template that lies in the data and in the band."""
    space, work, coefficients = (spaces[0], pointer(buffer, 0), pointer(buffer, WORK_SIZE))
    decode(space, pointer(position, 0))
    space.shape[COALESCENCE_TIME], space.shape[LATITUDE] = arrival, math.pi / 2
    call_prepare(space.prepare, pointer(space.shape, 0), pointer(space.settings, 0), coefficients)
    end = coefficients[AXIS_END]
    low, high = band[0], max(min(end, band[1]), band[0])
    if along_time:
        low, high = max(end - space.start, 1.0), max(end - space.end, 0.05 / band[1])
    for k in range(_KNOTS):
        work[POINTS + k] = low * math.exp(math.log(high / low) * k / (_KNOTS - 1))
        work[POINTS + k] = end - work[POINTS + k] if along_time else work[POINTS + k]
    call_evaluate(space.evaluate, coefficients, work, _KNOTS)
    frequency, time = (TRACK, POINTS) if along_time else (POINTS, TRACK)
    for k in range(_KNOTS):
        f, t = work[frequency + k], work[time + k] - space.start
        knots[_BIN, k], knots[_TIME, k] = f * period, t
        knots[_PHASE, k] = work[PHASE + k] - 2 * math.pi * f * (t if along_time else 0.0)
        knots[_PHASE, k] += 0.0 if along_time else 2 * math.pi * f * space.start
        knots[_AMPLITUDE, k] = knots[_POWER, k] = 0.0
    # A merger after the data must not use up the shares of the power that a scan keeps.
    span = math.inf if along_time or arrival < space.end else space.end - space.start
    for k in range(_KNOTS - 1):
        first, last = math.ceil(knots[_BIN, k]), math.ceil(knots[_BIN, k + 1])
        if 0 <= first < last < band[1] * period and -1 < knots[_TIME, k] < span:
            size = 0.0
            for row in range(8):
                at = BASIS + row * CHUNK + k
                size += work[at] ** 2 + work[at + 1] ** 2
            if along_time:
                size *= (knots[_TIME, k + 1] - knots[_TIME, k]) / (
                    knots[_BIN, k + 1] - knots[_BIN, k]
                )
            knots[_AMPLITUDE, k] = math.sqrt(size)
            knots[_POWER, k] = size * (cumulative[last] - cumulative[first])


@jit
def _select(knots: np.ndarray, lowest: float, highest: float) -> tuple[int, int, int]:
    """Return the knots between which these fractions of the power lie, and the bins between."""
    total, below, first, last = knots[_POWER].sum(), 0.0, 0, 0
    for k in range(_KNOTS - 1):
        if below <= lowest * total:
            first = k
        if below < highest * total and knots[_POWER, k] > 0:
            last = k + 1
        below += knots[_POWER, k]
    return (first, last, max(math.ceil(knots[_BIN, last]) - math.ceil(knots[_BIN, first]), 0))


@jit
def _multiply(
    knots: np.ndarray, first: int, last: int, period: float, data: np.ndarray, out: np.ndarray
) -> None:
    """Fill ``out`` with the data times the conjugate template, of unit power. Both are pairs."""
    origin, norm = (math.ceil(knots[_BIN, first]), math.sqrt(knots[_POWER, first:last].sum()))
    filled = 0
    for k in range(first, last):
        start, stop = math.ceil(knots[_BIN, k]), math.ceil(knots[_BIN, k + 1])
        width, amplitude = (knots[_BIN, k + 1] - knots[_BIN, k], knots[_AMPLITUDE, k] / norm)
        # The phase is a cubic, since its slope at each knot is -2 pi times the time.
        turn = -2 * math.pi / period * width
        slope, next_slope = turn * knots[_TIME, k], turn * knots[_TIME, k + 1]
        base, rise = knots[_PHASE, k], knots[_PHASE, k + 1] - knots[_PHASE, k]
        square, cube = 3 * rise - 2 * slope - next_slope, slope + next_slope - 2 * rise
        offset = start - knots[_BIN, k]
        for channel in range(len(data)):
            source = pointer(data[channel], 2 * start)
            target = pointer(out[channel], 2 * (start - origin))
            for j in range(stop - start):
                x = (offset + j) / width
                sine, cosine = sincos(base + x * (slope + x * (square + x * cube)))
                real, imag = amplitude * source[2 * j], amplitude * source[2 * j + 1]
                target[2 * j] = real * cosine + imag * sine
                target[2 * j + 1] = imag * cosine - real * sine
        filled = max(filled, stop - origin)
    for channel in range(len(data)):
        target = pointer(out[channel], 2 * filled)
        for j in range(out.shape[1] - 2 * filled):
            target[j] = 0.0


@jit
def _peak(
    series: np.ndarray,
    knots: np.ndarray,
    first: int,
    last: int,
    period: float,
    lags: tuple[float, float],
    window: np.ndarray,
    span: float,
    power: np.ndarray,
) -> tuple[float, float]:
    """Return the greatest power within some lags, over the share of template in the data there."""
    size = series.shape[1] // 2
    step, total = period / size, knots[_POWER, first:last].sum()
    # Beyond these lags, the template would wrap round onto the data's other end.
    low = math.ceil(max(lags[0], span - period - knots[_TIME, first]) / step)
    high = math.floor(min(lags[1], period - knots[_TIME, last]) / step) + 1
    one, two = pointer(series[0], 0), pointer(series[-1], 0)
    for j in range(size):
        power[j] = one[2 * j] ** 2 + one[2 * j + 1] ** 2 + two[2 * j] ** 2 + two[2 * j + 1] ** 2
    best, best_lag, block = 0.0, 0.0, max((high - low) // _LAG_BLOCKS, 8)
    for start in range(low, high, block):
        top, place = np.float32(0), start
        for j in range(start, min(start + block, high)):
            if power[j & (size - 1)] > top:
                top, place = power[j & (size - 1)], j
        seen = 0.0
        for k in range(first, last):
            time = 0.5 * (knots[_TIME, k] + knots[_TIME, k + 1]) + place * step
            if 0 <= time < span:
                seen += knots[_POWER, k] * window[int(time / span * len(window))]
        score = top / max(seen / total, 0.3)
        if score > best:
            best, best_lag = float(score), place * step
    return best * len(series) / 2, best_lag


class Scanner:
    """Scans one set of tiles' data. ``cost`` counts the frequency bins that it has processed."""

    def __init__(self, tiles: Tiles) -> None:
        self._space, grid = tiles.space, tiles.product.grid
        self._period, self._span = tiles.period * grid.cadence, grid.end - grid.start
        self._band = (max(grid.band[0], 1 / self._period), min(grid.band[1], 0.499 / grid.cadence))
        self._data = tiles.filtered.view(np.float32)
        self._cumulative, self._window = tiles.cumulative_weight, tiles.window_power
        self._buffer = np.zeros(WORK_SIZE + COEFFICIENT_COUNT)
        self._knots = np.zeros((5, _KNOTS))
        self._power = np.zeros(2 * tiles.period, np.float32)
        self.time_index = self._space.index(COALESCENCE_TIME)
        record = self._space.record[0]
        # LISA's time differs from the barycentre's by up to 500 s.
        self._times = (
            record["low"][COALESCENCE_TIME] - AU_SECONDS,
            record["high"][COALESCENCE_TIME] + AU_SECONDS,
        )
        self.cost = 0

    def _load(self, position: np.ndarray, cut: float) -> None:
        space, band = self._space, (self._band[0], min(self._band[1], cut))
        along_time, arrival = space.waveform.axis == "time", position[self.time_index]
        tables = self._cumulative, self._buffer, self._knots
        _tabulate(space.record, position, arrival, along_time, self._period, band, *tables)

    def frequency_below(self, position: np.ndarray, fraction: float) -> float:
        """Return the frequency below which a template has this fraction of its power."""
        self._load(position, math.inf)
        return float(self._knots[_BIN, _select(self._knots, 0.0, fraction)[1]] / self._period)

    def scan(
        self,
        position: np.ndarray,
        fractions: tuple[float, float] = (0.02, 0.95),
        cut: float = math.inf,
    ) -> tuple[float, np.ndarray]:
        """Return an estimate of ln L at the best time, and the position moved there.

        The prior may allow that time for only some skies, or be up to half a lag away from it.
        The template keeps what lies between two ``fractions`` of its power, below ``cut`` Hz.
        """
        self._load(position, cut)
        first, last, bins = _select(self._knots, *fractions)
        self.cost += _FIXED_COST
        if first >= last or not bins:
            return 0.0, position
        size = max(1 << int(1.2 * bins).bit_length(), 64)
        self.cost += size
        transform = plan("ifft", (len(self._data), size), np.complex64)
        pairs = transform.input_array.view(np.float32)
        _multiply(self._knots, first, last, self._period, self._data, pairs)
        transform.execute()
        time = position[self.time_index]
        spacing = self._period / size  # a narrow prior may lie between two lags
        lags = self._times[0] - time - spacing / 2, self._times[1] - time + spacing / 2
        series, template = (transform.output_array.view(np.float32), (self._knots, first, last))
        power, lag = _peak(
            series, *template, self._period, lags, self._window, self._span, self._power
        )
        moved = position.copy()
        moved[self.time_index] += lag
        return power / (2 * self._period), moved
