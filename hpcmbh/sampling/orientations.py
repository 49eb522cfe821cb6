"""Integrate the distance and orientation of a source with several harmonics out, and redraw them.

Its amplitudes are linear only in ``zeta``, given the line of sight (`hpcmbh.harmonics`). As
in `hpcmbh.sampling.amplitudes`, the integral is an unbiased estimate from one draw of each of some
proposals, weighted by the balance heuristic:

0. and 1. a line of sight near one of the summits, and then zeta from its Gaussian;
2. one near face-on, and 3. any at all, with zeta likewise;
4. the Gaussian of (2, 2) alone, which follows the ridge of a source with one polarisation measured;
5. the prior, if the source is faint.

Densities are per d^2 zeta, and relative to an isotropic line of sight.
"""

import functools
import math

import numpy as np
from numba import types

from hpcmbh.compiled import (
    POINTER,
    Pointer,
    Struct,
    address,
    caller,
    inline,
    internal,
    pointer,
    scaled,
    sincos,
    times,
    viewer,
)
from hpcmbh.harmonics import (
    Orientation,
    azimuth_of,
    fill_amplitudes,
    orientation_of,
    squared,
    tilt_between,
    tilted,
)
from hpcmbh.sampling import amplitudes
from hpcmbh.sampling.amplitudes import (
    FAINT,
    colour,
    factorise,
    find_cap,
    scale_at,
    scale_density,
    within_prior,
)
from hpcmbh.sampling.summits import (
    SUMMITS,
    distance,
    find_summits,
    load,
    look,
    quarter_turn,
    summit,
)
from hpcmbh.sampling.target import AMPLITUDES, AZIMUTH, LAW, Amplitudes

_MAXIMISE_ALL = Amplitudes.MAXIMISE_ALL.value
_NEAR_FACE_ON, _ANYWHERE, _DOMINANT, _PRIOR = range(2, 6)
# A loud source's climb takes three steps. A proposal needs only to be near its summit.
_STEPS_TO_PROPOSE, _STEPS_TO_MAXIMISE = 8, 30
_EVENLY = 0.2  # of the summits' proposals, in case their weights err
_TAU = 2 * math.pi
Gaussian = tuple[float, float, float, float, float]

_UNIFORMS = 6  # for each proposal
SCRATCH = np.dtype(
    [("dominant", amplitudes.SCRATCH), ("summits", SUMMITS), ("uniforms", "f8", 6 * _UNIFORMS + 1)]
)
"""The caller draws the ``uniforms``, since a generator cannot pass through an address."""
_ORIENT = types.float64(types.int64, types.int64, POINTER, POINTER, types.float64, types.int64)
call, _scratch, _law = caller(_ORIENT), viewer(SCRATCH), viewer(LAW)


@inline
def _store(law: Struct, orientation: Orientation, source: Pointer) -> None:
    fill_amplitudes(pointer(law.table, 0), 1, orientation, pointer(source, AMPLITUDES), 1)
    source[AZIMUTH] = azimuth_of(orientation)


@inline
def _weigh_summits(o: Struct) -> None:
    """Turn the summits' heights into their shares of a proposal."""
    total = 0.0
    for i in range(o.count):
        o.heights[i] = math.exp(o.heights[i] - o.top) / (o.roots[i, 0] * o.roots[i, 2])
        total += o.heights[i]
    for i in range(o.count):
        o.heights[i] = (1 - _EVENLY) * o.heights[i] / total + _EVENLY / o.count


@inline
def _unit(uniform: float) -> complex:
    sine, cosine = sincos(_TAU * uniform)
    return complex(cosine, sine)


@inline
def _normals(u: Pointer) -> complex:
    """Turn two uniform numbers into two standard normal ones (Box and Muller)."""
    return scaled(math.sqrt(-2 * math.log(1 - u[0])), _unit(u[1]))


