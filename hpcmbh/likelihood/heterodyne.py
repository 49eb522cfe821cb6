"""The heterodyned likelihood: the data, less one signal's carrier, on a coarse quadrature.

It holds for signals within some cycles of that one, on any sky, and takes a tenth of the multirate
likelihood's time. It is good to about a percent, which serves a search (Cornish, arXiv:1007.4820).
"""

import numpy as np

from hpcmbh.compiled import jit, scaled, sincos, times
from hpcmbh.likelihood.coarse import Rule, rule_for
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


def _binned(data: Multirate, reference: Source, points: np.ndarray, inside: slice) -> np.ndarray:
    """Return one harmonic's values, from the samples or bins ``inside`` the points."""
    grid, along_time = data.product.grid, reference.waveform.axis == "time"
    axis = (grid.times if along_time else data.frequencies)[inside]
    fine, coarse = (
        reference.waveform.rows(reference.shape, grid.settings, own, 1)[0] for own in (axis, points)
    )
    if along_time:
        values = data.series[:, inside].astype(np.complex64)
    else:
        values = data.filtered[:, inside].conj()
        values *= 2 * data.frequencies[1]
        fine += 2 * np.pi * grid.start * axis
    return np.asarray(_bin(axis, values, fine, points) * np.exp(-1j * coarse))


def _noise_correction(data: Multirate, points: np.ndarray, inside: slice) -> np.ndarray:
    """The noise may have lines between the points, so its inverse is summed as the data are."""
    axis = data.frequencies[inside]
    inverse = np.diff(data.cumulative_weight[inside.start : inside.stop + 1])
    sums = _bin(axis, (inverse / inverse.max())[None].astype(np.complex64), 0 * axis, points)[0]
    spans = np.gradient(points) * data.product.inverse_psd(points) / inverse.max()
    return np.asarray(np.divide(data.frequencies[1] * sums.real, spans, 0 * spans, where=spans > 0))


def heterodyned(data: Multirate, reference: Source) -> tuple[Rule, np.ndarray]:
    """Return a rule, and values v by harmonic and channel such that (d|h) = Re sum(v h) on it."""
    grid, along_time = data.product.grid, reference.waveform.axis == "time"
    rule = rule_for(data.product, reference, _POINTS, margin=8)
    values = rule.values(grid, reference)
    power = np.cumsum(np.einsum("kkp,kcp->p", rule.weights, abs(values) ** 2))
    first = min(int(np.searchsorted(power, _NEGLIGIBLE_POWER * power[-1])), len(power) - 2)
    points, weights = rule.points[first:], rule.weights[..., first:]
    axis = grid.times if along_time else data.frequencies
    inside = slice(np.searchsorted(axis, points[0]), np.searchsorted(axis, points[-1], "right"))
    weights = weights if along_time else weights * _noise_correction(data, points, inside)
    binned = [_binned(data, own, points, inside) for own in reference.harmonics]
    return Rule(points, weights), np.array(binned)
