"""Gaussian noise as an instrument records it."""

from collections.abc import Callable

import numpy as np
from scipy import fft

# Below this frequency the curves mean nothing, and would only swamp double precision.
_LOWEST_FREQUENCY = 1e-6


def gaussian_noise(
    psd: Callable[[np.ndarray], np.ndarray],
    cadence: float,
    shape: tuple[int, int],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return independent rows of noise with a one-sided PSD.

    Each is cut from a series twice as long, so that it is not periodic and has real edges.
    """
    channels, size = shape
    length = 2 * fft.next_fast_len(size, real=True)
    frequencies = np.maximum(fft.rfftfreq(length, cadence), _LOWEST_FREQUENCY)
    deviations = np.sqrt(psd(frequencies) * length / (4 * cadence))
    deviations[[0, -1]] *= np.sqrt(2)  # these two bins are real
    noise = np.empty(shape)
    for channel in range(channels):
        spectrum = rng.standard_normal(2 * len(frequencies)).view(complex) * deviations
        noise[channel] = fft.irfft(spectrum, length)[:size]
    return noise
