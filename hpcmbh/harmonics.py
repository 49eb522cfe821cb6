"""How a binary's distance and orientation weight each of its harmonics.

The orbit is planar, so the harmonic (l, -m) is (-1)^l times the conjugate of (l, m). With Y the
spherical harmonics of spin weight -2, the two circular amplitudes of (l, m) are

    z_R = zeta Y_lm(inclination) exp(i m azimuth)
    z_L = conj(zeta) (-1)^l Y_l,-m(inclination) exp(i m azimuth)

where ``zeta = scale exp(2 i psi)`` and ``azimuth = phase_factor phase / 2``. Those angles are
singular for a face-on binary, so the line of sight is held as a unit spinor, in which every weight
is a polynomial: ``alpha = cos(inclination / 2) exp(i azimuth / 2)``, and ``gamma`` likewise with
the sine and the opposite phase.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial import Polynomial

from hpcmbh.compiled import Pointer, inline, internal, jit, pointer, scaled, sincos, times
from hpcmbh.elementary import polynomial

MAX_HARMONICS, MAX_DEGREE = 6, 8
# A row of a table of weights: m, and two polynomials in sin^2(inclination / 2).
_ORDER, _RIGHT, _LEFT, ROW_SIZE = 0, 1, MAX_DEGREE, 2 * MAX_DEGREE - 1
_TILT = 1e-7  # a forward difference over this is good to 1e-6
Orientation = tuple[complex, complex, complex]
"""``alpha``, ``gamma`` and ``zeta``."""


def _jacobi(degree: int, order: int) -> np.ndarray:
    """Return Y_lm over sqrt(5 / 4 pi) cos^|m + 2| sin^|m - 2|, of half the inclination."""
    factorial, sine = math.factorial, Polynomial([0, 1])
    norm = math.prod(map(factorial, (degree + order, degree - order, degree + 2, degree - 2)))
    first, last, total = max(0, order - 2), min(degree + order, degree - 2), 0 * sine
    for k in range(first, last + 1):
        ways = math.prod(map(factorial, (degree + order - k, degree - 2 - k, k, k + 2 - order)))
        total += (-1) ** k / ways * sine ** (k - first) * (1 - sine) ** (last - k)
    coefficients = math.sqrt((2 * degree + 1) / 5 * norm) * np.array(total.coef, float)
    return np.pad(coefficients, (0, MAX_DEGREE - 1 - len(coefficients)))


def weight_table(modes: Sequence[tuple[int, int]]) -> np.ndarray:
    """Return what the functions below need to know of harmonics with these l and m."""
    rows = [[m, *_jacobi(degree, m), *(-1) ** degree * _jacobi(degree, -m)] for degree, m in modes]
    return np.array(rows)


@inline
def squared(z: complex) -> float:
    """Return |z|^2."""
    return z.real * z.real + z.imag * z.imag


@internal
def fill_amplitudes(
    table: Pointer, count: int, orientation: Orientation, out: Pointer, stride: int
) -> None:
    """Write each harmonic's four amplitudes, ``stride`` apart."""
    alpha, gamma, zeta = orientation
    beta, sine = gamma.conjugate(), squared(gamma)
    right_cube = times(zeta, times(alpha, times(alpha, alpha)))
    left_cube = times(zeta.conjugate(), times(beta, times(beta, beta)))
    for k in range(count):
        row = pointer(table, ROW_SIZE * k)
        first, second = (gamma, alpha.conjugate()) if row[_ORDER] == 1 else (alpha, beta)
        for _ in range(int(row[_ORDER]) - 2):
            first, second = times(first, times(alpha, beta)), times(second, times(alpha, beta))
        right = scaled(polynomial(row, _RIGHT, MAX_DEGREE - 2, sine), times(right_cube, first))
        left = scaled(polynomial(row, _LEFT, MAX_DEGREE - 2, sine), times(left_cube, second))
        own = pointer(out, 4 * k * stride)
        own[0], own[stride] = right.real, right.imag
        own[2 * stride], own[3 * stride] = left.real, left.imag


