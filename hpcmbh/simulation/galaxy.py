"""The Galaxy's foreground: every binary through the detector's response, summed and cached.

A binary is a narrow line. Faded to zero outside the data, it is periodic in twice their span and
covers few Fourier bins, so a few dozen samples of its analytic signal give those bins. Binaries
that are centred on one bin share their samples' times, and are added before the transform.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import fft, special

from hpcmbh.compiled import CACHE
from hpcmbh.digest import digest
from hpcmbh.errors import InputError
from hpcmbh.likelihood.grid import Grid
from hpcmbh.output import writing
from hpcmbh.physics import galaxy
from hpcmbh.physics.constants import AU_SECONDS, YEAR
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.registry import CHANNELS
from hpcmbh.physics.tdi_white_dwarf import DRIFTING
from hpcmbh.physics.waveform import CADENCE, FREQUENCY, FREQUENCY_DERIVATIVE, SETTING_COUNT
from hpcmbh.physics.white_dwarf import MONOCHROMATIC
from hpcmbh.seeds import generator

SLICES = 100
"""The Galaxy is drawn in this many tasks, each with an equal number of binaries."""
_FADE_ORDER, _FADE_BINS = 7, 11
_CHUNK_SAMPLES = 50_000
_latest: dict[str, np.ndarray] = {}


@dataclasses.dataclass(frozen=True, eq=False)
class Sky:
    """All that decides the foreground, which does not depend on a job's seed or cadence."""

    detector: str
    start: float
    span: float
    settings: np.ndarray
    binaries: int

    @classmethod
    def over(cls, detector: str, grid: Grid) -> Sky:
        """Return the whole Galaxy, for the time that a grid covers."""
        settings = grid.settings * (np.arange(SETTING_COUNT) != CADENCE)
        return cls(detector, grid.start, grid.size * grid.cadence, settings, galaxy.BINARIES)

    def slice(self, index: int) -> Source:
        """Return the binaries of one of the `SLICES`, which rise in frequency."""
        waveform = DRIFTING if self.detector in DRIFTING.detectors else MONOCHROMATIC
        count = len(range(index, self.binaries, SLICES))
        quantiles = index / SLICES, (index + 1) / SLICES
        return galaxy.draw_binaries(waveform, count, quantiles, generator(0, f"galaxy/{index}"))

    @functools.cached_property
    def file(self) -> Path:
        """Where the spectrum is cached. The name holds a small sample, to follow the code."""
        few = dataclasses.replace(self, binaries=20 * SLICES)
        sample = [lines(few, few.slice(index)) for index in (0, SLICES - 1)]
        return CACHE / "galaxy" / f"{digest(self, sample)}.npy"


def _sample_counts(sky: Sky, frequencies: np.ndarray, drifts: np.ndarray) -> np.ndarray:
    """Return how many samples cover each line, rounded up to a few distinct multiples of 8."""
    doppler = 2 * np.pi * AU_SECONDS * frequencies
    # The antenna adds four harmonics of the year, and the Doppler shift's Bessel series has a tail.
    half_width = (doppler + 2 * np.cbrt(doppler) + 4) / YEAR + drifts * sky.span
    least = 2 * (2 * sky.span * half_width + _FADE_BINS)
    steps = np.maximum(8, 2 ** np.floor(np.log2(least) - 2))
    return np.asarray(steps * np.ceil(least / steps), int)


def lines(sky: Sky, binaries: Source) -> dict[str, Any]:
    """Return the ``spectrum`` of binaries in order of frequency, from the bin ``first`` up.

    Bin k holds the amplitude of exp(2 pi i k (t - start) / (2 span)) in each channel.
    """
    channels, period = len(CHANNELS[sky.detector]), 2 * sky.span
    drifts = binaries.shape[:, FREQUENCY_DERIVATIVE]
    frequencies = abs(binaries.shape[:, FREQUENCY] + drifts * (sky.start + sky.span / 2))
    centres, counts = (
        np.rint(frequencies * period).astype(int),
        _sample_counts(sky, frequencies, drifts),
    )
    first = int((centres - counts // 2).min())
    spectrum = np.zeros(((centres + counts // 2).max() - first, channels), complex)
    for count in np.unique(counts).tolist():
        turns = (np.arange(count) / count + 0.25) % 1 - 0.25  # the data are turns 0 to 1/2
        fade = special.betainc(_FADE_ORDER, _FADE_ORDER, np.clip(2 - 4 * abs(turns - 0.25), 0, 1))
        times, offsets = sky.start + period * turns, np.arange(count) - count // 2
        members = np.flatnonzero(counts == count)
        for chunk in np.array_split(members, len(members) * count // _CHUNK_SAMPLES + 1):
            part = Source(binaries.waveform, binaries.shape[chunk], binaries.amplitudes[chunk])
            heads = np.flatnonzero(np.diff(centres[chunk], prepend=-1))
            sums = np.add.reduceat(part.analytic(sky.settings, times, channels), heads)
            bins = centres[chunk[heads], None] + offsets
            # Sampling so slowly folds bin k onto k modulo the count, where nothing else lies.
            folded = fft.fft(sums * fade, norm="forward")
            np.add.at(
                spectrum, bins - first, folded[np.arange(len(bins))[:, None], :, bins % count]
            )
    return {"first": first, "spectrum": spectrum.T}


def slice_lines(_context: object, sky: Sky, index: int) -> dict[str, Any]:
    """Return the `lines` of one slice: a campaign's task."""
    return lines(sky, sky.slice(index))


def joined(parts: Iterable[dict[str, Any]]) -> np.ndarray:
    """Add up some `lines`, as one spectrum from bin 0."""
    parts = list(parts)
    bins = [part["first"] + np.arange(part["spectrum"].shape[1]) for part in parts]
    total = np.zeros((len(parts[0]["spectrum"]), max(abs(b).max() for b in bins) + 1), np.complex64)
    for own, part in zip(bins, parts, strict=True):
        # Data shorter than a few periods spread a line to negative frequencies.
        values = np.where(own < 0, part["spectrum"].conj(), part["spectrum"])
        np.add.at(total.T, abs(own), values.T)
    return total


def spectrum_of(
    sky: Sky, compute: Callable[[], Iterable[dict[str, Any]]] | None = None
) -> np.ndarray:
    """Return the Galaxy's spectrum. Unless it is cached, ``compute`` gives each slice's lines."""
    if sky.file.name not in _latest:
        try:
            spectrum = np.load(sky.file)
        except OSError, ValueError, EOFError:
            parts = compute() if compute else (slice_lines(None, sky, i) for i in range(SLICES))
            spectrum = joined(parts)
            with (
                contextlib.suppress(InputError, OSError),
                writing(sky.file, overwrite=True) as partial,
            ):
                np.save(partial, spectrum)  # a read-only or full disk only costs the cache
        _latest.clear()
        _latest[sky.file.name] = spectrum
    return _latest[sky.file.name]


def series(spectrum: np.ndarray, size: int) -> np.ndarray:
    """Return a spectrum at ``size`` samples over the span, without what they would alias."""
    halves = spectrum[:, :size].astype(complex) / 2
    halves[:, 0] *= 2
    return np.asarray(fft.irfft(halves, 2 * size, norm="forward")[:, :size])
