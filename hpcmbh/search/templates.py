"""The templates that a scan filters with: a chirp's spectrum, tabulated at a few dozen knots.

As in Cornish & Porter (Eqs. 51 to 53), LISA is held still. A template is the stationary-phase
spectrum of a source at the ecliptic pole, so it depends only on the masses, spins and time.
"""

import math

import numpy as np

from hpcmbh.compiled import inline, internal, jit, pointer
from hpcmbh.physics.waveform import (
    AXIS_END,
    BASIS,
    CHUNK,
    COALESCENCE_TIME,
    LATITUDE,
    PHASE,
    POINTS,
    TRACK,
    WORK_SIZE,
    call_evaluate,
    call_prepare,
)
from hpcmbh.priors.coordinates import decode

KNOTS = 64
ROWS = BIN, TIME, SPECTRAL_PHASE, AMPLITUDE, POWER = range(5)
"""The rows of a table of knots. Amplitude and power belong to the interval above each knot."""


@jit
def tabulate(
    priors: np.ndarray,
    position: np.ndarray,
    arrival: float,
    along_time: bool,
    period: float,
    band: tuple[float, float],
    cumulative: np.ndarray,
    buffer: np.ndarray,
    knots: np.ndarray,
) -> None:
    """Fill the knots of the part of a template that lies in the data and in the band."""
    prior, work, coefficients = (priors[0], pointer(buffer, 0), pointer(buffer, WORK_SIZE))
    decode(prior, pointer(position, 0))
    prior.shape[COALESCENCE_TIME], prior.shape[LATITUDE] = arrival, math.pi / 2
    call_prepare(
        prior.prepare[0], pointer(prior.shape, 0), pointer(prior.settings, 0), coefficients
    )
    end = coefficients[AXIS_END]
    low, high = band[0], max(min(end, band[1]), band[0])
    if along_time:
        low, high = max(end - prior.start, 1.0), max(end - prior.end, 0.05 / band[1])
    for k in range(KNOTS):
        work[POINTS + k] = low * math.exp(math.log(high / low) * k / (KNOTS - 1))
        work[POINTS + k] = end - work[POINTS + k] if along_time else work[POINTS + k]
    call_evaluate(prior.evaluate[0], coefficients, work, KNOTS)
    frequency, time = (TRACK, POINTS) if along_time else (POINTS, TRACK)
    for k in range(KNOTS):
        f, t = work[frequency + k], work[time + k] - prior.start
        knots[BIN, k], knots[TIME, k] = f * period, t
        knots[SPECTRAL_PHASE, k] = work[PHASE + k] - 2 * math.pi * f * (t if along_time else 0.0)
        knots[SPECTRAL_PHASE, k] += 0.0 if along_time else 2 * math.pi * f * prior.start
        knots[AMPLITUDE, k] = knots[POWER, k] = 0.0
    # A merger after the data must not use up the shares of the power that a scan keeps.
    span = math.inf if along_time or arrival < prior.end else prior.end - prior.start
    for k in range(KNOTS - 1):
        first, last = math.ceil(knots[BIN, k]), math.ceil(knots[BIN, k + 1])
        if 0 <= first < last < band[1] * period and -1 < knots[TIME, k] < span:
            size = 0.0
            for row in range(8):
                at = BASIS + row * CHUNK + k
                size += work[at] ** 2 + work[at + 1] ** 2
            if along_time:
                size *= (knots[TIME, k + 1] - knots[TIME, k]) / (knots[BIN, k + 1] - knots[BIN, k])
            knots[AMPLITUDE, k] = math.sqrt(size)
            knots[POWER, k] = size * (cumulative[last] - cumulative[first])


@inline
def cubic(knots: np.ndarray, k: int, period: float) -> tuple[float, float, float, float]:
    """Return the phase above knot ``k`` as a cubic in the share of the way to the next.

    Its slope at each knot is -2 pi times the time there.
    """
    turn = -2 * math.pi / period * (knots[BIN, k + 1] - knots[BIN, k])
    slope, next_slope = turn * knots[TIME, k], turn * knots[TIME, k + 1]
    base, rise = knots[SPECTRAL_PHASE, k], knots[SPECTRAL_PHASE, k + 1] - knots[SPECTRAL_PHASE, k]
    return base, slope, 3 * rise - 2 * slope - next_slope, slope + next_slope - 2 * rise


