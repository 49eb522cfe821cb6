"""Map the posterior around each guess once, so that every chain can leap on and off its peak.

A peak that holds real weight but is rarely proposed traps a chain for a long time. A faint peak is
far from its Fisher ellipse, so its shape is taken from a short chain and its weight is measured.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import logsumexp, softmax

from hpcmbh.sampling.chain import Chain
from hpcmbh.sampling.charting import charted
from hpcmbh.sampling.mixture import Mixture
from hpcmbh.sampling.moves import Move, set_covariance, set_mixture, set_weights
from hpcmbh.sampling.rung import MAX_GUESSED, around, blend, fitted, heaviest
from hpcmbh.sampling.target import GROUP, POWER, SIGMA, SOURCE_SIZE, SOURCES, Target

_COMPONENTS = 3
# In ln evidence. A short walk can see a hundredth of a peak's.
_WORTH_CHARTING, _SURELY_THERE = -7.0, 2.0
_WALKS, _SWEEPS, _WEIGHINGS = 4, 30, 120
_FAINT_POWER = 140.0
# A walk has left its peak once the source has lost this share of its power.
_LOST = 0.6


def _scout(
    target: Target, index: int, guess: np.ndarray, rng: np.random.Generator
) -> tuple[float, Mixture]:
    """Return ln of the evidence for one source on a peak, and a mixture that covers the peak."""
    group = target.groups[index]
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


def scouted(
    target: Target,
    index: int,
    guesses: np.ndarray,
    rng: np.random.Generator,
    unscouted: Sequence[np.ndarray] | np.ndarray = (),
    kin: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Mixture:
    """Return a mixture on a group's guesses, which are rows of sources, and on ``unscouted``.

    Some of its weight is shared evenly, and the rest by the peaks' measured evidence. With ``kin``,
    the guesses are separate faint sources, and not one source's modes. Each that may be real is
    `charted`, from the other rows that ``kin`` finds on its peak.
    """
    group, guesses = target.groups[index], guesses.copy()
    guesses[:, GROUP] = index
    rest = around(group, np.reshape(unscouted, (-1, SOURCE_SIZE)), 1.0)
    if not len(guesses):
        return rest
    masses, mixtures = [], []
    for row in guesses:
        mass, mixture = _scout(target, index, row, rng)
        if kin and mass > _WORTH_CHARTING:
            mass, mixture = charted(target, index, mass, mixture, np.vstack([row, kin(row)]), rng)
            mass = float(np.clip(mass, _WORTH_CHARTING, _SURELY_THERE))
        masses.append(mass)
        mixtures.append(mixture)
    evenly = 0.3 if kin else 0.5
    even = evenly / (len(mixtures) + len(rest.weights) / 3)
    shares = even + (1 - evenly) * softmax(masses)
    parts = *zip(shares, mixtures, strict=True), (even * len(rest.weights) / 3, rest)
    return heaviest(blend(*parts), MAX_GUESSED, 0)
