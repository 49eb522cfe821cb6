"""IMRPhenomHM (London et al. 2018) in TDI A and E, as the LISA Data Challenge uses it.

Each harmonic at x = M f is IMRPhenomD's (2, 2) at another frequency y. In the inspiral y is
2 x / m. In the ringdown it takes this mode's frequency to that of (2, 2). Between, it is a line.
"""

import dataclasses
import math

import numpy as np

from hpcmbh.compiled import Pointer, inline, internal, pointer
from hpcmbh.elementary import polynomial
from hpcmbh.physics.phenomd import (
    HARMONIC,
    MASS,
    PHENOMD,
    arrival,
    geometric,
    prepare_binary,
    receive,
)
from hpcmbh.physics.phenomd_harmonic import (
    AMPLITUDE_JOIN,
    FINAL_MASS,
    FINAL_SPIN,
    HARMONIC_SIZE,
    PHASE_JOIN,
    amplitude,
    phase_and_slope,
    powers,
    regions,
    removed_phase,
    stretch_ringdown,
)
from hpcmbh.physics.phenomhm_ringdown import MODES, quasinormal
from hpcmbh.physics.tdi import FREE_ROWS, ROW_AMPLITUDE, ROW_POINTS, pad
from hpcmbh.physics.waveform import AXIS_END, CHI_1, CHI_2, CHUNK, ETA, PHASE, TRACK

_21, _33, _32, _44, _43 = range(1, 6)
_ORDERS = np.array([float(order) for _, order in MODES])
_END_FREQUENCY = 0.15  # M f / m, where a harmonic ends
# At equal masses and unequal spins, (2, 1) has a pole at M f = 0.148, far beyond its ringdown. That
# would be a line in the spectrum, so above the first of these its detuning is held to the second.
# At 40, one in 1,000 draws from the prior lost its match to lisabeta.
_NEAR_POLE, _MOST_DETUNING = 0.135, 100.0
_TURNS = np.array([0, 0.5, -0.5, 0, 1, -0.5]) * math.pi  # what each mode adds to the phase

# A map from x to y is its two joins, and then each region's slope and intercept.
_JOINS, _SLOPES, _INTERCEPTS, _MAP_SIZE = 0, 2, 5, 8
# Slots of the coefficients, after those of `phenomd`.
_PHASE_MAP = HARMONIC + HARMONIC_SIZE
_AMPLITUDE_MAP = _PHASE_MAP + _MAP_SIZE
_STRETCHES = _AMPLITUDE_MAP + _MAP_SIZE  # each region's dx / dy in the phase
_CONSTANTS = _STRETCHES + 3  # each region's in the phase
_SERIES = _CONSTANTS + 3  # the real parts of H_lm's coefficients of v to v^4
_IMAGINARY, _VELOCITY, _SLOWING, _GAIN, _VARIES = range(_SERIES + 4, _SERIES + 9)
_ROW_Y, _ROW_LOG, _ROW_ROOT = range(FREE_ROWS, FREE_ROWS + 3 * CHUNK, CHUNK)


@inline
def _by_region(c: Pointer, joins: int, values: int, x: float) -> float:
    """Return the one of three values that belongs to x."""
    early, middle, late = regions(x, c[joins], c[joins + 1])
    return float(early * c[values] + middle * c[values + 1] + late * c[values + 2])


@inline
def _mapped(c: Pointer, at: int, x: float) -> float:
    return _by_region(c, at, at + _SLOPES, x) * x + _by_region(c, at, at + _INTERCEPTS, x)


@inline
def _fill_map(c: Pointer, first: float, ring: float, early: float, late: float, end: float) -> None:
    """Map with the slope ``early`` up to ``first``, and ``late`` from ``ring``, at ``end``."""
    middle = (end - early * first) / (ring - first)
    c[_JOINS], c[_JOINS + 1] = first, ring
    c[_SLOPES], c[_SLOPES + 1], c[_SLOPES + 2] = early, middle, late
    c[_INTERCEPTS], c[_INTERCEPTS + 1] = 0.0, (early - middle) * first
    c[_INTERCEPTS + 2] = end - late * ring


