"""The evidence, from importance sampling at one set of counts and the chain's odds for the rest.

Z = p(k) Z_k / P(k | data) for any counts k. The most visited k is used, and Z_k is sampled with
the cold rung's learned proposals, so the likelihood is needed only where the posterior is.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp

from hpcmbh.sampling.rung import Proposals, chain_with
from hpcmbh.sampling.target import GROUP, LOG_LIKELIHOOD, SIGMA, Target, sources_of

_DRAWS = 3000


def group_counts(draws: np.ndarray, groups: int) -> np.ndarray:
    """Return how many sources each draw has in each group."""
    owners, sources = sources_of(draws)
    counts = np.zeros((len(draws), groups), int)
    np.add.at(counts, (owners, sources[:, GROUP].astype(int)), 1)
    return counts


def log_evidence(
    target: Target, proposals: Sequence[Proposals], draws: np.ndarray, rng: np.random.Generator
) -> float:
    """Return one ladder's estimate of ln Z, over the likelihood of a state whose own is zero."""
    seen, visits = np.unique(group_counts(draws, len(target.groups)), axis=0, return_counts=True)
    counts = seen[np.argmax(visits)]
    groups = np.repeat(np.arange(len(counts)), counts)
    chain, beta = (chain_with(target, proposals), 1 / float(np.mean(draws[:, SIGMA] ** 2)))
    states, weights = chain.grow(groups, beta, _DRAWS, rng)
    gains = states[:, LOG_LIKELIHOOD]
    weights += target.noise.marginal(gains) - beta * gains
    prior = sum(group.log_count_prior(k) for group, k in zip(target.groups, counts, strict=True))
    return float(logsumexp(weights) - np.log(len(weights) * visits.max() / len(draws)) + prior)


def log_mean(logs: np.ndarray) -> tuple[float, float]:
    """Return ln of the mean of some independent estimates, given as logs, and its variance."""
    mean = logsumexp(logs) - np.log(len(logs))
    return float(mean), float(np.exp(logs - mean).var(ddof=1) / len(logs))
