"""Find, subtract and repeat, then refit everything together (Cornish & Porter, section 7)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcmbh.campaign.analysis_observer import Observer
from hpcmbh.campaign.analysis_tasks import run_all, run_one
from hpcmbh.campaign.runner import Runner
from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError
from hpcmbh.inference.aliases import refuse_aliases
from hpcmbh.inference.description import describe_residual
from hpcmbh.inference.detection import (
    advantage,
    agreement,
    clusters,
    fit,
    overlaps,
    screen,
    search_chain,
    threshold,
)
from hpcmbh.inference.observation import Observation, Stretch
from hpcmbh.inference.review import review_fits
from hpcmbh.job.schema import Job
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import COALESCENCE_TIME

# A source that few chains reach may be a side peak, so up to this many batches are run.
_BATCHES = 3
# Noise this much stronger than its curve would pass for sources, and shrink every error bar.
_TOO_LOUD, _MANY_SOURCES = 1.5, 50
# Two sources that overlap this much may be one, which is then searched for this many times.
_LOOKALIKE, _CHALLENGES = 0.15, 3
# The tiles' F may be a little below the exact one.
_ALLOWANCE = 0.95
# By how many standard deviations others must have shifted a source for it to be refitted: between
# passes, where only a ghost would matter, and at the end.
_SHIFT_BETWEEN_PASSES, _SHIFT_AT_END = 3.0, 0.2
# Sources that overlap this much are refitted in turn on one worker; the rest are side by side.
_ENTANGLED, _REFIT_ROUNDS = 0.1, 4


@dataclass
class Detection:
    """A source, and how many of the chains that looked for it reached it."""

    source: Source
    chains_agreeing: int = 0
    chains: int = 0


def refit(
    observation: Observation,
    runner: Runner,
    sources: list[Source],
    groups: Sequence[Sequence[int]],
    known: Sequence[Source],
    rough: bool = False,
) -> dict[int, dict[str, Any]]:
    """Polish each group of sources on a worker, in place. Return what `fit` says of each."""
    results = run_all(runner, fit, "polishing", [(sources, g, known, rough) for g in groups])
    fits = {int(index): record for result in results for index, record in result.items()}
    for index, record in fits.items():
        sources[index] = observation.source(record)
    return fits


class Search:
    """The whole search of a job's data. `run` fills ``detections``, ``peaks`` and ``traces``.

    ``peaks`` are each stretch's last chains' best points, with their F: what fell short. What is
    found may call for wider priors or a sharper window. It then goes on with a new
    ``observation``.
    """

    def __init__(self, job: Job, stream: Stream, runner: Runner) -> None:
        self._observer, self._runner = Observer(job, stream, runner), runner
        self.detections: list[Detection] = []
        self.traces: dict[str, Any] = {}
        self.thresholds: dict[str, float] = {}
        self.peaks: dict[Stretch, list[tuple[float, Source]]] = {}
        self._lookalikes: tuple[Any, ...] = ()
        self._quiet: set[Any] = set()
        self._passes = itertools.count(1)

    @property
    def observation(self) -> Observation:
        """The observation as it now stands."""
        return self._observer.observation

    @property
    def sources(self) -> list[Source]:
        """What has been found."""
        return [detection.source for detection in self.detections]

    def _room(self, kind: str) -> int:
        most = self.observation.job.sources.of(kind).count[1]
        return most - sum(source.waveform.kind == kind for source in self.sources)

    def run(self) -> None:
        """Search, and go on after each revision with the sources that it leaves standing."""
        while not self._search() or self._revise(final=True):
            pass
        if len(self.detections) > 1 or self.observation.estimates_noise or self._observer.revisions:
            self._settle()
        self._observer.drop_later_mergers(self.sources)

    def _search(self) -> bool:
        """Run passes until one finds nothing, or the prior is full. Return False if revised."""
        stretches = self.observation.stretches()
        # A month that was quiet stays so, whatever is revised, unless it is at an edge.
        inner = [stretch.mergers for stretch in stretches if stretch.mergers][1:-1]
        stretches = [stretch for stretch in stretches if stretch.mergers not in self._quiet]
        if stretches:
            self.thresholds = run_one(self._runner, threshold, "threshold")
        while True:
            number = next(self._passes)
            stretches = [stretch for stretch in stretches if self._room(stretch.kind)]
            candidates = self._candidates(stretches, str(number), self.sources)
            if candidates and not self.observation.estimates_noise:
                highest = max(value for s in candidates for value, _ in self.peaks[s])
                self.check_noise(2 * highest * _MANY_SOURCES)
            self._quiet |= {s.mergers for s in stretches if s not in candidates} & set(inner)
            if not self._confirm(list(candidates.values())):
                return True
            self._challenge(list(candidates), number)
            # A source that is cut off leaves ghosts, so this cannot wait for the last pass.
            if self._revise(final=False):
                return False
            if self.observation.file_cadence:
                run_one(self._runner, refuse_aliases, "reviewing", self.sources)
            # Subtracting a merger changes nothing in a month that was already quiet.
            stretches = [s for s in stretches if s in candidates or s.mergers is None]

    def _revise(self, final: bool) -> bool:
        """Widen priors that cut a source off, and sharpen a window that fades one, if any do."""
        verdict = run_one(self._runner, review_fits, "reviewing", self.sources, final)
        if not self._observer.adopt(verdict["revision"], "searching"):
            return False
        stale = list(itertools.compress(self.sources, verdict["stale"]))
        self.detections = list(itertools.compress(self.detections, ~verdict["stale"]))
        self._lookalikes = ()
        for time in [source.shape[COALESCENCE_TIME] for source in stale]:
            self._quiet = {span for span in self._quiet if not span[0] <= time <= span[1]}
        self.peaks = {s: peaks for s, peaks in self.peaks.items() if s.mergers in self._quiet}
        return True

    def widen(self, revision: dict[str, Any]) -> bool:
        """Refit the sources under the priors that their draws call for. Return if those are new."""
        adopted = self._observer.adopt(revision, "sampling")
        if adopted:
            self._settle()
        return adopted

    def check_noise(self, explicable: float = 0.0) -> dict[str, Any]:
        """Describe the residual. Refuse noise that is stronger than the job says.

        Sources that are not yet subtracted may explain so much of an excess in chi-squared.
        """
        residual = run_one(self._runner, describe_residual, "residual", self.sources)
        levels, sums = residual["levels"], residual["residual"]
        excess = sums["residual_chi_squared"] - sums["residual_expected"]
        stated = not (self.observation.estimates_noise or self.observation.samples_level)
        if stated and len(levels) and np.median(levels) > _TOO_LOUD and excess > 2 * explicable:
            worst = int(np.argmax(levels))
            raise InputError(
                f"the data contradict the noise curve '{self.observation.job.noise.curve}': with "
                f"the sources found subtracted, their power is typically {np.median(levels):.2g} "
                f"times the curve, and {levels[worst]:.2g} times near "
                f"{1.4e3 * residual['octaves'][worst]:.2g} mHz. Name the right curve, give a PSD "
                "file, or use 'noise: estimate'"
            )
        return dict(residual)

    def _candidates(
        self, stretches: list[Stretch], number: str, found: list[Source]
    ) -> dict[Stretch, Detection]:
        """Run a pass's chains. Return each stretch's best peak if loud enough, loudest first."""
        chains = self.observation.job.search.chains
        ends: dict[Stretch, list[tuple[float, Source]]] = {stretch: [] for stretch in stretches}
        best: dict[Stretch, Detection] = {}
        self.peaks |= {stretch: [] for stretch in stretches}
        for batch in range(_BATCHES):
            tasks = [
                (f"{s.kind}-{number}-{self._tag(s)}{chain}", s, found, self.sources)
                for s in stretches
                for chain in range(batch * chains, (batch + 1) * chains)
            ]
            results = run_all(self._runner, search_chain, f"search pass {number}", tasks)
            for (name, stretch, *_), result in zip(tasks, results, strict=True):
                self.traces[name], many = result["trace"], self.observation.source(result)
                rows = zip(result["log_likelihoods"], many.shape, many.amplitudes, strict=True)
                peaks = [(float(value), Source(many.waveform, *rest)) for value, *rest in rows]
                ends[stretch].append(peaks[0])
                self.peaks[stretch] += peaks
            tops = {s: max(ends[s], key=lambda peak: peak[0]) for s in stretches}
            loud = [s for s in stretches if tops[s][0] > _ALLOWANCE * self.thresholds[s.kind]]
            asked = [(tops[s][1], np.array([end.shape for _, end in ends[s]])) for s in loud]
            for s, result in zip(
                loud, run_all(self._runner, agreement, "comparing", asked), strict=True
            ):
                best[s] = Detection(tops[s][1], result["agreeing"], len(ends[s]))
            stretches = [
                s for s in loud if best[s].chains_agreeing < max(min(2, chains), chains // 2)
            ]
        return dict(sorted(best.items(), key=lambda item: -max(v for v, _ in ends[item[0]])))

    def _tag(self, stretch: Stretch) -> str:
        return f"{self.observation.stretches().index(stretch)}." if stretch.mergers else ""

    def _confirm(self, candidates: list[Detection]) -> bool:
        """Add the candidates that pass the threshold on the exact likelihood. Return if any did."""
        found = self.sources
        if len(candidates) > 1:
            sources = [candidate.source for candidate in candidates]
            kept = run_one(self._runner, screen, "screening", found, sources)["kept"]
            candidates = list(itertools.compress(candidates, kept))
        sources = found + [candidate.source for candidate in candidates]
        groups = [[index] for index in range(len(found), len(sources))]
        fits = refit(self.observation, self._runner, sources, groups, found, rough=True)
        for (index,), candidate in zip(groups, candidates, strict=True):
            candidate.source, kind = sources[index], sources[index].waveform.kind
            if fits[index]["significance"] > self.thresholds[kind] and self._room(kind):
                self.detections.append(candidate)
                self._runner.say(f"found source {len(self.detections)} ({kind})")
        added = len(self.detections) > len(found)
        if added and len(self.detections) > 1:
            self._settle(len(found))
        return added

    def _challenge(self, stretches: list[Stretch], number: int) -> None:
        """Replace two sources that look alike by one, if a fresh search finds one as good.

        A source that was fitted on a side peak leaves enough behind to pass for a second.
        """
        observation, runner, sources = self.observation, self._runner, self.sources
        if not self._lookalikes or max(self._lookalikes) >= len(sources):
            return
        pair, self._lookalikes = self._lookalikes, ()
        kind, time = sources[pair[0]].waveform.kind, sources[pair[0]].shape[COALESCENCE_TIME]
        others = [source for index, source in enumerate(sources) if index not in pair]
        where = [s for s in stretches if s.kind == kind and s.holds(time)][:1]
        for attempt in range(_CHALLENGES):
            for rival in self._candidates(where, f"{number}.{attempt + 1}", others).values():
                trial = [*others, rival.source]
                refit(observation, runner, trial, [[len(others)]], sources, rough=True)
                gain = run_one(runner, advantage, "comparing", trial, sources)["gain"]
                if gain > -self.thresholds[kind]:
                    runner.say("the last source and an earlier one were parts of a single signal")
                    rival.source = trial[-1]
                    self.detections = [d for i, d in enumerate(self.detections) if i not in pair]
                    self.detections.append(rival)
                    return

    def _settle(self, first_new: int | None = None) -> None:
        """Refit the sources that new ones have shifted, or else all, and drop any ghosts."""
        sources, known, final = self.sources, self.sources, first_new is None
        if not sources:
            return
        measured = run_one(self._runner, overlaps, "overlaps", sources, first_new or 0)
        between = np.triu(measured["overlaps"], 1)
        if between.max() > _LOOKALIKE:
            self._lookalikes = np.unravel_index(np.argmax(between), between.shape)
        between += between.T
        entangled, fits = clusters(between > _ENTANGLED), dict[int, dict[str, Any]]()
        moves = measured["snrs"] * (np.arange(len(sources)) >= (first_new or 0))
        for done in range(_REFIT_ROUNDS):
            shifts = np.linalg.norm(between * moves, axis=1)
            due = shifts > (_SHIFT_AT_END if final else _SHIFT_BETWEEN_PASSES)
            groups = [group for group in entangled if due[group].any() or (final and not done)]
            latest = refit(self.observation, self._runner, sources, groups, known)
            moves[:] = [latest[i]["moved"] if i in latest else 0 for i in range(len(sources))]
            fits |= latest
            for group in groups:  # `fit` has settled these among themselves
                between[np.ix_(group, group)] = 0
        for detection, source in zip(self.detections, sources, strict=True):
            detection.source = source
        self.detections = [
            own
            for index, own in enumerate(self.detections)
            if index not in fits
            or fits[index]["significance"] > self.thresholds[own.source.waveform.kind]
        ]
