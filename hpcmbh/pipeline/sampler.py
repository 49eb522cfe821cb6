"""Sample a plan's blocks until each meets the job's targets, or objects to the plan."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcmbh.digest import digest
from hpcmbh.pipeline.assessment import COUNT_ERROR, WORST_COUNT_ERROR, Assessment, assess
from hpcmbh.pipeline.ladders import Ladders, advance, start
from hpcmbh.pipeline.plan import Plan
from hpcmbh.pipeline.tasks import Task, Tasks

# Thinned draws are about half independent, so this many usually meet the target at the first try.
_DRAWS_AN_EFFECTIVE_SAMPLE, _FEWEST_DRAWS = 2.0, 400
# An assessment costs as much as a short round, so it waits for this factor more draws.
_GROWTH = 1.25


class Sampled(NamedTuple):
    """A block's ``draws``, equally many from each of its ``ladders`` in turn, and their worth."""

    ladders: Ladders
    draws: np.ndarray
    assessment: Assessment


class Sampler:
    """Keeps each block's ladders, so that a new plan goes on with those that it leaves alone."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks, self._targets = tasks, tasks.observation.job.sample
        self._started: dict[str, Ladders] = {}

    def converged(
        self, assessment: Assessment, margin: float = 1, overtime: float = np.inf
    ) -> bool:
        """Return whether some draws meet the targets. The count's is eased by ``overtime``."""
        enough = assessment.ess >= margin * self._targets.effective_samples
        counted = assessment.count_error < min(COUNT_ERROR * max(overtime, 1), WORST_COUNT_ERROR)
        return enough and counted and assessment.r_hat < self._targets.r_hat

    def is_spent(self, ladders: Ladders) -> bool:
        """Return whether a block has some draws, and has taken all the steps that it may."""
        most = self._targets.max_steps * self._targets.ladders * self._targets.rungs
        return not ladders.adapting and bool(ladders.length) and ladders.steps >= most

    def assessed(self, blocks: Sequence[Ladders], draws: Sequence[np.ndarray]) -> list[Sampled]:
        """Label and judge some blocks' draws."""
        work = [Task(assess, b.block, b.roqs, own) for b, own in zip(blocks, draws, strict=True)]
        return list(
            map(Sampled, blocks, draws, self._tasks.all("checking convergence", work), strict=True)
        )

    def _ladders(self, plan: Plan) -> list[Ladders]:
        blocks = {digest(plan.catalogue.domain, own): own for own in plan.blocks(self._tasks)}
        new = {key: block for key, block in blocks.items() if key not in self._started}
        self._started |= zip(
            new, start(self._tasks, list(new.values()), plan.shapes()), strict=True
        )
        self._started = {key: self._started[key] for key in blocks}
        return list(self._started.values())

    def sample(self, plan: Plan) -> list[Sampled]:
        """Return every block's draws. Return early, with some, if they call for another plan."""
        blocks, wanted = self._ladders(plan), plan.margin * self._targets.effective_samples
        each = max(int(_DRAWS_AN_EFFECTIVE_SAMPLE * wanted / self._targets.ladders), _FEWEST_DRAWS)
        aims, latest = dict.fromkeys(blocks, float(each)), dict[Ladders, Sampled]()
        while aims:
            short = [own for own in aims if own.adapting or own.length < aims[own]]
            advance(self._tasks, [own for own in short if not self.is_spent(own)])
            due = [
                own
                for own in aims
                if (
                    own.rounds > 1
                    if own.adapting
                    else own.length >= aims[own] or self.is_spent(own)
                )
            ]
            draws = [own.draws(_FEWEST_DRAWS if own.adapting else each) for own in due]
            for own, sampled in zip(due, self.assessed(due, draws), strict=True):
                latest[own], aims[own] = sampled, each if own.adapting else _GROWTH * own.length
                if own.adapting:
                    own.consider_freezing(sampled.assessment)
                elif self.converged(
                    sampled.assessment, plan.margin, own.length / each
                ) or self.is_spent(own):
                    del aims[own]
            if any(plan.needs_revision(own.assessment) for own in latest.values()):
                return list(latest.values())
            worst = min((own.assessment.ess for own in latest.values()), default=0)
            self._tasks.workers.progress("effective samples", int(min(worst, wanted)), int(wanted))
        # A block that ran out of steps has fewer draws, and every block must give equally many.
        if (fewest := min(own.length for own in blocks)) < each:
            return self.assessed(blocks, [own.draws(fewest) for own in blocks])
        return [latest[own] for own in blocks]
