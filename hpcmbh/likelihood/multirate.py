"""The multirate likelihood's data: a residual, filtered by the noise once and cut into tiles."""

import functools

import numpy as np
import pyfftw
from scipy import fft

from hpcmbh.compiled import jit, location, pointer, scaled
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.fourier import padded_rfft
from hpcmbh.likelihood.grid import sine_ramp
from hpcmbh.likelihood.tiling import MARGIN, PASSBAND, TILING, begin, next_piece, piece_samples
from hpcmbh.physics.waveform import COEFFICIENT_COUNT, call_prepare
from hpcmbh.priors.prior import Prior

_SURVEY_DRAWS = 600
_TABLE_SIZE = 16384
_BATCH = 1 << 15  # points in one call of the FFT, which then stay in the processor's cache
_FAR = 1 << 40
# The filters leak a little data past the window, so a template must have a little power there too.
_LEAST_WINDOW_POWER, _LEAK = 3e-4, 0.02


@jit
def _survey(
    tilings: np.ndarray,
    priors: np.ndarray,
    shapes: np.ndarray,
    buffer: np.ndarray,
    reach: np.ndarray,
) -> None:
    """Widen each level's ``reach`` (two tiles, two samples) to hold these shapes' pieces."""
    tiling, prior, coefficients = tilings[0], priors[0], pointer(buffer, 0)
    for shape in shapes:
        call_prepare(prior.prepare[0], pointer(shape, 0), pointer(prior.settings, 0), coefficients)
        begin(tiling, prior.follow[0], coefficients)
        while next_piece(tiling, prior.follow[0], coefficients):
            own, (first, last) = reach[tiling.level], piece_samples(tiling)
            own[0], own[1] = min(own[0], tiling.tile), max(own[1], tiling.tile)
            own[2], own[3] = min(own[2], first), max(own[3], last)


