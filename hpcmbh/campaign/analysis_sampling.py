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
from hpcmbh.campaign.analysis_search import Detection, Search, refit
from hpcmbh.campaign.analysis_tasks import run_all, run_one
from hpcmbh.campaign.runner import Runner
from hpcmbh.digest import digest
from hpcmbh.errors import InputError
from hpcmbh.inference.blocks import ANCHOR_SNR, Block
from hpcmbh.inference.catalogue import UNLABELLED, catalogued_only, stacked
from hpcmbh.inference.detection import clusters, overlaps
from hpcmbh.inference.posterior import Sampled, free_detections, tabulate
from hpcmbh.inference.review import review_draws
from hpcmbh.inference.verification import resampled
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import COALESCENCE_TIME, FREQUENCY
from hpcmbh.sampling.evidence import log_mean
from hpcmbh.seeds import generator

# Sources whose errors overlap more than this are sampled together.
_COUPLED = 0.05
_REFINEMENTS, _MOST_TRAPS, _GUESSES = 3, 4, 24
COUNT_ERROR, WORST_COUNT_ERROR = 0.04, 0.15
"""The Monte Carlo error aimed for in the mean number of sources of a kind, and the most allowed.

Undetectable sources sit on any of thousands of noise peaks, which no chain can visit evenly. So the
job's targets apply to the parameters, and the aim for the count relaxes as a run grows longer.
"""
_DRAWS_AN_EFFECTIVE_SAMPLE, _FEWEST_DRAWS = 2.5, 400


def _distinct(peaks: list[tuple[float, Source]]) -> list[Source]:
    """Return the highest peaks, leaving out those that several chains reached."""
    kept: list[tuple[float, Source]] = []
    for value, source in sorted(peaks, key=lambda peak: -peak[0]):
        place = source.shape[[COALESCENCE_TIME, FREQUENCY]]
        twins = sum(
            abs(value - height) < 1
            and np.allclose(place, other.shape[[COALESCENCE_TIME, FREQUENCY]], 1e-3, 0)
            for height, other in kept
        )
        if not twins and len(kept) < _GUESSES:
            kept.append((value, source))
    return [source for _, source in kept]


