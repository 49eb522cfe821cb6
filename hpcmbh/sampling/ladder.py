"""Parallel tempering: swaps between rungs, and temperatures that adapt during burn-in.

The rungs may be anywhere. `run_round` reaches them only through a ``call`` function, and every
random number comes from a named stream, so their placement cannot change the result.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import erfcinv

from hpcmbh.sampling.rung import Proposals, Report, Rung
from hpcmbh.sampling.target import Target
from hpcmbh.seeds import generator

SWEEPS_A_SWAP = 40
_SWAP_RATE = 0.3
_FIRST_SPACING, _WIDEST_SPACING = np.log(1.6), np.log(2.5)

Call = Callable[[str, list[tuple[Any, ...]]], list[Any]]
"""Calls one method of every rung, each with its own arguments."""


class Ladder(NamedTuple):
    """Each rung's temperature, state and proposals, cold first."""

    temperatures: np.ndarray
    states: np.ndarray
    proposals: list[list[Proposals]]


class Outcome(NamedTuple):
    """A round's end: the ``ladder``, which has proposals only if they were adapted, and its record.

    ``draws`` and ``tallies`` are the cold rung's, and ``steps`` counts all the rungs'.
    """

    ladder: Ladder
    draws: np.ndarray
    tallies: np.ndarray
    swap_rates: np.ndarray
    steps: int

    def advanced(self, before: Ladder) -> Ladder:
        """Return the whole ladder, given the one that the round began with."""
        return self.ladder._replace(proposals=self.ladder.proposals or before.proposals)


class Round(NamedTuple):
    """One ladder's orders for some sweeps, and all that it needs to carry them out.

    ``name`` names its random streams. Swaps come every ``interval`` sweeps. ``sweeps`` is a
    multiple of that, which is a multiple of ``thinning``, or the other way round.
    """

    seed: int
    name: str
    ladder: Ladder
    sweeps: int
    thinning: int
    adapting: bool
    interval: int = SWEEPS_A_SWAP

    def sweeps_of(self, index: int) -> int:
        """Return how many sweeps a rung takes between swaps.

        The fitted proposals leap between the known peaks, so the hot rungs need only look for
        others. Four rungs then cost 1.4 times one.
        """
        return -(-self.interval // (1 + 4 * index))

    def rung(self, target: Target, index: int) -> Rung:
        """Build one of the rungs."""
        rng, ladder = generator(self.seed, f"{self.name}/rung-{index}"), self.ladder
        return Rung(target, 1 / ladder.temperatures[index], ladder.proposals[index], rng)


def first_temperatures(rungs: int) -> np.ndarray:
    """Return the ladder that burn-in starts from."""
    return np.asarray(np.exp(_FIRST_SPACING * np.arange(rungs)))


def swap(
    temperatures: np.ndarray, energies: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Try each neighbouring pair, hottest first. Return the states' new order, and who swapped."""
    order, swapped = np.arange(len(energies)), np.zeros(len(energies) - 1, bool)
    for cold in reversed(range(len(swapped))):
        gap = 1 / temperatures[cold] - 1 / temperatures[cold + 1]
        rise = energies[order[cold + 1]] - energies[order[cold]]
        swapped[cold] = gap * rise > -rng.standard_exponential()
        if swapped[cold]:
            order[[cold, cold + 1]] = order[[cold + 1, cold]]
    return order, swapped


def adapted(temperatures: np.ndarray, energies: Sequence[np.ndarray]) -> np.ndarray:
    """Respace the ladder towards one swap rate, which each rung's energies predict."""
    spacings = np.diff(np.log(temperatures))
    for cold in range(len(spacings)):
        gap = 1 / temperatures[cold] - 1 / temperatures[cold + 1]
        rises = np.resize(energies[cold + 1], len(energies[cold])) - energies[cold][::-1]
        rate = np.clip(np.mean(np.exp(np.minimum(gap * rises, 0))), 1e-3, 0.999)
        # For Gaussian energies the rate is erfc of something proportional to the spacing.
        spacings[cold] *= np.clip(erfcinv(_SWAP_RATE) / erfcinv(rate), 0.5, 2)
    return np.asarray(np.exp(np.cumsum([0.0, *np.minimum(spacings, _WIDEST_SPACING)])))


def run_round(rounds: Sequence[Round], call: Call) -> list[Outcome]:
    """Run ladders of equally many rungs and sweeps side by side."""
    height, interval = len(rounds[0].ladder.temperatures), rounds[0].interval
    blocks = rounds[0].sweeps // interval
    states = [list(orders.ladder.states) for orders in rounds]
    streams = [generator(orders.seed, f"{orders.name}/swaps") for orders in rounds]
    swaps = np.zeros((len(rounds), height - 1))
    for block in range(1, blocks + 1):
        arguments = []
        for orders, ladder in zip(rounds, states, strict=True):
            due = block * interval % orders.thinning == 0
            for rung, state in enumerate(ladder):
                sweeps = orders.sweeps_of(rung)
                thinning = min(orders.thinning, sweeps) if due else sweeps + 1
                arguments.append((state, sweeps, thinning))
        ends = call("advance", arguments)
        for i, orders in enumerate(rounds):
            reached, energies = zip(*ends[i * height : (i + 1) * height], strict=True)
            order, swapped = swap(orders.ladder.temperatures, np.array(energies), streams[i])
            states[i] = [reached[rung] for rung in order]
            swaps[i] += swapped
    reports = call("finish", [(orders.adapting,) for orders in rounds for _ in range(height)])
    return [
        _outcome(orders, reports[i * height : (i + 1) * height], states[i], swaps[i] / blocks)
        for i, orders in enumerate(rounds)
    ]


def _outcome(
    orders: Round, reports: list[Report], states: list[np.ndarray], swap_rates: np.ndarray
) -> Outcome:
    temperatures, proposals = orders.ladder.temperatures, []
    if orders.adapting:
        temperatures = adapted(temperatures, [report.energies for report in reports])
        proposals = [report.proposals for report in reports]
    steps, cold = sum(int(report.tallies[:, 0].sum()) for report in reports), reports[0]
    ladder = Ladder(temperatures, np.array(states), proposals)
    return Outcome(ladder, cold.draws, cold.tallies, swap_rates, steps)


def run_here(target: Target, orders: Round) -> Outcome:
    """Run one ladder's round with all its rungs in this process."""
    rungs = [orders.rung(target, index) for index in range(len(orders.ladder.temperatures))]

    def call(method: str, arguments: list[tuple[Any, ...]]) -> list[Any]:
        return [getattr(rung, method)(*own) for rung, own in zip(rungs, arguments, strict=True)]

    return run_round([orders], call)[0]
