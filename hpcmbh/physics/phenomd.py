"""IMRPhenomD in TDI A and E, with the LISA Data Challenge's conventions (docs/lisa.md)."""

import math

from hpcmbh.compiled import Pointer, inline, pointer
from hpcmbh.physics.constants import MEGAPARSEC_SECONDS, SOLAR_MASS_SECONDS
from hpcmbh.physics.orbits import centre_delay, orbital_angle
from hpcmbh.physics.phenomd_harmonic import amplitude, phase_and_slope, powers, prepare_harmonic
from hpcmbh.physics.tdi import (
    FREE_ROWS,
    ROW_AMPLITUDE,
    ROW_COSINE,
    ROW_FREQUENCY,
    ROW_POINTS,
    ROW_SINE,
    TDI_DELAY,
    TDI_END,
    pad,
    prepare_response,
    respond,
)
from hpcmbh.physics.waveform import (
    AXIS_END,
    CHI_1,
    CHI_2,
    CHIRP_MASS,
    CHUNK,
    COALESCENCE_TIME,
    END_BANDWIDTH,
    ETA,
    PHASE,
    TRACK,
    Waveform,
)

END_FREQUENCY = 0.2
"""M f at which the model ends."""
_LOWEST, _HIGHEST = 1e-7, 1e3  # M f is held between these, far outside the band, to stay finite
_MERGER_DURATION = 50.0  # in M
# The spin-weighted harmonic's norm, times the constant in the leading-order amplitude.
_NORM = math.sqrt(5 / (16 * math.pi)) * math.sqrt(2 / 3) * math.pi ** (-1 / 6)

_MASS, _TIME, _SCALE, _HARMONIC = range(TDI_END, TDI_END + 4)
_ROW_LOG, _ROW_ROOT = FREE_ROWS, FREE_ROWS + CHUNK


def prepare(shape: Pointer, settings: Pointer, c: Pointer) -> int:
    """Work out the remnant, the series and their joins."""
    eta = shape[ETA]
    mass = shape[CHIRP_MASS] * SOLAR_MASS_SECONDS * eta**-0.6
    prepare_response(shape, settings, c)
    prepare_harmonic(eta, shape[CHI_1], shape[CHI_2], pointer(c, _HARMONIC))
    c[_MASS], c[_TIME] = mass, shape[COALESCENCE_TIME]
    c[_SCALE] = _NORM * math.sqrt(eta) * mass * mass / MEGAPARSEC_SECONDS
    c[AXIS_END] = END_FREQUENCY / mass
    c[END_BANDWIDTH] = _MERGER_DURATION * mass + c[TDI_DELAY]
    return 0


@inline
def _geometric(c: Pointer, frequency: float) -> float:
    return float(min(max(c[_MASS] * frequency, _LOWEST), _HIGHEST))


def follow(c: Pointer, frequency: float) -> float:
    """Return the time at which this frequency is in the data. It rises up to the ringdown."""
    x = _geometric(c, frequency)
    log_x, root = powers(x)
    slope = phase_and_slope(pointer(c, _HARMONIC), x, log_x, root)[1]
    time = c[_TIME] + c[_MASS] / (2 * math.pi) * slope
    return float(time + centre_delay(c, orbital_angle(c, time)[1]) + c[TDI_DELAY])


def evaluate(c: Pointer, work: Pointer, count: int) -> int:
    """Fill the rows at frequencies in any order. Short loops keep their values in registers."""
    harmonic, count = pointer(c, _HARMONIC), pad(work, count)
    for j in range(count):
        work[_ROW_LOG + j], work[_ROW_ROOT + j] = powers(_geometric(c, work[ROW_POINTS + j]))
    for j in range(count):
        frequency = work[ROW_POINTS + j]
        size = c[_SCALE] * amplitude(harmonic, _geometric(c, frequency), work[_ROW_ROOT + j])
        work[ROW_AMPLITUDE + j] = size if frequency <= c[AXIS_END] else 0.0
        work[ROW_FREQUENCY + j] = min(frequency, _HIGHEST / c[_MASS])
    for j in range(count):
        x = _geometric(c, work[ROW_POINTS + j])
        phase, slope = phase_and_slope(harmonic, x, work[_ROW_LOG + j], work[_ROW_ROOT + j])
        work[PHASE + j], work[TRACK + j] = phase, c[_TIME] + c[_MASS] / (2 * math.pi) * slope
    for j in range(count):
        sine, cosine = orbital_angle(c, work[TRACK + j])
        work[ROW_SINE + j], work[ROW_COSINE + j] = sine, cosine
        delay = centre_delay(c, cosine) + c[TDI_DELAY]
        work[TRACK + j] += delay
        shift = 2 * math.pi * work[ROW_FREQUENCY + j] * (c[_TIME] + delay)
        work[PHASE + j] = -(work[PHASE + j] + shift)
    respond(c, work, count)
    return 0


PHENOMD = Waveform(
    name="phenomd",
    kind="mbhb",
    detectors=("lisa",),
    axis="frequency",
    shape_names=(
        "chirp_mass",
        "symmetric_mass_ratio",
        "chi_1",
        "chi_2",
        "coalescence_time",
        "ecliptic_longitude",
        "ecliptic_latitude",
    ),
    scale_name="luminosity_distance",
    phase_factor=-2,
    prepare=prepare,
    follow=follow,
    evaluate=evaluate,
)
