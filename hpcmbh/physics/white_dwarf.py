"""The monochromatic white-dwarf binary of Wickham, Stroeer & Vecchio (their Eq. 3).

``phase`` is the source's phase at t = 0.
"""

import math

from hpcmbh.compiled import Pointer
from hpcmbh.physics.constants import AU_SECONDS, YEAR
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
    END_BANDWIDTH,
    FREQUENCY,
    PHASE,
    POINTS,
    TRACK,
    Waveform,
)

_FREQUENCY = AFTER_SKY


def prepare(shape: Pointer, _settings: Pointer, coefficients: Pointer) -> int:
    """Store the frequency, and how far the Doppler shift and the antenna patterns spread it."""
    prepare_sky(shape, coefficients)
    coefficients[_FREQUENCY] = shape[FREQUENCY]
    coefficients[AXIS_END] = math.inf
    coefficients[END_BANDWIDTH] = (2 * math.pi * shape[FREQUENCY] * AU_SECONDS + 4) / YEAR
    return 0


def follow(coefficients: Pointer, _time: float) -> float:
    """Return the wave's frequency in Hz."""
    return float(coefficients[_FREQUENCY])


def evaluate(coefficients: Pointer, work: Pointer, count: int) -> int:
    """Fill the rows for unit amplitude."""
    fill_orbit(coefficients, work, count)
    frequency = coefficients[_FREQUENCY]
    for j in range(count):
        work[PHASE + j] = 2 * math.pi * frequency * (work[POINTS + j] + work[LEAD + j])
        work[TRACK + j] = frequency
        work[MAGNITUDE + j] = 1.0
    fill_basis(coefficients, work, count)
    return 0


MONOCHROMATIC = Waveform(
    name="monochromatic",
    kind="dwd",
    detectors=DETECTORS,
    axis="time",
    shape_names=("frequency", "ecliptic_longitude", "ecliptic_latitude"),
    scale_name="amplitude",
    phase_factor=1,
    prepare=prepare,
    follow=follow,
    evaluate=evaluate,
)
