"""Parallel tempering: swaps between rungs, and temperatures that adapt during burn-in.

The rungs may be anywhere. `run_round` reaches them only through a ``call`` function, and every
random number comes from a named stream, so their placement cannot change the result.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import erfcinv

from hpcmbh.sampling.rung import Lessons, Rung
from hpcmbh.sampling.target import Target
from hpcmbh.seeds import generator

SWEEPS_A_SWAP = 40
_SWAP_RATE = 0.3
_FIRST_SPACING, _WIDEST_SPACING = np.log(1.6), np.log(2.5)

Call = Callable[[str, list[tuple[Any, ...]]], list[Any]]
"""Calls one method of every rung, each with its own arguments."""


class Round(NamedTuple):
    """One ladder's orders for a stretch of sweeps, and all that it needs to carry them out.

    ``name`` names its random streams. ``states`` and ``lessons`` have one entry a rung, cold
    first. Swaps come every ``interval`` sweeps. ``sweeps`` is a multiple of that, which is a
    multiple of ``thinning``, or the other way round. With ``brief_heat``, the hot rungs take only
    a share of the sweeps.
    """

    seed: int
    name: str
    temperatures: np.ndarray
    states: np.ndarray
    lessons: Sequence[Lessons]
    sweeps: int
    thinning: int
    learning: bool
    interval: int = SWEEPS_A_SWAP
    brief_heat: bool = False

    def sweeps_of(self, index: int) -> int:
        """Return how many sweeps one of the rungs takes between swaps."""
        return -(-self.interval // (1 + 4 * index)) if self.brief_heat else self.interval

    def rung(self, target: Target, index: int) -> Rung:
        """Build one of the rungs."""
        rng = generator(self.seed, f"{self.name}/rung-{index}")
        return Rung(target, 1 / self.temperatures[index], self.lessons[index], rng)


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


def run_round(rounds: Sequence[Round], call: Call) -> list[dict[str, Any]]:
    """Run ladders of equally many rungs and sweeps side by side. Return each one's outcome.

    An outcome holds the next ``states`` and ``temperatures``, the cold rung's ``draws`` and
    ``tallies``, the ``swap_rates``, all rungs' ``steps`` and, after learning, their ``lessons``.
    """
    height, interval = len(rounds[0].temperatures), rounds[0].interval
    blocks = rounds[0].sweeps // interval
    states = [list(orders.states) for orders in rounds]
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
            order, swapped = swap(orders.temperatures, np.array(energies), streams[i])
            states[i] = [reached[rung] for rung in order]
            swaps[i] += swapped
    reports = call("finish", [(orders.learning,) for orders in rounds for _ in range(height)])
    return [
        _outcome(orders, reports[i * height : (i + 1) * height])
        | {"states": np.array(states[i]), "swap_rates": swaps[i] / blocks}
        for i, orders in enumerate(rounds)
    ]


def _outcome(orders: Round, reports: list[dict[str, Any]]) -> dict[str, Any]:
    outcome = {
        "draws": reports[0]["draws"],
        "tallies": reports[0]["tallies"],
        "steps": sum(int(report["tallies"][:, 0].sum()) for report in reports),
        "temperatures": orders.temperatures,
    }
    if orders.learning:
        energies = [report["energies"] for report in reports]
        outcome["temperatures"] = adapted(orders.temperatures, energies)
        outcome["lessons"] = {str(i): report["lessons"] for i, report in enumerate(reports)}
    return outcome


def run_here(target: Target, orders: Round) -> dict[str, Any]:
    """Run one ladder's round with all its rungs in this process."""
    rungs = [orders.rung(target, index) for index in range(len(orders.temperatures))]

    def call(method: str, arguments: list[tuple[Any, ...]]) -> list[Any]:
        return [getattr(rung, method)(*own) for rung, own in zip(rungs, arguments, strict=True)]

    return run_round([orders], call)[0]
