"""The noise level in narrow frequency bands, with transients left out.

Each band is turned back into a short time series. A merger, however loud, fills few of its
pixels, and those are dropped. What lasts, such as a galactic line, stays in the level.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, special

from hpcmbh.data.stream import Stream, clearance
from hpcmbh.physics.constants import DAY

FOREGROUND = 3e-4, 8e-3
"""Outside these frequencies in Hz, the galaxy adds little noise."""

_LOWEST_FREQUENCY = 1.6e-5
_RELATIVE_SPACING = 0.15  # any wider, and a steep spectrum would bias the level
_FEWEST_BINS, FULL_BINS = 4, 32
_KAISER = 8.0  # a merger then leaks less than 1e-6 of its power past three pixels
_FALSE_TRANSIENT = 1e-5  # the chance that a pixel of noise is dropped
_MARGIN = 2  # pixels dropped on each side of a loud one
_RUN, _RUN_INDEPENDENT = 9, 3.5  # pixels averaged to find a slow inspiral, and their worth
_BATCH_BINS = 2**16
_GAP_RAMP = DAY / 4  # about a period of the lowest frequency that TDI is analysed at


class Bands(NamedTuple):
    """Each band's centre in Hz, level in 1/Hz, count of independent powers, and spacing in bins."""

    frequencies: np.ndarray
    levels: np.ndarray
    counts: np.ndarray
    bins: np.ndarray


def measure_bands(stream: Stream, resolution: float) -> Bands:
    """Average the channels' power in bands about ``resolution`` Hz apart; closer at the low end."""
    size = fft.next_fast_len(stream.size, real=True)
    step = 1 / (size * stream.cadence)
    taper = _taper(stream, size)
    spectra = [fft.rfft((row - row.mean()) * taper[: stream.size], size) for row in stream.strain]
    centres, spacings = _layout(size // 2, step, resolution)
    levels, counts = np.empty((2, len(centres)))
    for spacing, group in itertools.groupby(range(len(centres)), spacings.__getitem__):
        offsets = np.arange(-(3 * spacing // 2), 3 * spacing // 2 + 1)
        window, pixels = np.kaiser(len(offsets), _KAISER), fft.next_fast_len(len(offsets))
        exposure = taper[np.arange(pixels) * size // pixels] ** 2
        scale = 2 * stream.cadence / (size * np.sum(window**2) * len(spectra))
        members = np.array(list(group))
        for batch in np.array_split(members, 1 + len(members) * spacing // _BATCH_BINS):
            bins = centres[batch, None] + offsets
            series = [fft.ifft(row[bins] * window, pixels, norm="forward") for row in spectra]
            power = scale * np.sum([z.real**2 + z.imag**2 for z in series], axis=0)
            # Higher up, a slow swell in power is the foreground's, and belongs in the level.
            steady = centres[batch] * step < FOREGROUND[0]
            levels[batch], share = _level_without_transients(power, exposure, len(spectra), steady)
            counts[batch] = share * spacing * len(spectra)
    return Bands(centres * step, levels, counts, spacings)


def _taper(stream: Stream, size: int) -> np.ndarray:
    """Ramp the ends and gaps, or red noise leaks across the band. Zeros pad it to ``size``."""
    length = min(stream.size // 6, int(3 * DAY / stream.cadence) + 1)
    ramp = np.sin(np.pi / 2 * (np.arange(length) + 0.5) / length) ** 2
    taper = np.r_[ramp, np.ones(stream.size - 2 * length), ramp[::-1], np.zeros(size - stream.size)]
    if stream.mask is not None:
        inside = clearance(stream.times, -np.inf, np.inf, stream.gaps) / _GAP_RAMP
        taper[: stream.size] *= np.sin(np.pi / 2 * np.clip(inside, 0, 1)) ** 2
    return taper


def _layout(last_bin: int, step: float, resolution: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each band's central bin and its distance to the next. It is three times that wide."""
    widest = max(FULL_BINS, round(resolution / step))
    centre = max(2 * _FEWEST_BINS, min(round(_LOWEST_FREQUENCY / step), last_bin // 20))
    bands: list[tuple[int, int]] = []
    while True:
        spacing = min(max(round(_RELATIVE_SPACING * centre), _FEWEST_BINS), widest)
        if centre + 3 * spacing // 2 > last_bin:
            centres, spacings = np.transpose(bands)
            return centres, spacings
        bands.append((centre, spacing))
        centre += spacing


def _level_without_transients(
    power: np.ndarray, exposure: np.ndarray, channels: int, steady: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's mean over its quiet pixels, and the share of the time that they cover.

    In the rows marked ``steady``, a run of mildly loud pixels is a transient too.
    """
    median, loud = special.gammainccinv(channels, [0.5, _FALSE_TRANSIENT]) / channels
    worth = _RUN_INDEPENDENT * channels
    loudness = power / loud
    runs = ndimage.uniform_filter1d(power[steady], _RUN, mode="wrap")
    runs *= worth / special.gammainccinv(worth, _FALSE_TRANSIENT)
    loudness[steady] = np.maximum(loudness[steady], runs)
    inside = exposure > 0.5
    level = np.median(power[:, inside] / exposure[inside], axis=1) / median
    for _ in range(4):
        dropped = loudness > level[:, None]
        quiet = ~ndimage.maximum_filter1d(dropped, 2 * _MARGIN + 1, mode="wrap")
        covered = quiet @ exposure
        mean = np.sum(power, axis=1, where=quiet) / np.maximum(covered, 1)
        level = np.where(covered >= 1, mean, level)
    return level, np.maximum(covered, 1) / len(exposure)
