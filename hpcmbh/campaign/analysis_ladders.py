"""Run one block's ladders round by round: burn-in while they learn, then frozen sampling.

Each round is a remembered task whose result holds the ladder's whole state, and what a round does
never depends on the job's targets. So a run resumes, and extends, by replaying its rounds.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hpcmbh.campaign.analysis_tasks import run_all
from hpcmbh.campaign.runner import Runner
from hpcmbh.digest import digest
from hpcmbh.inference.blocks import Block, block_model, build_nodes
from hpcmbh.inference.catalogue import assess, stacked
from hpcmbh.inference.observation import Observation
from hpcmbh.inference.starting import cover, first_ladder, list_peaks, scout
from hpcmbh.sampling.evidence import log_evidence
from hpcmbh.sampling.ladder import SWEEPS_A_SWAP, Round, run_here, run_round
from hpcmbh.sampling.moves import Move
from hpcmbh.sampling.rung import Lessons, Rung
from hpcmbh.seeds import generator

# Burn-in rounds, in swaps. It ends as soon as the ladders agree and mix well.
_BURN_IN = (4, 10, 20, 40, 80, 160)
_AGREEMENT, _GOOD_MIXING = 1.03, 0.12
_BURN_IN_DRAWS = 800
_THINNINGS = (1, 2, 4, 8, 20, 40, 80, 160)
_FIRST_DRAWS, _MOST_SWEEPS = 320, 6400
_MOST_CHECKED_DRAWS = 400
# With more, the master's time on each swap outweighs what splitting the ladders gains.
_MOST_SWAPPING_WORKERS = 24


def ladder_round(
    observation: Observation, block: Block, nodes: Mapping[str, Any], orders: Round
) -> dict[str, Any]:
    """Run one ladder's round on one worker."""
    return run_here(block_model(observation, block, nodes), orders)


def resident_rung(
    observation: Observation, block: Block, nodes: Mapping[str, Any], orders: Round, index: int
) -> Rung:
    """Make one rung of a ladder that is split between workers."""
    return orders.rung(block_model(observation, block, nodes), index)


def evidence(
    observation: Observation,
    block: Block,
    nodes: Mapping[str, Any],
    lessons: Lessons,
    draws: np.ndarray,
) -> dict[str, Any]:
    """Estimate a block's evidence from one ladder."""
    rng = generator(observation.job.seed, f"evidence/{digest(draws)}")
    return {"log": log_evidence(block_model(observation, block, nodes), lessons, draws, rng)}


