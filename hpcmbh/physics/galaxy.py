"""A population of white-dwarf binaries in a disc and a bulge (docs/galaxy.md)."""

import numpy as np

from hpcmbh.physics.constants import MEGAPARSEC_SECONDS, SOLAR_MASS_SECONDS
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import (
    FREQUENCY,
    FREQUENCY_DERIVATIVE,
    LATITUDE,
    LONGITUDE,
    SHAPE_NAMES,
    Waveform,
)

BINARIES = 26_000_000
BAND = (1e-4, 1e-2)
"""The wave frequencies at t = 0, in Hz."""
CHIRP_MASSES = (0.2, 0.55)
"""Uniform, in solar masses. This range sets the foreground's level, and is fitted to Eq. 30."""

# Lengths are in kpc.
_SUN, _DISC_LENGTH, _DISC_HEIGHT, _BULGE_RADIUS, _BULGE_SHARE = 8.5, 2.5, 0.2, 0.5, 0.25
# Ecliptic longitude and latitude in degrees, J2000.
_CENTRE, _NORTH_POLE = (266.8395, -5.5363), (180.0232, 29.8114)
# Radiation moves binaries along at f^(11/3), so in a steady state the number above f goes as this.
_SLOPE = -8 / 3


def _direction(degrees: tuple[float, float]) -> np.ndarray:
    longitude, latitude = np.radians(degrees)
    return np.cos(latitude) * np.array([np.cos(longitude), np.sin(longitude), np.tan(latitude)])


def _positions(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return ecliptic x, y and z from the Sun, in kpc."""
    radii, angles = rng.gamma(2, _DISC_LENGTH, count), rng.uniform(0, 2 * np.pi, count)
    heights = rng.logistic(0, _DISC_HEIGHT / 2, count)  # a density of sech^2(z / height)
    galactic = np.array([radii * np.cos(angles), radii * np.sin(angles), heights])
    bulge = np.flatnonzero(rng.random(count) < _BULGE_SHARE)
    galactic[:, bulge] = rng.normal(0, _BULGE_RADIUS / np.sqrt(2), (3, len(bulge)))
    galactic[0] += _SUN
    centre, pole = _direction(_CENTRE), _direction(_NORTH_POLE)
    return np.einsum("ij,ik->jk", np.array([centre, np.cross(pole, centre), pole]), galactic)


def draw_binaries(
    waveform: Waveform, count: int, quantiles: tuple[float, float], rng: np.random.Generator
) -> Source:
    """Draw binaries between two quantiles of frequency, in order of frequency."""
    low, high = np.array(BAND) ** _SLOPE
    frequencies = (low + (high - low) * np.sort(rng.uniform(*quantiles, count))) ** (1 / _SLOPE)
    x, y, z = _positions(count, rng)
    distances = np.sqrt(x * x + y * y + z * z)
    masses = SOLAR_MASS_SECONDS * rng.uniform(*CHIRP_MASSES, count)
    speeds_squared = np.cbrt(np.pi * masses * frequencies) ** 2

    shapes = np.zeros((count, len(SHAPE_NAMES)))
    shapes[:, FREQUENCY] = frequencies
    if "frequency_derivative" in waveform.shape_names:
        drifts = 96 / 5 * np.pi * frequencies**2 * speeds_squared**2.5
        shapes[:, FREQUENCY_DERIVATIVE] = drifts
    shapes[:, LONGITUDE], shapes[:, LATITUDE] = np.arctan2(y, x), np.arcsin(z / distances)

    scales = 2 * masses * speeds_squared / (distances * MEGAPARSEC_SECONDS / 1000)
    cosines = rng.uniform(-1, 1, count)
    sizes = scales / 4 * np.array([1 + cosines, 1 - cosines]) ** 2
    # A uniform phase and polarisation angle give the two hands independent, uniform phases.
    circular = sizes.T * np.exp(2j * np.pi * rng.random((count, 2)))
    return Source(waveform, shapes, np.ascontiguousarray(circular).view(float))
