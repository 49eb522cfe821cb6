"""Amplitudes whose scale is held by its prior more tightly than by the data.

They lie in a thin shell of the amplitudes' space, which draws from the likelihood's Gaussian would
miss. A point is its scale, the cosine c of the inclination, and the phases of its two circular
polarisations. The functions work in `hpcmbh.sampling.amplitudes.SCRATCH`, given its tempered
``linear`` and ``square``, and the prior's ``low`` and ``high``.
"""

import math

import numpy as np

from hpcmbh.compiled import Pointer, Struct, inline, internal, sincos
from hpcmbh.sampling.mixture import wrapped

FIELDS = [
    *((name, "f8", 4) for name in ("point", "foothold", "summit", "pull", "step")),
    *((name, "f8", 16) for name in ("slopes", "root")),
]
"""``summit`` is the best point, and ``root`` the Cholesky factor of the curvature there."""

_TAU = 2 * math.pi
# A climb takes about five steps. It ends when the next would gain less ln L than this.
_MOST_STEPS, _SETTLED = 40, 1e-3
# A summit within this much ln L of the unconstrained peak leaves no other worth looking for.
_HIGH_ENOUGH = 2.0
_FACE_ON = 1 - 1e-6
# This is added to each angle's curvature, so that an unmeasured one has about its range as error.
_LEAST_CURVATURE = 0.5
# Student's t with three degrees of freedom has this peak in three dimensions.
_STUDENT_PEAK = 2 / (math.gamma(1.5) * (3 * math.pi) ** 1.5)


@inline
def copy(source: Pointer, target: Pointer) -> None:
    """Copy four numbers."""
    for i in range(4):
        target[i] = source[i]


@inline
def solve_upper(factor: Pointer, x: Pointer) -> None:
    """Divide four numbers, in place, by the transpose of a Cholesky factor."""
    for i in range(3, -1, -1):
        for k in range(i + 1, 4):
            x[i] -= factor[4 * k + i] * x[k]
        x[i] /= factor[5 * i]


@internal
def _place(s: Struct, point: Pointer) -> float:
    """Set ``trial`` to a point's amplitudes and ``pull`` to the gradient. Return ln L there."""
    for hand in range(2):
        sign, (sine, cosine) = 1 - 2 * hand, sincos(point[2 + hand])
        root = (1 + sign * point[1]) / 2
        size, at = point[0] * root * root, 2 * hand
        s.trial[at], s.trial[at + 1] = size * cosine, size * sine
        # Row k of the slopes is the amplitudes' derivative by the point's coordinate k.
        s.slopes[at], s.slopes[at + 1] = root * root * cosine, root * root * sine
        s.slopes[4 + at] = sign * point[0] * root * cosine
        s.slopes[5 + at] = sign * point[0] * root * sine
        s.slopes[8 + 3 * at], s.slopes[9 + 3 * at] = -size * sine, size * cosine
    value = 0.0
    for i in range(4):
        s.pull[i] = s.linear[i]
        for j in range(4):
            s.pull[i] -= s.square[4 * i + j] * s.trial[j]
        value += 0.5 * s.trial[i] * (s.linear[i] + s.pull[i])
    return value


@inline
def _product(s: Struct, first: int, second: int) -> float:
    total = 0.0
    for i in range(4):
        for j in range(4):
            total += s.slopes[4 * first + i] * s.square[4 * i + j] * s.slopes[4 * second + j]
    return total


@inline
def _gradient(s: Struct, row: int) -> float:
    total = 0.0
    for i in range(4):
        total += s.slopes[4 * row + i] * s.pull[i]
    return total


@internal
def _curve(s: Struct, stiffness: float, tipping: float) -> float:
    """Set ``root``, and Newton's ``step`` in the angles, after `_place`. Return the step's gain.

    ``stiffness`` is the curvature that holds the scale. ``tipping`` holds c, if it is pulled
    against either of its ends.
    """
    # The shell's own bending adds to the curvature wherever the data pull outwards.
    right = s.trial[0] * s.pull[0] + s.trial[1] * s.pull[1]
    left = s.trial[2] * s.pull[2] + s.trial[3] * s.pull[3]
    tilt = -2 * (right / (1 + s.point[1]) ** 2 + left / (1 - s.point[1]) ** 2)
    if abs(s.point[1]) >= _FACE_ON and s.point[1] * _gradient(s, 1) > 0:
        tilt = tipping
    bends, gain = (stiffness, tilt, right, left), 0.0
    for i in range(4):
        value = _gradient(s, i) if i else 0.0
        for j in range(i + 1):
            entry = _product(s, i, j)
            for k in range(j):
                entry -= s.root[4 * i + k] * s.root[4 * j + k]
            if j < i:
                s.root[4 * i + j] = entry / s.root[5 * j]
                value -= s.root[4 * i + j] * s.step[j]
            else:
                least = _LEAST_CURVATURE if i else 0.0
                s.root[5 * i] = math.sqrt(max(entry, 0.0) + max(bends[i], 0.0) + least)
        s.step[i] = value / s.root[5 * i]
        gain += 0.5 * s.step[i] ** 2
    solve_upper(s.root, s.step)
    return gain


@internal
def _ascend(s: Struct) -> float:
    """Move the ``foothold`` up to a local maximum at its own scale, and return ln L there."""
    best, share = -math.inf, 0.0
    for i in range(4):
        s.step[i] = 0.0
    for _ in range(_MOST_STEPS):
        for i in range(4):
            s.point[i] = s.foothold[i] + share * s.step[i]
        s.point[1] = min(max(s.point[1], -_FACE_ON), _FACE_ON)
        value = _place(s, s.point)
        if not value > best:
            share /= 3
            continue
        best, share = value, 1.0
        copy(s.point, s.foothold)
        if _curve(s, math.inf, math.inf) < _SETTLED:
            break
    return best