@inline
def _fill_series(mode: int, eta: float, chi_1: float, chi_2: float, c: Pointer) -> None:
    """Write H_lm, which is this harmonic's post-Newtonian amplitude over that of (2, 2)."""
    delta, chi_s, chi_a = math.sqrt(max(1 - 4 * eta, 0.0)), (chi_1 + chi_2) / 2, (chi_1 - chi_2) / 2
    for slot in range(_SERIES, _IMAGINARY + 1):
        c[slot] = 0.0
    if mode == _21:
        spins = chi_a * (3427 / 1344 - 2101 / 336 * eta)
        spins += delta * chi_s * (3427 / 1344 - 965 / 336 * eta)
        norm = math.sqrt(2) / 3
        c[_SERIES], c[_SERIES + 1] = norm * delta, -1.5 * norm * (chi_a + delta * chi_s)
        c[_SERIES + 2] = norm * delta * (335 / 672 + 117 / 56 * eta)
        c[_SERIES + 3] = norm * (spins - math.pi * delta)
        c[_IMAGINARY] = -norm * delta * (0.5 + 2 * math.log(2))
    elif mode == _33:
        c[_SERIES] = 0.75 * math.sqrt(5 / 7) * delta
    elif mode == _32:
        c[_SERIES + 1] = math.sqrt(5 / 7) / 3 * (1 - 3 * eta)
    elif mode == _44:
        c[_SERIES + 1] = 4 / 9 * math.sqrt(10 / 7) * (1 - 3 * eta)
    else:
        c[_SERIES + 2] = 0.75 * math.sqrt(3 / 35) * delta * (1 - 2 * eta)


@inline
def _relative(c: Pointer, v: float) -> float:
    """Return |H_lm| at the orbital velocity v."""
    real, imaginary = polynomial(c, _SERIES, 3, v), c[_IMAGINARY] * v * v * v
    return v * math.sqrt(real * real + imaginary * imaginary)


@inline
def _detuning(c: Pointer, v: float) -> float:
    """Return |H_lm| at v, over that at the velocity of 2 / m times the frequency."""
    return _relative(c, v) / (_relative(c, c[_SLOWING] * v) + 1e-300)


@internal
def _prepare(mode: int, shape: Pointer, settings: Pointer, c: Pointer) -> int:
    prepare_binary(shape, settings, c)
    c[AXIS_END] = _END_FREQUENCY * _ORDERS[mode] / c[MASS]
    harmonic, early = pointer(c, HARMONIC), 2 / _ORDERS[mode]
    dominant = quasinormal(0, harmonic[FINAL_SPIN], harmonic[FINAL_MASS])
    own = quasinormal(mode, harmonic[FINAL_SPIN], harmonic[FINAL_MASS])
    rho = dominant.real / own.real
    stretch_ringdown(harmonic, rho, own.imag / dominant.imag)
    _fill_map(pointer(c, _PHASE_MAP), PHASE_JOIN / rho, own.real, early, rho, dominant.real)
    _fill_map(pointer(c, _AMPLITUDE_MAP), AMPLITUDE_JOIN / rho, own.real, early, 1.0, dominant.real)

    # The second term is no rotation of the orbit, but the Data Challenge's simulator has it.
    c[_CONSTANTS] = _TURNS[mode] + (1 - 1 / early) * removed_phase(harmonic)
    for region in range(3):
        c[_STRETCHES + region] = 1 / c[_PHASE_MAP + _SLOPES + region]
    for join in range(2):
        y = dominant.real if join else early * PHASE_JOIN / rho
        log_y, root = powers(y)
        step = c[_STRETCHES + join] - c[_STRETCHES + join + 1]
        phase = phase_and_slope(harmonic, y, log_y, root)[0]
        c[_CONSTANTS + join + 1] = c[_CONSTANTS + join] + step * phase

    _fill_series(mode, shape[ETA], shape[CHI_1], shape[CHI_2], c)
    slowing = powers(early)[1] ** 4
    c[_SLOWING], c[_VELOCITY], c[_VARIES] = slowing, math.pi ** (1 / 3) * slowing, mode == _21
    # If H_lm is one power of v, its detuning is the same at every frequency.
    c[_GAIN] = 1.0 if mode == _21 else _detuning(c, 1.0)
    return 0


