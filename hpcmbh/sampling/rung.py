"""One temperature of a ladder: a chain, with the proposals that it has adapted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcmbh.sampling.chain import Chain
from hpcmbh.sampling.mixture import MAX_COMPONENTS, Mixture
from hpcmbh.sampling.moves import (
    HISTORY_SIZE,
    Move,
    set_covariance,
    set_history,
    set_mixture,
    set_weights,
)
from hpcmbh.sampling.target import (
    COUNT,
    GROUP,
    POSITION,
    POWER,
    SIGMA,
    SOURCE_SIZE,
    SOURCES,
    Group,
    Target,
    sources_of,
)

_WEIGHTS = {
    Move.INDEPENDENT: 0.45,
    Move.LOCAL: 0.45,
    Move.DIFFERENTIAL: 0.12,
    Move.FISHER: 0.08,
    Move.SYMMETRY: 0.12,
    Move.PRIOR: 0.02,
}
# Where the guesses know the peaks better than a burn-in can, leaps do more than steps.
_LEAPING_WEIGHTS = _WEIGHTS | {Move.INDEPENDENT: 1.2, Move.DIFFERENTIAL: 0.05, Move.PRIOR: 0.05}
_FRESH_COMPONENTS, _KEPT, _FITTED_COMPONENTS = 10, 16, 24
MAX_GUESSED = MAX_COMPONENTS - _FITTED_COMPONENTS
_FITTED_POINTS = 800


class Proposals(NamedTuple):
    """One group's adapted proposals.

    ``guessed`` is the mixture that it began with, and ``learned`` the one fitted to its burn-in.
    ``covariance`` shapes its Gaussian steps, and differences within its ``history`` are steps too.
    """

    guessed: Mixture
    learned: Mixture
    covariance: np.ndarray
    history: np.ndarray


class Report(NamedTuple):
    """A rung's round: its ``tallies``, its ``draws`` if it is cold, and what it has adapted."""

    tallies: np.ndarray
    draws: np.ndarray
    energies: np.ndarray
    proposals: list[Proposals]


def around(group: Group, sources: np.ndarray, beta: float) -> Mixture:
    """Return equal components on these sources, each as wide as its Fisher matrix says."""
    dimension = group.dimension
    curvatures = np.reshape([group.curvature(row) for row in sources], (-1, dimension, dimension))
    weights = np.full(len(sources), 1 / max(len(sources), 1))
    means = sources[:, POSITION : POSITION + dimension]
    return Mixture(weights, means, group.covariance(curvatures, beta))


def blend(*parts: tuple[float, Mixture]) -> Mixture:
    """Join mixtures, each with its weights times a share."""
    scaled = [part._replace(weights=share * part.weights) for share, part in parts]
    return Mixture(*(np.concatenate(arrays) for arrays in zip(*scaled, strict=True)))


def fitted(target: Target, index: int, start: Mixture, sources: np.ndarray) -> Mixture:
    """Fit a mixture, beside the prior, to some sources of one group."""
    group, (prior, _) = target.groups[index], Chain(target).densities(index, sources)
    return start.fitted(sources[:, POSITION : POSITION + group.dimension], prior, group.periods)


def heaviest(mixture: Mixture, count: int, least: float = 0.004) -> Mixture:
    """Return at most ``count`` components, none with less than the ``least`` weight."""
    kept = np.argsort(-mixture.weights, kind="stable")[:count]
    return Mixture(*(array[kept[mixture.weights[kept] > least]] for array in mixture))


def first_proposals(target: Target, guessed: Sequence[Mixture], beta: float) -> list[Proposals]:
    """Return what a chain knows before it has run: each group's mixture on its peaks."""
    proposals = []
    for group, mixture in zip(target.groups, guessed, strict=True):
        mixture = mixture._replace(covariances=mixture.covariances / beta)
        covariance = np.diag(group.widths**2 / 100)
        if len(mixture.weights):
            covariance = mixture.covariances[np.argmax(mixture.weights)]
        history = np.zeros((0, group.dimension))
        proposals.append(Proposals(mixture, heaviest(mixture, 0), covariance, history))
    return proposals


