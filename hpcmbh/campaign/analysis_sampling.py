"""Sample until the job's targets are met, and the exact likelihood agrees with the fast one."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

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
from hpcmbh.inference.detection import clusters, overlaps
from hpcmbh.inference.posterior import Sampled, free_detections, tabulate
from hpcmbh.inference.verification import likelihood_errors, resampled
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import COALESCENCE_TIME, FREQUENCY
from hpcmbh.sampling.evidence import log_mean
from hpcmbh.sampling.target import COUNT, GROUP, sources_of
from hpcmbh.seeds import generator

# Sources whose errors overlap more than this are sampled together.
_COUPLED = 0.01
_REFINEMENTS, _MOST_TRAPS, _GUESSES = 3, 4, 24
COUNT_ERROR, WORST_COUNT_ERROR = 0.04, 0.15
"""The Monte Carlo error aimed for in the mean number of sources of a kind, and the most allowed.

Undetectable sources sit on any of thousands of noise peaks, which no chain can visit evenly. So the
job's targets apply to the parameters, and the aim for the count relaxes as a run grows longer.
"""
_DRAWS_AN_EFFECTIVE_SAMPLE, _FEWEST_DRAWS = 2.5, 400
_LENIENCY = 3
# The exact likelihood is checked on as many draws as cost about this many samples of signal.
_CHECK_COST, _CHECKED_DRAWS = 3e7, (16, 128)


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
        self._refinements, self._reweighted = 0, False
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

    def _blocks(self) -> list[Block]:
        anchored, (free, guesses) = [own.source for own in self._anchored], self._free()
        groups = [list(range(len(anchored)))] if anchored else []
        if self._observation.samples_level:  # the level depends on every source
            return [Block(anchored, range(len(anchored)), free, guesses)]
        if len(anchored) > 1:
            measured = run_one(self._runner, overlaps, "overlaps", anchored, 0)
            groups = clusters(measured["overlaps"] > _COUPLED)
        blocks = [Block(anchored, group) for group in groups]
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

    def _anchor(self, loud: list[Any]) -> None:
        """Anchor sources that the sampler found and the search did not."""
        self._runner.say("the sampler found a loud source that the search had not; starting again")
        known = [detection.source for detection in self._anchored]
        self._anchored += [Detection(self._observation.source(record)) for record in loud]
        sources = [detection.source for detection in self._anchored]
        refit(self._observation, self._runner, sources, [range(len(sources))[::-1]], known, True)
        for detection, source in zip(self._anchored, sources, strict=True):
            detection.source = source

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
        if loud := [record for verdict in verdicts for record in verdict["loud"].values()]:
            self._anchor(loud)
            return True
        unmet = [v for v in verdicts if v["count_error"] > WORST_COUNT_ERROR or v["r_hat"] > 1.05]
        traps = [record for verdict in unmet for record in verdict["traps"].values()]
        if traps and len(self._traps) < _MOST_TRAPS:
            self._traps += map(self._observation.source, traps)
            return True
        return False

    def _errors(self, involved: Sequence[int], picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `likelihood_errors` of some blocks at some draws."""
        blocks = [self.ladders[index].block for index in involved]
        parts = np.array_split(
            picks, int(np.clip(len(picks) * self._cost(involved) / 3e7, 4, len(picks)))
        )
        tasks = [(blocks, [self._draws[index][part] for index in involved]) for part in parts]
        results = run_all(self._runner, likelihood_errors, "exact likelihoods", tasks)
        own, cross = (np.vstack([result[name] for result in results]) for name in ("own", "cross"))
        return own, cross

    def _cost(self, involved: Sequence[int]) -> float:
        sources = sum(self._draws[index][:, COUNT].mean() for index in involved)
        return float(self._observation.stream.size * max(sources, 1))

    def _check(self) -> None:
        everything = range(len(self.ladders))
        count = int(np.clip(_CHECK_COST / self._cost(everything), *_CHECKED_DRAWS))
        picks = np.linspace(0, len(self._draws[0]) - 1, count).round().astype(int)
        self._own, self._cross = self._errors(everything, picks)

    def _refined(self) -> list[Block]:
        """Return the blocks, with finer nodes for those whose error is too large."""
        blocks = []
        for ladders, draws, errors in zip(self.ladders, self._draws, self._own.T, strict=True):
            block, rows = ladders.block, sources_of(draws)[1]
            # With free sources, only a draw that has none shows the nodes' error.
            picks = np.linspace(0, len(draws) - 1, len(errors)).round().astype(int)
            errors = errors[draws[picks, COUNT] == len(block.members)]
            if (
                block.members
                and len(errors)
                and np.sqrt(np.mean(errors**2)) > self._sample.tolerance / 3
            ):
                visited = [rows[rows[:, GROUP] == group] for group in range(len(block.members))]
                training = [own[:: len(own) // 400 + 1] for own in visited]
                block = dataclasses.replace(block, fineness=3 * block.fineness, training=training)
            blocks.append(block)
        return blocks

    def _cross_leniency(self) -> np.ndarray:
        """Anchored sources' cross terms have zero mean, and alter each only at second order."""
        return np.array([1 if ladders.block.free else _LENIENCY for ladders in self.ladders])

    def _joined(self, blocks: list[Block]) -> list[Block] | None:
        """Return the blocks with any anchored ones that turn out to be coupled made one."""
        limit, spreads = _LENIENCY * self._sample.tolerance, self._cross.std(axis=0)
        coupled = [not own.free and s > limit for own, s in zip(blocks, spreads, strict=True)]
        if sum(coupled) < 2:
            return None
        members = sorted(i for own in itertools.compress(blocks, coupled) for i in own.members)
        apart = [own for own, joins in zip(blocks, coupled, strict=True) if not joins]
        return [Block(blocks[0].anchored, members), *apart]

    def _reweight(self) -> None:
        """Correct the draws of the blocks that still err, by the exact likelihood of every one."""
        spread = np.maximum(self._own.std(axis=0), self._cross.std(axis=0) / self._cross_leniency())
        # A block with nothing for the catalogue gives only a count, which is less exact anyway.
        spread /= [1 if (verdict["labels"] >= 0).any() else _LENIENCY for verdict in self._verdicts]
        if spread.max() <= self._sample.tolerance:
            return
        linked = self._cross.std(axis=0) > self._sample.tolerance / 2
        involved = np.flatnonzero((spread > self._sample.tolerance) | linked).tolist()
        self._runner.say(f"the fast ln L errs by {spread.max():.2g}; reweighting by the exact one")
        self._reweighted, margin = True, 1.2 * np.exp(min(spread.max() ** 2, 1.5))
        for _ in range(_REFINEMENTS):
            self._converge(margin)
            own, cross = self._errors(involved, np.arange(len(self._draws[0])))
            rng = generator(self._observation.job.seed, "reweighting")
            picks = resampled((own + cross / 2).sum(axis=1), self._sample.ladders, rng)
            for index in involved:
                self._draws[index] = self._draws[index][picks]
            self._verdicts = assess_all(self._runner, self.ladders, self._draws)
            if all(map(self._met, self._verdicts)) or any(map(self._spent, self.ladders)):
                return
            margin *= 2

    def run(self) -> list[Detection]:
        """Sample, and return every source of the catalogue: the anchored, and then the free."""
        blocks = self._blocks()
        while True:
            self._start(blocks)
            verdicts = burn_in(self._observation, self._runner, self.ladders)
            if self._surprised(verdicts) or not self._converge(1.0, alert=True):
                blocks = self._blocks()
                continue
            self._check()
            if joined := self._joined(blocks):
                self._runner.say("some sources affect each other; sampling them together")
                blocks = joined
                continue
            refined = self._refined()
            if digest(refined) == digest(blocks) or self._refinements == _REFINEMENTS:
                break
            self._runner.say("the fast likelihood is not accurate enough; refining it")
            coarse, blocks, self._refinements = self.ladders, refined, self._refinements + 1
            self._start(blocks)
            for new, old in zip(self.ladders, coarse, strict=True):
                if new is not old:
                    new.carry_on_from(old)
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
        errors = (self._own + self._cross / 2).sum(axis=1)
        posterior = tables["posterior"] | {
            "method": sample.method,
            "converged": all(map(self._met, self._verdicts)),
            "ess": min(verdict["ess"] for verdict in self._verdicts),
            "r_hat": max(verdict["r_hat"] for verdict in self._verdicts),
            "source_count_error": max(verdict["count_error"] for verdict in self._verdicts),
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
