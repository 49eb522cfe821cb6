"""Run a block's ladders round by round: burn-in while they adapt, and then frozen sampling.

Each round is a stored task whose result holds the ladder's whole state, and what a round does
never depends on the job's targets. So a run resumes, and extends, by replaying its rounds.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hpcmbh.pipeline.assessment import Assessment, stacked
from hpcmbh.pipeline.blocks import Block, Roq, block_model, build_roqs
from hpcmbh.pipeline.observation import Observation
from hpcmbh.pipeline.proposals import first_ladders, list_peaks, pilot
from hpcmbh.pipeline.tasks import Task, Tasks
from hpcmbh.sampling.evidence import log_evidence
from hpcmbh.sampling.ladder import SWEEPS_A_SWAP, Ladder, Outcome, Round, run_here, run_round
from hpcmbh.sampling.moves import Move
from hpcmbh.sampling.rung import Proposals, Rung
from hpcmbh.seeds import generator

# The rounds of burn-in, in swaps. It ends as soon as the ladders agree to this R-hat and give so
# many effective samples a sweep, an aim that halves with each round.
_BURN_IN, _AGREEMENT, _GOOD_MIXING = (4, 10, 20, 40, 80, 160), 1.03, 0.12
_BURN_IN_DRAWS, _FIRST_DRAWS, _MOST_SWEEPS = 800, 320, 6400  # a round then takes seconds at most
_THINNINGS = (1, 2, 4, 8, 20, 40, 80, 160)  # each divides, or is a multiple of, SWEEPS_A_SWAP
# With more, the master's time on each swap outweighs what splitting the ladders gains.
_MOST_SWAPPING_WORKERS = 24


def ladder_round(
    observation: Observation, block: Block, roqs: Sequence[Roq], orders: Round
) -> Outcome:
    """Run one ladder's round on one worker."""
    return run_here(block_model(observation, block, roqs), orders)


def resident_rung(
    observation: Observation, block: Block, roqs: Sequence[Roq], orders: Round, index: int
) -> Rung:
    """Make one rung of a ladder that is split between workers."""
    return orders.rung(block_model(observation, block, roqs), index)


def evidence(
    observation: Observation,
    block: Block,
    roqs: Sequence[Roq],
    proposals: Sequence[Proposals],
    draws: np.ndarray,
    ladder: int,
) -> float:
    """Estimate ln of a block's evidence from one ladder."""
    rng = generator(observation.job.seed, f"evidence/{block.members}/{ladder}")
    return log_evidence(block_model(observation, block, roqs), proposals, draws, rng)