class Ladders:
    """A block's independent ladders, as the master knows them. ``outcomes`` are the latest."""

    def __init__(self, observation: Observation, block: Block, nodes: Mapping[str, Any]) -> None:
        self.block, self.nodes, self._job = block, nodes, observation.job
        self._name, self._rounds = f"sample/{digest(block)}", 0
        self.outcomes: list[dict[str, Any]] = []
        self.learning, self._thinning = True, 1
        self.lessons: list[list[Lessons]] = []
        self._draws: list[list[np.ndarray]] = []
        self.steps = 0
        self.tallies: Any = 0
        self.swap_rates: list[np.ndarray] = []

    @property
    def length(self) -> int:
        """How many draws each ladder has."""
        return sum(map(len, self._draws[0]))

    def draws(self, each: int) -> np.ndarray:
        """Return at most ``each`` evenly spaced draws from each ladder in turn."""
        picks = np.linspace(0, self.length - 1, min(each, self.length)).round().astype(int)
        return stacked([stacked(parts)[picks] for parts in self._draws])

    def carry_on_from(self, other: "Ladders") -> None:
        """Skip burn-in by taking over the frozen ladders of the same block with coarser nodes."""
        self.outcomes, self.lessons, self.steps = other.outcomes, other.lessons, other.steps
        self.learning, self._thinning = False, other._thinning
        self._draws = [[] for _ in self.outcomes]

    def orders(self) -> dict[str, Round]:
        """Return each ladder's next round, by its key."""
        interval = SWEEPS_A_SWAP
        if self.learning:
            sweeps = _BURN_IN[self._rounds] * SWEEPS_A_SWAP
            thinning = next(t for t in _THINNINGS if sweeps <= t * _BURN_IN_DRAWS)
        else:
            thinning, longest = self._thinning, _MOST_SWEEPS // max(len(self.block.members), 1)
            sweeps = min(max(_FIRST_DRAWS, self.length // 2) * thinning, longest)
            if thinning <= 2 and not self.block.free:
                # These sweeps are quick and mix well unaided; each swap makes split rungs wait.
                interval *= 4
            sweeps -= sweeps % -max(thinning, interval)
        # Charted sources, free or anchored, leap between their peaks with little help from heat.
        brief_heat = all(len(own["seeds"]) for own in self.nodes["patches"].values())
        orders, pace = {}, (sweeps, thinning, self.learning, interval, brief_heat)
        for ladder, (last, lessons) in enumerate(zip(self.outcomes, self.lessons, strict=True)):
            name = f"{self._name}/round-{self._rounds}/ladder-{ladder}"
            stream = f"{list(self.block.members)}/{self.block.fineness}/{self._rounds}/{ladder}"
            temperatures, states = last["temperatures"], last["states"]
            orders[name] = Round(self._job.seed, stream, temperatures, states, lessons, *pace)
        return orders

    def absorb(self, outcomes: list[dict[str, Any]]) -> None:
        """Take in a round's outcomes. During burn-in, only its draws are kept."""
        self.outcomes, self._rounds = outcomes, self._rounds + 1
        self.steps += sum(outcome["steps"] for outcome in outcomes)
        if self.learning:
            self._draws = [[outcome["draws"][len(outcome["draws"]) // 4 :]] for outcome in outcomes]
            self.lessons = [list(outcome["lessons"].values()) for outcome in outcomes]
            return
        for parts, outcome in zip(self._draws, outcomes, strict=True):
            parts.append(outcome["draws"])
        self.tallies += sum(outcome["tallies"] for outcome in outcomes)
        self.swap_rates.append(np.array([outcome["swap_rates"] for outcome in outcomes]))

    def consider_freezing(self, verdict: Mapping[str, Any]) -> None:
        """End burn-in if it has done its work, or had its time. Then thin by the mixing seen."""
        sweeps = 0.75 * _BURN_IN[self._rounds - 1] * SWEEPS_A_SWAP
        mixing = verdict["ess"] / (sweeps * len(self.outcomes))
        good = verdict["r_hat"] < _AGREEMENT and mixing * 2 ** (self._rounds - 2) > _GOOD_MIXING
        # Two rounds visit too little of a loud source's tails, where chains would later stick.
        if (good and self._rounds > 2 * bool(self.block.members)) or self._rounds == len(_BURN_IN):
            self.learning, self._draws = False, [[] for _ in self._draws]
            self._thinning = max(t for t in _THINNINGS if t == 1 or t * mixing < 0.6)


def _split_round(runner: Runner, ladders: Ladders) -> list[dict[str, Any]]:
    """Run a block's round with its rungs spread over the workers, and the swaps made here."""
    orders = ladders.orders()

    @functools.cache
    def outcomes() -> dict[str, Any]:
        rungs = [
            (ladders.block, ladders.nodes, own, index)
            for own in orders.values()
            for index in range(len(own.temperatures))
        ]
        with runner.residents(resident_rung, rungs) as residents:
            return dict(zip(orders, run_round(list(orders.values()), residents.call), strict=True))

    return [
        runner.remember(key, functools.partial(lambda own: outcomes()[own], key)) for key in orders
    ]


def advance(runner: Runner, active: Sequence[Ladders], label: str) -> None:
    """Run one round of some blocks: whole ladders on workers, unless workers outnumber them."""
    tasks = [
        {key: (ladders.block, ladders.nodes, own) for key, own in ladders.orders().items()}
        for ladders in active
    ]
    if len(active) == 1 and len(tasks[0]) < runner.workers:
        rungs = len(tasks[0]) * len(active[0].lessons[0])
        if min(runner.workers, rungs) <= _MOST_SWAPPING_WORKERS:
            active[0].absorb(_split_round(runner, active[0]))
            return
    everything = {key: task for own in tasks for key, task in own.items()}
    results = runner.map(ladder_round, everything, label=label)
    for ladders, own in zip(active, tasks, strict=True):
        ladders.absorb([results[key] for key in own])


def assess_all(
    runner: Runner, active: Sequence[Ladders], draws: Sequence[np.ndarray]
) -> list[dict[str, Any]]:
    """Label and judge some blocks' draws."""
    tasks = [(own.block, own.nodes, table) for own, table in zip(active, draws, strict=True)]
    return run_all(runner, assess, "checking convergence", tasks)


def start(observation: Observation, runner: Runner, blocks: Sequence[Block]) -> list[Ladders]:
    """Build the blocks' nodes."""
    nodes = run_all(runner, build_nodes, "building nodes", [(block,) for block in blocks])
    return [Ladders(observation, *pair) for pair in zip(blocks, nodes, strict=True)]


def _place(runner: Runner, fresh: Sequence[Ladders], count: int) -> None:
    """Scout each peak of some blocks on any worker, and give them ``count`` first ladders each."""
    groups = [(own.block, own.nodes, i) for own in fresh for i in range(len(own.block.kinds))]
    listed = [result["rows"] for result in run_all(runner, list_peaks, "listing peaks", groups)]
    pairs = list(zip(groups, listed, strict=True))
    peaks = [(block.without_guesses, *rest, row) for (block, *rest), rows in pairs for row in rows]
    scouted = iter(run_all(runner, scout, "scouting", peaks))
    covers = [(*group, [next(scouted) for _ in rows]) for group, rows in pairs]
    mixtures = iter(run_all(runner, cover, "fitting proposals", covers))
    guessed = [[next(mixtures) for _ in own.block.kinds] for own in fresh]
    tasks = [
        (own.block, own.nodes, known, ladder)
        for own, known in zip(fresh, guessed, strict=True)
        for ladder in range(count)
    ]
    starts = iter(run_all(runner, first_ladder, "starting ladders", tasks))
    for ladders in fresh:
        ladders.outcomes = [next(starts) for _ in range(count)]
        ladders.lessons = [list(outcome["lessons"].values()) for outcome in ladders.outcomes]


def burn_in(
    observation: Observation,
    runner: Runner,
    everything: Sequence[Ladders],
    surprised: Callable[[list[dict[str, Any]]], bool],
) -> bool:
    """Adapt new ladders until frozen. Return False at once if the blocks have to change."""
    fresh = [ladders for ladders in everything if not ladders.outcomes]
    _place(runner, fresh, observation.job.sample.ladders)
    advance(runner, fresh, "burn-in")
    while active := [ladders for ladders in everything if ladders.learning]:
        advance(runner, active, "burn-in")
        verdicts = assess_all(runner, active, [own.draws(_MOST_CHECKED_DRAWS) for own in active])
        for ladders, verdict in zip(active, verdicts, strict=True):
            ladders.consider_freezing(verdict)
        if surprised([verdict for verdict in verdicts if verdict["loud"] or verdict["strays"]]):
            return False
    return True


def tempering(everything: Sequence[Ladders]) -> dict[str, Any]:
    """Return each ladder's temperatures and swap rates, block after block, and the acceptance."""
    tallies = np.sum([ladders.tallies for ladders in everything], axis=0)
    outcomes = [outcome for ladders in everything for outcome in ladders.outcomes]
    return {
        "temperatures": np.array([outcome["temperatures"] for outcome in outcomes]),
        "swap_rates": np.vstack([np.mean(ladders.swap_rates, axis=0) for ladders in everything]),
        "acceptance": {
            move.name.lower(): tallies[move, 1] / tallies[move, 0]
            for move in Move
            if tallies[move, 0]
        },
    }