class Sampling:
    """The posterior of an observation, starting from what its search found."""

    def __init__(self, search: Search, runner: Runner) -> None:
        observation = search.observation
        self._observation, self._runner, self._sample = observation, runner, observation.job.sample
        self._peaks = search.peaks
        self._anchored: list[Detection] = []
        self._faint: list[Detection] = []
        if search.detections:
            count = len(search.detections)
            snrs = run_one(runner, overlaps, "overlaps", search.sources, count - 1)["snrs"]
            for detection, snr in zip(search.detections, snrs, strict=True):
                (self._anchored if snr >= ANCHOR_SNR else self._faint).append(detection)
        self._refinements, self._reweighted, self._misled = 0, False, False
        self.ladders: list[Ladders] = []
        self._traps: list[Source] = []

    def _free(self) -> tuple[dict[str, tuple[int, int]], list[Source]]:
        """Return the range of counts that the anchored sources leave each kind, and guesses."""
        counts, guesses = {}, [detection.source for detection in self._faint]
        for kind in self._observation.waveforms:
            low, high = self._observation.job.sources.of(kind).count
            held = sum(own.source.waveform.kind == kind for own in self._anchored)
            if self._sample.method == "maximised":  # without a prior on distance, nothing can die
                low = high = max(low, held + sum(s.waveform.kind == kind for s in guesses))
            if high > held:
                counts[kind] = max(low - held, 0), high - held
        guesses += self._traps
        for kind in counts:
            peaks = [p for stretch, own in self._peaks.items() if stretch.kind == kind for p in own]
            guesses += _distinct([peak for peak in peaks if peak[0] < ANCHOR_SNR**2 / 2])
        return counts, guesses

    def _overlaps(self) -> np.ndarray:
        anchored = [own.source for own in self._anchored]
        if len(anchored) < 2:
            return np.eye(len(anchored))
        return np.asarray(run_one(self._runner, overlaps, "overlaps", anchored, 0)["overlaps"])

    def _blocks(self) -> list[Block]:
        anchored, (free, guesses) = [own.source for own in self._anchored], self._free()
        if self._observation.samples_level:  # the level depends on every source
            return [Block(anchored, range(len(anchored)), free, guesses)]
        blocks = [Block(anchored, group) for group in clusters(self._overlaps() > _COUPLED)]
        return blocks + [Block(anchored, [], free, guesses)] * bool(free or not blocks)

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

    def _anchor(self, loud: list[Any]) -> bool:
        """Anchor what the sampler found and the search did not, if the exact ln L bears it out."""
        known = [detection.source for detection in self._anchored]
        sources = known + [self._observation.source(record) for record in loud]
        groups = [range(len(sources))[::-1]]
        fits = refit(self._observation, self._runner, sources, groups, known, rough=True)
        if (
            min(fits[i]["significance"] for i in range(len(known), len(sources)))
            < ANCHOR_SNR**2 / 4
        ):
            self._misled = True  # the tiles have a false peak, for the exact check to deal with
            return False
        self._runner.say("the sampler found a loud source that the search had not; starting again")
        self._anchored += [Detection(source) for source in sources[len(known) :]]
        for detection, source in zip(self._anchored, sources, strict=True):
            detection.source = source
        return True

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
            if alert and self._surprised(results):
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

    def _surprised(self, verdicts: Sequence[dict[str, Any]]) -> bool:
        """Take in what the chains found that the search did not. Return whether there was any."""
        loud = [record for verdict in verdicts for record in verdict["loud"].values()]
        if loud and not self._misled and self._anchor(loud):
            return True
        unmet = [v for v in verdicts if v["count_error"] > WORST_COUNT_ERROR or v["r_hat"] > 1.05]
        traps = [record for verdict in unmet for record in verdict["traps"].values()]
        if traps and len(self._traps) < _MOST_TRAPS:
            self._traps += map(self._observation.source, traps)
            return True
        return False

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

    def _burn_in(self, blocks: Sequence[Block]) -> None:
        self._start(blocks)
        while not burn_in(self._observation, self._runner, self.ladders, self._surprised):
            self._start(self._blocks())

    def warm_up(self) -> dict[str, Any]:
        """Burn in, and return the revision of the priors that the first draws call for."""
        self._burn_in(self._blocks())
        blocks = [ladders.block for ladders in self.ladders]
        draws = [stacked([last["draws"] for last in own.outcomes]) for own in self.ladders]
        return dict(run_one(self._runner, review_draws, "reviewing", blocks, draws))

    def run(self) -> list[Detection]:
        """Sample after `warm_up`. Return the catalogue: the anchored sources, and then the free."""
        while True:
            if not self._converge(1.0, alert=True):
                self._burn_in(self._blocks())
                continue
            blocks = [ladders.block for ladders in self.ladders]
            self._check = Check(self._observation, self._runner, blocks, self._draws)
            if (joined := self._check.joined(self._overlaps())) is None:
                break
            self._runner.say("some sources affect each other; sampling them together")
            self._burn_in(joined)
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
        return self._anchored + self._labelled_free()

    def _sampled(self) -> list[Sampled]:
        triples = zip(self.ladders, self._draws, self._verdicts, strict=True)
        return [Sampled(own.block, draws, v["labels"], v["scores"]) for own, draws, v in triples]

    def _labelled_free(self) -> list[Detection]:
        """Return the best fit of each faint source that most draws share."""
        faint = [detection.source for detection in self._faint]
        results = run_one(
            self._runner, free_detections, "faint sources", self._sampled()[-1], faint
        )
        detections = []
        for own in results.values():
            detections.append(Detection(source := self._observation.source(own)))
            if own["detection"] >= 0:
                detections[-1] = dataclasses.replace(self._faint[own["detection"]], source=source)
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
