"""A few hundred points on which two similar signals can be compared, and the Fisher matrix.

Two signals near each other share their carrier, which cancels in their product. So a coarse sum
with stationary-phase weights gives their inner product, to a percent or so of their *difference*.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.grid import Grid
from hpcmbh.likelihood.rules import coherence
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import AXIS_END, SHAPE_NAMES
from hpcmbh.priors.prior import Prior

# Central-difference steps in each coordinate: small against the phase, large against its rounding.
_STEPS = dict(
    zip(SHAPE_NAMES, (1e-7, 1e-7, 1e-5, 1e-5, 1e-2, 1e-12, 1e-20, 1e-5, 1e-6), strict=True)
)
_SPREAD_CYCLES = 40
_CURVATURE_POINTS = 96, 40  # for one harmonic, and for each of several


class Rule(NamedTuple):
    """Points along a waveform's axis, and weights by pair of harmonics and point.

    (a|b) = Re sum(weights[j, k] a_j conj(b_k)), where a_j is the harmonic j of a.
    """

    points: np.ndarray
    weights: np.ndarray

    def values(self, grid: Grid, source: Source) -> np.ndarray:
        """Return a source at the points, by harmonic, then any leading axis, and channel."""
        parts = source.harmonics[: len(self.weights)]
        return np.array([own.analytic(grid.settings, self.points, grid.channels) for own in parts])

    def weighted(self, values: np.ndarray) -> np.ndarray:
        """Return the sum over j of ``weights[j, k] * values[j]``."""
        return np.asarray(np.einsum("jkp,j...p->k...p", self.weights, values))

    def power(self, values: np.ndarray) -> np.ndarray:
        """Return the squared SNR of some `values`."""
        return np.asarray(np.sum((values.conj() * self.weighted(values)).real, axis=(0, -2, -1)))


def coarse_power(product: InnerProduct, source: Source, count: int) -> float:
    """Return a source's squared SNR, from about ``count`` points."""
    rule = rule_for(product, source, count)
    return float(rule.power(rule.values(product.grid, source)))


def _band(grid: Grid, source: Source) -> tuple[float, float]:
    """Return the frequencies between which a frequency-domain harmonic is in the data."""
    end = source.waveform.coefficients(source.shape, grid.settings)[AXIS_END]
    knots = np.geomspace(grid.band[0], max(min(end, grid.band[1]), 1.01 * grid.band[0]), 48)
    # A slow inspiral crosses only a narrow part of the band while the data last.
    times = source.waveform.rows(source.shape, grid.settings, knots, 2)[1]
    early = np.cumprod(times + _SPREAD_CYCLES / knots < grid.start).sum()
    late = np.cumprod(times[::-1] - _SPREAD_CYCLES / knots[::-1] > grid.end).sum()
    first = min(max(early - 1, 0), len(knots) - 2)
    return knots[first], knots[max(min(len(knots) - late, len(knots) - 1), first + 1)]


def _coherences(cycles: np.ndarray) -> np.ndarray:
    """Return each pair's `coherence` at each point, as the nearest matrix of correlations.

    Three harmonics that are each just resolved from the next could otherwise have a negative power.
    """
    shares = coherence.py_func(cycles - cycles[:, None]).T  # type: ignore[attr-defined]
    values, vectors = np.linalg.eigh(shares)
    roots = vectors * np.sqrt(np.maximum(values, 0))[:, None]
    roots /= np.linalg.norm(roots, axis=-1, keepdims=True)
    return np.asarray((roots @ roots.swapaxes(1, 2)).T)


def _along_frequency(product: InnerProduct, harmonics: Sequence[Source], count: int) -> Rule:
    """Spread an equal share of the points evenly in ln f over each harmonic's band."""
    grid = product.grid
    lows, highs = np.log([_band(grid, own) for own in harmonics]).T
    knots = np.sort([*lows, *highs])
    below = np.clip((knots[:, None] - lows) / (highs - lows), 0, 1).mean(axis=1)
    logs = np.interp((np.arange(count) + 0.5) / count, below, knots)[:, None]
    points = np.exp(logs[:, 0])
    spans = points / count / np.mean(((logs >= lows) & (logs <= highs)) / (highs - lows), axis=1)
    times = np.array([s.waveform.rows(s.shape, grid.settings, points, 2)[1] for s in harmonics])
    # What comes some cycles outside the data still leaks in, and nodes must follow it.
    outside = np.maximum(grid.start - times, times - grid.end)
    leak = 0.25 / (1 + (2 * np.pi * points * outside) ** 2) * (outside > 0)
    roots = np.sqrt(np.maximum(grid.window_power(times, points), leak))
    weights = roots * roots[:, None] * (4 * spans * product.inverse_psd(points))
    if len(harmonics) > 1:
        weights *= _coherences(spans * times)
    return Rule(points, weights)


