"""A white-dwarf binary whose frequency drifts, in TDI A and E (docs/lisa.md).

As in the LISA Data Challenge, ``h_+ = -amplitude (1 + cos^2 inclination) cos Phi`` and
``h_x = -2 amplitude cos(inclination) sin Phi``, with ``Phi = 2 pi f t + pi fdot t^2 - phase``.
"""

import math

from hpcmbh.compiled import Pointer, inline
from hpcmbh.physics.constants import AU_SECONDS, SIDEREAL_YEAR
from hpcmbh.physics.orbits import centre_delay, centre_delay_rate, orbital_angle
from hpcmbh.physics.tdi import (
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
    END_BANDWIDTH,
    FREQUENCY,
    FREQUENCY_DERIVATIVE,
    PHASE,
    TRACK,
    Waveform,
)

_FREQUENCY, _DRIFT = TDI_END, TDI_END + 1


def prepare(shape: Pointer, settings: Pointer, c: Pointer) -> int:
    """Keep the frequency and its derivative, both at the barycentre at t = 0."""
    prepare_response(shape, settings, c)
    c[_FREQUENCY], c[_DRIFT] = shape[FREQUENCY], shape[FREQUENCY_DERIVATIVE]
    c[AXIS_END] = math.inf
    # How far the Doppler shift and the turning antenna spread the line.
    c[END_BANDWIDTH] = (2 * math.pi * shape[FREQUENCY] * AU_SECONDS + 4) / SIDEREAL_YEAR
    return 0


@inline
def _at_detector(c: Pointer, time: float, sine: float, cosine: float) -> tuple[float, float]:
    """Return the phase and the Doppler-shifted frequency in the data."""
    emitted = time - centre_delay(c, cosine) - c[TDI_DELAY]
    phase = math.pi * emitted * (2 * c[_FREQUENCY] + c[_DRIFT] * emitted)
    return phase, (c[_FREQUENCY] + c[_DRIFT] * emitted) * (1 - centre_delay_rate(c, sine))


def follow(c: Pointer, time: float) -> float:
    """Return the frequency in the data at this time."""
    sine, cosine = orbital_angle(c, time - c[TDI_DELAY])
    return _at_detector(c, time, sine, cosine)[1]


def evaluate(c: Pointer, work: Pointer, count: int) -> int:
    """Fill the rows at these times."""
    count = pad(work, count)
    for j in range(count):
        time = work[ROW_POINTS + j]
        sine, cosine = orbital_angle(c, time - c[TDI_DELAY])
        work[ROW_SINE + j], work[ROW_COSINE + j] = sine, cosine
        work[PHASE + j], frequency = _at_detector(c, time, sine, cosine)
        work[TRACK + j] = work[ROW_FREQUENCY + j] = frequency
        work[ROW_AMPLITUDE + j] = -2.0
    respond(c, work, count)
    return 0


DRIFTING = Waveform(
    name="drifting",
    kind="dwd",
    detectors=("lisa",),
    axis="time",
    shape_names=("frequency", "frequency_derivative", "ecliptic_longitude", "ecliptic_latitude"),
    scale_name="amplitude",
    phase_factor=-1,
    prepare=prepare,
    follow=follow,
    evaluate=evaluate,
)