@internal
def orientation_of(a: Pointer, azimuth: float) -> Orientation:
    """Return the orientation that has this azimuth, and these amplitudes in (2, 2)."""
    right, left = complex(a[0], a[1]), complex(a[2], a[3])
    roots = math.sqrt(math.sqrt(squared(right))) + 1e-150, math.sqrt(math.sqrt(squared(left)))
    cosine, sine = roots[0] / (roots[0] + roots[1]), roots[1] / (roots[0] + roots[1])
    imaginary, real = sincos(azimuth / 2)
    half = complex(real, imaginary)
    back = times(times(half, half), times(half, half)).conjugate()
    zeta = times(right, back) + times(left, back).conjugate()
    return (
        scaled(math.sqrt(cosine), half),
        scaled(math.sqrt(sine), half.conjugate()),
        scaled(1 / (cosine * cosine + sine * sine), zeta),
    )


@inline
def azimuth_of(orientation: Orientation) -> float:
    """Return an orientation's azimuth."""
    turn = times(orientation[0], orientation[1].conjugate())
    return math.atan2(turn.imag, turn.real)


@inline
def tilted(orientation: Orientation, tilt: complex) -> Orientation:
    """Turn the line of sight by 2 atan |tilt|, which is a stereographic coordinate about it."""
    alpha, gamma, zeta = orientation
    norm = 1 / math.sqrt(1 + squared(tilt))
    return (
        scaled(norm, alpha - times(tilt, gamma.conjugate())),
        scaled(norm, gamma + times(tilt, alpha.conjugate())),
        zeta,
    )


@inline
def tilt_between(origin: Orientation, other: Orientation) -> complex:
    """Return the tilt that takes one line of sight to another."""
    across = times(origin[0], other[1]) - times(origin[1], other[0])
    along = times(origin[0].conjugate(), other[0]) + times(origin[1].conjugate(), other[1])
    return scaled(1 / (squared(along) + 1e-150), times(across, along.conjugate()))


@internal
def fill_slopes(
    table: Pointer, count: int, orientation: Orientation, tilts: int, out: Pointer
) -> None:
    """Write four columns: the amplitudes' slopes in ln |zeta|, its phase, and any ``tilts``.

    The first column is thus the amplitudes themselves. A tilt has two parts.
    """
    fill_amplitudes(table, count, orientation, out, 4)
    for k in range(count):
        own = pointer(out, 16 * k)
        own[1], own[5], own[9], own[13] = -own[4], own[0], own[12], -own[8]
    for part in range(tilts):
        step = complex(0.0, _TILT) if part else complex(_TILT, 0.0)
        fill_amplitudes(table, count, tilted(orientation, step), pointer(out, 2 + part), 4)
        for row in range(4 * count):
            out[4 * row + 2 + part] = (out[4 * row + 2 + part] - out[4 * row]) * (1 / _TILT)


@jit
def _slope_rows(
    table: np.ndarray, amplitudes: np.ndarray, azimuths: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(out)):
        orientation = orientation_of(pointer(amplitudes, 4 * row), azimuths[row])
        fill_slopes(pointer(table, 0), len(table), orientation, 2, pointer(out[row], 0))


def amplitude_slopes(table: np.ndarray, amplitudes: np.ndarray, azimuth: np.ndarray) -> np.ndarray:
    """Return `fill_slopes` by harmonic, column and source, with the four amplitudes last."""
    azimuths = np.array(azimuth, float, ndmin=1)
    out = np.empty((len(azimuths), len(table), 4, 4))
    _slope_rows(table, np.array(amplitudes, order="C", ndmin=2), azimuths, out)
    return out.transpose(1, 3, 0, 2).reshape(len(table), 4, *np.shape(amplitudes)).copy()
