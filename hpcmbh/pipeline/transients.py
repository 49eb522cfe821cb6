"""Bursts of power with no model of their shape: in the residual, or leaked by a sharp window."""

from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage, special

from hpcmbh.noise.model import Noise
from hpcmbh.noise.window import Curve
from hpcmbh.physics.constants import DAY
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.observation import Observation

_FALSE_ALARM = 1e-10
"""For each of the some thousands of overlapping patches of time and frequency that are tried."""
_FEWEST_BINS = 32
_PATCH_PIXELS = (1, 4, 16, 64)


def has_transient(
    observation: Observation, sources: Sequence[Source], noise: Noise, first: float, last: float
) -> bool:
    """Return whether the data less some sources hold a burst between two times, in s."""
    middle = (first + last) / 2
    around = observation.stream.around(middle, 2 * DAY + 4 * (last - first))
    part = observation.part(around.start, around.start + around.duration, sharp=True)
    grid, psd = part.grid, part.product_at(noise, middle).psd
    whitened = part.residual(sources) * np.sqrt(2 / psd(grid.frequencies))
    period, stop = grid.length * grid.cadence, whitened.shape[1]
    while stop >= 2 * _FEWEST_BINS:
        octave, stop = whitened[:, stop // 2 : stop], stop // 2
        power = np.sum(abs(fft.ifft(octave, norm="ortho")) ** 2, axis=0) / period
        times = grid.start + period * np.arange(len(power)) / len(power)
        # Lines, and swells of the foreground, last. They count as noise.
        power /= max(np.median(power) / special.gammaincinv(grid.channels, 0.5), 1)
        within = (times > first - period / len(power)) & (times < last + period / len(power))
        for pixels in _PATCH_PIXELS:
            sums = pixels * ndimage.uniform_filter1d(power * within, pixels, mode="constant")
            if sums.max() > special.gammainccinv(pixels * grid.channels, _FALSE_ALARM):
                return True
    return False


def edge_leakage(observation: Observation, curve: Curve) -> float:
    """Return the chi-squared that a sharp edge would add to the noise, on average.

    Differences whiten a smooth curve. A bright line that starts abruptly still spills far out of
    the narrow band in which the curve discounts it.
    """
    grid = observation.part(-np.inf, observation.grid.start + 4 * DAY, sharp=True).grid
    frequencies = fft.rfftfreq(2 * grid.length, grid.cadence)
    frequencies[0] = frequencies[1]
    psd = curve(frequencies) * np.abs(grid.filter(frequencies)) ** 2
    lags = fft.irfft(abs(fft.rfft(grid.window, 2 * grid.length)) ** 2) / np.sum(grid.window**2)
    expected = fft.rfft(fft.irfft(psd) * lags).real
    excess = (expected / psd - 1)[::2][grid.bins]
    return float(grid.channels * np.maximum(excess, 0).sum())
