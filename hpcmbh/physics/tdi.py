"""The response of TDI A and E, in fractional frequency, to one harmonic of any source.

A waveform says, at each point, what its harmonic's frequency, amplitude and phase are at the
triangle's centre, and where LISA is. `respond` turns that into the basis rows. The same transfer
function serves points in time and points in frequency.

Everything here is in NumPy's sign, in which a delay d multiplies by ``exp(-2 pi i f d)``.
"""

import math

from hpcmbh.compiled import Pointer, inline, scaled, sincos, times
from hpcmbh.physics.orbits import ARM, ORBITS_END, prepare_orbits, spacecraft
from hpcmbh.physics.waveform import BASIS, CHUNK, PHASE, POINTS, TDI_GENERATION

_SECOND_GENERATION = ORBITS_END
TDI_DELAY = ORBITS_END + 1
"""The slot with the mean delay in s of the links that TDI adds up; also half their spread."""
TDI_END = ORBITS_END + 2
"""The first slot that a waveform for this detector may use."""

# Scratch rows that a waveform fills for `respond`, with PHASE, which includes TDI_DELAY.
ROW_FREQUENCY, ROW_AMPLITUDE, ROW_SINE, ROW_COSINE = range(11 * CHUNK, 15 * CHUNK, CHUNK)
ROW_POINTS = 15 * CHUNK
"""The points, padded by `pad`."""
FREE_ROWS = 16 * CHUNK
"""From here on, scratch rows are a waveform's own until it calls `respond`."""
_COMMON, _ARM_DELAY, _CORNER_1, _CORNER_2 = range(FREE_ROWS, FREE_ROWS + 8 * CHUNK, 2 * CHUNK)

_LANES = 8
_A, _E = math.sqrt(1 / 2), math.sqrt(1 / 6)


@inline
def prepare_response(shape: Pointer, settings: Pointer, c: Pointer) -> None:
    """Fill the coefficients from ``OWN`` up to ``TDI_END``."""
    prepare_orbits(shape, settings, c)
    c[_SECOND_GENERATION] = 1.0 if settings[TDI_GENERATION] == 2 else 0.0
    c[TDI_DELAY] = 2 * c[ARM] * (1 + c[_SECOND_GENERATION])


@inline
def pad(work: Pointer, count: int) -> int:
    """Repeat the last point up to a whole number of vectors: a scalar tail costs far more."""
    padded = (count + _LANES - 1) & -_LANES
    for j in range(count):
        work[ROW_POINTS + j] = work[POINTS + j]
    for j in range(count, padded):
        work[ROW_POINTS + j] = work[POINTS + count - 1]
    return padded


@inline
def _load(work: Pointer, index: int) -> complex:
    return complex(work[index], work[index + CHUNK])


@inline
def _arm(
    delay: complex, first: complex, second: complex, along_k: float
) -> tuple[complex, complex]:
    """Return what an arm adds to the Michelsons at its two ends, over its antenna pattern.

    ``first`` and ``second`` are the wave at the ends, and ``along_k`` is k.n, for the unit vector
    n from the first to the second. A link measures ``n.h.n / 2 (1 - k.n)`` at its emission less
    that at its reception, and ``n.h.n`` has a factor ``1 - (k.n)^2``, so nothing is singular.
    """
    out = scaled(1 + along_k, times(delay, first) - second)
    back = scaled(1 - along_k, times(delay, second) - first)
    return -(back + times(delay, out)), out + times(delay, back)


@inline
def _pattern(along_u: float, along_v: float) -> tuple[float, float]:
    """Return the cosine and sine of twice an arm's angle from u, as the source sees it."""
    norm = 1 / (along_u * along_u + along_v * along_v + 1e-300)
    return (along_u * along_u - along_v * along_v) * norm, 2 * along_u * along_v * norm


@inline
def _store_channel(
    work: Pointer,
    index: int,
    common: complex,
    arms: tuple[complex, complex, complex],
    patterns: tuple[tuple[float, float], tuple[float, float], tuple[float, float]],
) -> None:
    """Sum the three arms for each circular polarisation."""
    (a, b, c), (p, q, r) = arms, patterns
    plus = times(common, scaled(p[0], a) + scaled(q[0], b) + scaled(r[0], c))
    cross = times(common, scaled(p[1], a) + scaled(q[1], b) + scaled(r[1], c))
    work[index], work[index + CHUNK] = plus.real + cross.imag, plus.imag - cross.real
    work[index + 2 * CHUNK] = plus.real - cross.imag
    work[index + 3 * CHUNK] = plus.imag + cross.real


@inline
def respond(c: Pointer, work: Pointer, count: int) -> None:
    """Fill the basis rows from PHASE and the ``ROW_`` rows."""
    for j in range(count):
        arm_phase = 2 * math.pi * c[ARM] * work[ROW_FREQUENCY + j]
        sine, cosine = sincos(arm_phase)
        work[_ARM_DELAY + j], work[_ARM_DELAY + CHUNK + j] = cosine, -sine
        # With z = exp(-i arm_phase), TDI multiplies by 1 - z^2, and its second generation also by
        # 1 - z^4. Each is divided by the z^2 that PHASE holds, and the first has a link's 1/2.
        real, imaginary = -sine * sine, sine * cosine
        second = 4 * sine * cosine * c[_SECOND_GENERATION]
        factor = times(complex(real, imaginary), complex(1 - c[_SECOND_GENERATION], second))
        sine, cosine = sincos(work[PHASE + j])
        common = scaled(work[ROW_AMPLITUDE + j], times(factor, complex(cosine, sine)))
        work[_COMMON + j], work[_COMMON + CHUNK + j] = common.real, common.imag
    for j in range(count):
        arm_phase = 2 * math.pi * c[ARM] * work[ROW_FREQUENCY + j]
        k = spacecraft(c, work[ROW_SINE + j], work[ROW_COSINE + j])[0]
        work[_CORNER_1 + CHUNK + j], work[_CORNER_1 + j] = sincos(-arm_phase * k[0])
        work[_CORNER_2 + CHUNK + j], work[_CORNER_2 + j] = sincos(-arm_phase * k[1])
    for j in range(count):
        k, u, v = spacecraft(c, work[ROW_SINE + j], work[ROW_COSINE + j])
        delay, common = _load(work, _ARM_DELAY + j), _load(work, _COMMON + j)
        one, two = _load(work, _CORNER_1 + j), _load(work, _CORNER_2 + j)
        three = times(one, two).conjugate()  # the offsets sum to zero
        x_12, y_12 = _arm(delay, one, two, k[1] - k[0])
        y_23, z_23 = _arm(delay, two, three, k[2] - k[1])
        z_31, x_31 = _arm(delay, three, one, k[0] - k[2])
        patterns = (
            _pattern(u[1] - u[0], v[1] - v[0]),
            _pattern(u[2] - u[1], v[2] - v[1]),
            _pattern(u[0] - u[2], v[0] - v[2]),
        )
        a = -x_12, z_23, z_31 - x_31
        e = x_12 - y_12 - y_12, z_23 - y_23 - y_23, z_31 + x_31
        _store_channel(work, BASIS + j, scaled(_A, common), a, patterns)
        _store_channel(work, BASIS + 4 * CHUNK + j, scaled(_E, common), e, patterns)
