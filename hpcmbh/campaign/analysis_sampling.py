"""Sample until the job's targets are met, and the exact likelihood agrees with the fast one."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcmbh.campaign.analysis_checks import Check, exact_errors
from hpcmbh.campaign.analysis_ladders import (
    Ladders,
    advance,
    assess_all,
    burn_in,
    evidence,
    start,
    tempering,
)
from hpcmbh.campaign.analysis_plan import Plan
from hpcmbh.campaign.analysis_search import Search
from hpcmbh.campaign.analysis_tasks import run_all, run_one
from hpcmbh.campaign.analysis_vetting import Detection
from hpcmbh.campaign.runner import Runner
from hpcmbh.digest import digest
from hpcmbh.errors import InputError
from hpcmbh.inference.blocks import Block
from hpcmbh.inference.catalogue import (
    COUNT_ERROR,
    UNLABELLED,
    WORST_COUNT_ERROR,
    catalogued_only,
    stacked,
)
from hpcmbh.inference.posterior import Sampled, free_detections, tabulate
from hpcmbh.inference.review import review_draws
from hpcmbh.inference.verification import resampled
from hpcmbh.sampling.evidence import log_mean
from hpcmbh.seeds import generator

_REFINEMENTS = 3
_DRAWS_AN_EFFECTIVE_SAMPLE, _FEWEST_DRAWS = 2.5, 400


class Sampling:
    """The posterior of an observation, starting from what its search found.

    Unless the sources are ``counted``, their number stays what the search found.
    """

    def __init__(self, search: Search, runner: Runner, counted: bool = True) -> None:
        observation = search.observation
        self._observation, self._runner, self._sample = observation, runner, observation.job.sample
        self._plan, self._refinements, self._reweighted = Plan(search, runner, counted), 0, False
        self.ladders: list[Ladders] = []

    def _start(self, blocks: Sequence[Block]) -> None:
        """Start the ladders of those blocks that have none yet."""
        known = {digest(ladders.block): ladders for ladders in self.ladders}
        new = [block for block in blocks if digest(block) not in known]
        for ladders in start(self._observation, self._runner, new):
            known[digest(ladders.block)] = ladders
            for index, own in zip(
                ladders.block.members, ladders.nodes["patches"].values(), strict=True
            ):
                if not len(own["starts"]):
                    source = ladders.block.anchored[index]
                    name, kind = source.waveform.scale_name, source.waveform.kind
                    raise InputError(
                        f"a source was found at {name} {source.parameters()[name]:.3g}, outside "
                        f"the prior; widen sources.{kind}.prior.{name}"
                    )
        self.ladders = [known[digest(block)] for block in blocks]

    def _met(self, verdict: dict[str, Any], margin: float = 1.0, overtime: float = np.inf) -> bool:
        enough = verdict["ess"] >= margin * self._sample.effective_samples
        allowed = min(COUNT_ERROR * max(overtime, 1), WORST_COUNT_ERROR)
        counted = verdict["count_error"] < allowed
        return bool(enough and counted and verdict["r_hat"] < self._sample.r_hat)

    def _spent(self, ladders: Ladders) -> bool:
        return ladders.steps >= self._sample.max_steps * self._sample.ladders * self._sample.rungs

    def _lengthen(self, lengths: dict[Ladders, float]) -> None:
        """Sample until each block has so many draws a ladder, or has some and is out of steps."""
        while short := [
            own
            for own, length in lengths.items()
            if own.length < length and not (own.length and self._spent(own))
        ]:
            advance(self._runner, short, "sampling")

    def _converge(self, margin: float, alert: bool = False) -> bool:
        """Sample until each block has ``margin`` times the target, or has spent its steps.

        If ``alert``, return False as soon as the blocks have to be changed.
        """
        wanted = margin * self._sample.effective_samples
        each = max(int(_DRAWS_AN_EFFECTIVE_SAMPLE * wanted / self._sample.ladders), _FEWEST_DRAWS)
        lengths = dict.fromkeys(self.ladders, float(each))
        verdicts: dict[Ladders, dict[str, Any]] = {}
        self._runner.progress("effective samples", 0, int(wanted))
        while lengths:
            self._lengthen(lengths)
            results = assess_all(self._runner, list(lengths), [own.draws(each) for own in lengths])
            verdicts.update(zip(lengths, results, strict=True))
            if alert and self._plan.surprised(results):
                return False
            worst = min(verdict["ess"] for verdict in verdicts.values())
            self._runner.progress("effective samples", int(min(worst, wanted)), int(wanted))
            # Judging costs as much as a short round, so it waits for a fair share of new draws.
            lengths = {
                own: 1.25 * own.length
                for own in lengths
                if not (self._met(verdicts[own], margin, own.length / each) or self._spent(own))
            }
        each = min(each, *(ladders.length for ladders in self.ladders))
        self._draws = [ladders.draws(each) for ladders in self.ladders]
        self._verdicts = assess_all(self._runner, self.ladders, self._draws)
        return True

    def _catalogued(self) -> dict[int, np.ndarray]:
        """Return the draws of the catalogued sources alone, for each block that has any."""
        tables: dict[int, np.ndarray] = {}
        for index, (own, draws) in enumerate(zip(self.ladders, self._draws, strict=True)):
            labels = self._verdicts[index]["labels"]
            if UNLABELLED not in labels:
                tables |= {index: draws} if len(labels) else {}
            elif labels.max() != UNLABELLED:
                task = own.block, own.nodes, draws, labels
                tables[index] = run_one(self._runner, catalogued_only, "labelling", *task)["draws"]
        return tables

    def _reweight(self) -> None:
        """Correct the draws of the blocks that still err, by the exact likelihood of every one."""
        spread, involved = self._check.unmended(self._catalogued())
        if not involved:
            return
        self._runner.say(f"the fast ln L errs by {spread:.2g}; reweighting by the exact one")
        self._reweighted, margin = True, 1.2 * np.exp(min(spread**2, 1.5))
        blocks = [self.ladders[index].block for index in involved]
        for _ in range(_REFINEMENTS):
            self._converge(margin)
            tables = {} if self._check.miscounted.any() else self._catalogued()
            draws = [tables.get(index, self._draws[index]) for index in involved]
            own, cross = exact_errors(self._observation, self._runner, blocks, draws)
            rng = generator(self._observation.job.seed, "reweighting")
            picks = resampled((own + cross / 2).sum(axis=1), self._sample.ladders, rng)
            for index in involved:
                self._draws[index] = self._draws[index][picks]
            self._verdicts = assess_all(self._runner, self.ladders, self._draws)
            if all(map(self._met, self._verdicts)) or any(map(self._spent, self.ladders)):
                return
            margin *= 2

    def _burn_in(self) -> None:
        self._start(self._plan.blocks())
        while not burn_in(self._observation, self._runner, self.ladders, self._plan.surprised):
            self._start(self._plan.blocks())

    def warm_up(self) -> dict[str, Any]:
        """Burn in, and return the revision of the priors that the first draws call for."""
        self._burn_in()
        blocks = [ladders.block for ladders in self.ladders]
        draws = [stacked([last["draws"] for last in own.outcomes]) for own in self.ladders]
        return dict(run_one(self._runner, review_draws, "reviewing", blocks, draws))

    def run(self) -> list[Detection]:
        """Sample after `warm_up`. Return the catalogue: the anchored sources, and then the free."""
        while True:
            if not self._converge(1.0, alert=True):
                self._burn_in()
                continue
            blocks = [ladders.block for ladders in self.ladders]
            self._check = Check(self._observation, self._runner, blocks, self._draws)
            if (joined := self._check.joined(self._plan.overlaps)) is None:
                break
            self._runner.say("some sources affect each other; sampling them together")
            self._plan.groups = joined
            self._burn_in()
        while self._refinements < _REFINEMENTS and (refined := self._check.refined()):
            self._runner.say("the fast likelihood is not accurate enough; refining it")
            coarse, self._refinements = self.ladders, self._refinements + 1
            self._start(refined)
            for new, old in zip(self.ladders, coarse, strict=True):
                if new is not old:
                    new.carry_on_from(old)
            self._converge(1.0)
            self._check.renew(refined, self._draws)
        self._reweight()
        return self._plan.anchored + self._labelled_free()

    @property
    def on_false_peaks(self) -> list[int]:
        """Those of `run`'s sources that still have draws where their nodes are wrong."""
        return [int(index) for verdict in self._verdicts for index in verdict["strays"]]

    def _sampled(self) -> list[Sampled]:
        triples = zip(self.ladders, self._draws, self._verdicts, strict=True)
        return [Sampled(own.block, draws, v["labels"], v["scores"]) for own, draws, v in triples]

    def _labelled_free(self) -> list[Detection]:
        """Return the best fit of each faint source that most draws share."""
        faint = [detection.source for detection in self._plan.faint]
        results = run_one(
            self._runner, free_detections, "faint sources", self._sampled()[-1], faint
        )
        detections = []
        for own in results.values():
            detections.append(Detection(source := self._observation.source(own)))
            if own["detection"] >= 0:
                detections[-1] = dataclasses.replace(
                    self._plan.faint[own["detection"]], source=source
                )
        return detections

    def results(
        self, detections: list[Detection], order: np.ndarray
    ) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Return the store's ``posterior``, and what sampling adds to each of `run`'s sources.

        ``order`` lists those sources as the catalogue will.
        """
        sample, count = self._sample, self._sample.ladders
        tasks = [
            (own.block, own.nodes, lessons[0], part)
            for own, draws in zip(self.ladders, self._draws, strict=True)
            for lessons, part in zip(own.lessons, np.split(draws, count), strict=True)
        ]
        sources = [detection.source for detection in detections]
        tables = run_one(self._runner, tabulate, "tables", self._sampled(), sources, order)
        errors = self._check.errors
        posterior = tables["posterior"] | {
            "method": sample.method,
            "converged": all(map(self._met, self._verdicts)),
            "ess": min(verdict["ess"] for verdict in self._verdicts),
            "r_hat": max(verdict["r_hat"] for verdict in self._verdicts),
            "source_count_error": np.hypot(
                max(verdict["count_error"] for verdict in self._verdicts),
                0.0 if self._check.miscounted.any() else self._check.count_shifts().max(),
            ),
            "steps": sum(ladders.steps for ladders in self.ladders),
            **tempering(self.ladders),
            "fast_likelihood": {
                "errors": errors,
                "rms": np.sqrt(np.mean(errors**2)),
                "worst": abs(errors).max(),
                "refinements": self._refinements,
                "reweighted": self._reweighted,
            },
        }
        if sample.method == "full":
            logs = [result["log"] for result in run_all(self._runner, evidence, "evidence", tasks)]
            # Each block's evidence is a mean over ladders; so is the exact likelihood's correction.
            factors = [*np.reshape(logs, (-1, count)), errors]
            means, variances = np.sum([log_mean(factor) for factor in factors], axis=0)
            posterior["log_bayes_factor"] = tables["log_reference"] + means
            posterior["log_bayes_factor_error"] = np.sqrt(variances)
        return posterior, list(tables["sources"].values())
