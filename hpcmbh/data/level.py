"""How far TDI data are from LISA's noise, which tells what unit they are in."""

from typing import NamedTuple

import numpy as np

from hpcmbh.data.stream import Stream
from hpcmbh.physics.constants import DAY
from hpcmbh.physics.noise import TDI_CURVES, noise_psd

_BAND, _BANDS = (2e-4, 2e-2), 10
"""In Hz, and how many parts it is cut into. It stops short of the first TDI null."""
_SEGMENTS, _SEGMENT_SPAN = 31, 4e4
"""So many stretches of at most so many seconds are measured, however long the data are."""
_LONGEST = 2**17
"""The samples in one stretch, which bound the memory that is used."""
_LEAKY_BINS = 4
_MONTH = 30 * DAY
"""The Galaxy is taken to be as loud as it is before many of its binaries are resolved."""


class Level(NamedTuple):
    """A rough one-sided PSD at a few frequencies in Hz."""

    frequencies: np.ndarray
    psd: np.ndarray

    def times(self, gain: np.ndarray | float) -> Level:
        """Return the level of data whose amplitude spectrum is multiplied by ``gain``."""
        return Level(self.frequencies, self.psd * gain**2)

    def excess(self, generation: int | None) -> np.ndarray:
        """Return the factors of ten in amplitude by which it lies outside the named curves.

        They are zero between the quietest curve and the loudest with its Galaxy, and negative
        below. Without a ``generation``, the nearer one counts.
        """
        excesses = []
        for own in (generation,) if generation else (1, 2):
            curves = [
                noise_psd(name, self.frequencies, confusion=on, tdi_generation=own, duration=_MONTH)
                for name in TDI_CURVES
                for on in (False, True)
            ]
            nearest = np.clip(self.psd, np.min(curves, axis=0), np.max(curves, axis=0))
            excesses.append(np.log10(np.clip(self.psd / nearest, 1e-250, 1e250)) / 2)
        return np.asarray(min(excesses, key=lambda excess: np.abs(excess).sum()))

    def misfit(self, generation: int | None) -> float:
        """Return the mean size of `excess`."""
        return float(np.abs(self.excess(generation)).mean())


def level_of(stream: Stream) -> Level | None:
    """Measure the data's steady power, or return None if they reach none of LISA's band.

    It is a median over time, so mergers and glitches do not count.
    """
    length = min(max(stream.size // 8, 32), round(_SEGMENT_SPAN / stream.cadence), _LONGEST)
    frequencies = np.fft.rfftfreq(max(length, 1), stream.cadence)[_LEAKY_BINS:]
    bands = np.digitize(frequencies, np.geomspace(*_BAND, _BANDS + 1))
    # Whatever filter came before the sampling has dimmed the highest frequencies.
    bands[frequencies > 0.4 / stream.cadence] = 0
    members = [own for band in range(1, _BANDS + 1) if (own := bands == band).any()]
    if not members:
        return None
    firsts = np.linspace(0, stream.size - length - 1, _SEGMENTS).astype(int)
    # Differences keep red noise, and a phase's drift, from leaking across the band.
    segments = np.diff(stream.strain[:, firsts[:, None] + np.arange(length + 1)])
    window = np.hanning(length + 1)[:-1]
    spectra = np.fft.rfft(segments * window)[..., _LEAKY_BINS:]
    spectra /= 2 * np.sin(np.pi * frequencies * stream.cadence)
    power = 2 * stream.cadence / np.sum(window**2) * np.mean(np.abs(spectra) ** 2, axis=0)
    return Level(
        np.array([frequencies[own].mean() for own in members]),
        np.array([np.median(power[:, own].mean(axis=1)) for own in members]),
    )
