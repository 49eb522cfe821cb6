"""IMRPhenomD's (2, 2) harmonic (Khan et al. 2016), in units of the total mass: x = M f.

The harmonic is ``A(x) exp(i Psi(x))``, and x is emitted at the time ``Psi'(x) / 2 pi``. Both Psi
and its slope are zero at the amplitude's peak. Nothing here knows of a detector.
"""

import math

from hpcmbh.compiled import Pointer, inline, pointer
from hpcmbh.elementary import atan, exp, log, polynomial
from hpcmbh.physics.phenomd_fits import (
    ALPHA,
    BETA,
    FIT_COUNT,
    GAMMA,
    MIDDLE_AMPLITUDE,
    RHO,
    SIGMA,
    fill_amplitude_series,
    fill_fits,
    fill_phase_series,
    remnant,
)
from hpcmbh.physics.phenomd_ringdown import kerr_mode

_CBRT_PI = math.pi ** (1 / 3)
AMPLITUDE_JOIN, PHASE_JOIN = 0.014, 0.018

# Slots of a harmonic's coefficients. Those before _PHASE_SERIES hold the fits.
_PHASE_SERIES = FIT_COUNT  # v^-5 to v^6
_SLOPE_SERIES = _PHASE_SERIES + 12  # the same for x Psi'
_AMPLITUDE_SERIES = _SLOPE_SERIES + 12  # v^0 to v^9
_QUARTIC = _AMPLITUDE_SERIES + 10
_LOG_5, _LOG_6, _RINGDOWN, _DAMPING, _PEAK = range(_QUARTIC + 5, _QUARTIC + 10)
_PHASE_DAMPING, FINAL_SPIN, FINAL_MASS = range(_PEAK + 1, _PEAK + 4)
_LINES = FINAL_MASS + 1  # a constant and a slope, for each of the phase's three regions
HARMONIC_SIZE = _LINES + 6


@inline
def powers(x: float) -> tuple[float, float]:
    """Return ``ln x`` and ``x^(1/12)``, from which the model's other powers are products."""
    log_x = log(x)
    return log_x, exp(log_x / 12)


@inline
def _region_phase(
    c: Pointer, region: int, x: float, log_x: float, root: float
) -> tuple[float, float]:
    """Return Psi and its derivative as in the inspiral (0), the middle (1) or the merger (2)."""
    over_x, square = 1 / x, root * root
    if region == 0:
        v = _CBRT_PI * square * square
        over_v5 = v * over_x * over_x / (math.pi * math.pi)
        logarithmic = c[_LOG_5] + c[_LOG_6] * v
        phase = polynomial(c, _PHASE_SERIES, 11, v) * over_v5 + logarithmic * log_x
        log_slope = polynomial(c, _SLOPE_SERIES, 11, v) * over_v5
        log_slope += logarithmic + c[_LOG_6] / 3 * v * log_x
    elif region == 1:
        cubic = c[BETA + 2] * over_x * over_x * over_x
        phase, log_slope = c[BETA + 1] * log_x - cubic / 3, c[BETA + 1] + cubic
    else:
        offset = (x - c[ALPHA + 4] * c[_RINGDOWN]) / c[_PHASE_DAMPING]
        inverse, three_quarters = c[ALPHA + 1] * over_x, c[ALPHA + 2] * root * square**4
        phase = 4 / 3 * three_quarters - inverse + c[ALPHA + 3] * atan(offset)
        lorentzian = c[ALPHA + 3] / (c[_PHASE_DAMPING] * (1 + offset * offset))
        log_slope = three_quarters + inverse + x * lorentzian
    constant, rate = c[_LINES + 2 * region], c[_LINES + 2 * region + 1]
    return phase + constant + rate * x, log_slope * over_x + rate


@inline
def regions(x: float, first: float, second: float) -> tuple[float, float, float]:
    """Return 1 for the one of three regions that holds x, and 0 for the others.

    Weights choose between values without a branch, which would keep a loop scalar on AVX2.
    """
    before, after = 1.0 if x < first else 0.0, 0.0 if x < max(first, second) else 1.0
    return before, 1 - before - after, after


@inline
def phase_and_slope(c: Pointer, x: float, log_x: float, root: float) -> tuple[float, float]:
    """Return Psi and its derivative in x, given ``powers(x)``."""
    early = _region_phase(c, 0, x, log_x, root)
    middle = _region_phase(c, 1, x, log_x, root)
    late = _region_phase(c, 2, x, log_x, root)
    a, b, d = regions(x, PHASE_JOIN, 0.5 * c[_RINGDOWN])
    return a * early[0] + b * middle[0] + d * late[0], a * early[1] + b * middle[1] + d * late[1]


@inline
def _ringdown_amplitude(c: Pointer, x: float) -> float:
    width = c[GAMMA + 2] * c[_DAMPING]
    offset = (x - c[_RINGDOWN]) / width
    return float(c[GAMMA] * exp(-c[GAMMA + 1] * offset) / (width * (1 + offset * offset)))


@inline
def amplitude(c: Pointer, x: float, root: float) -> float:
    """Return A over ``sqrt(2 eta / 3) pi^(-1/6) M^2 / distance``."""
    square = root * root
    early = polynomial(c, _AMPLITUDE_SERIES, 9, _CBRT_PI * square * square)
    span = c[_PEAK] - AMPLITUDE_JOIN
    middle = polynomial(c, _QUARTIC, 4, 2 * (x - AMPLITUDE_JOIN) / span - 1)
    late = _ringdown_amplitude(c, x)
    a, b, d = regions(x, AMPLITUDE_JOIN, c[_PEAK])
    return (a * early + b * middle + d * late) / (x * square)