class Ladders:
    """A block's independent ``ladders`` as they now stand, and the ``outcomes`` of their rounds.

    Each round of burn-in is forgotten when the next begins.
    """

    def __init__(self, block: Block, roqs: list[Roq], ladders: list[Ladder]) -> None:
        self.block, self.roqs, self.ladders = block, roqs, ladders
        self.outcomes: list[list[Outcome]] = []
        self.adapting, self.rounds, self.steps, self._thinning = True, 0, 0, 1

    @property
    def length(self) -> int:
        """How many draws each ladder has."""
        return sum(len(outcomes[0].draws) for outcomes in self.outcomes)

    def draws(self, each: int) -> np.ndarray:
        """Return at most ``each`` evenly spaced draws from each ladder in turn."""
        picks = np.linspace(0, self.length - 1, min(each, self.length)).round().astype(int)
        by_ladder = zip(*self.outcomes, strict=True)
        return stacked([stacked([own.draws for own in rounds])[picks] for rounds in by_ladder])

    def orders(self, seed: int) -> list[Round]:
        """Return each ladder's next round."""
        interval, thinning = SWEEPS_A_SWAP, self._thinning
        if self.adapting:
            sweeps = _BURN_IN[self.rounds] * SWEEPS_A_SWAP
            thinning = next(t for t in _THINNINGS if sweeps <= t * _BURN_IN_DRAWS)
        else:
            longest = _MOST_SWEEPS // max(len(self.block.members), 1)
            sweeps = min(max(_FIRST_DRAWS, self.length // 2) * thinning, longest)
            if thinning <= 2:  # these mix well unaided, and each swap makes split rungs wait
                interval *= 4
            sweeps -= sweeps % -max(thinning, interval)
        name = f"{self.block.members}/{self.block.fineness}/{self.rounds}"
        pace = sweeps, thinning, self.adapting, interval
        return [Round(seed, f"{name}/{i}", ladder, *pace) for i, ladder in enumerate(self.ladders)]

    def absorb(self, outcomes: list[Outcome]) -> None:
        """Take in a round."""
        self.ladders = [own.advanced(old) for own, old in zip(outcomes, self.ladders, strict=True)]
        self.rounds, self.steps = self.rounds + 1, self.steps + sum(own.steps for own in outcomes)
        if self.adapting:
            self.outcomes = [
                [own._replace(draws=own.draws[len(own.draws) // 4 :]) for own in outcomes]
            ]
        else:
            self.outcomes.append(outcomes)

    def consider_freezing(self, assessment: Assessment) -> None:
        """End burn-in if it has done its work, or had its time. Then thin by the mixing seen."""
        sweeps = 0.75 * _BURN_IN[self.rounds - 1] * SWEEPS_A_SWAP
        mixing = assessment.ess / (sweeps * len(self.ladders))
        good = assessment.r_hat < _AGREEMENT and mixing * 2 ** (self.rounds - 2) > _GOOD_MIXING
        # Two rounds visit too little of a loud source's tails, where chains would later stick.
        if (good and self.rounds > 2 * bool(self.roqs)) or self.rounds == len(_BURN_IN):
            self.adapting, self.outcomes = False, []
            self._thinning = max(t for t in _THINNINGS if t == 1 or t * mixing < 0.45)


def start(tasks: Tasks, blocks: Sequence[Block], shapes: Mapping[str, np.ndarray]) -> list[Ladders]:
    """Build some blocks' likelihoods and proposals. ``shapes`` are where faint sources may be."""
    roqs = tasks.all("reduced bases", [Task(build_roqs, block) for block in blocks])
    built = list(zip(blocks, roqs, strict=True))
    work = [Task(list_peaks, b, own, {kind: shapes[kind] for kind in b.jumps}) for b, own in built]
    peaks = tasks.all("listing peaks", work)
    flights = [
        Task(pilot, block, own, group, row)
        for (block, own), groups in zip(built, peaks, strict=True)
        for group, listed in enumerate(groups)
        for row in listed.piloted
    ]
    pilots = iter(tasks.all("pilot chains", flights))
    starts = [
        Task(first_ladders, block, own, groups, [[next(pilots) for _ in g.piloted] for g in groups])
        for (block, own), groups in zip(built, peaks, strict=True)
    ]
    return list(map(Ladders, blocks, roqs, tasks.all("fitting proposals", starts), strict=True))


def advance(tasks: Tasks, active: Sequence[Ladders]) -> None:
    """Run one round of some blocks: whole ladders on workers, unless workers outnumber them."""
    job, workers = tasks.observation.job, tasks.workers.workers
    orders = [(own.block, own.roqs, round_) for own in active for round_ in own.orders(job.seed)]
    work, count = [Task(ladder_round, *own) for own in orders], job.sample.ladders

    @functools.cache
    def split() -> list[Outcome]:
        """Spread the rungs over the workers, and make the swaps here."""
        rungs = [(*own, index) for own in orders for index in range(job.sample.rungs)]
        with tasks.workers.residents(resident_rung, rungs) as residents:
            return run_round([round_ for *_, round_ in orders], residents.call)

    few = min(workers, count * job.sample.rungs) <= _MOST_SWAPPING_WORKERS
    if len(active) == 1 and count < workers and few:
        outcomes = [tasks.instead(task, lambda i=i: split()[i]) for i, task in enumerate(work)]  # type: ignore[misc]
    else:
        outcomes = tasks.all("burn-in" if any(own.adapting for own in active) else "sampling", work)
    for index, ladders in enumerate(active):
        ladders.absorb(outcomes[index * count : (index + 1) * count])


def tempering(everything: Sequence[Ladders]) -> dict[str, Any]:
    """Return each ladder's temperatures and swap rates, block after block, and the acceptance."""
    rounds = [outcomes for own in everything for outcomes in own.outcomes]
    tallies = np.sum([own.tallies for outcomes in rounds for own in outcomes], axis=0)
    rates = [[[o.swap_rates for o in outcomes] for outcomes in own.outcomes] for own in everything]
    return {
        "temperatures": np.array([one.temperatures for own in everything for one in own.ladders]),
        "swap_rates": np.vstack([np.mean(own, axis=0) for own in rates]),
        "acceptance": {
            m.name.lower(): tallies[m, 1] / tallies[m, 0] for m in Move if tallies[m, 0]
        },
    }
