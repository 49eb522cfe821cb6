"""The best orientations of a source with several harmonics, by Gauss-Newton steps.

The (2, 2) harmonic alone fixes the azimuth only up to quarter turns, so a climb starts from each.
They stay four peaks if the other harmonics are faint, and otherwise all but one sink. From near the
detector's plane it measures one polarisation, which any line of sight fits. Climbs then start from
the best of a grid on the sphere too.
"""

import math

import numpy as np

from hpcmbh.compiled import Pointer, Struct, inline, internal, pointer, scaled, sum_outer, times
from hpcmbh.harmonics import (
    MAX_HARMONICS,
    Orientation,
    fill_amplitudes,
    fill_slopes,
    orientation_of,
    squared,
    tilt_between,
    tilted,
)
from hpcmbh.sampling.shell import solve_upper
from hpcmbh.sampling.target import LINEAR, SQUARE, cross_block, own_quadratic

_SIZE = 4 * MAX_HARMONICS
# The grid serves if the determinant of (2, 2)'s M is under the last of these shares of its most,
# as on a seventh of the sky. The fit was then within 0.7 of the best ln L for all of 3,000 sources.
_SIGHTS, _FROM_GRID, _ONE_POLARISATION = 40, 3, 0.3
_MOST_SUMMITS = 4 + _FROM_GRID
_SINES = np.sqrt((np.arange(_SIGHTS) + 0.5) / _SIGHTS)  # of half the inclination
_ALPHAS = np.sqrt(1 - _SINES**2) + 0j
_GAMMAS = _SINES * np.exp(1j * np.pi * (3 - np.sqrt(5)) * np.arange(_SIGHTS))  # Fibonacci's grid
SUMMITS = np.dtype(
    [
        ("linear", "f8", _SIZE),
        ("square", "f8", _SIZE * _SIZE),  # in blocks of eight columns
        *((name, "f8", 4 * _SIZE) for name in ("slopes", "mapped")),
        *((name, "f8", 16) for name in ("gram", "root")),
        *((name, "f8", 4) for name in ("pull", "step")),
        ("heights", "f8", _MOST_SUMMITS),
        ("grid_heights", "f8", _SIGHTS),
        ("grid_zetas", "c16", _SIGHTS),
        *((name, "f8") for name in ("low", "high", "top")),
        ("orientations", "c16", (_MOST_SUMMITS, 3)),
        ("roots", "f8", (_MOST_SUMMITS, 3)),
        *((name, "i8") for name in ("count", "best")),
    ]
)
"""Each of ``count`` summits has one of the ``heights`` and ``orientations``, and in ``roots`` the
Cholesky factor of the curvature in its tilt. The ``best`` has the height ``top``."""

# A tilt has about its range as error if the data leave it free.
_LEAST_CURVATURE = 4.0
# A climb ends once its next step would gain less ln L than the first. It is given up if even twice
# that gain would leave it the second below the best, where it holds no weight.
_SETTLED, _HOPELESS = 2e-3, 10.0
_SAME_SUMMIT = 2.0  # in squared standard deviations


@inline
def _set(o: Struct, row: int, column: int, value: float) -> None:
    o.square[8 * (_SIZE * (column >> 3) + row) + (column & 7)] = value


@internal
def load(o: Struct, quadratic: Pointer, count: int, beta: float, restraint: float) -> None:
    """Take in a quadratic at an inverse temperature, with a ``restraint`` on (2, 2)'s size."""
    for later in range(count):
        own = own_quadratic(quadratic, later)
        for i in range(4):
            o.linear[4 * later + i] = beta * own[LINEAR + i]
        for earlier in range(later + 1):
            mixed = cross_block(quadratic, count, earlier, later)
            block = pointer(own, SQUARE) if earlier == later else mixed
            for i in range(4):
                for j in range(4):
                    _set(o, 4 * earlier + i, 4 * later + j, beta * block[4 * i + j])
                    _set(o, 4 * later + j, 4 * earlier + i, beta * block[4 * i + j])
    for i in range(4):
        o.square[9 * i] += restraint


