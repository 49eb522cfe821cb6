"""The heterodyned likelihood: the data, less one signal's carrier, on a coarse quadrature.

It holds for signals within some cycles of that one, on any sky, and takes a tenth of the multirate
likelihood's time. It is good to about a percent, which serves a search (Cornish, arXiv:1007.4820).
"""

import numpy as np

from hpcmbh.compiled import jit, scaled, sincos, times
from hpcmbh.likelihood.coarse import Quadrature, coarse_quadrature
from hpcmbh.likelihood.multirate import Multirate
from hpcmbh.physics.parameters import Source

# The points before the signal has this share of its power are left out.
_POINTS, _NEGLIGIBLE_POWER = 160, 2e-4


@jit
def _bin(
    axis: np.ndarray, values: np.ndarray, phases: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Sum values times exp(i phase) at each point, sharing each between its two nearest points."""
    sums, k = np.zeros((len(values), len(points)), np.complex128), 0
    for j in range(len(axis)):
        while k < len(points) - 2 and axis[j] > points[k + 1]:
            k += 1
        share = (axis[j] - points[k]) / (points[k + 1] - points[k])
        sine, cosine = sincos(phases[j])
        for row in range(len(values)):
            value = times(values[row, j], complex(cosine, sine))
            sums[row, k] += scaled(1 - share, value)
            sums[row, k + 1] += scaled(share, value)
    return sums


def heterodyned(data: Multirate, reference: Source) -> tuple[Quadrature, np.ndarray]:
    """Return a quadrature, and each channel's values v such that (d|h) = Re sum(v h) on it."""
    grid, product = data.product.grid, data.product
    points, weights = coarse_quadrature(product, reference, _POINTS, margin=8)
    power = np.cumsum(weights * np.sum(abs(reference.analytic(grid.settings, points, 2)) ** 2, 0))
    first = min(int(np.searchsorted(power, _NEGLIGIBLE_POWER * power[-1])), len(points) - 2)
    points, weights = points[first:], weights[first:]
    along_time = reference.waveform.axis == "time"
    axis = grid.times if along_time else data.frequencies
    inside = slice(np.searchsorted(axis, points[0]), np.searchsorted(axis, points[-1], "right"))
    axis = axis[inside]
    fine, coarse = (
        reference.waveform.rows(reference.shape, grid.settings, own, 1)[0] for own in (axis, points)
    )
    if along_time:
        values = data.series[:, inside].astype(np.complex64)
    else:
        values, spacing = data.filtered[:, inside].conj(), data.frequencies[1]
        values *= 2 * spacing
        fine += 2 * np.pi * grid.start * axis
        # The noise may have lines between the points, so its inverse is summed as the data are.
        inverse = np.diff(data.cumulative_weight[inside.start : inside.stop + 1])
        sums = _bin(axis, (inverse / inverse.max())[None].astype(np.complex64), 0 * axis, points)[
            0
        ].real
        sums *= inverse.max()
        spans = np.gradient(points) * product.inverse_psd(points)
        weights = weights * np.divide(spacing * sums, spans, out=0 * spans, where=spans > 0)
    return Quadrature(points, weights), _bin(axis, values, fine, points) * np.exp(-1j * coarse)