@jit
def _cut(
    row: np.ndarray, tiles: np.ndarray, shape: np.ndarray, wraps: bool, out: np.ndarray
) -> None:
    """Fill ``out`` with each tile's part of a row, shaped, and with its centre at index zero."""
    size, half = len(shape), len(shape) // 2
    for index, tile in enumerate(tiles):
        for side in range(2):
            start, target = tile * (size // 4) - side * half, out[index, side * half :]
            weights = shape[side * half :]
            if 0 <= start <= len(row) - half:
                source = row[start:]
                for j in range(half):
                    target[j] = scaled(weights[j], source[j])
            else:
                for j in range(half):
                    inside = wraps or 0 <= start + j < len(row)
                    target[j] = scaled(weights[j], row[(start + j) % len(row)]) if inside else 0


@jit
def _turn(
    spectra: np.ndarray,
    tiles: np.ndarray,
    first: int,
    turns: np.ndarray,
    sign: int,
    row: int,
    out: np.ndarray,
) -> None:
    """Fill two rows of each tile with its samples from ``first`` on, times their ``turns``.

    A ``sign`` of -1 takes their conjugates first.
    """
    size, flip = spectra.shape[1], np.float32(sign)
    for index, tile in enumerate(tiles):
        done = 0
        while done < turns.shape[1]:
            source, turn = spectra[index, (first + done) % size :], turns[tile % 4, done:]
            real, imag = out[index, row, done:], out[index, row + 1, done:]
            for j in range(min(len(source), len(turn))):
                a, b = source[j].real, flip * source[j].imag
                real[j] = a * turn[j].real - b * turn[j].imag
                imag[j] = a * turn[j].imag + b * turn[j].real
            done += len(source)


def _cell_sums(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Sum ``values`` between fractional indices, taking each to fill the unit around its own."""
    totals = np.concatenate([[0], np.cumsum(values)])
    return np.diff(np.interp(edges + 0.5, np.arange(len(totals)), totals))


class Multirate:
    """The data as one prior's signals see them. ``residual`` is a spectrum on the product's grid.

    ``filtered`` is the transform, padded to ``period`` samples, of the series g with
    (d|h) = sum(g h). Both windows are in g, so templates need none and have no edges. ``series``
    is g itself, if the waveform runs along time.
    """

    def __init__(self, product: InnerProduct, prior: Prior, residual: np.ndarray) -> None:
        self.product, self.prior, self.residual = product, prior, residual
        grid = product.grid
        self._along_time = prior.waveform.axis == "time"
        # The narrowest level keeps 80 to 160 samples, a multiple of four, with room for margins.
        halvings = max(int(np.log2(1.45 * grid.size / 80)), 0)
        self.period = 16 * int(np.ceil(1.45 * grid.size / 16 / 2**halvings)) * 2**halvings
        series = grid.adjoint(residual * (2 / product.psd(grid.frequencies)))
        self.filtered = np.array([padded_rfft(row, self.period).astype("c8") for row in series])
        self.series = series if self._along_time else series[:, :0].copy()
        self._levels = halvings + 1
        self._arrays: list[np.ndarray] = []
        self._tracks: dict[int, np.ndarray] = {}

    @functools.cached_property
    def tiling(self) -> np.ndarray:
        """The TILING record. The tiles are made on first use, since a scan needs none."""
        self._record = self._layout(self._levels)
        self._record["cumulative"] = location(self.cumulative_weight)
        self._fill_table()
        self._find_reach()
        for level in range(self._levels):
            self._fill(level)
        self._tracks.clear()
        return self._record

    @functools.cached_property
    def frequencies(self) -> np.ndarray:
        """The frequency of each bin of ``filtered``."""
        return np.fft.rfftfreq(self.period, self.product.grid.cadence)

    @functools.cached_property
    def cumulative_weight(self) -> np.ndarray:
        """The sum of 1 / S over the bins of ``filtered`` below each one."""
        return np.concatenate([[0], np.cumsum(self.product.inverse_psd(self.frequencies))])

    @functools.cached_property
    def window_power(self) -> np.ndarray:
        """The squared window at evenly spaced times across the data."""
        grid = self.product.grid
        window = grid.window_at(np.linspace(grid.start, grid.end, _TABLE_SIZE))
        return np.asarray(np.maximum(window**2, _LEAST_WINDOW_POWER))

    def _layout(self, levels: int) -> np.ndarray:
        grid, records = self.product.grid, np.zeros(1, TILING)
        record = records[0]
        record["levels"], record["along_time"] = levels, self._along_time
        record["cut"], record["track_low"] = (np.inf, -np.inf if self._along_time else 0.0)
        if self._along_time:
            record["rate"][:levels] = 0.5 ** np.arange(levels) / grid.cadence
            record["lowest_track"] = grid.band[0]
            record["axis_origin"], record["axis_high"] = (grid.start, grid.end - grid.start)
        else:
            record["rate"][:levels] = 0.5 ** np.arange(levels) * self.period * grid.cadence
            record["track_origin"] = grid.start
            record["axis_low"], record["axis_high"] = grid.band
        return records

    def _find_reach(self) -> None:
        """Find which tiles the prior uses. A signal that wants another takes a wider one."""
        record, prior = self._record[0], self.prior
        record["first_tile"], record["last_tile"], record["last_sample"] = (-_FAR, _FAR, _FAR)
        unit = np.random.default_rng(0).uniform(-0.2, 1.2, (_SURVEY_DRAWS, prior.dimension))
        shapes = prior.inspect(prior.from_unit(np.clip(unit, 1e-9, 1 - 1e-9)))[0]
        reach = np.tile([_FAR, -_FAR], (len(record["rate"]), 2))
        _survey(self._record, prior.record, shapes, np.zeros(COEFFICIENT_COUNT), reach)
        used = np.flatnonzero(reach[:, 0] <= reach[:, 1])
        for level in range(used[-1] - 1, used[0], -1) if len(used) else ():
            if self._along_time:  # a chirp cannot skip a level on its way to the narrower ones
                reach[level, 0] = min(reach[level, 0], reach[level + 1, 0] // 2)
                reach[level, 1] = max(reach[level, 1], reach[level + 1, 1] // 2)
        record["first_tile"], record["last_tile"] = reach[:, 0] - 1, reach[:, 1] + 1
        record["first_tile"][0] = record["last_tile"][0] = 0
        record["first_sample"] = np.ceil(record["axis_low"] * record["rate"]) - MARGIN - 1
        record["last_sample"] = record["axis_high"] * record["rate"] + MARGIN + 1
        if not self._along_time:
            # Long windows hold only low frequencies, which spares most of their memory.
            needed = reach[:, 3].clip(0) * 1.5 + 200
            record["last_sample"][1:] = np.minimum(record["last_sample"], needed)[1:]

    def _fill(self, level: int) -> None:
        """Make one level's tiles from the filtered data."""
        record, grid = self._record[0], self.product.grid
        tiles = np.arange(record["first_tile"][level], record["last_tile"][level] + 1)
        if not len(tiles):
            return
        size, rate = self.period >> level, record["rate"][level]
        # Eight spare samples let a sum run in whole vectors.
        samples = np.arange(record["first_sample"][level], record["last_sample"][level] + 9)
        if self._along_time:
            factor = np.full(len(samples), 1 / size)
            cells = np.append(samples - 0.5, samples[-1] + 0.5) * 2**level
            power = grid.cadence * _cell_sums(grid.window**2, cells)
            power = np.maximum(power, _LEAST_WINDOW_POWER / rate)
        else:
            factor = 2 / rate * np.exp(2j * np.pi * grid.start * samples / rate)
            cells = np.append(samples - 0.5, samples[-1] + 0.5) / rate * grid.length * grid.cadence
            power = _cell_sums(self.product.weights, cells - grid.bins.start)
            # The edges leak data past the band, where a template must have power too.
            below, above = np.minimum(cells, grid.bins.start), np.maximum(cells, grid.bins.stop)
            weights = self.product.weights
            power += weights[0] * np.diff(below) + _LEAK * weights[-1] * np.diff(above)
        # Shifting a tile's centre to index zero turns each sample by a multiple of a quarter turn.
        quarter = np.array([1, -1j, -1, 1j] if self._along_time else [1, 1j, -1, -1j])
        turns = (factor * quarter[np.outer(np.arange(4), samples) % 4]).astype("c8")
        data = np.zeros((len(tiles), 4, len(samples)), np.float32)
        # Long windows hold only low frequencies, for which every so many samples are enough.
        step = 1
        while not self._along_time and size % (8 * step) == 0 and size > 5 * step * samples[-1]:
            step *= 2
        values, size = self._track(step), size // step
        shape = sine_ramp((0.5 - abs(np.fft.fftfreq(size))) / (0.5 - PASSBAND))
        shape = (shape if level else np.ones(size)).astype(np.float32)
        batch = min(max(_BATCH // size, 1), len(tiles))
        buffer = pyfftw.zeros_aligned((batch, size), "c8")
        transform = pyfftw.builders.fft(buffer, planner_effort="FFTW_ESTIMATE", avoid_copy=True)
        wraps, sign = self._along_time or not level, 1 if self._along_time else -1
        for first in range(0, len(tiles), batch):
            own = slice(first, first + batch)
            for channel, row in enumerate(values):
                _cut(row, tiles[own], shape, wraps, buffer)
                transform.execute()
                spectra = transform.output_array
                _turn(spectra, tiles[own], samples[0], turns, sign, 2 * channel, data[own])
        self._arrays += [data, power]
        record["data"][level], record["power"][level] = location(data), location(power)

    def _track(self, step: int) -> np.ndarray:
        """Return one period of the filtered data along the track's variable, at every ``step``."""
        if step not in self._tracks:
            if self._along_time:  # the conjugate spectrum, with its negative frequencies
                track = np.hstack([self.filtered.conj(), self.filtered[:, -2:0:-1]])
            else:
                track = fft.irfft(self.filtered[:, : self.period // step // 2 + 1]).astype("c8")
            self._tracks = {step: track}
        return self._tracks[step]

    def _fill_table(self) -> None:
        """Tabulate the factor in a signal's power that depends on its track."""
        record, grid = self._record[0], self.product.grid
        span = 0.4999 / grid.cadence if self._along_time else grid.end - grid.start
        frequencies = np.linspace(0, span, _TABLE_SIZE)
        table = self.product.inverse_psd(frequencies) if self._along_time else self.window_power
        if self._along_time:
            table[table == 0] = _LEAK * table[np.argmax(table > 0)]  # they leak past the band too
        self._arrays.append(table)
        record["table"], record["table_size"] = location(table), _TABLE_SIZE
        record["table_rate"] = (_TABLE_SIZE - 1) / span
