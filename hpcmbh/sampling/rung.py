"""One temperature of a ladder: a chain, with the proposals that it has learned."""

from typing import Any

import numpy as np
from scipy.special import softmax

from hpcmbh.compiled import jit, pointer
from hpcmbh.sampling.chain import Chain
from hpcmbh.sampling.mixture import MAX_COMPONENTS, Mixture
from hpcmbh.sampling.moves import HISTORY_SIZE, Move, set_covariance, set_weights
from hpcmbh.sampling.target import (
    COUNT,
    GROUP,
    POSITION,
    POWER,
    SIGMA,
    SOURCE_SIZE,
    SOURCES,
    Functions,
    Group,
    Target,
    call_log_prior,
    sources_of,
)

Lessons = dict[str, dict[str, np.ndarray]]
"""For each group, by its index as text: a mixture's three arrays, ``fisher`` and ``history``."""

_WEIGHTS = {
    Move.INDEPENDENT: 0.45,
    Move.LOCAL: 0.25,
    Move.DIFFERENTIAL: 0.12,
    Move.FISHER: 0.08,
    Move.SYMMETRY: 0.06,
    Move.PRIOR: 0.02,
}
_FRESH_COMPONENTS, _FITTED_COMPONENTS = 12, 24
MAX_GUESSES = MAX_COMPONENTS - _FITTED_COMPONENTS
_FITTED_POINTS = 800


@jit
def _prior_densities(f: Functions, index: int, sources: np.ndarray) -> np.ndarray:
    out = np.empty(len(sources))
    for row in range(len(sources)):
        position = pointer(sources, SOURCE_SIZE * row + POSITION)
        out[row] = np.exp(call_log_prior(f.log_prior, f.context, index, position))
    return out


def _around(group: Group, sources: np.ndarray, curvatures: np.ndarray, beta: float) -> Mixture:
    """Return equal components on these sources, each as wide as its Fisher matrix says."""
    weights = np.full(len(sources), 1 / max(len(sources), 1))
    means = sources[:, POSITION : POSITION + group.dimension]
    return Mixture(weights, means, group.covariance(curvatures, beta))


def _guessed(group: Group, beta: float) -> Mixture:
    """Return components on the guesses, with half the weight shared as Laplace's method says."""
    guesses = group.guesses[:MAX_GUESSES]
    mixture = _around(group, guesses, group.guess_curvatures[:MAX_GUESSES], beta)
    if not len(guesses):
        return mixture
    masses = softmax(beta * guesses[:, POWER] / 2 + np.linalg.slogdet(mixture.covariances)[1] / 2)
    return mixture._replace(weights=(mixture.weights + masses) / 2)


def _blend(*parts: tuple[float, Mixture]) -> Mixture:
    scaled = [part._replace(weights=share * part.weights) for share, part in parts]
    return Mixture(*(np.concatenate(arrays) for arrays in zip(*scaled, strict=True)))


def _heaviest(mixture: Mixture, count: int) -> Mixture:
    kept = np.argsort(-mixture.weights, kind="stable")[:count]
    return Mixture(*(array[kept[mixture.weights[kept] > 0.004]] for array in mixture))


def _lesson(
    target: Target,
    index: int,
    visited: np.ndarray,
    beta: float,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Learn one group's proposals from the sources that a chain has visited, if any."""
    group = target.groups[index]
    guessed, visited = _guessed(group, beta), rng.permutation(visited)[:_FITTED_POINTS]
    positions, examples = (
        visited[:, POSITION : POSITION + group.dimension],
        visited[:_FRESH_COMPONENTS],
    )
    fresh = _around(group, examples, group.curvatures(examples), beta)
    if len(visited) < 4 * _FRESH_COMPONENTS:
        mixture = _blend((0.6, guessed))
    else:
        start = _blend((0.3, _heaviest(guessed, _FRESH_COMPONENTS)), (0.6, fresh))
        prior = _prior_densities(target.functions, index, visited)
        fitted = _heaviest(start.fitted(positions, prior, group.periods), _FITTED_COMPONENTS)
        # The guesses stay, so that a mode which the burn-in missed can still be reached.
        share = 0.1 if len(group.guesses) <= 8 else 0.3
        mixture = _blend((0.98 - share, fitted), (share, guessed))
    powers = np.concatenate([examples[:, POWER], group.guesses[:MAX_GUESSES, POWER], [-1]])
    covariances = [*fresh.covariances, *guessed.covariances, np.diag(group.widths**2 / 100)]
    fisher = covariances[int(np.argmax(powers))]
    return {**mixture._asdict(), "fisher": fisher, "history": positions[:HISTORY_SIZE]}


def learn(target: Target, states: np.ndarray, beta: float, rng: np.random.Generator) -> Lessons:
    """Learn every group's proposals from a chain's states. With no sources, from its guesses."""
    _, sources = sources_of(states)
    beta /= float(np.mean(states[:, SIGMA] ** 2))
    return {
        str(index): _lesson(target, index, sources[sources[:, GROUP] == index], beta, rng)
        for index in range(len(target.groups))
    }


def taught_chain(target: Target, lessons: Lessons) -> Chain:
    """Return a chain with no sources yet, whose moves use these lessons."""
    chain = Chain(target, target.state(np.zeros((0, SOURCE_SIZE))))
    for index, (group, record) in enumerate(zip(target.groups, chain.proposals, strict=True)):
        lesson = lessons[str(index)]
        mixture = Mixture(*(lesson[name] for name in Mixture._fields))
        mixture.pack(record["mixture"], group.periods)
        record["prior_share"] = 1 - mixture.weights.sum()
        record["history_size"] = len(lesson["history"])
        record["history"][: len(lesson["history"]), : group.dimension] = lesson["history"]
        set_covariance(record, lesson["fisher"])
        set_weights(record, _WEIGHTS)
    return chain


def trimmed(states: np.ndarray) -> np.ndarray:
    """Drop the columns of slots that no state uses."""
    return states[:, : SOURCES + SOURCE_SIZE * int(states[:, COUNT].max())]


class Rung:
    """A chain that stays at one temperature for a round, while states come and go.

    With no ``lessons`` it starts from the groups' guesses.
    """

    def __init__(
        self, target: Target, beta: float, lessons: Lessons, rng: np.random.Generator
    ) -> None:
        self._beta, self._rng = beta, rng
        empty = target.state(np.zeros((0, SOURCE_SIZE)))
        self._chain = taught_chain(target, lessons or learn(target, empty[None], beta, rng))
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
            report["lessons"] = learn(target, settled, self._beta, self._rng)
        return report
