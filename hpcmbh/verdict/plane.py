"""The time-frequency plane in Meyer wavelets, on which the checks look for excess power.

The basis is orthonormal, so whitened Gaussian noise gives independent pixels of unit variance, and
the energy in any set of pixels is chi-squared. A signal's energy is its squared SNR.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from hpcmbh.likelihood.grid import Grid, sine_ramp

_FEWEST_PIXELS = 4
# The band's top fades over this share of it, since a sharp edge would make a loud spike ring.
_FADE = 0.1


class Octave(NamedTuple):
    """One row of the plane: its ``pixels``, each ``width`` s long, from ``low`` to twice that Hz.

    Its wavelet has the spectrum ``shape`` at ``bins`` of the grid's. ``share`` is the variance of
    its pixels, which is below 1 where the analysis band ends within the octave.
    """

    pixels: slice
    width: float
    low: float
    bins: slice
    shape: np.ndarray
    share: float

    @property
    def size(self) -> int:
        """The number of pixels."""
        return int(self.pixels.stop - self.pixels.start)


class Plane:
    """The pixels of a grid, octave after octave from the lowest, each in order of time.

    ``times`` has each pixel's centre in s, ``widths`` its length, and ``lows`` its octave's lower
    edge in Hz.
    """

    def __init__(self, grid: Grid) -> None:
        self.grid, self.octaves = grid, list[Octave]()
        period, first, stop = grid.length * grid.cadence, grid.bins.start, grid.bins.stop
        # An octave of n pixels spans the bins from n / 2 to n, and its wavelet n / 3 to 4 n / 3.
        count, offset = _FEWEST_PIXELS, 0
        while count / 3 < (1 - _FADE / 2) * stop:
            bins = np.arange(max(count // 3 + 1, first), min(4 * count // 3 + 1, stop))
            if len(bins):
                x = 3 * bins / count
                bell = np.sin(np.pi / 2 * sine_ramp(np.minimum(x - 1, 2 - x / 2)))
                bell *= np.sqrt(2 / count) * sine_ramp((1 - bins / stop) / _FADE)
                self.octaves.append(
                    Octave(
                        slice(offset, offset := offset + count),
                        period / count,
                        count / (2 * period),
                        slice(bins[0] - first, bins[-1] + 1 - first),
                        bell * np.exp(1j * np.pi * bins / count),
                        float(bell @ bell),
                    )
                )
            count *= 2
        self.times = grid.start + np.concatenate(
            [(np.arange(octave.size) + 0.5) * octave.width for octave in self.octaves]
        )
        self.widths = self.spread([octave.width for octave in self.octaves])

    @functools.cached_property
    def lows(self) -> np.ndarray:
        """The lower edge of each pixel's octave, in Hz."""
        return 0.5 / self.widths

    def spread(self, values: list[float]) -> np.ndarray:
        """Give each pixel its octave's value."""
        return np.repeat(values, [octave.size for octave in self.octaves])

    def analyse(self, whitened: np.ndarray) -> np.ndarray:
        """Return each channel's pixels, from a spectrum whose real parts have unit variance."""
        pixels = np.empty((len(whitened), len(self.times)))
        for octave in self.octaves:
            padded = np.zeros((len(whitened), 2 * octave.size), complex)
            padded[:, self._absolute(octave)] = whitened[:, octave.bins] * octave.shape
            folded = padded[:, : octave.size] + padded[:, octave.size :]
            pixels[:, octave.pixels] = fft.ifft(folded, norm="forward").real
        return pixels

    def synthesise(self, pixels: np.ndarray) -> np.ndarray:
        """Return the whitened spectrum of some pixels. This undoes `analyse` within the band."""
        whitened = np.zeros((len(pixels), len(self.grid.frequencies)), complex)
        for octave in self.octaves:
            periodic = np.tile(fft.fft(pixels[:, octave.pixels]), 2)
            whitened[:, octave.bins] += periodic[:, self._absolute(octave)] * octave.shape.conj()
        return whitened

    def _absolute(self, octave: Octave) -> slice:
        first = self.grid.bins.start
        return slice(octave.bins.start + first, octave.bins.stop + first)

    def single(self, indices: int | list[int] | np.ndarray) -> np.ndarray:
        """Return the set of pixels with these indices."""
        chosen = np.zeros(len(self.times), bool)
        chosen[indices] = True
        return chosen

    def grown(self, chosen: np.ndarray, pixels: int, octaves: int = 0) -> np.ndarray:
        """Add to a set of pixels those within so many ``pixels`` in time and ``octaves`` of it."""
        rows = [chosen[octave.pixels] for octave in self.octaves]
        for _ in range(octaves):
            before = list(rows)
            for index in range(1, len(rows)):
                rows[index] = rows[index] | np.repeat(before[index - 1], 2)
                rows[index - 1] = rows[index - 1] | before[index][::2] | before[index][1::2]
        return np.concatenate(
            [ndimage.maximum_filter1d(row, 2 * pixels + 1, mode="constant") for row in rows]
        )

    def runs_through(self, chosen: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """Return each run of ``chosen`` pixels, along its octave, that holds one of ``seeds``."""
        starts = np.diff(chosen, prepend=False) | self.single(
            [o.pixels.start for o in self.octaves]
        )
        runs = np.cumsum(starts)
        return np.asarray(chosen & np.isin(runs, runs[chosen & seeds]))

    def boxes(self, chosen: np.ndarray) -> np.ndarray:
        """Return a set of pixels as rows of a start and an end in s, and two frequencies in Hz."""
        boxes = [np.zeros((0, 4))]
        for octave in self.octaves:
            edges = np.flatnonzero(np.diff(chosen[octave.pixels], prepend=False, append=False))
            spans = self.grid.start + octave.width * edges.reshape(-1, 2)
            band = np.tile([octave.low, 2 * octave.low], (len(spans), 1))
            boxes.append(np.hstack([spans, band]))
        return np.vstack(boxes)

    def touching(self, boxes: np.ndarray) -> np.ndarray:
        """Return the pixels that overlap any of some `boxes`, which may be another plane's."""
        chosen = np.zeros(len(self.times), bool)
        for octave in self.octaves:
            level = (boxes[:, 2] < 1.99 * octave.low) & (boxes[:, 3] > 1.01 * octave.low)
            for start, end in (boxes[level, :2] - self.grid.start) / octave.width:
                first, stop = np.clip([np.floor(start + 1e-6), np.ceil(end - 1e-6)], 0, None)
                chosen[octave.pixels][int(first) : int(stop)] = True
        return chosen


@functools.lru_cache(maxsize=2)
def plane_of(grid: Grid) -> Plane:
    """Return a grid's plane."""
    return Plane(grid)
