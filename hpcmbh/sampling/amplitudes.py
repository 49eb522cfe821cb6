"""The amplitude-space move: integrate a source's four amplitudes out, and draw them afresh.

The amplitudes are two complex numbers, z (1 + c)^2 / 4 and z e^(i delta) (1 - c)^2 / 4, where c is
the cosine of the inclination. Their likelihood is Gaussian, but their prior is singular when the
source is face-on, and the Gaussian is degenerate when only one polarisation is measured. So the
integral is estimated from one draw of each of four proposals, weighted by the balance heuristic:

0. the Gaussian;
1. an orientation (c, delta) near face-on, and then z from its two-dimensional Gaussian;
2. any orientation, and then z likewise;
3. the prior if the source is faint or the Gaussian peaks outside it, or else the Gaussian again.

Those miss a prior on the scale that is narrow, or far from the peak. Two more draws are then made
within it (`hpcmbh.sampling.shell`): one near the best fit there, and one of any orientation.

The estimate is unbiased, so a chain that accepts on it is exact (pseudo-marginal sampling).
Densities here are per d^2z dc d(delta).
"""

import math

import numpy as np

from hpcmbh.compiled import Pointer, Struct, inline, internal, sincos
from hpcmbh.sampling.shell import FIELDS, climb, copy, densities, draw, solve_upper
from hpcmbh.sampling.target import LINEAR, SQUARE, Amplitudes

_UNIFORM_SCALE = Amplitudes.UNIFORM_SCALE.value
_MAXIMISE_TWO = Amplitudes.MAXIMISE_TWO.value
_MAXIMISE_ALL = Amplitudes.MAXIMISE_ALL.value
FAINT = 30.0
# Orientation changes the scale that fits a signal by up to this factor, so a prior whose ends are
# closer refuses most orientations.
_NARROW = 2 * math.sqrt(2)
_TAU = 2 * math.pi

SCRATCH = np.dtype(
    [
        *((name, "f8", 4) for name in ("linear", "peak", "trial")),
        ("shares", "f8", 6),
        *((name, "f8", 16) for name in ("square", "factor")),
        *((name, "f8") for name in ("height", "root_determinant", "cap", "side")),
        *((name, "f8") for name in ("low", "high", "loss", "least_power")),
        *((name, "i8") for name in ("form", "faint", "proposals")),
        *FIELDS,
    ]
)


@inline
def _obey(s: Struct, law: Struct, beta: float) -> None:
    s.form, s.low, s.high, s.least_power = law.form, law.low, law.high, beta * law.least_power


@internal
def factorise(s: Struct, law: Struct, quadratic: Pointer, beta: float) -> None:
    """Find the tempered Gaussian's Cholesky factor, peak and height (the F-statistic)."""
    _obey(s, law, beta)
    ridge = 1e-13 * beta * (quadratic[SQUARE] + quadratic[SQUARE + 10])
    # Where the antenna is nearly blind, F alone would fit noise with an absurd amplitude.
    restraint = beta / s.high**2 if s.form >= _MAXIMISE_ALL else 0.0
    s.root_determinant, s.height = 1.0, 0.0
    for i in range(4):
        s.linear[i] = beta * quadratic[LINEAR + i]
        for j in range(4):
            s.square[4 * i + j] = beta * quadratic[SQUARE + 4 * i + j]
        value = s.linear[i]
        for j in range(i + 1):
            entry = s.square[4 * i + j]
            for k in range(j):
                entry -= s.factor[4 * i + k] * s.factor[4 * j + k]
            if j < i:
                s.factor[4 * i + j] = entry / s.factor[5 * j]
                value -= s.factor[4 * i + j] * s.peak[j]
            else:
                s.factor[5 * i] = math.sqrt(max(entry + restraint, ridge))
        s.peak[i] = value / s.factor[5 * i]
        s.height += 0.5 * s.peak[i] ** 2
        s.root_determinant *= s.factor[5 * i]
    solve_upper(s.factor, s.peak)


@inline
def find_cap(s: Struct) -> None:
    """Size the face-on cap, so that it covers the weaker polarisation's uncertainty."""
    right = math.sqrt(s.peak[0] ** 2 + s.peak[1] ** 2)
    left = math.sqrt(s.peak[2] ** 2 + s.peak[3] ** 2)
    s.side = 1.0 if right > left else -1.0
    ratio = math.sqrt(min(1.0, 1.5 / (s.factor[10] * max(right, left))))
    s.cap = 2 * ratio / (1 + ratio)


@inline
def _conditional(
    s: Struct, right: float, left_real: float, left_imag: float
) -> tuple[float, float, float, float, float]:
    """Return N and M for z, given the amplitudes at z = 1."""
    one, i = (right, 0.0, left_real, left_imag), (0.0, right, -left_imag, left_real)
    n1 = n2 = m11 = m12 = m22 = 0.0
    for j in range(4):
        by_one = by_i = 0.0
        for k in range(4):
            by_one += s.square[4 * j + k] * one[k]
            by_i += s.square[4 * j + k] * i[k]
        n1 += s.linear[j] * one[j]
        n2 += s.linear[j] * i[j]
        m11 += one[j] * by_one
        m12 += i[j] * by_one
        m22 += i[j] * by_i
    ridge = 1e-13 * (m11 + m22)
    return n1, n2, m11 + ridge, m12, m22 + ridge


