"""The detection threshold, from the number of distinct templates in a prior."""

import numpy as np

from hpcmbh.likelihood.coarse import curvature, rule_for
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.priors.prior import Prior

# The lightest and most unequal binaries have most of the distinct templates, so draws crowd there,
# as the cube and the square of uniform numbers. This many then give the threshold to about 0.7.
_DRAWS, _CROWDING = 200, np.array([3.0, 2.0])


def _metric_lengths(product: InnerProduct, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """Return the prior's principal lengths in sqrt(mismatch), as seen from some points in it.

    Each point's weight in a mean over the prior comes with them.
    """
    rng, lengths = np.random.default_rng(0), np.zeros((_DRAWS, prior.dimension))
    strata = np.tile(np.arange(_DRAWS), (prior.dimension, 1))
    unit = (rng.permuted(strata, axis=1).T + 0.5) / _DRAWS
    crowding = _CROWDING[: 2 * ("mass_ratio" in prior.ranges)]
    weights = np.prod(crowding * unit[:, : len(crowding)] ** (crowding - 1), axis=1)
    unit[:, : len(crowding)] **= crowding
    for row, position in zip(lengths, prior.from_unit(unit), strict=True):
        source = prior.source(position, prior.draw_source(rng).amplitudes)
        rule = rule_for(product, source, 96)
        if power := rule.power(rule.values(product.grid, source)):
            metric = curvature(product, prior, position, source.amplitudes, 0.0, rule) / power
            values = np.linalg.eigvalsh(metric * np.outer(prior.widths, prior.widths))
            row[:] = np.sqrt(np.maximum(values, 0))
    return lengths, weights / weights.sum()


def detection_threshold(product: InnerProduct, prior: Prior, false_alarm: float) -> float:
    """Return the ln L that noise alone exceeds, anywhere in the prior, with this probability.

    At one point 2F is chi-squared with four degrees of freedom. Each principal length L of the
    prior multiplies the number of peaks above F by about 1 + L sqrt(F / pi), as the expected Euler
    characteristic of a smooth random field says. Higher harmonics part each peak into four.
    """
    (lengths, weights), threshold = _metric_lengths(product, prior.dominant), 20.0
    weights *= 4 if prior.waveform.harmonics else 1
    for _ in range(12):  # the right side changes so slowly that this settles at once
        terms = weights * np.prod(1 + lengths * np.sqrt(threshold / np.pi), axis=1)
        # A few draws dominate the mean, so its standard error is added to be safe.
        trials = terms.sum() + np.sqrt(len(terms)) * terms.std()
        threshold = float(np.log(trials * (1 + threshold) / false_alarm))
    return threshold
