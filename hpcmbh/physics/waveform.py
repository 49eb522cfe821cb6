"""What a waveform is to the rest of hpcmbh: three small kernels and a few facts.

A source has *shape* parameters, which enter non-linearly, and two complex amplitudes::

    z_R = scale (1 + cos inclination)^2 / 4  exp(i (phase_factor phase + 2 psi))
    z_L = scale (1 - cos inclination)^2 / 4  exp(i (phase_factor phase - 2 psi))

where ``scale`` is ``amplitude``, or 1 Mpc / ``luminosity_distance``. For each channel, a waveform
gives two complex basis functions of the shape, detector response included. Along the time axis
the signal is ``Re(z_R B_R + z_L B_L)``. Along the frequency axis, ``z_R B_R + z_L B_L`` is its
transform, ``cadence * numpy.fft.rfft``, with time counted from zero on the data's own axis.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numba import types

from hpcmbh.compiled import (
    POINTER,
    Pointer,
    address,
    caller,
    inline,
    internal,
    jit,
    pointer,
    sincos,
)
from hpcmbh.harmonics import weight_table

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
CADENCE, SETTING_COUNT = 5, 6
"""A waveform along time may leave out what this cadence cannot hold. With 0, it must not."""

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
call_prepare, call_follow, call_evaluate = (caller(PREPARE), caller(FOLLOW), caller(EVALUATE))


@functools.cache
def _addresses(prepare: Any, follow: Any, evaluate: Any) -> tuple[int, int, int]:
    return address(prepare, PREPARE), address(follow, FOLLOW), address(evaluate, EVALUATE)


def look_up_kernels_afresh() -> None:
    """Forget where the compiled kernels are, since a session may have edited their helpers."""
    _addresses.cache_clear()


@dataclass(frozen=True)
class Waveform:
    """One signal model as one family of detectors sees it.

    The kernels are plain functions in Numba's subset of Python:

    - ``prepare(shape, settings, coefficients)`` does all that is the same for every point;
    - ``follow(coefficients, point)`` returns the track at one point, to about a percent;
    - ``evaluate(coefficients, work, count)`` fills the output rows at ``count <= CHUNK`` points.

    ``prepare`` and ``evaluate`` return 0. They give the (2, 2) harmonic. Each of ``harmonics`` is
    another's l and m, and a waveform with its kernels (`hpcmbh.harmonics`).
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
    harmonics: tuple[tuple[int, int, Waveform], ...] = ()

    @property
    def modes(self) -> list[tuple[int, int]]:
        """The l and m of every harmonic."""
        return [(2, 2), *((degree, order) for degree, order, _ in self.harmonics)]

    @functools.cached_property
    def parts(self) -> tuple[Waveform, ...]:
        """Every harmonic as a waveform of its own, with (2, 2) first."""
        dominant = dataclasses.replace(self, harmonics=()) if self.harmonics else self
        return dominant, *(kernels for *_, kernels in self.harmonics)

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """The `weight_table` of its harmonics."""
        return weight_table(self.modes)

    @property
    def addresses(self) -> tuple[int, int, int]:
        """Where ``prepare``, ``follow`` and ``evaluate`` are in this process."""
        return _addresses(self.prepare, self.follow, self.evaluate)

    def coefficients(self, shape: np.ndarray, settings: np.ndarray) -> np.ndarray:
        """Return what ``prepare`` makes of a shape."""
        coefficients = np.zeros(COEFFICIENT_COUNT)
        _prepare(self.addresses[0], shape, settings, coefficients)
        return coefficients

    def rows(
        self, shape: np.ndarray, settings: np.ndarray, points: np.ndarray, count: int = 10
    ) -> np.ndarray:
        """Return the first output rows (phase, track, basis) at any number of points."""
        out, work = np.empty((count, len(points))), np.zeros(WORK_SIZE)
        _fill_rows(self.addresses[2], self.coefficients(shape, settings), points, work, out)
        return out

    def combine(
        self,
        shapes: np.ndarray,
        amplitudes: np.ndarray,
        settings: np.ndarray,
        points: np.ndarray,
        channels: int,
        origin: float,
    ) -> np.ndarray:
        """Return z_R B_R + z_L B_L of (2, 2), indexed by source, channel and point.

        For a frequency-domain waveform, time is counted from ``origin``.
        """
        out = np.empty((len(shapes), channels, len(points)), complex)
        work = np.zeros(WORK_SIZE + COEFFICIENT_COUNT)
        shapes, amplitudes = (np.ascontiguousarray(shapes), np.ascontiguousarray(amplitudes))
        _combine(
            self.addresses, shapes, amplitudes, settings, points, origin, work, out.view(float)
        )
        return out


