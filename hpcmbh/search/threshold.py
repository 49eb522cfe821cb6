"""The detection threshold, from the number of distinct templates in a prior."""

import numpy as np

from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.space import Space
from hpcmbh.likelihood.sparse import curvature, sparse_rule

_DRAWS = 60


def _metric_lengths(product: InnerProduct, space: Space) -> np.ndarray:
    """Return the prior's principal lengths in sqrt(mismatch), as seen from random points in it."""
    rng, lengths = np.random.default_rng(0), [np.zeros(space.dimension)]
    for _ in range(_DRAWS):
        source = space.draw_source(rng)
        points, weights = sparse_rule(product, source, 96)
        signal = source.analytic(product.grid.settings, points, product.grid.channels)
        power = np.sum(weights * abs(signal) ** 2)
        if power > 0:
            unit = source.amplitudes / np.sqrt(power)
            metric = curvature(product, space, space.position(source.shape), unit)
            values = np.linalg.eigvalsh(metric * np.outer(space.widths, space.widths))
            lengths.append(np.sqrt(np.maximum(values, 0)))
    return np.array(lengths)


def detection_threshold(product: InnerProduct, space: Space, false_alarm: float) -> float:
    """Return the ln L that noise alone exceeds, anywhere in the prior, with this probability.

    At one point 2F is chi-squared with four degrees of freedom. Each principal length L of the
    prior multiplies the number of peaks above F by about 1 + L sqrt(F / pi), as the expected Euler
    characteristic of a smooth random field says.
    """
    lengths = _metric_lengths(product, space)

    threshold = 20.0
    for _ in range(12):  # the right side changes so slowly that this settles at once
        trials = np.prod(1 + lengths * np.sqrt(threshold / np.pi), axis=1).mean()
        threshold = float(np.log(trials * (1 + threshold) / false_alarm))
    return threshold
