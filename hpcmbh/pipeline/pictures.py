"""What the report draws of the data and the fits, made small enough to store."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft

from hpcmbh.job.waveforms import mode_names
from hpcmbh.likelihood.grid import Grid
from hpcmbh.noise.model import Noise
from hpcmbh.physics.constants import SOLAR_MASS_SECONDS
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import AXIS_END
from hpcmbh.pipeline.observation import Observation

_BANDS, _ROWS, _COLUMNS = 1000, 64, 400
_FEWEST_CYCLES = 40
# A close-up spans so many total masses in time, and this band in M f, which holds every harmonic.
_CLOSE_UP_LENGTH, _CLOSE_UP_BAND, _CLOSE_UP_COLUMNS = 3000.0, (0.007, 0.25), 160
_HALF_WIDTH = 0.15
"""Of a row's filter, as a share of its frequency."""


def band_edges(grid: Grid) -> np.ndarray:
    """Return the first bin of each of about 1,000 logarithmic bands, and then the last's end."""
    first, stop = max(grid.bins.start, 1), grid.bins.stop
    return np.unique(np.geomspace(first, stop, _BANDS).round().astype(int)) - grid.bins.start


def band_means(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Average over each band."""
    return np.asarray(np.add.reduceat(values, edges[:-1]) / np.diff(edges))


def periodogram(grid: Grid, spectrum: np.ndarray) -> np.ndarray:
    """Return a spectrum's one-sided power in 1/Hz, averaged over the channels."""
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=0)
    return np.asarray(2 * power / (grid.cadence * np.sum(grid.window**2)))


def _excess_power(grid: Grid, whitened: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return a constant-Q transform's power above the noise's mean, in its standard deviations."""
    picture, period = np.empty((len(centres), _COLUMNS), np.float32), grid.length * grid.cadence
    for row, centre in zip(picture, centres, strict=True):
        reach = max(_HALF_WIDTH * centre, 2 / period)
        band = slice(*np.searchsorted(grid.frequencies, [centre - reach, centre + reach]))
        taper = np.cos(np.pi / 2 * (grid.frequencies[band] - centre) / reach)
        length = fft.next_fast_len(max(len(taper), 4 * _COLUMNS))
        filtered = fft.ifft(whitened[:, band] * taper.astype(np.float32), length, norm="forward")
        power = (abs(filtered) ** 2).mean(axis=0) / np.sum(taper**2)
        edges = np.linspace(0, length * grid.size / grid.length, _COLUMNS + 1).astype(int)
        tiles = np.sum(taper**2) * grid.size * grid.cadence / period / _COLUMNS
        row[:] = (band_means(power[: edges[-1]], edges) - 1) * np.sqrt(grid.channels * (1 + tiles))
    return picture


def _tracks(grid: Grid, source: Source, frequencies: np.ndarray) -> dict[str, np.ndarray]:
    """Return when each harmonic passes some frequencies, up to the one at which it is latest."""
    tracks = {}
    for name, own in zip(mode_names(source.waveform), source.harmonics, strict=True):
        times = own.waveform.rows(own.shape, grid.settings, frequencies, 2)[1]
        end = own.waveform.coefficients(own.shape, grid.settings)[AXIS_END]
        tracks[str(name)] = times[: np.argmax(np.where(frequencies < end, times, -np.inf)) + 1]
    return tracks


def _close_up(grid: Grid, whitened: np.ndarray, source: Source) -> dict[str, Any]:
    """Return the whitened data around a merger, and the tracks of its harmonics."""
    named, period = source.parameters(), grid.length * grid.cadence
    mass, merger = (
        named["total_mass"] * SOLAR_MASS_SECONDS,
        min(named["coalescence_time"], grid.end),
    )
    span = min(_CLOSE_UP_LENGTH * mass, grid.end - grid.start)
    times = np.linspace(-0.85, 0.15, _CLOSE_UP_COLUMNS) * span + merger
    highest = min(_CLOSE_UP_BAND[1] / mass, grid.frequencies[-1] / (1 + _HALF_WIDTH))
    lowest = max(min(_CLOSE_UP_BAND[0] / mass, highest / 8), 2 * grid.frequencies[0])
    centres, rows = np.geomspace(lowest, highest, _ROWS), []
    # So few times need only the stretch of data around them.
    length = fft.next_fast_len(2 * grid.bins.stop)
    series = fft.irfft(np.pad(whitened, ((0, 0), (grid.bins.start, 0))), length, norm="ortho")
    first, size = (
        int((times[0] - span - grid.start) / period * length),
        int(3 * span / period * length),
    )
    stretch = fft.rfft(series.take(range(first, first + size), 1, mode="wrap"), norm="ortho")
    frequencies = fft.rfftfreq(size, period / length)
    turns = np.exp(2j * np.pi * np.outer(frequencies, times - grid.start - first * period / length))
    for centre in centres:
        taper = np.cos(np.pi / 2 * np.clip((frequencies / centre - 1) / _HALF_WIDTH, -1, 1)) ** 2
        rows.append(np.mean(abs(stretch * taper @ turns) ** 2, axis=0) / np.sum(taper**2))
    picture = {"times": times, "frequencies": centres, "power": np.array(rows, np.float32)}
    return picture | {"tracks": _tracks(grid, source, centres)}


def pictures(observation: Observation, sources: Sequence[Source], noise: Noise) -> dict[str, Any]:
    """Return ``spectra``, ``time_frequency`` and ``harmonics``, as docs/report.md lays them out."""
    grid, edges = observation.grid, band_edges(observation.grid)
    residual, signals = observation.data.copy(), {}
    for index, source in enumerate(sources):
        residual -= (spectrum := observation.spectrum(source))
        signals[str(index)] = band_means(periodogram(grid, spectrum), edges)
    both = {"data": observation.data, "residual": residual}
    spectra = {name: band_means(periodogram(grid, own), edges) for name, own in both.items()}
    frequencies = band_means(grid.frequencies, edges)

    if not grid.ramp:  # with no window, each end of the data would show at the other
        grid = dataclasses.replace(grid, least_length=2 * grid.size)
        streams = observation.stream, observation.residual_stream(sources)
        both = {n: grid.transform(own.strain) for n, own in zip(both, streams, strict=True)}
    highest = grid.frequencies[-1] / (1 + _HALF_WIDTH)
    lowest = max(grid.band[0] / (1 - _HALF_WIDTH), _FEWEST_CYCLES / (grid.size * grid.cadence))
    centres = np.geomspace(max(min(lowest, highest / 2), grid.frequencies[0]), highest, _ROWS)
    psd = observation.product(noise).psd(grid.frequencies)
    whitening = np.sqrt(2 / (grid.cadence * psd * grid.length))
    planes = {
        name: _excess_power(grid, (own * whitening).astype(np.complex64), centres)
        for name, own in both.items()
    }
    whitened = (both["data"] * whitening).astype(np.complex64)
    rich = {str(i): own for i, own in enumerate(sources) if own.azimuth is not None}
    return {
        "harmonics": {name: _close_up(grid, whitened, own) for name, own in rich.items()},
        "spectra": {"frequencies": frequencies, **spectra, "sources": signals},
        "time_frequency": {"start": grid.start, "end": grid.end, "frequencies": centres, **planes},
    }
