"""The detection threshold, from the number of distinct templates in a prior."""

import numpy as np

from hpcmbh.likelihood.coarse import coarse_quadrature, curvature
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.priors.prior import Prior

_DRAWS = 60


def _metric_lengths(product: InnerProduct, prior: Prior) -> np.ndarray:
    """Return the prior's principal lengths in sqrt(mismatch), as seen from random points in it."""
    rng, lengths = np.random.default_rng(0), [np.zeros(prior.dimension)]
    for _ in range(_DRAWS):
        source = prior.draw_source(rng)
        points, weights = coarse_quadrature(product, source, 96)
        signal = source.analytic(product.grid.settings, points, product.grid.channels)
        power = np.sum(weights * abs(signal) ** 2)
        if power > 0:
            unit = source.amplitudes / np.sqrt(power)
            metric = curvature(product, prior, prior.position(source.shape), unit)
            values = np.linalg.eigvalsh(metric * np.outer(prior.widths, prior.widths))
            lengths.append(np.sqrt(np.maximum(values, 0)))
    return np.array(lengths)


def detection_threshold(product: InnerProduct, prior: Prior, false_alarm: float) -> float:
    """Return the ln L that noise alone exceeds, anywhere in the prior, with this probability.

    At one point 2F is chi-squared with four degrees of freedom. Each principal length L of the
    prior multiplies the number of peaks above F by about 1 + L sqrt(F / pi), as the expected Euler
    characteristic of a smooth random field says.
    """
    lengths = _metric_lengths(product, prior)

    threshold = 20.0
    for _ in range(12):  # the right side changes so slowly that this settles at once
        trials = np.prod(1 + lengths * np.sqrt(threshold / np.pi), axis=1).mean()
        threshold = float(np.log(trials * (1 + threshold) / false_alarm))
    return threshold