@jit
def _prepare(prepare: int, shape: np.ndarray, settings: np.ndarray, out: np.ndarray) -> None:
    call_prepare(prepare, pointer(shape, 0), pointer(settings, 0), pointer(out, 0))


@internal
def evaluate_chunk(
    evaluate: int, coefficients: Pointer, points: Pointer, count: int, work: Pointer
) -> None:
    """Fill the output rows at up to CHUNK points."""
    # A whole number of vectors is quicker than a scalar remainder.
    padded = (count + 7) // 8 * 8
    for j in range(padded):
        work[POINTS + j] = points[min(j, count - 1)]
    call_evaluate(evaluate, coefficients, work, padded)


@inline
def combined(work: Pointer, at: int, amplitudes: Pointer) -> tuple[float, float]:
    """Return z_R B_R + z_L B_L, given the offset ``at`` of one channel's Re B_R at one point."""
    right_real, right_imag = work[at], work[at + CHUNK]
    left_real, left_imag = work[at + 2 * CHUNK], work[at + 3 * CHUNK]
    a, b, c, d = amplitudes[0], amplitudes[1], amplitudes[2], amplitudes[3]
    return (
        a * right_real - b * right_imag + c * left_real - d * left_imag,
        a * right_imag + b * right_real + c * left_imag + d * left_real,
    )


@jit
def _fill_rows(
    evaluate: int, coefficients: np.ndarray, points: np.ndarray, work: np.ndarray, out: np.ndarray
) -> None:
    for first in range(0, len(points), CHUNK):
        count = min(CHUNK, len(points) - first)
        chunk = pointer(points, first)
        evaluate_chunk(evaluate, pointer(coefficients, 0), chunk, count, pointer(work, 0))
        for row in range(len(out)):
            source, target = (pointer(work, PHASE + row * CHUNK), pointer(out[row], first))
            for j in range(count):
                target[j] = source[j]


@jit
def _combine(
    addresses: tuple[int, int, int],
    shapes: np.ndarray,
    amplitudes: np.ndarray,
    settings: np.ndarray,
    points: np.ndarray,
    origin: float,
    buffer: np.ndarray,
    out: np.ndarray,
) -> None:
    work, coefficients = pointer(buffer, 0), pointer(buffer, WORK_SIZE)
    for source in range(len(shapes)):
        call_prepare(addresses[0], pointer(shapes[source], 0), pointer(settings, 0), coefficients)
        own = pointer(amplitudes, 4 * source)
        for first in range(0, len(points), CHUNK):
            count = min(CHUNK, len(points) - first)
            evaluate_chunk(addresses[2], coefficients, pointer(points, first), count, work)
            for channel in range(out.shape[1]):
                target = pointer(out[source, channel], 2 * first)
                for j in range(count):
                    at = BASIS + 4 * CHUNK * channel + j
                    target[2 * j], target[2 * j + 1] = combined(work, at, own)
                for j in range(count if origin else 0):
                    sine, cosine = sincos(2 * math.pi * origin * work[POINTS + j])
                    real, imag = target[2 * j], target[2 * j + 1]
                    target[2 * j] = real * cosine - imag * sine
                    target[2 * j + 1] = real * sine + imag * cosine
