"""Map each known peak once with a short pilot chain, so that every chain can leap on and off it.

A peak that holds real weight but is rarely proposed traps a chain for a long time. A faint peak is
far from its Fisher ellipse, so its shape is taken from a short chain and its weight is measured.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp, softmax

from hpcmbh.sampling.chain import Chain
from hpcmbh.sampling.mixture import Mixture
from hpcmbh.sampling.moves import Move, set_covariance, set_mixture, set_weights
from hpcmbh.sampling.rung import MAX_GUESSED, around, blend, fitted, heaviest
from hpcmbh.sampling.target import GROUP, POWER, SIGMA, SOURCES, Target

_COMPONENTS = 3
_WALKS, _SWEEPS, _WEIGHINGS = 4, 30, 120
_FAINT_POWER = 140.0
# A walk has left its peak once the source has lost this share of its power.
_LOST = 0.6


def pilot_chain(
    target: Target, index: int, guess: np.ndarray, rng: np.random.Generator
) -> tuple[float, Mixture]:
    """Return ln of the evidence for one source on a peak, and a mixture that covers the peak."""
    group, guess = target.groups[index], guess.copy()
    guess[GROUP] = index
    chain, visited = Chain(target, target.state(guess[None])), [guess[None]]
    proposals, beta = chain.proposals[index], 1 / chain.state[SIGMA] ** 2
    chain.proposals["least"] = chain.proposals["most"] = 0  # no births or deaths
    # A loud source's twins are guesses of their own.
    twins = 0.2 if beta * guess[POWER] < _FAINT_POWER else 0.0
    set_weights(proposals, {Move.FISHER: 1.0, Move.SYMMETRY: twins})
    for _ in range(_WALKS):
        set_covariance(proposals, group.covariance(group.curvature(chain.sources[0]), beta))
        rows = chain.advance(1.0, _SWEEPS, rng)[:, SOURCES : SOURCES + len(guess)]
        visited.append(rows[np.cumprod(rows[:, POWER] > (1 - _LOST) * guess[POWER]) > 0])
        if len(visited[-1]) < len(rows):
            chain.sources[0] = guess
    rows = rng.permutation(np.vstack(visited))
    mixture = around(group, rows[:_COMPONENTS], beta)
    mixture = fitted(target, index, blend((0.999, mixture)), rows)
    mixture = mixture._replace(weights=mixture.weights / mixture.weights.sum() * 0.99)
    set_mixture(proposals, mixture)
    states, weights = chain.grow(np.array([index]), beta, _WEIGHINGS, rng)
    on_peak = states[:, SOURCES + POWER] > (1 - _LOST) * guess[POWER]
    return float(logsumexp(np.append(weights[on_peak], -1e9)) - np.log(_WEIGHINGS)), mixture


def joined(
    masses: Sequence[float], mixtures: Sequence[Mixture], rest: Mixture, evenly: float
) -> Mixture:
    """Join some peaks' mixtures, and the ``rest``, each component of which is a lesser peak.

    The share ``evenly`` of the weight goes to all alike, and the remainder by their ln ``masses``.
    """
    if not mixtures:
        return rest
    even = evenly / (len(mixtures) + len(rest.weights) / 3)
    shares = even + (1 - evenly) * softmax(masses)
    parts = *zip(shares, mixtures, strict=True), (even * len(rest.weights) / 3, rest)
    return heaviest(blend(*parts), MAX_GUESSED, 0)
