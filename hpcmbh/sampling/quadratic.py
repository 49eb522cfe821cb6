"""What a quadratic gives a source of any number of harmonics: its ln L, best fit or a draw."""

import math
from typing import Any

import numpy as np

from hpcmbh.compiled import Pointer, Struct, address_of, inline, internal, jit, pointer
from hpcmbh.harmonics import MAX_HARMONICS, fill_amplitudes, orientation_of
from hpcmbh.sampling import amplitudes, orientations
from hpcmbh.sampling.summits import quarter_turn
from hpcmbh.sampling.target import (
    AMPLITUDES,
    AZIMUTH,
    GROUP,
    LAW,
    LINEAR,
    OFFSET,
    POSITION,
    POWER,
    SOURCE_SIZE,
    SQUARE,
    Amplitudes,
    Functions,
    Group,
    Target,
    call_evaluate,
    call_focus,
    cross_block,
    own_quadratic,
    quadratic_size,
)

_MAXIMISE_TWO, _MAXIMISE_ALL = Amplitudes.MAXIMISE_TWO.value, Amplitudes.MAXIMISE_ALL.value
QUADRATIC = np.dtype(
    [
        ("values", "f8", quadratic_size(MAX_HARMONICS)),
        ("linear", "f8", 4 * MAX_HARMONICS),
        ("dominant", amplitudes.SCRATCH),
        ("several", orientations.SCRATCH),
    ]
)
"""The ``values`` of a quadratic, and room to work on it."""
_NO_SOURCES = np.zeros((0, SOURCE_SIZE))


def law_of(group: Group) -> np.ndarray:
    """Return a group's one LAW record."""
    count, table = len(group.weights), np.zeros(LAW["table"].shape)
    table[: group.weights.size] = group.weights.ravel()
    facts = group.amplitudes, count, orientations.kernel() if count > 1 else 0
    return np.array([(*facts, *group.scale, group.least_power, group.log_share, table)], LAW)


@internal
def fill_linear(table: Pointer, count: int, source: Pointer, out: Pointer) -> None:
    """Write the four linear amplitudes of each of a source's harmonics."""
    if count > 1:
        orientation = orientation_of(pointer(source, AMPLITUDES), source[AZIMUTH])
        fill_amplitudes(table, count, orientation, out, 1)
    for i in range(4):
        out[i] = source[AMPLITUDES + i]


@inline
def _form(first: Pointer, block: Pointer, second: Pointer) -> float:
    total = 0.0
    for i in range(4):
        for j in range(4):
            total += first[i] * block[4 * i + j] * second[j]
    return total


@internal
def evaluate(f: Functions, q: Struct, source: Pointer) -> None:
    """Fill the quadratic at a source's position."""
    position, values = pointer(source, POSITION), pointer(q.values, 0)
    call_evaluate(f.evaluate, f.context, int(source[GROUP]), position, values)


@internal
def gain(q: Struct, law: Struct, source: Pointer) -> tuple[float, float]:
    """Return what a source adds to ln L, and its power."""
    values, linear, overlap, power = pointer(q.values, 0), pointer(q.linear, 0), 0.0, 0.0
    fill_linear(pointer(law.table, 0), law.harmonics, source, linear)
    for later in range(law.harmonics):
        own, a = own_quadratic(values, later), pointer(linear, 4 * later)
        power += _form(a, pointer(own, SQUARE), a)
        for i in range(4):
            overlap += a[i] * own[LINEAR + i]
        for earlier in range(later):
            block = cross_block(values, law.harmonics, earlier, later)
            power += 2 * _form(pointer(linear, 4 * earlier), block, a)
    return values[OFFSET] + overlap - power / 2, power


@inline
def _is_heard(q: Struct) -> bool:
    return bool(q.values[SQUARE] + q.values[SQUARE + 10] > 0)


@inline
def _orient(q: Struct, law: Struct, source: Pointer, beta: float, keep: bool) -> float:
    scratch, own, values = address_of(q.several), address_of(law), pointer(q.values, 0)
    return float(orientations.call(law.orient, scratch, own, values, source, beta, int(keep)))


@internal
def _maximise(q: Struct, law: Struct, source: Pointer) -> float:
    values = pointer(q.values, 0)
    if law.harmonics > 1:
        return _orient(q, law, source, 1.0, False)
    return amplitudes.maximise(q.dominant, law, values, pointer(source, AMPLITUDES))


@internal
def redraw(
    q: Struct, law: Struct, source: Pointer, beta: float, keep: Any, rng: np.random.Generator
) -> float:
    """Draw a source's amplitudes. Return ln of an estimate of the tempered likelihood's integral.

    With ``keep``, the present amplitudes are one of the estimate's draws, which makes the choice
    among them a Gibbs step. A law that maximises gives the best amplitudes and their ln L instead.
    """
    values, a = pointer(q.values, 0), pointer(source, AMPLITUDES)
    base = beta * values[OFFSET] - law.log_share
    if not _is_heard(q):
        if law.form >= _MAXIMISE_TWO or law.least_power > 0:
            return -math.inf
        amplitudes.draw_from_prior(q.dominant, law, a, rng)
        source[AZIMUTH] = quarter_turn(a, int(4 * rng.random()))
        return float(base)
    if law.form >= _MAXIMISE_ALL:
        return float(base + beta * _maximise(q, law, source))
    if law.harmonics > 1:
        for i in range(len(q.several.uniforms)):
            q.several.uniforms[i] = rng.random()
        return float(base + _orient(q, law, source, beta, keep))
    return float(base + amplitudes.integrate(q.dominant, law, values, beta, a, keep, rng))


@jit
def _scan(
    f: Functions,
    laws: np.ndarray,
    scratch: np.ndarray,
    rows: np.ndarray,
    others: np.ndarray,
    maximising: bool,
    out: np.ndarray,
) -> None:
    q, law = scratch[0], laws[0]
    for index in range(len(rows)):
        source = pointer(rows[index], 0)
        if not index:
            call_focus(f.focus, f.context, int(source[GROUP]), pointer(others, 0), len(others), -1)
        evaluate(f, q, source)
        if maximising and _is_heard(q):
            _maximise(q, law, source)
        out[index], source[POWER] = gain(q, law, source)


def log_likelihoods(
    target: Target, rows: np.ndarray, group: int = 0, others: np.ndarray = _NO_SOURCES
) -> np.ndarray:
    """Return what each row adds to ln L as a source of one group, given some other sources."""
    rows, out, law = np.array(rows, order="C"), np.empty(len(rows)), law_of(target.groups[group])
    rows[:, GROUP] = group
    _scan(target.functions, law, np.zeros(1, QUADRATIC), rows, others.copy(), False, out)
    return out


def fits(target: Target, positions: np.ndarray, group: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the F-statistic at some positions, and the sampler's row for each best fit."""
    law, rows = law_of(target.groups[group]), np.zeros((len(positions), SOURCE_SIZE))
    law["form"], out = max(target.groups[group].amplitudes, _MAXIMISE_ALL), np.empty(len(rows))
    rows[:, GROUP], rows[:, POSITION : POSITION + positions.shape[1]] = group, positions
    _scan(target.functions, law, np.zeros(1, QUADRATIC), rows, _NO_SOURCES, True, out)
    return out, rows