def rule_for(product: InnerProduct, source: Source, count: int, margin: int = 0) -> Rule:
    """Return about ``count`` points that suit a source, crowded where it changes fastest.

    In time, its last samples and ``margin`` more on either side of its end are all included, and
    only its (2, 2) harmonic counts.
    """
    grid, waveform = product.grid, source.waveform
    if waveform.axis == "frequency":
        return _along_frequency(product, source.harmonics, count)
    end = waveform.coefficients(source.shape, grid.settings)[AXIS_END]
    last = int(np.clip((end - grid.start) / grid.cadence + margin, 1, grid.size - 1))
    back = np.linspace(0, last, count)
    if np.isfinite(end):
        # LISA's motion needs evenly spread points, and a chirp needs them even in ln(time left).
        left, fine = max((end - grid.end) / grid.cadence, 1), np.geomspace(1, last + 1, 200) - 1
        chirping = np.log1p(fine / left) / np.log1p(last / left)
        back = np.interp(back / last, (fine / last + 2 * chirping) / 3, fine)
    samples = last - np.union1d(np.round(back), np.arange(min(2 * margin, last)))[::-1]
    points = grid.start + grid.cadence * samples
    edges = np.concatenate([[0], (samples[1:] + samples[:-1] + 1) / 2, [last + 1]])
    whole = edges.astype(int)
    spans = np.diff(grid.exposure[whole] + grid.exposure[np.ceil(edges).astype(int)]) / 2
    frequencies = waveform.rows(source.shape, grid.settings, points)[1]
    inverse_psd = product.inverse_psd(np.minimum(frequencies, 0.499 / grid.cadence))
    return Rule(points, (grid.cadence * spans * inverse_psd)[None, None])


def stencil(prior: Prior, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of a central difference (forward, backward, centre), and its steps."""
    steps = np.array([_STEPS[SHAPE_NAMES[slot]] for slot in prior.slots])
    centre = position[: prior.dimension].copy()
    centre[-1] = np.clip(centre[-1], -1 + 2 * steps[-1], 1 - 2 * steps[-1])
    if "symmetric_mass_ratio" in prior.waveform.shape_names:
        centre[1] = min(centre[1], 0.25 - 2 * steps[1])
    return np.vstack([centre + np.diag(steps), centre - np.diag(steps), centre]), steps


def _slopes(
    product: InnerProduct,
    prior: Prior,
    position: np.ndarray,
    amplitudes: np.ndarray,
    azimuth: float,
    rule: Rule | None,
) -> np.ndarray:
    """Return a signal's whitened slopes, less what its distance and orientation can mimic.

    They are along each coordinate, and then along a turn of the azimuth that leaves (2, 2) alone.
    Each harmonic has columns of its own, so the products between them are left out.
    """
    dimension, grid, (positions, steps) = prior.dimension, product.grid, stencil(prior, position)
    shapes = prior.inspect(np.vstack([positions, np.tile(positions[-1], (4, 1))]))[0]
    source = prior.source(positions[-1], amplitudes, azimuth)
    harmonics, orders = source.harmonics, [order for _, order in prior.waveform.modes]
    rule = rule or rule_for(product, harmonics[0], _CURVATURE_POINTS[len(harmonics) > 1])
    roots, parts = np.sqrt(np.einsum("kkp->kp", rule.weights)), []
    for own, free, m, root in zip(harmonics, source.slopes, orders, itertools.cycle(roots)):
        turned = (1j * (m - 2) * own.circular).view(float)
        rows = np.vstack([np.tile(own.amplitudes, (2 * dimension, 1)), turned, free])
        values = Source(own.waveform, shapes, rows).analytic(
            grid.settings, rule.points, grid.channels
        )
        parts.append((values * root).reshape(len(values), -1))
    values = np.hstack(parts).view(float)
    slopes = (values[:dimension] - values[dimension:-5]) / (2 * steps[:, None])
    rows = np.vstack([slopes, values[-5:]])
    for _ in range(4):  # Gram-Schmidt, since the slopes' products would lose too many digits
        basis, rows = rows[-1], rows[:-1]
        rows -= np.outer(rows @ basis / max(basis @ basis, 1e-300), basis)
    return rows


def curvature(
    product: InnerProduct,
    prior: Prior,
    position: np.ndarray,
    amplitudes: np.ndarray,
    azimuth: float,
    rule: Rule | None = None,
) -> np.ndarray:
    """Return the Fisher matrix of a position, with the distance and orientation projected out.

    A ``rule`` that suits the source saves making one, which would weight all harmonics as (2, 2).
    """
    slopes = _slopes(product, prior, position, amplitudes, azimuth, rule)[:-1]
    return np.asarray(slopes @ slopes.T)


def fringe_step(product: InnerProduct, prior: Prior, source: Source) -> np.ndarray:
    """Return the move in position that best undoes a quarter turn of a source's azimuth.

    (2, 2) cannot tell such a turn. The other harmonics can, but their phases against it also change
    with the masses and spins. So the posterior is a row of thin fringes, about this far apart.
    """
    position = prior.position(source.shape)
    slopes = _slopes(product, prior, position, source.amplitudes, source.azimuth, None)
    design = np.vstack([slopes[:-1].T * prior.widths, np.sqrt(12) * np.eye(prior.dimension)])
    turn = np.pad(slopes[-1], (0, prior.dimension)) * np.pi / 2
    return np.asarray(np.linalg.lstsq(design, turn)[0] * prior.widths)
