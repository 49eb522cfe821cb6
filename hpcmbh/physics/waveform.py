"""What a waveform is to the rest of hpcmbh: three small kernels and a few facts.

A source has *shape* parameters, which enter non-linearly, and two complex amplitudes::

    z_R = scale (1 + cos inclination)^2 / 4  exp(i (phase_factor phase + 2 psi))
    z_L = scale (1 - cos inclination)^2 / 4  exp(i (phase_factor phase - 2 psi))

where ``scale`` is ``amplitude``, or 1 Mpc / ``luminosity_distance``. For each channel, a waveform
gives two complex basis functions of the shape, detector response included. Along the time axis
the signal is ``Re(z_R B_R + z_L B_L)``. Along the frequency axis, ``z_R B_R + z_L B_L`` is its
transform, ``cadence * numpy.fft.rfft``, with time counted from zero on the data's own axis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numba import types

from hpcmbh.compiled import POINTER, Pointer, address, caller, jit, pointer

SHAPE_NAMES = (
    "chirp_mass",
    "symmetric_mass_ratio",
    "chi_1",
    "chi_2",
    "coalescence_time",
    "frequency",
    "frequency_derivative",
    "ecliptic_longitude",
    "ecliptic_latitude",
)
"""Every kernel reads its shape from one vector with these slots, in the units of docs/jobs.md."""
CHIRP_MASS, ETA, CHI_1, CHI_2, COALESCENCE_TIME, FREQUENCY, FREQUENCY_DERIVATIVE = range(7)
LONGITUDE, LATITUDE = 7, 8

# Slots of the settings vector, which describes the observation.
DATA_START, TDI_GENERATION, INITIAL_POSITION, INITIAL_ROTATION, ARM_LENGTH = range(5)

# `prepare` fills a vector of coefficients, of which the first two are read by others.
AXIS_END = 0
"""The basis is zero past this point on the axis; infinite if it never ends."""
END_BANDWIDTH = 1
"""The width, in the track's unit, over which the signal's last moments spread; 0 if none."""
OWN = 2
"""The first slot that is the waveform's own."""
COEFFICIENT_COUNT = 160

# `evaluate` works in one flat buffer of rows. Their fixed stride lets its loop be vectorised.
CHUNK = 128
POINTS = 0
"""Input row: times in s, or frequencies in Hz."""
PHASE = CHUNK
"""Output row: the smooth, unwrapped phase that all the basis functions follow, in rad."""
TRACK = 2 * CHUNK
"""Output row: the frequency at each time, or the time at the detector at each frequency."""
BASIS = 3 * CHUNK
"""Eight output rows: Re B_R, Im B_R, Re B_L, Im B_L of the first channel, then of the second."""
WORK_SIZE = 27 * CHUNK
"""The rows after the basis are scratch space for `evaluate`."""

PREPARE = types.int64(POINTER, POINTER, POINTER)
FOLLOW = types.float64(POINTER, types.float64)
EVALUATE = types.int64(POINTER, POINTER, types.int64)
call_prepare, call_follow, call_evaluate = caller(PREPARE), caller(FOLLOW), caller(EVALUATE)


@dataclass(frozen=True)
class Waveform:
    """One signal model as one family of detectors sees it.

    The kernels are plain functions in Numba's subset of Python:

    - ``prepare(shape, settings, coefficients)`` does all that is the same for every point;
    - ``follow(coefficients, point)`` returns the track at one point, to about a percent;
    - ``evaluate(coefficients, work, count)`` fills the output rows at ``count <= CHUNK`` points.

    ``prepare`` and ``evaluate`` return 0.
    """

    name: str
    kind: Literal["mbhb", "dwd"]
    detectors: tuple[str, ...]
    axis: Literal["time", "frequency"]
    shape_names: tuple[str, ...]
    scale_name: Literal["luminosity_distance", "amplitude"]
    phase_factor: int
    prepare: Callable[[Pointer, Pointer, Pointer], int]
    follow: Callable[[Pointer, float], float]
    evaluate: Callable[[Pointer, Pointer, int], int]

    @property
    def addresses(self) -> tuple[int, int, int]:
        """Where ``prepare``, ``follow`` and ``evaluate`` are in this process."""
        return (
            address(self.prepare, PREPARE),
            address(self.follow, FOLLOW),
            address(self.evaluate, EVALUATE),
        )

    def rows(self, shape: np.ndarray, settings: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the ten output rows (phase, track, basis) at any number of points."""
        out = np.empty((10, len(points)))
        work, coefficients = np.zeros(WORK_SIZE), np.zeros(COEFFICIENT_COUNT)
        _fill_rows(self.addresses, shape, settings, points, coefficients, work, out)
        return out


@jit
def _fill_rows(
    addresses: tuple[int, int, int],
    shape: np.ndarray,
    settings: np.ndarray,
    points: np.ndarray,
    coefficients: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    call_prepare(addresses[0], pointer(shape, 0), pointer(settings, 0), pointer(coefficients, 0))
    for first in range(0, len(points), CHUNK):
        count = min(CHUNK, len(points) - first)
        for j in range(count):
            work[POINTS + j] = points[first + j]
        call_evaluate(addresses[2], pointer(coefficients, 0), pointer(work, 0), count)
        for row in range(10):
            source, target = pointer(work, PHASE + row * CHUNK), pointer(out[row], first)
            for j in range(count):
                target[j] = source[j]
