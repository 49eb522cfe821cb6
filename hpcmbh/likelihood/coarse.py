"""A few hundred points on which two similar signals can be compared, and the Fisher matrix.

Two signals near each other share their carrier, which cancels in their product. So a coarse sum
with stationary-phase weights gives their inner product, to a percent or so of their *difference*.
"""

from typing import NamedTuple

import numpy as np

from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import AXIS_END, SHAPE_NAMES
from hpcmbh.priors.prior import Prior

# Central-difference steps in each coordinate: small against the phase, large against its rounding.
_STEPS = dict(
    zip(SHAPE_NAMES, (1e-7, 1e-7, 1e-5, 1e-5, 1e-2, 1e-12, 1e-20, 1e-5, 1e-6), strict=True)
)
_SPREAD_CYCLES = 40


class Quadrature(NamedTuple):
    """Points along a waveform's axis, and weights: (a|b) = Re sum(weights a conj(b))."""

    points: np.ndarray
    weights: np.ndarray


def coarse_quadrature(
    product: InnerProduct, source: Source, count: int, margin: int = 0
) -> Quadrature:
    """Return about ``count`` points that suit a source, crowded where it changes fastest.

    In time, its last samples and ``margin`` more on either side of its end are all included.
    """
    grid, waveform = product.grid, source.waveform
    end = waveform.coefficients(source.shape, grid.settings)[AXIS_END]
    if waveform.axis == "frequency":
        low, high = grid.band[0], max(min(end, grid.band[1]), 1.01 * grid.band[0])
        knots = np.geomspace(low, high, 48)
        # A slow inspiral crosses only a narrow part of the band while the data last.
        times = waveform.rows(source.shape, grid.settings, knots, 2)[1]
        early = np.cumprod(times + _SPREAD_CYCLES / knots < grid.start).sum()
        late = np.cumprod(times[::-1] - _SPREAD_CYCLES / knots[::-1] > grid.end).sum()
        first = min(max(early - 1, 0), len(knots) - 2)
        low, high = knots[first], knots[max(min(len(knots) - late, len(knots) - 1), first + 1)]
        points = low * (high / low) ** ((np.arange(count) + 0.5) / count)
        times = waveform.rows(source.shape, grid.settings, points, 2)[1]
        spans = 4 * points * np.log(high / low) / count
        # What comes some cycles outside the data still leaks in, and nodes must follow it.
        outside = np.maximum(grid.start - times, times - grid.end)
        leak = 0.25 / (1 + (2 * np.pi * points * outside) ** 2) * (outside > 0)
        power = np.maximum(grid.window_power(times, points), leak)
        return Quadrature(points, spans * product.inverse_psd(points) * power)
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
    return Quadrature(points, grid.cadence * spans * inverse_psd)


def stencil(prior: Prior, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of a central difference (forward, backward, centre), and its steps."""
    steps = np.array([_STEPS[SHAPE_NAMES[slot]] for slot in prior.slots])
    centre = position[: prior.dimension].copy()
    centre[-1] = np.clip(centre[-1], -1 + 2 * steps[-1], 1 - 2 * steps[-1])
    if "symmetric_mass_ratio" in prior.waveform.shape_names:
        centre[1] = min(centre[1], 0.25 - 2 * steps[1])
    return np.vstack([centre + np.diag(steps), centre - np.diag(steps), centre]), steps


def curvature(
    product: InnerProduct,
    prior: Prior,
    position: np.ndarray,
    amplitudes: np.ndarray,
    rule: Quadrature | None = None,
) -> np.ndarray:
    """Return the Fisher matrix of a position, with the four amplitudes projected out.

    A ``rule`` that suits the source saves making one.
    """
    dimension, grid = prior.dimension, product.grid
    positions, steps = stencil(prior, position)
    positions = np.vstack([positions, positions[-1]])
    both = np.vstack([np.tile(amplitudes, (2 * dimension, 1)), [[1, 0, 0, 0], [0, 0, 1, 0]]])
    sources = prior.source(positions, both)
    rule = rule or coarse_quadrature(
        product, Source(prior.waveform, sources.shape[-1], amplitudes), 96
    )
    values = sources.analytic(grid.settings, rule.points, grid.channels) * np.sqrt(rule.weights)
    values = values.reshape(len(values), -1)
    slopes = (values[:dimension] - values[dimension:-2]) / (2 * steps[:, None])
    for _ in range(2):  # Gram-Schmidt against B_R, and then B_L
        basis, values = values[-1], values[:-1]
        basis = basis / max(np.linalg.norm(basis), 1e-300)
        slopes -= np.outer(slopes @ basis.conj(), basis)
        values[-1] -= np.vdot(basis, values[-1]) * basis
    return np.asarray((slopes @ slopes.conj().T).real)