@internal
def climb(s: Struct, scale: float, cosine: float) -> float:
    """Find the ``summit`` from the ``peak``, which has this scale and c. Return ln L there.

    Its scale is the nearest that the prior allows, and ``trial`` is left with its amplitudes.
    """
    inset = min(1e-9 * scale, 1e-3 * (s.high - s.low))  # so that rounding leaves it inside
    allowed, best = min(max(scale, s.low + inset), s.high - inset), -math.inf
    right, left = math.atan2(s.peak[1], s.peak[0]), math.atan2(s.peak[3], s.peak[2])
    # A face-on binary is often a lesser summit, so later climbs start edge-on.
    for attempt in range(3):
        s.point[0], s.point[1] = allowed, 0.0 if attempt else cosine
        s.point[2], s.point[3] = right, left + math.pi * (attempt == 2)
        s.summit[0] = allowed
        turn = _best_turn(s)[0]
        s.point[2], s.point[3] = s.point[2] + turn, s.point[3] + turn
        copy(s.point, s.foothold)
        value = _ascend(s)
        if value > best:
            best = value
            copy(s.foothold, s.summit)
        if best > s.height - _HIGH_ENOUGH:
            break
    copy(s.summit, s.point)
    _place(s, s.point)
    # What is pulled against an end falls off from it exponentially, at the gradient's rate.
    _curve(s, 12 / (s.high - s.low) ** 2 + _gradient(s, 0) ** 2, _gradient(s, 1) ** 2)
    return best


@inline
def _cauchy(centre: float, width: float, low: float, high: float, unit: float) -> float:
    """Turn a uniform number into a draw from a Cauchy distribution that is cut to a range."""
    first, last = math.atan((low - centre) / width), math.atan((high - centre) / width)
    return centre + width * math.tan(first + unit * (last - first))


@inline
def _cauchy_density(centre: float, width: float, low: float, high: float, value: float) -> float:
    span = math.atan((high - centre) / width) - math.atan((low - centre) / width)
    return 1 / (span * width * (1 + ((value - centre) / width) ** 2))


@internal
def _best_scale(s: Struct) -> tuple[float, float]:
    """Return the best allowed scale for the ``point``'s angles, and its error."""
    _place(s, s.point)
    curvature = _product(s, 0, 0)
    best = s.point[0] + _gradient(s, 0) / curvature
    allowed = min(max(best, s.low), s.high)
    return allowed, 1 / (math.sqrt(curvature) + curvature * abs(best - allowed))


@internal
def _best_turn(s: Struct) -> tuple[float, float]:
    """Return the best angle to add to both of the ``point``'s phases, and its error."""
    _place(s, s.point)
    along = across = 0.0
    for i in range(0, 4, 2):
        along += s.slopes[i] * s.linear[i] + s.slopes[i + 1] * s.linear[i + 1]
        across += s.slopes[i] * s.linear[i + 1] - s.slopes[i + 1] * s.linear[i]
    sharpness = s.summit[0] * math.sqrt(along * along + across * across)
    return math.atan2(across, along), 1 / math.sqrt(sharpness + _LEAST_CURVATURE)


@internal
def draw(s: Struct, near_summit: bool, rng: np.random.Generator) -> bool:
    """Set ``trial`` to a draw near the summit, or else of any orientation. Return success."""
    s.point[0] = s.summit[0]
    if near_summit:
        stretch = math.sqrt(1.5 / rng.standard_gamma(1.5))
        for i in range(4):
            s.step[i] = stretch * rng.standard_normal()
        solve_upper(s.root, s.step)
        for i in range(1, 4):
            s.point[i] = s.summit[i] + s.step[i]
        if not (abs(s.point[1]) < 1 and max(abs(s.step[2]), abs(s.step[3])) < math.pi):
            return False
    else:
        s.point[1], s.point[2], s.point[3] = 2 * rng.random() - 1, 0.0, _TAU * rng.random()
        turn, error = _best_turn(s)
        turn += _cauchy(0.0, error, -math.pi, math.pi, rng.random())
        s.point[2], s.point[3] = turn, s.point[3] + turn
    scale, error = _best_scale(s)
    s.point[0] = _cauchy(scale, error, s.low, s.high, rng.random())
    _place(s, s.point)
    return True


@internal
def densities(s: Struct, scale: float, cosine: float) -> tuple[float, float]:
    """Return both of `draw`'s densities at the ``trial``, which has this scale and c.

    They are per d^2z dc d(delta), as in `hpcmbh.sampling.amplitudes`.
    """
    s.point[0], s.point[1], s.step[1] = scale, cosine, cosine - s.summit[1]
    for hand in range(2):
        s.point[2 + hand] = math.atan2(s.trial[2 * hand + 1], s.trial[2 * hand])
        s.step[2 + hand] = wrapped(s.point[2 + hand] - s.summit[2 + hand], _TAU)
    distance, near = 0.0, _STUDENT_PEAK
    for i in range(1, 4):
        whitened = 0.0
        for k in range(i, 4):
            whitened += s.root[4 * k + i] * s.step[k]
        distance += whitened * whitened
        near *= s.root[5 * i]
    turn, error = _best_turn(s)
    anywhere = _cauchy_density(0.0, error, -math.pi, math.pi, turn) / (2 * _TAU)
    best, error = _best_scale(s)
    radial = _cauchy_density(best, error, s.low, s.high, scale) / scale
    return radial * near / (1 + distance / 3) ** 3, radial * anywhere
