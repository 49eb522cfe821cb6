"""The LISA Data Challenge's analytic orbits, as seen from a source.

The triangle is rigid and equilateral (first order in the eccentricity). Lengths are light-travel
times. The wave travels along k, and u and v are the polarisation axes at psi = 0.
"""

import math

from hpcmbh.compiled import Pointer, inline, sincos
from hpcmbh.physics.constants import AU_SECONDS, SIDEREAL_YEAR, SPEED_OF_LIGHT
from hpcmbh.physics.waveform import (
    ARM_LENGTH,
    INITIAL_POSITION,
    INITIAL_ROTATION,
    LATITUDE,
    LONGITUDE,
    OWN,
)

ANGULAR_VELOCITY = 2 * math.pi / SIDEREAL_YEAR
_ROOT_3 = math.sqrt(3.0)

# Slots of the coefficients. Angles are counted from the source's longitude.
ARM, _POSITION, _SIN_LATITUDE, _COS_LATITUDE, _SIN_ROTATION, _COS_ROTATION = range(OWN, OWN + 6)
ORBITS_END = OWN + 6

Triple = tuple[float, float, float]


@inline
def prepare_orbits(shape: Pointer, settings: Pointer, c: Pointer) -> None:
    """Fill the coefficients from ``OWN`` up to ``ORBITS_END``."""
    c[ARM] = settings[ARM_LENGTH] / SPEED_OF_LIGHT
    c[_POSITION] = settings[INITIAL_POSITION] - shape[LONGITUDE]
    c[_SIN_LATITUDE], c[_COS_LATITUDE] = sincos(shape[LATITUDE])
    c[_SIN_ROTATION], c[_COS_ROTATION] = sincos(settings[INITIAL_ROTATION] - shape[LONGITUDE])


@inline
def orbital_angle(c: Pointer, time: float) -> tuple[float, float]:
    """Return the sine and cosine of the centre's longitude less the source's."""
    return sincos(ANGULAR_VELOCITY * time + c[_POSITION])


@inline
def centre_delay(c: Pointer, cosine: float) -> float:
    """Return how much later a wavefront reaches the triangle's centre than the barycentre."""
    return float(-AU_SECONDS * c[_COS_LATITUDE] * cosine)


@inline
def centre_delay_rate(c: Pointer, sine: float) -> float:
    """Return the time derivative of `centre_delay`."""
    return float(AU_SECONDS * ANGULAR_VELOCITY * c[_COS_LATITUDE] * sine)


@inline
def _corners(c: Pointer, real: float, imaginary: float) -> Triple:
    """Return Re(D exp(-i beta_n)) / (2 sqrt 3), where beta_n is spacecraft n's angle."""
    first = (real * c[_COS_ROTATION] + imaginary * c[_SIN_ROTATION]) / (2 * _ROOT_3)
    across = (imaginary * c[_COS_ROTATION] - real * c[_SIN_ROTATION]) / 4
    return first, across - first / 2, -across - first / 2


@inline
def spacecraft(c: Pointer, sine: float, cosine: float) -> tuple[Triple, Triple, Triple]:
    """Return the three offsets from the centre along k, along u and along v, in arm lengths.

    At the orbital angle a, the offset along any direction d follows by `_corners` from
    ``D = (d_x - i d_y) exp(2ia) / 2 - 3 (d_x + i d_y) / 2 - sqrt(3) d_z exp(ia)``.
    """
    up, level = c[_SIN_LATITUDE], c[_COS_LATITUDE]
    radial, mixed = cosine * cosine - 2, sine * cosine
    tilt_real, tilt_imaginary = _ROOT_3 * cosine, _ROOT_3 * sine
    return (
        _corners(c, up * tilt_real - level * radial, up * tilt_imaginary - level * mixed),
        _corners(c, -mixed, radial + 3),
        _corners(c, -up * radial - level * tilt_real, -up * mixed - level * tilt_imaginary),
    )