def follow(c: Pointer, frequency: float) -> float:
    """Return the time at which this frequency is in the data."""
    y = _mapped(c, _PHASE_MAP, geometric(c, frequency))
    log_y, root = powers(y)
    return arrival(c, phase_and_slope(pointer(c, HARMONIC), y, log_y, root)[1])


@inline
def _fill_powers(c: Pointer, at: int, work: Pointer, count: int) -> None:
    for j in range(count):
        work[_ROW_Y + j] = _mapped(c, at, geometric(c, work[ROW_POINTS + j]))
    for j in range(count):
        work[_ROW_LOG + j], work[_ROW_ROOT + j] = powers(work[_ROW_Y + j])


def evaluate(c: Pointer, work: Pointer, count: int) -> int:
    """Fill the rows of any harmonic but (2, 2), at frequencies in any order."""
    harmonic, count = pointer(c, HARMONIC), pad(work, count)
    _fill_powers(c, _AMPLITUDE_MAP, work, count)
    for j in range(count):
        root = work[_ROW_ROOT + j]
        size = c[_GAIN] * _relative(c, c[_VELOCITY] * root**4)
        work[ROW_AMPLITUDE + j] = size * amplitude(harmonic, work[_ROW_Y + j], root)
    for j in range(count if c[_VARIES] else 0):
        x = geometric(c, work[ROW_POINTS + j])
        most = math.inf if x < _NEAR_POLE else _MOST_DETUNING
        work[ROW_AMPLITUDE + j] *= min(_detuning(c, c[_VELOCITY] * powers(x)[1] ** 4), most)
    _fill_powers(c, _PHASE_MAP, work, count)
    for j in range(count):
        y, log_y, root = work[_ROW_Y + j], work[_ROW_LOG + j], work[_ROW_ROOT + j]
        work[PHASE + j], work[TRACK + j] = phase_and_slope(harmonic, y, log_y, root)
    for j in range(count):
        x = geometric(c, work[ROW_POINTS + j])
        work[PHASE + j] *= _by_region(c, _PHASE_MAP, _STRETCHES, x)
        work[PHASE + j] += _by_region(c, _PHASE_MAP, _CONSTANTS, x)
    receive(c, work, count)
    return 0


def _prepare_22(shape: Pointer, settings: Pointer, c: Pointer) -> int:
    prepare_binary(shape, settings, c)
    c[AXIS_END] = 2 * _END_FREQUENCY / c[MASS]
    return 0


def _prepare_21(shape: Pointer, settings: Pointer, c: Pointer) -> int:
    return _prepare(_21, shape, settings, c)


def _prepare_33(shape: Pointer, settings: Pointer, c: Pointer) -> int:
    return _prepare(_33, shape, settings, c)


def _prepare_32(shape: Pointer, settings: Pointer, c: Pointer) -> int:
    return _prepare(_32, shape, settings, c)


def _prepare_44(shape: Pointer, settings: Pointer, c: Pointer) -> int:
    return _prepare(_44, shape, settings, c)


def _prepare_43(shape: Pointer, settings: Pointer, c: Pointer) -> int:
    return _prepare(_43, shape, settings, c)


_PREPARES = _prepare_21, _prepare_33, _prepare_32, _prepare_44, _prepare_43
_HIGHER = dataclasses.replace(PHENOMD, name="phenomhm", follow=follow, evaluate=evaluate)
PHENOMHM = dataclasses.replace(
    PHENOMD,
    name="phenomhm",
    prepare=_prepare_22,
    harmonics=tuple(
        (*mode, dataclasses.replace(_HIGHER, prepare=prepare))
        for mode, prepare in zip(MODES[1:], _PREPARES, strict=True)
    ),
)
