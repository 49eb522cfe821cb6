"""Bursts of power with no model of their shape: in the residual, or leaked by a sharp window."""

from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage, special

from hpcmbh.inference.observation import Observation
from hpcmbh.physics.constants import DAY
from hpcmbh.physics.parameters import Source

_FALSE_ALARM = 1e-10
"""For each of the some thousands of overlapping patches of time and frequency that are tried."""
_FEWEST_BINS = 32
_PATCH_PIXELS = (1, 4, 16, 64)


def has_transient(
    observation: Observation, sources: Sequence[Source], first: float, last: float
) -> bool:
    """Return whether the data less some sources hold a burst between two times, in s."""
    middle = (first + last) / 2
    part = observation.residual_stream(sources).around(middle, 2 * DAY + 4 * (last - first))
    grid = observation.grid_for(part, sharp=True)
    psd = observation.noise_curve(sources, middle if observation.has_seasons else None)
    whitened = grid.transform(part.strain) * np.sqrt(2 / psd(grid.frequencies))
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


def edge_leakage(observation: Observation, sources: Sequence[Source]) -> float:
    """Return the chi-squared that a sharp edge would add to the noise, on average.

    Differences whiten a smooth curve. A bright line that starts abruptly still spills far out of
    the narrow band in which the curve discounts it.
    """
    grid = observation.grid_for(observation.stream.around(observation.grid.start, 4 * DAY), True)
    frequencies = fft.rfftfreq(2 * grid.length, grid.cadence)
    frequencies[0] = frequencies[1]
    psd = observation.noise_curve(sources)(frequencies) * np.abs(grid.filter(frequencies)) ** 2
    lags = fft.irfft(abs(fft.rfft(grid.window, 2 * grid.length)) ** 2) / np.sum(grid.window**2)
    expected = fft.rfft(fft.irfft(psd) * lags).real
    excess = (expected / psd - 1)[::2][grid.bins]
    return float(grid.channels * np.maximum(excess, 0).sum())
