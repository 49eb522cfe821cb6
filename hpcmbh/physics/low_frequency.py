"""LISA as two Michelson detectors in the low-frequency approximation (Cornish & Porter, 1.2)."""

import math

from hpcmbh.compiled import Pointer, inline, sincos
from hpcmbh.physics.constants import AU_SECONDS, YEAR
from hpcmbh.physics.waveform import BASIS, CHUNK, LATITUDE, LONGITUDE, OWN, PHASE, POINTS

DETECTORS = ("lisa-2007", "michelson")

# Coefficients: the direction of the source. A waveform's own follow from AFTER_SKY.
_SIN_THETA, _COS_THETA, _SIN_PHI, _COS_PHI, AFTER_SKY = range(OWN, OWN + 5)

# Scratch rows that a waveform shares with this response.
LEAD = BASIS + 8 * CHUNK
"""How much earlier the wave reaches LISA than the barycentre, in s (Eq. 2, its sign mended)."""
MAGNITUDE = LEAD + CHUNK
_SIN_ORBIT, _COS_ORBIT = MAGNITUDE + CHUNK, MAGNITUDE + 2 * CHUNK

_ROOT_3 = math.sqrt(3)


@inline
def prepare_sky(shape: Pointer, coefficients: Pointer) -> None:
    """Store the source's ecliptic colatitude theta and longitude phi."""
    coefficients[_COS_THETA], coefficients[_SIN_THETA] = sincos(shape[LATITUDE])
    coefficients[_SIN_PHI], coefficients[_COS_PHI] = sincos(shape[LONGITUDE])


@inline
def lead_at(coefficients: Pointer, time: float) -> float:
    """Return the row LEAD's value at one time."""
    sine, cosine = sincos(2 * math.pi / YEAR * time)
    along = cosine * coefficients[_COS_PHI] + sine * coefficients[_SIN_PHI]
    return float(AU_SECONDS * coefficients[_SIN_THETA] * along)


@inline
def fill_orbit(coefficients: Pointer, work: Pointer, count: int) -> None:
    """Fill the row LEAD. Call this before `fill_basis`."""
    x = AU_SECONDS * coefficients[_SIN_THETA] * coefficients[_COS_PHI]
    y = AU_SECONDS * coefficients[_SIN_THETA] * coefficients[_SIN_PHI]
    for j in range(count):
        sine, cosine = sincos(2 * math.pi / YEAR * work[POINTS + j])
        work[_SIN_ORBIT + j], work[_COS_ORBIT + j] = sine, cosine
        work[LEAD + j] = x * cosine + y * sine


@inline
def _store(work: Pointer, at: int, plus: float, cross: float, real: float, imag: float) -> None:
    """Write (D+ + i Dx) and (D+ - i Dx), each times the carrier, to one channel's four rows."""
    work[at] = plus * real - cross * imag
    work[at + CHUNK] = plus * imag + cross * real
    work[at + 2 * CHUNK] = plus * real + cross * imag
    work[at + 3 * CHUNK] = plus * imag - cross * real


@inline
def fill_basis(coefficients: Pointer, work: Pointer, count: int) -> None:
    """Fill the basis rows from the rows MAGNITUDE and PHASE.

    With w = exp(i (alpha - phi)), Eqs. 5 and 6 are D+ = Im(g P) and Dx = Re(g Q), where P and Q
    are quadratic in w and 1/w, and g = exp(2 i (alpha - lambda)). Detector II's g is -i times I's.
    """
    sin_theta, cos_theta = coefficients[_SIN_THETA], coefficients[_COS_THETA]
    sin_phi, cos_phi = coefficients[_SIN_PHI], coefficients[_COS_PHI]
    p0 = -_ROOT_3 * 9 / 16 * sin_theta**2
    p1 = 3 / 4 * sin_theta * cos_theta
    p2 = _ROOT_3 / 32 * (1 + cos_theta**2)
    q1 = 3 / 4 * sin_theta
    q2 = _ROOT_3 / 16 * cos_theta
    for j in range(count):
        sine, cosine = work[_SIN_ORBIT + j], work[_COS_ORBIT + j]
        cos_1, sin_1 = (cosine * cos_phi + sine * sin_phi, sine * cos_phi - cosine * sin_phi)
        cos_2, sin_2 = 2 * cos_1 * cos_1 - 1, 2 * sin_1 * cos_1
        p_real, p_imag = (p0 + p1 * cos_1 - 10 * p2 * cos_2, 8 * p2 * sin_2 - 2 * p1 * sin_1)
        q_real, q_imag = 8 * q2 * cos_2 - 2 * q1 * cos_1, q1 * sin_1 - 10 * q2 * sin_2
        g_real, g_imag = 2 * cosine * cosine - 1, 2 * sine * cosine
        imag, real = sincos(work[PHASE + j])
        real *= work[MAGNITUDE + j]
        imag *= work[MAGNITUDE + j]
        plus, cross = (g_real * p_imag + g_imag * p_real, g_real * q_real - g_imag * q_imag)
        _store(work, BASIS + j, plus, cross, real, imag)
        plus, cross = (g_imag * p_imag - g_real * p_real, g_real * q_imag + g_imag * q_real)
        _store(work, BASIS + 4 * CHUNK + j, plus, cross, real, imag)