@internal
def look(o: Struct, law: Struct, orientation: Orientation, tilts: int) -> None:
    """Set ``pull`` and ``gram``, which are N and M for the columns of `fill_slopes`."""
    slopes, size = pointer(o.slopes, 0), 4 * law.harmonics
    fill_slopes(pointer(law.table, 0), law.harmonics, orientation, tilts, slopes)
    for block in range((size + 7) // 8):
        square = pointer(o.square, 8 * _SIZE * block)
        sum_outer(slopes, 4, square, size, pointer(o.mapped, 32 * block))
    for i in range(2 + tilts):
        pull = a = b = c = d = 0.0
        for row in range(size):
            value, own = o.mapped[32 * (row >> 3) + 8 * i + (row & 7)], pointer(slopes, 4 * row)
            a, b, c, d = (
                a + value * own[0],
                b + value * own[1],
                c + value * own[2],
                d + value * own[3],
            )
            pull += o.linear[row] * own[i]
        o.pull[i], o.gram[4 * i], o.gram[4 * i + 1] = pull, a, b
        o.gram[4 * i + 2], o.gram[4 * i + 3] = c, d


@internal
def _newton(o: Struct, stiffness: float, target: float) -> float:
    """Set ``root`` and the ``step``, with ln |zeta| drawn stiffly to a target. Return its gain."""
    gain = 0.0
    for i in range(4):
        value = o.pull[i] - o.gram[4 * i] + (0.0 if i else stiffness * target)
        for j in range(i + 1):
            entry = o.gram[4 * i + j]
            for k in range(j):
                entry -= o.root[4 * i + k] * o.root[4 * j + k]
            if j < i:
                o.root[4 * i + j] = entry / o.root[5 * j]
                value -= o.root[4 * i + j] * o.step[j]
            else:
                added = _LEAST_CURVATURE if i > 1 else 1e-13 * o.gram[0] + 1e-100
                o.root[5 * i] = math.sqrt(max(entry, 0.0) + added + (0.0 if i else stiffness))
        o.step[i] = value / o.root[5 * i]
        gain += 0.5 * o.step[i] ** 2
    solve_upper(o.root, o.step)
    return gain - 0.5 * stiffness * target**2


@inline
def _step_within(o: Struct, scale: float) -> float:
    """Set a step that keeps the scale within its prior, and return its gain."""
    width = (o.high - o.low) / scale
    gain = _newton(o, 0.0, 0.0)
    wanted = scale * math.sqrt((1 + o.step[0]) ** 2 + o.step[1] ** 2)
    if o.low <= wanted <= o.high and width > 1:
        return gain
    allowed = min(max(wanted, o.low), o.high)
    # What is pulled against an edge falls off from it exponentially, at the rate of the pull.
    stiffness = 12 / width**2 + (o.gram[0] * (wanted - allowed) / scale) ** 2
    return _newton(o, min(stiffness, 1e4 * o.gram[0]), allowed / scale - 1)


@inline
def _allowed(o: Struct, zeta: complex) -> complex:
    scale = math.sqrt(squared(zeta)) + 1e-150
    return scaled(min(max(scale, o.low), o.high) / scale, zeta)


@inline
def summit(o: Struct, index: int) -> Orientation:
    """Return a summit's orientation."""
    return o.orientations[index, 0], o.orientations[index, 1], o.orientations[index, 2]


@inline
def distance(o: Struct, index: int, tilt: complex) -> float:
    """Return the square of a tilt from a summit, in standard deviations."""
    first = o.roots[index, 0] * tilt.real + o.roots[index, 1] * tilt.imag
    return float(first * first + (o.roots[index, 2] * tilt.imag) ** 2)


@internal
def _climb(o: Struct, law: Struct, start: Orientation, steps: int) -> None:
    """Add the summit above a start, unless it is known already or far below the best."""
    here, height, share, growth, tilt = start, -math.inf, 1.0, 0j, 0j
    for _ in range(steps):
        alpha, gamma, zeta = tilted(here, scaled(share, tilt))
        trial = alpha, gamma, _allowed(o, times(zeta, 1 + scaled(share, growth)))
        for index in range(o.count):
            if distance(o, index, tilt_between(summit(o, index), trial)) < _SAME_SUMMIT:
                return
        look(o, law, trial, 2)
        if not (o.pull[0] - o.gram[0] / 2 > height and (o.gram[0] > 0 or height == -math.inf)):
            share /= 3
            continue
        here, height, share = trial, o.pull[0] - o.gram[0] / 2, 1.0
        gain = _step_within(o, math.sqrt(squared(here[2])) + 1e-150)
        growth = complex(o.step[0], o.step[1])
        tilt = scaled(1 / max(math.sqrt(squared(1 + growth)), 1.0), complex(o.step[2], o.step[3]))
        if height + 2 * gain < o.top - _HOPELESS:
            return
        if gain < _SETTLED:
            break
    index = o.count
    o.orientations[index, 0], o.orientations[index, 1], o.orientations[index, 2] = here
    o.roots[index, 0], o.roots[index, 1], o.roots[index, 2] = o.root[10], o.root[14], o.root[15]
    o.heights[index], o.count = height, index + 1
    if height > o.top:
        o.top, o.best = height, index


@inline
def quarter_turn(a: Pointer, turns: int) -> float:
    """Return one of the four azimuths that give (2, 2) these amplitudes."""
    return (math.atan2(a[1], a[0]) + math.atan2(a[3], a[2])) / 4 + turns * math.pi / 2


@internal
def _climb_from_grid(o: Struct, law: Struct, steps: int) -> None:
    for i in range(_SIGHTS):
        look(o, law, (_ALPHAS[i], _GAMMAS[i], 1 + 0j), 0)
        x, y, m11, m12, m22 = o.pull[0], o.pull[1], o.gram[0], o.gram[4], o.gram[5]
        zeta = complex(m22 * x - m12 * y, m11 * y - m12 * x)
        zeta = o.grid_zetas[i] = _allowed(o, scaled(1 / (m11 * m22 - m12 * m12), zeta))
        power = m11 * zeta.real**2 + m22 * zeta.imag**2 + 2 * m12 * zeta.real * zeta.imag
        o.grid_heights[i] = x * zeta.real + y * zeta.imag - power / 2
    for _ in range(_FROM_GRID):
        best = 0
        for i in range(_SIGHTS):
            best = i if o.grid_heights[i] > o.grid_heights[best] else best
        o.grid_heights[best] = -math.inf
        _climb(o, law, (_ALPHAS[best], _GAMMAS[best], o.grid_zetas[best]), steps)


@internal
def find_summits(o: Struct, law: Struct, peak: Pointer, steps: int) -> None:
    """Climb from the amplitudes at which (2, 2) alone has its ``peak``, after `load`."""
    azimuth, first, most = quarter_turn(peak, 0), 0, -math.inf
    for turns in range(4):  # the likeliest goes first, so that the others can give up early
        start = orientation_of(peak, azimuth + turns * math.pi / 2)
        fill_amplitudes(pointer(law.table, 0), law.harmonics, start, pointer(o.mapped, 0), 1)
        overlap = 0.0
        for row in range(4 * law.harmonics):
            overlap += o.linear[row] * o.mapped[row]
        if overlap > most:
            first, most = turns, overlap
    o.count, o.best, o.top = 0, 0, -math.inf
    right, left, mixed = o.square[0], o.square[18], o.square[2] ** 2 + o.square[3] ** 2
    if 4 * (right * left - mixed) < _ONE_POLARISATION * (right + left) ** 2:
        _climb_from_grid(o, law, steps)
    for turns in range(first, first + 4):
        _climb(o, law, orientation_of(peak, azimuth + turns * math.pi / 2), steps)