def _adapted(
    target: Target,
    index: int,
    before: Proposals,
    visited: np.ndarray,
    beta: float,
    rng: np.random.Generator,
) -> Proposals:
    """Improve one group's proposals from the sources that a chain has visited."""
    if len(visited) < 4 * _FRESH_COMPONENTS:
        return before
    group, visited = target.groups[index], rng.permutation(visited)[:_FITTED_POINTS]
    fresh = around(group, visited[:_FRESH_COMPONENTS], beta)
    known = heaviest(blend((1, before.learned), (0.1, before.guessed)), _KEPT)
    start = blend((0.6 / max(known.weights.sum(), 0.6), known), (0.35, fresh))
    start = blend((min(1, 0.95 / start.weights.sum()), start))
    return Proposals(
        before.guessed,
        heaviest(fitted(target, index, start, visited), _FITTED_COMPONENTS),
        fresh.covariances[np.argmax(visited[:_FRESH_COMPONENTS, POWER])],
        visited[:HISTORY_SIZE, POSITION : POSITION + group.dimension],
    )


def chain_with(target: Target, proposals: Sequence[Proposals]) -> Chain:
    """Return a chain with no sources yet, whose moves use these proposals."""
    chain = Chain(target)
    for group, record, own in zip(target.groups, chain.proposals, proposals, strict=True):
        # The guesses stay, so that a peak which the burn-in missed can still be reached.
        leaping = group.count[0] < group.count[1] or len(own.guessed.weights) > _FITTED_COMPONENTS
        share = 0.6 if leaping or not len(own.learned.weights) else 0.12
        set_mixture(record, blend((0.98 - share, own.learned), (share, own.guessed)))
        set_history(record, own.history)
        set_covariance(record, own.covariance)
        set_weights(record, _LEAPING_WEIGHTS if leaping else _WEIGHTS)
    return chain


def trimmed(states: np.ndarray) -> np.ndarray:
    """Drop the columns of slots that no state uses."""
    return states[:, : SOURCES + SOURCE_SIZE * int(states[:, COUNT].max())]


class Rung:
    """A chain that stays at one temperature for a round, while states come and go."""

    def __init__(
        self, target: Target, beta: float, proposals: Sequence[Proposals], rng: np.random.Generator
    ) -> None:
        self._beta, self._proposals, self._rng = beta, proposals, rng
        self._chain = chain_with(target, proposals)
        self._visited: list[np.ndarray] = []

    def advance(self, state: np.ndarray, sweeps: int, thinning: int) -> tuple[np.ndarray, float]:
        """Run on from a state, keeping one in ``thinning``. Return the last, and its energy."""
        self._chain.state[:] = state
        states = self._chain.advance(self._beta, sweeps, self._rng)
        self._visited.append(states[thinning - 1 :: thinning].copy())
        return states[-1], float(self._chain.target.noise.energy(states[-1]))

    def finish(self, adapting: bool) -> Report:
        """End the round. If ``adapting``, fit the proposals to all but its first quarter."""
        target, states = self._chain.target, np.concatenate(self._visited)
        draws = trimmed(states) if self._beta == 1 else states[:0]
        if not adapting:
            return Report(self._chain.tallies, draws, np.zeros(0), [])
        settled = states[len(states) // 4 :]
        sources, beta = sources_of(settled)[1], self._beta / np.mean(settled[:, SIGMA] ** 2)
        proposals = [
            _adapted(target, index, own, sources[sources[:, GROUP] == index], beta, self._rng)
            for index, own in enumerate(self._proposals)
        ]
        return Report(self._chain.tallies, draws, target.noise.energy(settled), proposals)