@internal
def _draw_sight(s: Struct, o: Struct, proposal: int, u: Pointer) -> Orientation:
    """Draw a line of sight. Near a summit, its tilt has Student's t with four degrees."""
    if proposal < _NEAR_FACE_ON:
        index, pick = 0, u[0] - o.heights[0]
        while pick > 0 and index < o.count - 1:
            index += 1
            pick -= o.heights[index]
        step = scaled(2 * math.sqrt(1 / math.sqrt(1 - u[1]) - 1), _unit(u[2]))
        second = step.imag / o.roots[index, 2]
        first = (step.real - o.roots[index, 1] * second) / o.roots[index, 0]
        return tilted(summit(o, index), complex(first, second))
    cosine = s.side * (1 - (s.cap if proposal == _NEAR_FACE_ON else 2.0) * u[1])
    return (
        complex(math.sqrt((1 + cosine) / 2)),
        scaled(math.sqrt((1 - cosine) / 2), _unit(u[2])),
        0j,
    )


@internal
def _proposal_of_zeta(s: Struct, o: Struct, law: Struct, sight: Orientation) -> Gaussian:
    """Return the centre and the precision of a Gaussian in zeta, which keeps near the prior."""
    look(o, law, (sight[0], sight[1], 1 + 0j), 0)
    ridge = 1e-13 * (o.gram[0] + o.gram[5])
    m11, m12, m22 = o.gram[0] + ridge, o.gram[4], o.gram[5] + ridge
    n1, n2, m11, m12, m22 = within_prior(s, o.pull[0], o.pull[1], m11, m12, m22)
    x, y = m22 * n1 - m12 * n2, m11 * n2 - m12 * n1
    size = math.sqrt(x * x + y * y)
    # A narrow prior acts on the scale as a measurement would. This one is half as sharp.
    x, y, stiffness = x / size, y / size, 3 / (s.high - s.low) ** 2
    m11, m12, m22 = m11 + stiffness * x * x, m12 + stiffness * x * y, m22 + stiffness * y * y
    pull = stiffness * (s.low + s.high) / 2
    n1, n2, determinant = n1 + pull * x, n2 + pull * y, m11 * m22 - m12 * m12
    return (m22 * n1 - m12 * n2) / determinant, (m11 * n2 - m12 * n1) / determinant, m11, m12, m22


@internal
def _draw(
    s: Struct, o: Struct, law: Struct, proposal: int, u: Pointer
) -> tuple[Orientation, Gaussian]:
    """Return a draw from one proposal, and `_proposal_of_zeta` there."""
    if proposal == _DOMINANT:
        right, left = _normals(u), _normals(pointer(u, 2))
        s.trial[0], s.trial[1], s.trial[2], s.trial[3] = (
            right.real,
            right.imag,
            left.real,
            left.imag,
        )
        colour(s)
        trial = pointer(s.trial, 0)
        drawn = orientation_of(trial, quarter_turn(trial, int(4 * u[4])))
        return drawn, _proposal_of_zeta(s, o, law, drawn)
    sight = _draw_sight(s, o, proposal, u)
    x, y, m11, m12, m22 = gaussian = _proposal_of_zeta(s, o, law, sight)
    if proposal == _PRIOR:
        return (sight[0], sight[1], scaled(scale_at(s, u[3]), _unit(u[4]))), gaussian
    normals = _normals(pointer(u, 3))
    second = normals.imag / math.sqrt(m22 - m12 * m12 / m11)
    first = normals.real / math.sqrt(m11) - m12 / m11 * second
    return (sight[0], sight[1], complex(x + first, y + second)), gaussian


@inline
def _dominant_density(s: Struct, law: Struct, drawn: Orientation) -> float:
    fill_amplitudes(pointer(law.table, 0), 1, drawn, pointer(s.trial, 0), 1)
    exponent = 0.0
    for i in range(4):
        whitened = 0.0
        for k in range(i, 4):
            whitened += s.factor[4 * k + i] * (s.trial[k] - s.peak[k])
        exponent -= whitened * whitened / 2
    volume = squared(drawn[2]) * squared(times(drawn[0], drawn[1])) ** 3
    return float(2 / _TAU * s.root_determinant * volume * math.exp(exponent))


