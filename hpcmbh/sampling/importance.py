"""Fit a mixture to the whole posterior of one source, by adaptive importance sampling.

A faint source's is a comb of ridges, and any source's sky has eight curved lobes. A chain crosses
between them too seldom to learn their weights, and heat dissolves a faint source before it lowers
the barriers.
Each round here draws from the mixture so far and from wider ones, weighs all the rounds' draws by
the balance heuristic (Cornuet et al. 2012), and adds components where the weights are highest.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from hpcmbh.sampling.chain import Chain
from hpcmbh.sampling.mixture import Mixture
from hpcmbh.sampling.moves import set_mixture
from hpcmbh.sampling.rung import around, blend, fitted, heaviest
from hpcmbh.sampling.target import POWER, SIGMA, SOURCE_SIZE, SOURCES, Target

_COMPONENTS, _SEEDS, _FRESH, _FITTED_SHARE = 48, 32, 6, 0.03
_HEATS, _SWELLING = (8.0, 64.0), 3.0
# A chain sticks on any minor ridge that the mixture covers thinly, so the fit favours those.
_FITTED_HEAT = 1.4
# A draw with less than this share of the best fit's power has left the peak.
_LEAST_POWER = 0.2


class Effort(NamedTuple):
    """The ``draws`` in each of some ``rounds``."""

    draws: int
    rounds: int


def _normalised(mixture: Mixture) -> Mixture:
    return blend((1 / mixture.weights.sum(), mixture))


class _Pool:
    """Every round's draws of one source, weighted as if all came from the rounds' mean proposal."""

    def __init__(self, target: Target, index: int, count: int, least_power: float) -> None:
        self._target, self._index, self._least_power = target, index, least_power
        self._count = count
        self._chains: list[Chain] = []
        self.rows = np.zeros((0, SOURCE_SIZE))
        self._log_likelihoods, self._cover = np.zeros(0), np.zeros(0)

    def draw(self, mixture: Mixture, beta: float, rng: np.random.Generator) -> None:
        """Add a round."""
        index, chain = self._index, Chain(self._target)
        set_mixture(chain.proposals[index], blend((0.999, mixture)))
        self._chains.append(chain)
        states, weights = chain.grow(np.array([index]), beta, self._count, rng)
        kept = np.isfinite(weights) & (states[:, SOURCES + POWER] > self._least_power)
        new = states[kept, SOURCES:]
        ratios = [own.densities(index, new)[1] for own in self._chains]
        self._cover = np.append(self._cover + chain.densities(index, self.rows)[1], sum(ratios))
        self._log_likelihoods = np.append(self._log_likelihoods, weights[kept] + np.log(ratios[-1]))
        self.rows = np.vstack([self.rows, new])

    def log_weights(self, heat: float = 1.0) -> np.ndarray:
        """Return each row's ln weight. With no heat, the weights sum to the peak's evidence."""
        return np.asarray(self._log_likelihoods / heat - np.log(self._cover * self._count))


def fit_by_importance(
    target: Target,
    index: int,
    mixture: Mixture,
    seeds: np.ndarray,
    effort: Effort,
    rng: np.random.Generator,
) -> tuple[float, Mixture]:
    """Return ln of the evidence for one source on a peak, and a mixture that covers the peak.

    ``mixture`` covers a part of it. ``seeds`` are rows of sources on it, the best fit first.
    """
    group, beta = target.groups[index], 1 / Chain(target).state[SIGMA] ** 2
    count, rounds = effort
    pool = _Pool(target, index, count, _LEAST_POWER * seeds[0, POWER])
    mixture, seeds = heaviest(mixture, _COMPONENTS // 2, 0), seeds[:_SEEDS]
    mixture = blend((0.3, _normalised(mixture)), (0.7, around(group, seeds, beta)))
    for done in range(1, rounds + 1):
        wide = [(0.15, around(group, seeds, beta / heat)) for heat in _HEATS]
        swollen = mixture._replace(covariances=_SWELLING * mixture.covariances)
        pool.draw(blend((0.5, mixture), (0.2, swollen), *wide), beta, rng)
        weights = pool.log_weights(_FITTED_HEAT)
        if len(weights) < _FRESH:
            return -np.inf, mixture
        # A weighted choice without repeats flattens the highest weights, so that a fit to it is
        # wider than the posterior for as long as few draws carry them.
        order = np.argsort(-weights - rng.standard_exponential(len(weights)))
        points = pool.rows[order[: int(_FITTED_SHARE * count * done)]]
        known = _normalised(heaviest(mixture, _COMPONENTS - _FRESH, 0))
        start = blend((0.8, known), (0.199, around(group, points[:_FRESH], beta)))
        mixture = _normalised(heaviest(fitted(target, index, start, points), _COMPONENTS, 1e-4))
        seeds = rng.permutation(points)[:_FRESH]
    return float(logsumexp(pool.log_weights())), mixture
