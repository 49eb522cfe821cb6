"""What the report draws of the data and the fits, made small enough to store."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft

from hpcmbh.likelihood.grid import Grid
from hpcmbh.noise.model import Noise
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.observation import Observation

_BANDS, _ROWS, _COLUMNS = 1000, 64, 400
_FEWEST_CYCLES = 40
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


def pictures(observation: Observation, sources: Sequence[Source], noise: Noise) -> dict[str, Any]:
    """Return ``spectra`` and ``time_frequency``, as docs/report.md lays them out."""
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
    return {
        "spectra": {"frequencies": frequencies, **spectra, "sources": signals},
        "time_frequency": {"start": grid.start, "end": grid.end, "frequencies": centres, **planes},
    }
