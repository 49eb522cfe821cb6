"""A frequency-domain signal at many evenly spaced frequencies, from its values at few of them.

Most of a chirp's band arrives within hours of its merger. Once that delay is taken out, the
spectrum varies far more slowly than the bins of a long observation, and can be interpolated
(García-Quirós et al., arXiv:2001.10897). The rest is evaluated bin by bin.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hpcmbh.physics.constants import AU_SECONDS
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import AXIS_END

_STRIDE, _KNOTS = 16, np.arange(-3, 5)
# In rad between knots. Lagrange's remainder for eight knots is then under 2e-8.
_MOST_TURN = 0.25
# The ringdown changes as fast as a delay of three periods would make it. With this many, the kinks
# between a model's pieces cost under 1e-6 of its SNR too.
_PERIODS = 8.0
_PROBES, _WORTHWHILE = 48, 2048  # with fewer frequencies, the probes cost more than they save
_STEPS = np.arange(_STRIDE) / _STRIDE
_WEIGHTS = np.linalg.solve(np.vander(_KNOTS).T, np.vander(_STEPS, len(_KNOTS)).T)


def _smooth_part(
    source: Source, settings: np.ndarray, frequencies: np.ndarray, spacing: float
) -> tuple[int, int, float]:
    """Return the first bin that can be interpolated, how many strides can, and their delay."""
    # The signal stops short at its end, so no knot may lie beyond that.
    end = source.waveform.coefficients(source.shape, settings)[AXIS_END] - _KNOTS[-1] * spacing
    probes = np.geomspace(frequencies[0], np.clip(end, frequencies[0], frequencies[-1]), _PROBES)
    arrivals = source.waveform.rows(source.shape, settings, probes, 2)[1]
    spread = abs(arrivals - arrivals[-1]) + _PERIODS / probes + 2 * AU_SECONDS
    rough = int(np.flatnonzero(2 * np.pi * spacing * spread > _MOST_TURN).max(initial=-1))
    first, stop = np.searchsorted(frequencies, probes[[min(rough + 1, _PROBES - 1), -1]])
    return first, (stop - first) // _STRIDE, arrivals[-1]


def fill_spectrum(
    source: Source, settings: np.ndarray, frequencies: np.ndarray, origin: float, out: np.ndarray
) -> None:
    """Fill ``out`` with `Source.analytic` at rising, evenly spaced frequencies."""
    strides = 0
    if len(frequencies) > _WORTHWHILE:
        spacing = _STRIDE * (frequencies[-1] - frequencies[0]) / (len(frequencies) - 1)
        first, strides, delay = _smooth_part(source, settings, frequencies, spacing)
    if not strides:
        out[:] = source.analytic(settings, frequencies, len(out), origin)
        return
    stop = first + strides * _STRIDE
    knots = frequencies[first] + spacing * np.arange(_KNOTS[0], strides + _KNOTS[-1])
    points = np.concatenate([frequencies[:first], knots, frequencies[stop:]])
    values = source.analytic(settings, points, len(out), origin)
    turns = np.exp(2j * np.pi * spacing * (delay - origin) * (_KNOTS[:, None] - _STEPS))
    out[:, :first], out[:, stop:] = values[:, :first], values[:, first + len(knots) :]
    for row, own in zip(out, values[:, first : first + len(knots)], strict=True):
        stencils = sliding_window_view(own, len(_KNOTS)).copy()
        np.matmul(stencils, _WEIGHTS * turns, out=row[first:stop].reshape(strides, _STRIDE))
