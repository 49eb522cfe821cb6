"""The noise-weighted inner product (Cornish & Porter, Eq. 15), summed over channels."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hpcmbh.compiled import jit
from hpcmbh.likelihood.grid import Grid


@jit
def _weighted_sum(a: np.ndarray, b: np.ndarray, weights: np.ndarray) -> float:
    total = 0.0
    for channel in range(len(a)):
        first, second = a[channel], b[channel]
        for j in range(len(weights)):
            total += weights[j] * (first[j].real * second[j].real + first[j].imag * second[j].imag)
    return total


@dataclass(frozen=True, eq=False)
class InnerProduct:
    """(a|b) = 4 df Re sum(a conj(b) / S) for spectra on a grid. ``psd`` is S, one-sided."""

    grid: Grid
    psd: Callable[[np.ndarray], np.ndarray]

    def __call__(self, a: np.ndarray, b: np.ndarray, band: slice = slice(None)) -> float:
        """Return (a|b), or its part from one ``band`` of bins, if that is all that they hold."""
        return _weighted_sum(np.ascontiguousarray(a), np.ascontiguousarray(b), self.weights[band])

    def inverse_psd(self, frequencies: np.ndarray) -> np.ndarray:
        """Return 1 / S within the band, and zero outside it."""
        low, high = self.grid.band
        inside = (frequencies >= low) & (frequencies < high)
        out = np.zeros(np.shape(frequencies))
        out[inside] = 1 / self.psd(frequencies[inside])
        return out

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """4 df / S at each bin. The bins at zero and at Nyquist have no mirror, and count half."""
        grid = self.grid
        weights = 4 / (grid.length * grid.cadence) / self.psd(grid.frequencies)
        weights[0] /= 2 if grid.bins.start == 0 else 1
        weights[-1] /= 2 if grid.bins.stop > grid.length // 2 else 1
        return np.asarray(weights)

    @functools.cached_property
    def noise_power(self) -> float:
        """The mean of (n|n): the number of independent samples that the band and window leave."""
        grid = self.grid
        bins = (self.weights * self.psd(grid.frequencies)).sum() * grid.cadence / 2
        return float(grid.channels * bins * np.sum(grid.window**2))

    def snr(self, spectrum: np.ndarray) -> float:
        """Return the optimal signal-to-noise ratio, sqrt(h|h)."""
        return float(np.sqrt(self(spectrum, spectrum)))

    def overlap(self, a: np.ndarray, b: np.ndarray) -> float:
        """Return the normalised overlap (Eq. 19)."""
        return self(a, b) / (self.snr(a) * self.snr(b))

    def log_likelihood(self, data: np.ndarray, signal: np.ndarray) -> float:
        """Return (d|h) - (h|h) / 2 (Eq. 37), which is ln L relative to noise alone."""
        return self(data, signal) - self(signal, signal) / 2

    def f_statistic(self, data: np.ndarray, basis: list[np.ndarray]) -> tuple[float, np.ndarray]:
        """Return ln L maximised over the amplitudes of some spectra, and those (Eqs. 35 to 38)."""
        linear = np.array([self(data, spectrum) for spectrum in basis])
        square = np.array([[self(a, b) for b in basis] for a in basis])
        amplitudes = np.linalg.lstsq(square, linear, rcond=1e-13)[0]
        return float(amplitudes @ linear / 2), amplitudes