@internal
def _weigh(s: Struct, o: Struct, law: Struct, drawn: Orientation, gaussian: Gaussian) -> float:
    """Return ln of a draw's weight, just after its ``gaussian``. Leave each proposal's share."""
    x, y = drawn[2].real, drawn[2].imag
    power = o.gram[0] * x * x + o.gram[5] * y * y + 2 * o.gram[4] * x * y
    scale = math.sqrt(x * x + y * y)
    if not (power >= s.least_power and s.low <= scale <= s.high):
        return -math.inf
    value, prior = (
        o.pull[0] * x + o.pull[1] * y - power / 2,
        scale_density(s, scale) / (_TAU * scale),
    )
    x, y, (m11, m12, m22) = x - gaussian[0], y - gaussian[1], gaussian[2:]
    given = math.exp(-0.5 * (m11 * x * x + m22 * y * y) - m12 * x * y)
    given *= math.sqrt(m11 * m22 - m12 * m12) / _TAU
    near = 0.0
    for i in range(o.count):
        tilt = tilt_between(summit(o, i), drawn)
        peak = o.heights[i] * o.roots[i, 0] * o.roots[i, 2] / 2
        near += peak * (1 + squared(tilt)) ** 2 / (1 + distance(o, i, tilt) / 4) ** 3
    capped = 1 - s.side * (squared(drawn[0]) - squared(drawn[1])) < s.cap
    s.shares[0] = s.shares[1] = near * given
    s.shares[_NEAR_FACE_ON], s.shares[_ANYWHERE] = 2 / s.cap * given * capped, given
    s.shares[_DOMINANT], s.shares[_PRIOR] = _dominant_density(s, law, drawn), prior * s.faint
    return float(value + math.log(prior) - math.log(_total_share(s)))


@inline
def _total_share(s: Struct) -> float:
    total = 1e-300
    for proposal in range(6):
        total += s.shares[proposal]
    return total


@inline
def _integrate(w: Struct, law: Struct, source: Pointer, keep: int) -> float:
    s, o = w.dominant, w.summits
    find_cap(s)
    _weigh_summits(o)
    s.faint, total, taken = o.top < FAINT, -math.inf, -1
    if keep:
        present = orientation_of(pointer(source, AMPLITUDES), source[AZIMUTH])
        total = _weigh(s, o, law, present, _proposal_of_zeta(s, o, law, present))
        pick = w.uniforms[-1] * _total_share(s)
        while total > -math.inf and pick >= 0 and taken < _DOMINANT + s.faint:
            taken += 1
            pick -= s.shares[taken]
    for proposal in range(_PRIOR + s.faint):
        if proposal != taken:
            u = pointer(w.uniforms, _UNIFORMS * proposal)
            drawn, gaussian = _draw(s, o, law, proposal, u)
            weight = _weigh(s, o, law, drawn, gaussian)
            if weight > total - 40:  # any less is lost in rounding
                total = max(total, weight) + math.log1p(math.exp(-abs(total - weight)))
                if math.exp(weight - total) > u[5]:
                    _store(law, drawn, source)
    return total


def orient(
    scratch: int, record: int, quadratic: Pointer, source: Pointer, beta: float, keep: int
) -> float:
    """Set a source's amplitudes and azimuth, as `amplitudes.maximise` or `integrate` would."""
    w, law = _scratch(scratch), _law(record)
    s, o, free = w.dominant, w.summits, law.form == _MAXIMISE_ALL
    factorise(s, law, quadratic, beta)
    inset = min(1e-9 * s.low, 1e-3 * (s.high - s.low))  # so that rounding leaves an edge inside
    o.low, o.high = (0.0, math.inf) if free else (s.low + inset, s.high * (1 - 1e-12) - inset)
    load(o, quadratic, law.harmonics, beta, beta / s.high**2 if free else 0.0)
    if law.form < _MAXIMISE_ALL:
        find_summits(o, law, pointer(s.peak, 0), _STEPS_TO_PROPOSE)
        return _integrate(w, law, source, keep)
    find_summits(o, law, pointer(s.peak, 0), _STEPS_TO_MAXIMISE)
    _store(law, summit(o, o.best), source)
    return float(o.top)


@functools.cache
def kernel() -> int:
    """Return the address of `orient`, which only a job with harmonics then has to compile."""
    return address(orient, _ORIENT)
