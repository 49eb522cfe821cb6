"""One temperature of a ladder: a chain, with the proposals that it has learned."""

from typing import Any

import numpy as np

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
_FRESH_COMPONENTS = 12
_MAX_GUESSES = 20
_FITTED_POINTS = 800


@jit
def _prior_densities(f: Functions, index: int, sources: np.ndarray) -> np.ndarray:
    out = np.empty(len(sources))
    for row in range(len(sources)):
        position = pointer(sources, SOURCE_SIZE * row + POSITION)
        out[row] = np.exp(call_log_prior(f.log_prior, f.context, index, position))
    return out


def _around(group: Group, sources: np.ndarray, beta: float) -> Mixture:
    """Return equal components on these sources, each as wide as its Fisher matrix says."""
    dimension = group.dimension
    covariances = np.array([group.covariance(source, beta) for source in sources])
    return Mixture(
        np.full(len(sources), 1 / max(len(sources), 1)),
        sources[:, POSITION : POSITION + dimension],
        covariances.reshape(-1, dimension, dimension),
    )


def _blend(*parts: tuple[float, Mixture]) -> Mixture:
    scaled = [part._replace(weights=share * part.weights) for share, part in parts]
    return Mixture(*(np.concatenate(arrays) for arrays in zip(*scaled, strict=True)))


def _lesson(
    target: Target,
    index: int,
    visited: np.ndarray,
    beta: float,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Learn one group's proposals from the sources that a chain has visited, if any."""
    group = target.groups[index]
    guessed = _around(group, group.guesses[:_MAX_GUESSES], beta)
    visited = rng.permutation(visited)[:_FITTED_POINTS]
    positions = visited[:, POSITION : POSITION + group.dimension]
    if len(visited) < 4 * _FRESH_COMPONENTS:
        mixture = _blend((0.6, guessed))
    else:
        start = _blend(
            (0.3, guessed), (0.6, _around(group, visited[:_FRESH_COMPONENTS], beta))
        )
        prior = _prior_densities(target.functions, index, visited)
        fitted = start.fitted(positions, prior, group.periods)
        heaviest = np.argsort(-fitted.weights)[: MAX_COMPONENTS - _MAX_GUESSES]
        heaviest = heaviest[fitted.weights[heaviest] > 0.004]
        # The guesses stay, so that a mode which the burn-in missed can still be reached.
        share = 0.9 if group.count[0] == group.count[1] else 0.7
        fitted = Mixture(*(array[heaviest] for array in fitted))
        mixture = _blend((share, fitted), (0.08, guessed))
    known = np.concatenate([visited[:_FRESH_COMPONENTS], group.guesses])
    fisher = np.diag(group.widths**2 / 100)
    if len(known):
        fisher = group.covariance(known[np.argmax(known[:, POWER])], beta)
    return {**mixture._asdict(), "fisher": fisher, "history": positions[:HISTORY_SIZE]}


def learn(
    target: Target, states: np.ndarray, beta: float, rng: np.random.Generator
) -> Lessons:
    """Learn every group's proposals from a chain's states. With no sources, from its guesses."""
    _, sources = sources_of(states)
    beta /= float(np.mean(states[:, SIGMA] ** 2))
    return {
        str(index): _lesson(
            target, index, sources[sources[:, GROUP] == index], beta, rng
        )
        for index in range(len(target.groups))
    }


def taught_chain(target: Target, lessons: Lessons) -> Chain:
    """Return a chain with no sources yet, whose moves use these lessons."""
    chain = Chain(target, target.state(np.zeros((0, SOURCE_SIZE))))
    for index, (group, record) in enumerate(
        zip(target.groups, chain.proposals, strict=True)
    ):
        lesson = lessons[str(index)]
        mixture = Mixture(*(lesson[name] for name in Mixture._fields))
        mixture.pack(record["mixture"], group.periods)
        record["prior_share"] = 1 - mixture.weights.sum()
        record["history_size"] = len(lesson["history"])
        record["history"][: len(lesson["history"]), : group.dimension] = lesson[
            "history"
        ]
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
        self._chain = taught_chain(
            target, lessons or learn(target, empty[None], beta, rng)
        )
        self._visited: list[np.ndarray] = []

    def advance(
        self, state: np.ndarray, sweeps: int, thinning: int
    ) -> tuple[np.ndarray, float]:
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