@inline
def _add(sums: np.ndarray, weight: float, x: float, y: float) -> None:
    for i, term in enumerate((1.0, x, y, x * x, x * y, y * y)):
        sums[i] += weight * term


@inline
def _unexplained(sums: np.ndarray) -> float:
    """Return the variance of y that no straight line in x removes, given `_add`'s sums."""
    x, y = sums[1] / sums[0], sums[2] / sums[0]
    spread, slope = sums[3] / sums[0] - x * x, sums[4] / sums[0] - x * y
    return float(sums[5] / sums[0] - y * y - slope * slope / max(spread, 1e-6))


@jit
def select(knots: np.ndarray, lowest: float, highest: float, most_bend: float) -> tuple[int, int]:
    """Return the first and last knots of the band that a scan keeps.

    That lies between two shares of the power. Within those, it is the band with the most power in
    which the phase strays from a straight line by no more than ``most_bend`` rad, rms.
    """
    total, below, first, last = knots[POWER].sum(), 0.0, 0, 0
    for k in range(KNOTS - 1):
        if below <= lowest * total:
            first = k
        if below < highest * total and knots[POWER, k] > 0:
            last = k + 1
        below += knots[POWER, k]
    best, band, low, sums = 0.0, (first, first), first, np.zeros(6)
    # The phase is taken relative to the top knot's tangent, or rounding would swamp its bend.
    top = max(last - 1, 0)
    x = knots[BIN] - knots[BIN, top]
    y = knots[SPECTRAL_PHASE] - knots[SPECTRAL_PHASE, top]
    y -= x * y[last] / x[last]
    for high in range(first, last):
        _add(sums, knots[POWER, high], x[high], y[high])
        while low < high and _unexplained(sums) > most_bend**2:
            _add(sums, -knots[POWER, low], x[low], y[low])
            low += 1
        if sums[0] > best:
            best, band = sums[0], (low, high + 1)
    return band


@internal
def _match(signal: np.ndarray, template: np.ndarray, period: float, sums: np.ndarray) -> float:
    """Estimate the match of two normalised tables, at the best time and phase.

    For a phase difference of variance v about a straight line, that is exp(-v / 2).
    """
    sums[:], j = 0.0, 0
    for k in range(KNOTS - 1):
        at = signal[BIN, k]
        while j < KNOTS - 2 and template[BIN, j + 1] <= at:
            j += 1
        if signal[POWER, k] > 0 and template[POWER, j] > 0 and at >= template[BIN, j]:
            x = (at - template[BIN, j]) / (template[BIN, j + 1] - template[BIN, j])
            base, slope, square, cube = cubic(template, j, period)
            apart = base + x * (slope + x * (square + x * cube)) - signal[SPECTRAL_PHASE, k]
            _add(sums, signal[POWER, k] * template[AMPLITUDE, j] / signal[AMPLITUDE, k], at, apart)
    return float(sums[0] * math.exp(-_unexplained(sums) / 2)) if sums[0] > 0 else 0.0


@jit
def place(
    tables: np.ndarray, bands: np.ndarray, period: float, least_match: float, neighbours: int
) -> np.ndarray:
    """Return the indices of the tables that no earlier chosen one matches (stochastic placement).

    Tables come in order of chirp mass, and each is compared with the latest ``neighbours`` chosen.
    They are cut to their ``bands`` and normalised in place.
    """
    chosen, count, sums = np.zeros(len(tables), np.int64), 0, np.zeros(6)
    for index, table in enumerate(tables):
        table[POWER, : bands[index, 0]] = table[POWER, bands[index, 1] :] = 0.0
        power = table[POWER].sum()
        if not power > 0:
            continue
        for k in range(KNOTS):
            table[POWER, k] /= power
            table[AMPLITUDE, k] /= math.sqrt(power)
        for other in range(count - 1, max(count - neighbours, 0) - 1, -1):
            if _match(table, tables[chosen[other]], period, sums) >= least_match:
                break
        else:
            chosen[count], count = index, count + 1
    return chosen[:count]
