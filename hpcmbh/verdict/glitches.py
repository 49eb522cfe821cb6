"""How well a short burst of a simple shape fits the data, as a rival to a chirp."""

import itertools
from collections.abc import Callable

import numpy as np
import scipy
from scipy import fft

from hpcmbh.verdict.residual import Residual

Shape = Callable[[np.ndarray, float, float], np.ndarray]

# The fit sees this many lengths of the pixel in which the chirp peaks, which is some 100 cycles.
_PIXELS = 128
# The grids below lose up to about this share of a burst's energy, so only closer ones are polished.
_GRID_LOSS = 0.3


def _pulse(frequencies: np.ndarray, corner: float, order: float) -> np.ndarray:
    """A derivative of the shapelet t exp(-t / rise), or an integral of it if ``order`` < 0.

    These are a test mass's kick, a spike and a step, in strain or in either generation of TDI.
    """
    x = 1j * frequencies / np.exp(corner)
    return np.asarray(x**order / (1 + x) ** 2)


def _ring(frequencies: np.ndarray, centre: float, quality: float) -> np.ndarray:
    """A sine-Gaussian. Its phase is free, so it is returned with its quadrature."""
    offsets = (frequencies / np.exp(centre) - 1) * np.exp(quality)
    return np.outer([1, 1j], np.exp(-np.minimum(offsets**2 / 4, 100)))


def _starts(peak: float) -> list[tuple[Shape, float, float]]:
    """Return a grid over both shapes, around a frequency in Hz."""
    pulses = itertools.product(np.log(peak * 3.0 ** np.arange(-2, 4)), range(-2, 3))
    rings = itertools.product(np.log(peak * 1.15 ** np.arange(-5, 6)), np.log([3, 8, 20]))
    return [(_pulse, *own) for own in pulses] + [(_ring, *own) for own in rings]


def burst_energies(
    residual: Residual, whitened: np.ndarray, pixel: int, rival: float
) -> list[float]:
    """Return twice the ln L of the best pulse and the best ring near a pixel of whitened data.

    Each channel has its own amplitude. The fit is only polished if it comes near ``rival``.
    """
    grid, plane = residual.grid, residual.plane
    period, width = grid.length * grid.cadence, plane.widths[pixel]
    length = fft.next_fast_len(2 * grid.bins.stop)
    series = fft.irfft(np.pad(whitened, ((0, 0), (grid.bins.start, 0))), length, norm="ortho")
    size = min(fft.next_fast_len(int(_PIXELS * width / period * length)), length)
    first = int((plane.times[pixel] - grid.start) / period * length) - size // 2
    data = fft.rfft(series.take(range(first, first + size), 1, mode="wrap"), norm="ortho")[:, 1:]
    frequencies = np.arange(1, size // 2 + 1) * length / (size * period)
    edges = np.searchsorted(
        grid.frequencies, np.r_[0.5, frequencies / frequencies[0] + 0.5] * frequencies[0]
    )
    whitening = np.diff(np.r_[0, np.cumsum(residual.whitening)][edges]) / np.maximum(
        np.diff(edges), 1
    )

    def overlaps(shape: Shape, a: float, b: float) -> np.ndarray:
        templates = np.atleast_2d(shape(frequencies, a, b)) * whitening
        norms = np.linalg.norm(templates, axis=1, keepdims=True)
        return np.asarray((templates / np.maximum(norms, 1e-300)).conj()[:, None] * data)

    def scan(start: tuple[Shape, float, float]) -> tuple[float, float]:
        padded = np.pad(overlaps(*start), ((0, 0), (0, 0), (1, 0)))
        energy = np.sum((fft.irfft(padded, 2 * size, norm="forward") / 2) ** 2, axis=(0, 1))
        return float(energy.max()), float(np.argmax(energy)) / (2 * size * frequencies[0])

    def loss(x: np.ndarray, shape: Shape) -> float:
        shift = np.exp(2j * np.pi * frequencies * x[2] * width)
        return -float(np.sum((overlaps(shape, x[0], x[1]) @ shift).real ** 2))

    starts, best = _starts(1.5 * plane.lows[pixel]), []
    scans = [scan(start) for start in starts]
    for family in (_pulse, _ring):
        own = [
            (*found, start)
            for found, start in zip(scans, starts, strict=True)
            if start[0] is family
        ]
        energy, time, (_, a, b) = max(own, key=lambda each: each[0])
        if energy > (1 - _GRID_LOSS) * rival:
            x = np.array([a, b, time / width])
            options = {
                "initial_simplex": np.vstack([x, x + 0.1 * np.eye(3)]),
                "fatol": 0.1,
                "xatol": 0.01,
            }
            energy = -scipy.optimize.minimize(
                loss, x, (family,), "Nelder-Mead", options=options
            ).fun
        best.append(energy)
    return best
