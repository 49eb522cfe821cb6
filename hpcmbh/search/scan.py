"""Maximise over the coalescence time with one FFT (Cornish & Porter, Eqs. 51 to 53).

A template ignores LISA's motion, and each channel has its own amplitude and phase. So a scan only
suggests a time, and the F-statistic is evaluated afterwards.
"""

import math

import numpy as np

from hpcmbh.compiled import jit, pointer, sincos
from hpcmbh.likelihood.fourier import plan
from hpcmbh.likelihood.multirate import Multirate
from hpcmbh.physics.constants import AU_SECONDS
from hpcmbh.physics.waveform import COALESCENCE_TIME, COEFFICIENT_COUNT, WORK_SIZE
from hpcmbh.search.templates import (
    AMPLITUDE,
    BIN,
    KNOTS,
    POWER,
    ROWS,
    TIME,
    cubic,
    select,
    tabulate,
)

KEPT_POWER = 0.02, 0.95
"""A template keeps what lies between these shares of its power. That costs 4% of its SNR, and
about halves its bandwidth and so the length of its FFT."""
# The share of a template that lies in the data is worked out for this many blocks of lags. It is
# rough at the edges, so it may raise a score by only so much.
_LAG_BLOCKS, _LEAST_SEEN = 96, 0.3


