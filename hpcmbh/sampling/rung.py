"""One temperature of a ladder: a chain, with the proposals that it has learned."""

from collections.abc import Mapping, Sequence
from typing import Any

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

Lessons = dict[str, dict[str, np.ndarray]]
"""For each group, by its index as text: two mixtures' arrays, ``fisher`` and ``history``."""

_WEIGHTS = {
    Move.INDEPENDENT: 0.45,
    Move.LOCAL: 0.25,
    Move.DIFFERENTIAL: 0.12,
    Move.FISHER: 0.08,
    Move.SYMMETRY: 0.06,
    Move.PRIOR: 0.02,
}
# Where the guesses know the peaks better than a burn-in can, leaps do more than steps.
_CHARTED_WEIGHTS = _WEIGHTS | {Move.INDEPENDENT: 1.2, Move.DIFFERENTIAL: 0.05, Move.PRIOR: 0.05}
_FRESH_COMPONENTS, _KEPT, _FITTED_COMPONENTS = 10, 16, 24
MAX_GUESSED = MAX_COMPONENTS - _FITTED_COMPONENTS
_FITTED_POINTS = 800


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


def _mixture(lesson: Mapping[str, np.ndarray], prefix: str = "") -> Mixture:
    return Mixture(*(lesson[prefix + name] for name in Mixture._fields))


def first_lessons(target: Target, guessed: Sequence[Mixture], beta: float) -> Lessons:
    """Return what a chain knows before it has run: each group's mixture on its guesses."""
    lessons = {}
    for index, (group, mixture) in enumerate(zip(target.groups, guessed, strict=True)):
        mixture = mixture._replace(covariances=mixture.covariances / beta)
        fisher = np.diag(group.widths**2 / 100)
        if len(mixture.weights):
            fisher = mixture.covariances[np.argmax(mixture.weights)]
        lessons[str(index)] = {
            **{f"guessed_{name}": array for name, array in mixture._asdict().items()},
            **heaviest(mixture, 0)._asdict(),
            "fisher": fisher,
            "history": np.zeros((0, group.dimension)),
        }
    return lessons


def _lesson(
    target: Target,
    index: int,
    before: dict[str, np.ndarray],
    visited: np.ndarray,
    beta: float,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Improve one group's proposals from the sources that a chain has visited."""
    if len(visited) < 4 * _FRESH_COMPONENTS:
        return before
    group, visited = target.groups[index], rng.permutation(visited)[:_FITTED_POINTS]
    fresh = around(group, visited[:_FRESH_COMPONENTS], beta)
    known = heaviest(blend((1, _mixture(before)), (0.1, _mixture(before, "guessed_"))), _KEPT)
    start = blend((0.6 / max(known.weights.sum(), 0.6), known), (0.35, fresh))
    start = blend((min(1, 0.95 / start.weights.sum()), start))
    return before | {
        **heaviest(fitted(target, index, start, visited), _FITTED_COMPONENTS)._asdict(),
        "fisher": fresh.covariances[np.argmax(visited[:_FRESH_COMPONENTS, POWER])],
        "history": visited[:HISTORY_SIZE, POSITION : POSITION + group.dimension],
    }


def learn(
    target: Target, lessons: Lessons, states: np.ndarray, beta: float, rng: np.random.Generator
) -> Lessons:
    """Improve every group's proposals from a chain's states."""
    _, sources = sources_of(states)
    beta /= float(np.mean(states[:, SIGMA] ** 2))
    return {
        name: _lesson(target, index, before, sources[sources[:, GROUP] == index], beta, rng)
        for index, (name, before) in enumerate(lessons.items())
    }


def taught_chain(target: Target, lessons: Lessons) -> Chain:
    """Return a chain with no sources yet, whose moves use these lessons."""
    chain = Chain(target)
    for index, (group, record) in enumerate(zip(target.groups, chain.proposals, strict=True)):
        lesson = lessons[str(index)]
        learned, guessed = _mixture(lesson), _mixture(lesson, "guessed_")
        # The guesses stay, so that a peak which the burn-in missed can still be reached.
        charted = group.count[0] < group.count[1] or len(guessed.weights) > _FITTED_COMPONENTS
        share = 0.6 if charted or not len(learned.weights) else 0.12
        set_mixture(record, blend((0.98 - share, learned), (share, guessed)))
        set_history(record, lesson["history"])
        set_covariance(record, lesson["fisher"])
        set_weights(record, _CHARTED_WEIGHTS if charted else _WEIGHTS)
    return chain


def trimmed(states: np.ndarray) -> np.ndarray:
    """Drop the columns of slots that no state uses."""
    return states[:, : SOURCES + SOURCE_SIZE * int(states[:, COUNT].max())]


class Rung:
    """A chain that stays at one temperature for a round, while states come and go."""

    def __init__(
        self, target: Target, beta: float, lessons: Lessons, rng: np.random.Generator
    ) -> None:
        self._beta, self._lessons, self._rng = beta, lessons, rng
        self._chain = taught_chain(target, lessons)
        self._visited: list[np.ndarray] = []

    def advance(self, state: np.ndarray, sweeps: int, thinning: int) -> tuple[np.ndarray, float]:
        """Run on from a state, keeping one in ``thinning``. Return the last, and its energy."""
        self._chain.state[:] = state
        states = self._chain.advance(self._beta, sweeps, self._rng)
        self._visited.append(states[thinning - 1 :: thinning].copy())
        return states[-1], float(self._chain.target.noise.energy(states[-1]))

    def finish(self, learning: bool) -> dict[str, Any]:
        """End the round: return the tallies, the cold rung's draws, and what was learned."""
        target, states = self._chain.target, np.concatenate(self._visited)
        report: dict[str, Any] = {"tallies": self._chain.tallies}
        if self._beta == 1:
            report["draws"] = trimmed(states)
        if learning:
            settled = states[len(states) // 4 :]
            report["energies"] = target.noise.energy(settled)
            report["lessons"] = learn(target, self._lessons, settled, self._beta, self._rng)
        return report
