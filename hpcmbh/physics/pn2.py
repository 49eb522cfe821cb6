"""The restricted 2PN inspiral of two non-spinning black holes (Cornish & Porter, section 2).

Eq. 14's taper has k = 100 and x_max = 1/7 for every source. Eq. 10 peaks soon after that, and the
taper would reopen, so the amplitude also fades to zero between 2 Theta_peak and Theta_peak.
"""

import math

from hpcmbh.compiled import Pointer, inline, sincos
from hpcmbh.physics.constants import MEGAPARSEC_SECONDS, SOLAR_MASS_SECONDS
from hpcmbh.physics.low_frequency import (
    AFTER_SKY,
    DETECTORS,
    LEAD,
    MAGNITUDE,
    fill_basis,
    fill_orbit,
    lead_at,
    prepare_sky,
)
from hpcmbh.physics.waveform import (
    AXIS_END,
    CADENCE,
    CHIRP_MASS,
    COALESCENCE_TIME,
    END_BANDWIDTH,
    ETA,
    PHASE,
    POINTS,
    TRACK,
    Waveform,
)

_MASS, _ETA, _MERGER, _THETA_RATE, _THETA_PEAK, _OMEGA_2, _OMEGA_4 = range(AFTER_SKY, AFTER_SKY + 7)
_CADENCE = AFTER_SKY + 7
# A chirp fades between these multiples of the sampling rate. Further up, its aliases would cross
# the whole band again and again, which no instrument's filter lets through.
_FADE_START, _FADE_END = 0.6, 0.75
_OMEGA_3 = -3 * math.pi / 10
_TAPER_STEEPNESS, _TAPER_CENTRE = 100.0, 1 / 7


@inline
def _two_thirds_power(value: float) -> float:
    """Return value^(2/3) to 1e-11 for 0.45 < value < 1.05, the range of Eq. 10's series."""
    root = 1.6934 + value * (-1.1005 + value * 0.4095)
    miss = 1 - value * root**3
    root *= 1 + miss * (1 / 3 + miss * (2 / 9 + miss * 14 / 81))
    return value * root * (4 - value * root**3) * (1 / 3)


@inline
def _taper(x: float) -> float:
    """Return Eq. 14, as a logistic function whose exponential is a 32nd power."""
    u = _TAPER_STEEPNESS / 16 * (x - _TAPER_CENTRE)
    series = 1 / 120 + u * (1 / 720 + u * (1 / 5040 + u * (1 / 40320 + u * (1 / 362880))))
    series = 1 + u * (1 + u * (1 / 2 + u * (1 / 6 + u * (1 / 24 + u * series))))
    return 1 / (1 + series**32)


@inline
def _omega_series(y: float, second: float, fourth: float) -> float:
    """Return Eq. 10's bracket over its leading term, with y = Theta^(-1/8)."""
    return 1 + y * y * (second + y * (_OMEGA_3 + y * fourth))


def prepare(shape: Pointer, settings: Pointer, coefficients: Pointer) -> int:
    """Store the masses' coefficients, and find where Eq. 10 peaks."""
    prepare_sky(shape, coefficients)
    eta, merger = shape[ETA], shape[COALESCENCE_TIME]
    mass = shape[CHIRP_MASS] * SOLAR_MASS_SECONDS * eta**-0.6
    second = 743 / 2688 + 11 / 32 * eta
    fourth = 1855099 / 14450688 + 56975 / 258048 * eta + 371 / 2048 * eta**2
    y = 0.975 + 0.34 * eta
    for _ in range(3):
        slope = 3 + y * y * (5 * second + y * (6 * _OMEGA_3 + 7 * fourth * y))
        y -= slope / (y * (10 * second + y * (18 * _OMEGA_3 + 28 * fourth * y)))
    coefficients[_MASS], coefficients[_ETA], coefficients[_MERGER] = mass, eta, merger
    coefficients[_OMEGA_2], coefficients[_OMEGA_4] = second, fourth
    coefficients[_CADENCE] = settings[CADENCE]
    coefficients[_THETA_RATE], coefficients[_THETA_PEAK] = eta / (5 * mass), 1 / y**8
    end = merger - coefficients[_THETA_PEAK] / coefficients[_THETA_RATE]
    coefficients[AXIS_END] = end - lead_at(coefficients, end)
    coefficients[END_BANDWIDTH] = 1.5 * _TAPER_CENTRE**1.5 / (math.pi * mass)
    return 0


def follow(coefficients: Pointer, time: float) -> float:
    """Return the wave's frequency in Hz (Eq. 10)."""
    left = max(coefficients[AXIS_END] - time, 0.0)
    theta = coefficients[_THETA_PEAK] + coefficients[_THETA_RATE] * left
    y = 1 / math.sqrt(math.sqrt(math.sqrt(theta)))
    series = _omega_series(y, coefficients[_OMEGA_2], coefficients[_OMEGA_4])
    return float(y**3 * series / (8 * math.pi * coefficients[_MASS]))


def evaluate(coefficients: Pointer, work: Pointer, count: int) -> int:
    """Fill the rows from Eqs. 8 to 12, for a source at 1 Mpc."""
    fill_orbit(coefficients, work, count)
    mass, eta, merger = coefficients[_MASS], coefficients[_ETA], coefficients[_MERGER]
    rate, peak = coefficients[_THETA_RATE], coefficients[_THETA_PEAK]
    second, fourth = coefficients[_OMEGA_2], coefficients[_OMEGA_4]
    phase_2 = 3715 / 8064 + 55 / 96 * eta
    phase_4 = 9275495 / 14450688 + 284875 / 258048 * eta + 1855 / 2048 * eta**2
    for j in range(count):
        theta = max(rate * (merger - work[POINTS + j] - work[LEAD + j]), peak)
        root = math.sqrt(math.sqrt(math.sqrt(theta)))
        y = 1 / root
        series = _omega_series(y, second, fourth)
        x = 0.25 * y * y * _two_thirds_power(series)
        fade = sincos(math.pi / 2 * min(1.0, (theta - peak) / peak))[0]
        cycles = root * (phase_4 + root * (-3 * math.pi / 4 + root * (phase_2 + root * root)))
        work[PHASE + j] = -2 / eta * cycles
        work[TRACK + j] = y**3 * series / (8 * math.pi * mass)
        work[MAGNITUDE + j] = 2 * mass * eta / MEGAPARSEC_SECONDS * x * _taper(x) * fade * fade
    cadence = coefficients[_CADENCE]
    for j in range(count):
        kept = min(max((_FADE_END - work[TRACK + j] * cadence) / (_FADE_END - _FADE_START), 0), 1)
        work[MAGNITUDE + j] *= kept * kept * (3 - 2 * kept)
    fill_basis(coefficients, work, count)
    return 0


PN2 = Waveform(
    name="pn2",
    kind="mbhb",
    detectors=DETECTORS,
    axis="time",
    shape_names=(
        "chirp_mass",
        "symmetric_mass_ratio",
        "coalescence_time",
        "ecliptic_longitude",
        "ecliptic_latitude",
    ),
    scale_name="luminosity_distance",
    phase_factor=1,
    prepare=prepare,
    follow=follow,
    evaluate=evaluate,
)