@inline
def within_prior(
    s: Struct, n1: float, n2: float, m11: float, m12: float, m22: float
) -> tuple[float, float, float, float, float]:
    """Return a Gaussian for z that hugs the prior's edge, if its own peak is well beyond that."""
    determinant = m11 * m22 - m12 * m12
    x, y = (m22 * n1 - m12 * n2) / determinant, (m11 * n2 - m12 * n1) / determinant
    size = math.sqrt(x * x + y * y)
    x, y = x / size, y / size
    edge, stiffness = min(max(size, s.low), s.high), m11 * x * x + 2 * m12 * x * y + m22 * y * y
    if s.form == _MAXIMISE_TWO or not stiffness * (size - edge) ** 2 > 4 or size < s.low / 2:
        return n1, n2, m11, m12, m22
    depth = 1 / (stiffness * (size - edge))  # over which the likelihood falls by e; it has a sign
    extra = 1 / (2 * depth) ** 2 - stiffness
    m11, m12, m22 = m11 + extra * x * x, m12 + extra * x * y, m22 + extra * y * y
    x, y = x * (edge - depth), y * (edge - depth)
    return m11 * x + m12 * y, m12 * x + m22 * y, m11, m12, m22


@inline
def _orientation(a: Pointer) -> tuple[float, float, float, float, float]:
    """Return |z|, c and the amplitudes at z = 1."""
    right, left = math.sqrt(a[0] ** 2 + a[1] ** 2), math.sqrt(a[2] ** 2 + a[3] ** 2)
    scale = right + left + 2 * math.sqrt(right * left)
    cosine = (math.sqrt(right) - math.sqrt(left)) / math.sqrt(scale)
    real, imag = a[2] * a[0] + a[3] * a[1], a[3] * a[0] - a[2] * a[1]
    return scale, cosine, right / scale, real / (right * scale), imag / (right * scale)


@internal
def _place(s: Struct, right: float, real: float, imag: float, x: float, y: float) -> None:
    """Set the trial to an orientation's best z, plus (x, y) standard deviations."""
    n1, n2, m11, m12, m22 = _conditional(s, right, real, imag)
    n1, n2, m11, m12, m22 = within_prior(s, n1, n2, m11, m12, m22)
    second = m22 - m12 * m12 / m11
    y = (n2 - m12 / m11 * n1) / second + y / math.sqrt(second)
    x = (n1 - m12 * y) / m11 + x / math.sqrt(m11)
    _scale_trial(s, right, real, imag, x, y)


@inline
def _scale_trial(s: Struct, right: float, real: float, imag: float, x: float, y: float) -> None:
    s.trial[0], s.trial[1] = right * x, right * y
    s.trial[2], s.trial[3] = real * x - imag * y, real * y + imag * x


@inline
def colour(s: Struct) -> None:
    """Turn a trial of four standard normal numbers into a draw from the likelihood's Gaussian."""
    solve_upper(s.factor, s.trial)
    for i in range(4):
        s.trial[i] += s.peak[i]


@inline
def scale_at(s: Struct, uniform: float) -> float:
    """Turn a uniform number into a draw from the prior on the scale."""
    if s.form == _UNIFORM_SCALE:
        return float(s.low + (s.high - s.low) * uniform)
    return float(1 / (1 / s.high + (1 / s.low - 1 / s.high) * uniform))


@inline
def scale_density(s: Struct, scale: float) -> float:
    """Return the prior's density at a scale that it allows."""
    if s.form == _UNIFORM_SCALE:
        return float(1 / (s.high - s.low))
    return float(1 / (scale**2 * (1 / s.low - 1 / s.high)))


@internal
def _draw(s: Struct, proposal: int, rng: np.random.Generator) -> bool:
    """Set the trial to a draw from one of the proposals. Return success."""
    if proposal > 3:
        return draw(s, proposal == 4, rng)
    if proposal == 0 or (proposal == 3 and not s.faint):
        for i in range(4):
            s.trial[i] = rng.standard_normal()
        colour(s)
        return True
    cosine = s.side * (1 - (s.cap if proposal == 1 else 2.0) * rng.random())
    imag, real = sincos(_TAU * rng.random())
    right, left = (1 + cosine) ** 2 / 4, (1 - cosine) ** 2 / 4
    if proposal < 3:
        _place(s, right, left * real, left * imag, rng.standard_normal(), rng.standard_normal())
        return True
    scale = scale_at(s, rng.random())
    y, x = sincos(_TAU * rng.random())
    _scale_trial(s, right, left * real, left * imag, scale * x, scale * y)
    return True