@inline
def prepare_harmonic(eta: float, chi_1: float, chi_2: float, c: Pointer) -> None:
    """Fill ``HARMONIC_SIZE`` coefficients. ``chi_1`` is the heavier hole's spin."""
    delta = math.sqrt(max(1 - 4 * eta, 0.0))
    chi_s, chi_a = (chi_1 + chi_2) / 2, (chi_1 - chi_2) / 2
    fill_fits(eta, delta, chi_s, chi_a, c)
    fill_phase_series(eta, delta, chi_s, chi_a, pointer(c, _PHASE_SERIES))
    fill_amplitude_series(eta, delta, chi_s, chi_a, pointer(c, _AMPLITUDE_SERIES))
    c[FINAL_SPIN], c[FINAL_MASS] = remnant(eta, delta, chi_s, chi_a)
    frequency, damping = kerr_mode(c[FINAL_SPIN])
    c[_RINGDOWN] = frequency / c[FINAL_MASS]
    c[_DAMPING] = c[_PHASE_DAMPING] = damping / c[FINAL_MASS]
    decay = c[GAMMA + 1]
    shortfall = (1 - math.sqrt(max(1 - decay * decay, 0.0))) / decay
    c[_PEAK] = abs(c[_RINGDOWN] - c[GAMMA + 2] * c[_DAMPING] * shortfall)
    _prepare_amplitude(c)
    _prepare_phase(eta, c)


@inline
def _prepare_amplitude(c: Pointer) -> None:
    """Join inspiral to ringdown with the quartic that has their values and slopes at its ends."""
    for n in range(3):
        c[_AMPLITUDE_SERIES + 7 + n] = c[RHO + n] / _CBRT_PI ** (7 + n)
    v = _CBRT_PI * AMPLITUDE_JOIN ** (1 / 3)
    first = first_slope = 0.0
    for n in range(9, -1, -1):
        first = first * v + c[_AMPLITUDE_SERIES + n]
        first_slope = first_slope * v + n / (3 * AMPLITUDE_JOIN) * c[_AMPLITUDE_SERIES + n]
    width = c[GAMMA + 2] * c[_DAMPING]
    offset = (c[_PEAK] - c[_RINGDOWN]) / width
    last = _ringdown_amplitude(c, c[_PEAK])
    last_slope = -last * (c[GAMMA + 1] + 2 * offset / (1 + offset * offset)) / width

    # The quartic's variable runs from -1 to 1, which parts its odd terms from its even ones.
    half_span = (c[_PEAK] - AMPLITUDE_JOIN) / 2
    even, odd = (last + first) / 2 - c[MIDDLE_AMPLITUDE], (last - first) / 2
    cubic = half_span * (last_slope + first_slope) / 4 - odd / 2
    quartic = half_span * (last_slope - first_slope) / 4 - even
    c[_QUARTIC], c[_QUARTIC + 1], c[_QUARTIC + 2] = c[MIDDLE_AMPLITUDE], odd - cubic, even - quartic
    c[_QUARTIC + 3], c[_QUARTIC + 4] = cubic, quartic


@inline
def _prepare_phase(eta: float, c: Pointer) -> None:
    """Scale the three regions, join them with continuous slopes, and put zero at the peak."""
    series, newtonian = pointer(c, _PHASE_SERIES), 3 / (128 * eta)
    c[_LOG_5], c[_LOG_6] = newtonian * series[5], -6848 / 63 * newtonian
    series[6] -= 6848 / 63 * math.log(math.pi)
    for n in range(8):
        series[n] *= newtonian
    for n in range(4):
        series[8 + n] = c[SIGMA + n] / eta * (3 / (3 + n) / _CBRT_PI ** (3 + n))
    for n in range(12):
        c[_SLOPE_SERIES + n] = (n - 5) / 3 * series[n]
    for n in range(BETA, ALPHA + 4):
        c[n] /= eta
    for n in range(6):
        c[_LINES + n] = 0.0

    for region in range(1, 3):
        _join(c, region)
    log_x, root = powers(c[_PEAK])
    phase, slope = _region_phase(c, 2, c[_PEAK], log_x, root)
    for region in range(3):
        c[_LINES + 2 * region] -= phase - slope * c[_PEAK]
        c[_LINES + 2 * region + 1] -= slope


@inline
def _join(c: Pointer, region: int) -> None:
    """Give a region's phase the value and slope of the one before it, where the two meet."""
    x = PHASE_JOIN if region == 1 else 0.5 * c[_RINGDOWN]
    log_x, root = powers(x)
    left, left_slope = _region_phase(c, region - 1, x, log_x, root)
    right, right_slope = _region_phase(c, region, x, log_x, root)
    c[_LINES + 2 * region + 1] += left_slope - right_slope
    c[_LINES + 2 * region] += left - right - (left_slope - right_slope) * x


@inline
def stretch_ringdown(c: Pointer, rho: float, tau: float) -> None:
    """Give the merger's phase another mode's ringdown, as London et al. (2018) do.

    ``rho`` is this mode's frequency over that one's, and ``tau`` that one's damping over this.
    """
    c[ALPHA + 3] *= rho
    c[_PHASE_DAMPING] *= rho * tau
    _join(c, 2)


@inline
def removed_phase(c: Pointer) -> float:
    """Return x Psi' at the peak, as it was before that slope was taken out."""
    return float(-c[_LINES + 1] * c[_PEAK])