@jit
def _multiply(
    knots: np.ndarray, first: int, last: int, period: float, data: np.ndarray, out: np.ndarray
) -> None:
    """Fill ``out`` with the data times the conjugate template, of unit power. Both are pairs."""
    origin, norm = math.ceil(knots[BIN, first]), math.sqrt(knots[POWER, first:last].sum())
    size = math.ceil(knots[BIN, last]) - origin
    template = np.empty((2, size), np.float32)
    for k in range(first, last):
        start, stop = math.ceil(knots[BIN, k]), math.ceil(knots[BIN, k + 1])
        width, amplitude = knots[BIN, k + 1] - knots[BIN, k], knots[AMPLITUDE, k] / norm
        base, slope, square, cube = cubic(knots, k, period)
        offset = start - knots[BIN, k]
        real, imag = pointer(template[0], start - origin), pointer(template[1], start - origin)
        for j in range(np.int32(stop - start)):
            x = (offset + np.int32(j)) / width
            sine, cosine = sincos(base + x * (slope + x * (square + x * cube)))
            real[j], imag[j] = amplitude * cosine, amplitude * sine
    for channel in range(len(data)):
        source, target = pointer(data[channel], 2 * origin), pointer(out[channel], 0)
        for j in range(size):
            a, b, c, d = source[2 * j], source[2 * j + 1], template[0, j], template[1, j]
            target[2 * j], target[2 * j + 1] = a * c + b * d, b * c - a * d
        out[channel, 2 * size :] = 0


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
) -> tuple[float, float]:
    """Return the greatest power within some lags, over the share of template in the data there."""
    size = series.shape[1] // 2
    step, total = period / size, knots[POWER, first:last].sum()
    # Beyond these lags, the template would wrap round onto the data's other end.
    low = math.ceil(max(lags[0], span - period - knots[TIME, first]) / step)
    high = math.floor(min(lags[1], period - knots[TIME, last]) / step) + 1
    best, best_lag, block = 0.0, 0.0, max((high - low) // _LAG_BLOCKS, 8)
    power, start = np.empty(block, np.float32), low
    # Positive floats are in the same order as their bits, whose maximum is found in vectors.
    bits = power.view(np.int32)
    while start < high:
        count = min(block, high - start, size - start % size)
        one, two = pointer(series[0], 2 * (start % size)), pointer(series[-1], 2 * (start % size))
        top, seen = np.int32(0), 0.0
        for j in range(count):
            power[j] = one[2 * j] ** 2 + one[2 * j + 1] ** 2 + two[2 * j] ** 2 + two[2 * j + 1] ** 2
        for j in range(count):
            top = max(top, bits[j])
        value = np.int32(top).view(np.float32)
        if value > _LEAST_SEEN * best:
            lag = (start + np.argmax(bits[:count])) * step
            for k in range(first, last):
                time = 0.5 * (knots[TIME, k] + knots[TIME, k + 1]) + lag
                if 0 <= time < span:
                    seen += knots[POWER, k] * window[int(time / span * len(window))]
            score = value / max(seen / total, _LEAST_SEEN)
            if score > best:
                best, best_lag = float(score), lag
        start += count
    return best * len(series) / 2, best_lag


def _fft_size(bins: int) -> int:
    """Return four or five times a power of two. FFTW's other sizes take twice as long a point."""
    unit = 1 << max((bins - 1).bit_length() - 3, 4)
    return unit * (5 if bins <= 5 * unit else 8)


class Scanner:
    """Scans a multirate likelihood's data, whose padded length is ``period`` seconds."""

    def __init__(self, data: Multirate) -> None:
        self.prior, grid = data.prior, data.product.grid
        self.period, self._span = data.period * grid.cadence, grid.end - grid.start
        self._band = (max(grid.band[0], 1 / self.period), min(grid.band[1], 0.499 / grid.cadence))
        self._data = data.filtered.view(np.float32)
        self._cumulative, self._window = data.cumulative_weight, data.window_power
        self._buffer = np.zeros(WORK_SIZE + COEFFICIENT_COUNT)
        self.time_index, record = self.prior.index(COALESCENCE_TIME), self.prior.record[0]
        # LISA's time differs from the barycentre's by up to 500 s.
        self._times = (
            record["low"][COALESCENCE_TIME] - AU_SECONDS,
            record["high"][COALESCENCE_TIME] + AU_SECONDS,
        )

    def template(self, position: np.ndarray, cut: float = math.inf) -> np.ndarray:
        """Return the knots of the part of a template that is in the data, and below ``cut`` Hz."""
        knots, band = np.zeros((len(ROWS), KNOTS)), (self._band[0], min(self._band[1], cut))
        along_time, arrival = self.prior.waveform.axis == "time", position[self.time_index]
        tables = self._cumulative, self._buffer, knots
        tabulate(self.prior.record, position, arrival, along_time, self.period, band, *tables)
        return knots

    def frequency_below(self, position: np.ndarray, share: float) -> float:
        """Return the frequency below which a template has this share of its power."""
        knots = self.template(position)
        return float(knots[BIN, select(knots, 0.0, share, math.inf)[1]] / self.period)

    def scan(
        self, position: np.ndarray, most_bend: float = math.inf, cut: float = math.inf
    ) -> tuple[float, np.ndarray]:
        """Return the best time's score, and the position moved there.

        The score is an estimate of ln L, less ln of the number of independent times tried.
        The prior may allow that time for only some skies, or be up to half a lag away from it.
        ``most_bend`` limits the template's band, as in `select`.
        """
        knots = self.template(position, cut)
        first, last = select(knots, *KEPT_POWER, most_bend)
        bins = math.ceil(knots[BIN, last]) - math.ceil(knots[BIN, first])
        if bins <= 0:
            return -math.inf, position
        size = _fft_size(bins)
        transform = plan("ifft", (len(self._data), size), np.complex64)
        pairs = transform.input_array.view(np.float32)
        _multiply(knots, first, last, self.period, self._data, pairs)
        transform.execute()
        time = position[self.time_index]
        spacing = self.period / size  # a narrow prior may lie between two lags
        lags = self._times[0] - time - spacing / 2, self._times[1] - time + spacing / 2
        trials = 1 + bins * min(lags[1] - lags[0], self._span) / self.period
        series, template = transform.output_array.view(np.float32), (knots, first, last)
        power, lag = _peak(series, *template, self.period, lags, self._window, self._span)
        moved = position.copy()
        moved[self.time_index] += lag
        return power / (2 * self.period) - math.log(trials), moved
