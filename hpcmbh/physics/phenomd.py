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

MASS, _TIME, SCALE, HARMONIC = range(TDI_END, TDI_END + 4)
_ROW_LOG, _ROW_ROOT = FREE_ROWS, FREE_ROWS + CHUNK


@inline
def prepare_binary(shape: Pointer, settings: Pointer, c: Pointer) -> None:
    """Work out the remnant, the series and their joins."""
    eta = shape[ETA]
    mass = shape[CHIRP_MASS] * SOLAR_MASS_SECONDS * eta**-0.6
    prepare_response(shape, settings, c)
    prepare_harmonic(eta, shape[CHI_1], shape[CHI_2], pointer(c, HARMONIC))
    c[MASS], c[_TIME] = mass, shape[COALESCENCE_TIME]
    c[SCALE] = _NORM * math.sqrt(eta) * mass * mass / MEGAPARSEC_SECONDS
    c[AXIS_END] = END_FREQUENCY / mass
    c[END_BANDWIDTH] = _MERGER_DURATION * mass + c[TDI_DELAY]


@inline
def geometric(c: Pointer, frequency: float) -> float:
    """Return M f."""
    return float(min(max(c[MASS] * frequency, _LOWEST), _HIGHEST))


@inline
def arrival(c: Pointer, slope: float) -> float:
    """Return when the data have what the source emits where Psi has this slope in M f."""
    time = c[_TIME] + c[MASS] / (2 * math.pi) * slope
    return float(time + centre_delay(c, orbital_angle(c, time)[1]) + c[TDI_DELAY])


@inline
def receive(c: Pointer, work: Pointer, count: int) -> None:
    """Fill the output rows, given ROW_AMPLITUDE, Psi in PHASE, and its slope in TRACK."""
    for j in range(count):
        frequency = work[ROW_POINTS + j]
        size = c[SCALE] * work[ROW_AMPLITUDE + j]
        work[ROW_AMPLITUDE + j] = size if frequency <= c[AXIS_END] else 0.0
        work[ROW_FREQUENCY + j] = frequency = min(frequency, _HIGHEST / c[MASS])
        time = c[_TIME] + c[MASS] / (2 * math.pi) * work[TRACK + j]
        sine, cosine = orbital_angle(c, time)
        work[ROW_SINE + j], work[ROW_COSINE + j] = sine, cosine
        delay = centre_delay(c, cosine) + c[TDI_DELAY]
        work[TRACK + j] = time + delay
        work[PHASE + j] = -(work[PHASE + j] + 2 * math.pi * frequency * (c[_TIME] + delay))
    respond(c, work, count)


def prepare(shape: Pointer, settings: Pointer, c: Pointer) -> int:
    """Fill the coefficients."""
    prepare_binary(shape, settings, c)
    return 0


def follow(c: Pointer, frequency: float) -> float:
    """Return the time at which this frequency is in the data. It rises up to the ringdown."""
    x = geometric(c, frequency)
    log_x, root = powers(x)
    return arrival(c, phase_and_slope(pointer(c, HARMONIC), x, log_x, root)[1])


def evaluate(c: Pointer, work: Pointer, count: int) -> int:
    """Fill the rows at frequencies in any order. Short loops keep their values in registers."""
    harmonic, count = pointer(c, HARMONIC), pad(work, count)
    for j in range(count):
        work[_ROW_LOG + j], work[_ROW_ROOT + j] = powers(geometric(c, work[ROW_POINTS + j]))
    for j in range(count):
        x = geometric(c, work[ROW_POINTS + j])
        work[ROW_AMPLITUDE + j] = amplitude(harmonic, x, work[_ROW_ROOT + j])
    for j in range(count):
        x = geometric(c, work[ROW_POINTS + j])
        phase, slope = phase_and_slope(harmonic, x, work[_ROW_LOG + j], work[_ROW_ROOT + j])
        work[PHASE + j], work[TRACK + j] = phase, slope
    receive(c, work, count)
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