@internal
def _weigh(s: Struct) -> float:
    """Return the trial's weight over exp(height - loss). Leave each proposal's ``shares``."""
    scale, cosine, right, real, imag = _orientation(s.trial)
    n1, n2, m11, m12, m22 = _conditional(s, right, real, imag)
    x, y = s.trial[0] / right, s.trial[1] / right
    trial_power = m11 * x * x + m22 * y * y + 2 * m12 * x * y
    if trial_power < s.least_power:
        return 0.0
    deficit = s.height - s.loss - n1 * x - n2 * y + trial_power / 2
    n1, n2, m11, m12, m22 = within_prior(s, n1, n2, m11, m12, m22)
    determinant = m11 * m22 - m12 * m12
    x, y = x - (m22 * n1 - m12 * n2) / determinant, y - (m11 * n2 - m12 * n1) / determinant
    distance = 0.5 * (m11 * x * x + m22 * y * y) + m12 * x * y
    if s.form == _MAXIMISE_TWO:
        # Under this prior, the integral over z equals the maximum over z.
        prior = math.sqrt(determinant) / (2 * _TAU**2)
    elif not s.low <= scale <= s.high:
        return 0.0
    else:
        prior = scale_density(s, scale) / (2 * _TAU**2 * scale)
    # Each density is divided by the likelihood relative to its peak.
    oriented = math.sqrt(determinant) / _TAU**2 * math.exp(deficit - distance)
    s.shares[0] = s.root_determinant / _TAU**2 * scale**2 * (1 - cosine**2) ** 3 / 64
    s.shares[1] = oriented / s.cap if 1 - s.side * cosine < s.cap else 0.0
    s.shares[2] = oriented / 2
    s.shares[3] = prior * math.exp(deficit) if s.faint else s.shares[0]
    s.shares[4] = s.shares[5] = 0.0
    if s.proposals > 4:
        s.shares[0] *= math.exp(-s.loss)
        s.shares[3] = s.shares[3] if s.faint else s.shares[0]
        near, anywhere = densities(s, scale, cosine)
        s.shares[4], s.shares[5] = near * math.exp(deficit), anywhere * math.exp(deficit)
    return float(prior / _total_share(s))


@inline
def _total_share(s: Struct) -> float:
    total = 0.0
    for proposal in range(6):
        total += s.shares[proposal]
    return total


@internal
def maximise(s: Struct, law: Struct, quadratic: Pointer, a: Pointer) -> float:
    """Set ``a`` to the best amplitudes that the law allows. Return their ln L less the offset."""
    factorise(s, law, quadratic, 1.0)
    scale, cosine = _orientation(s.peak)[:2]
    if s.form == _MAXIMISE_ALL or s.low <= scale <= s.high:
        copy(s.peak, a)
        return float(s.height)
    height = climb(s, scale, cosine)
    copy(s.trial, a)
    return height


@internal
def draw_from_prior(s: Struct, law: Struct, a: Pointer, rng: np.random.Generator) -> None:
    """Set ``a`` to a draw from the prior."""
    _obey(s, law, 1.0)
    s.faint, s.side = 1, 1.0
    _draw(s, 3, rng)
    copy(s.trial, a)


@internal
def integrate(
    s: Struct,
    law: Struct,
    quadratic: Pointer,
    beta: float,
    a: Pointer,
    keep: bool,
    rng: np.random.Generator,
) -> float:
    """Return ln of an estimate of the tempered likelihood's integral, and put a draw in ``a``.

    The quadratic's offset is left out. With ``keep``, the present ``a`` is one of the estimate's
    draws. ``s`` is scratch space.
    """
    factorise(s, law, quadratic, beta)
    find_cap(s)
    scale, cosine = _orientation(s.peak)[:2]
    beyond, integrates = not s.low < scale < s.high, s.form != _MAXIMISE_TWO
    s.faint = (s.height < FAINT or beyond) and integrates
    s.proposals, s.loss = 4, 0.0
    if integrates and (s.high < _NARROW * s.low or (beyond and s.height >= FAINT)):
        s.proposals, s.loss = 6, s.height - climb(s, scale, cosine)
    total, taken = 0.0, -1
    if keep:
        copy(a, s.trial)
        if s.form == _MAXIMISE_TWO:
            _, _, right, real, imag = _orientation(a)
            _place(s, right, real, imag, rng.standard_normal(), rng.standard_normal())
        weight = _weigh(s)
        if weight > 0:
            total, taken = weight, 0
            pick = rng.random() * _total_share(s)
            while taken < s.proposals - 1 and pick > s.shares[taken]:
                pick -= s.shares[taken]
                taken += 1
    for proposal in range(s.proposals):
        if proposal != taken and _draw(s, proposal, rng):
            weight = _weigh(s)
            if weight > 0:
                total += weight
                if rng.random() * total <= weight:
                    copy(s.trial, a)
    if total == 0:
        return -math.inf
    if s.form == _MAXIMISE_TWO:
        _, _, right, real, imag = _orientation(a)
        _place(s, right, real, imag, 0.0, 0.0)
        copy(s.trial, a)
    return float(s.height - s.loss + math.log(total))
