"""The Newtonian chirp of Wickham, Stroeer & Vecchio (their Eq. 1).

``amplitude`` is their A_0, the amplitude at 0.1 mHz, and ``phase`` is the source's phase at the
start of the data. The Doppler phase is theirs too: first order in the delay.
"""

import math

from hpcmbh.compiled import Pointer
from hpcmbh.physics.constants import SOLAR_MASS_SECONDS
from hpcmbh.physics.low_frequency import (
    AFTER_SKY,
    DETECTORS,
    LEAD,
    MAGNITUDE,
    fill_basis,
    fill_orbit,
    prepare_sky,
)
from hpcmbh.physics.waveform import (
    AXIS_END,
    CHIRP_MASS,
    COALESCENCE_TIME,
    DATA_START,
    END_BANDWIDTH,
    PHASE,
    POINTS,
    TRACK,
    Waveform,
)

_MASS, _FIRST_PHASE, _SIZE = range(AFTER_SKY, AFTER_SKY + 3)
_REFERENCE_FREQUENCY = 1e-4
# The amplitude diverges at coalescence, so a sample counts as at least this many seconds before it.
_LEAST_TIME_LEFT = 1e-3


def prepare(shape: Pointer, settings: Pointer, coefficients: Pointer) -> int:
    """Store the chirp mass in seconds, and the phase and amplitude that it implies."""
    prepare_sky(shape, coefficients)
    mass = shape[CHIRP_MASS] * SOLAR_MASS_SECONDS
    lifetime = max(shape[COALESCENCE_TIME] - settings[DATA_START], 0.0)
    coefficients[_MASS] = mass
    coefficients[_FIRST_PHASE] = 2 * (lifetime / (5 * mass)) ** 0.625
    coefficients[_SIZE] = (8 * math.pi * mass * _REFERENCE_FREQUENCY) ** (-2 / 3)
    coefficients[AXIS_END] = shape[COALESCENCE_TIME]
    coefficients[END_BANDWIDTH] = math.inf
    return 0


def follow(coefficients: Pointer, time: float) -> float:
    """Return the wave's frequency in Hz."""
    mass, left = (coefficients[_MASS], max(coefficients[AXIS_END] - time, _LEAST_TIME_LEFT))
    return float(1 / (8 * math.pi * mass * math.sqrt(math.sqrt(math.sqrt(left / (5 * mass)))) ** 3))


def evaluate(coefficients: Pointer, work: Pointer, count: int) -> int:
    """Fill the rows for unit amplitude."""
    fill_orbit(coefficients, work, count)
    mass, merger = coefficients[_MASS], coefficients[AXIS_END]
    first_phase, size = coefficients[_FIRST_PHASE], coefficients[_SIZE]
    for j in range(count):
        left = merger - work[POINTS + j]
        root = math.sqrt(math.sqrt(math.sqrt(max(left, _LEAST_TIME_LEFT) / (5 * mass))))
        y = 1 / root
        frequency = y**3 / (8 * math.pi * mass)
        work[PHASE + j] = first_phase - 2 * root**5 + 2 * math.pi * frequency * work[LEAD + j]
        work[TRACK + j] = frequency
        work[MAGNITUDE + j] = size * y * y * (left > 0)
    fill_basis(coefficients, work, count)
    return 0


NEWTONIAN = Waveform(
    name="newtonian",
    kind="mbhb",
    detectors=DETECTORS,
    axis="time",
    shape_names=("chirp_mass", "coalescence_time", "ecliptic_longitude", "ecliptic_latitude"),
    scale_name="amplitude",
    phase_factor=1,
    prepare=prepare,
    follow=follow,
    evaluate=evaluate,
)
