"""Find, subtract and repeat, then refit everything together (Cornish & Porter, section 7)."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcmbh.campaign.analysis_noise import check_noise
from hpcmbh.campaign.analysis_observer import Observer
from hpcmbh.campaign.analysis_tasks import run_all, run_one
from hpcmbh.campaign.analysis_vetting import Detection, Vetting
from hpcmbh.campaign.runner import Runner
from hpcmbh.data.stream import Stream
from hpcmbh.inference.aliases import refuse_aliases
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
from hpcmbh.verdict import findings
from hpcmbh.verdict.findings import Finding

# A source that few chains reach may be a side peak, so up to this many batches are run.
_BATCHES = 3
# Two sources that overlap this much may be one, which is then searched for this many times.
_LOOKALIKE, _CHALLENGES = 0.15, 3
# The tiles' F may be a little below the exact one.
_ALLOWANCE = 0.95
# By how many standard deviations others must have shifted a source for it to be refitted: between
# passes, where only a ghost would matter, and at the end.
_SHIFT_BETWEEN_PASSES, _SHIFT_AT_END = 3.0, 0.2
# Sources that overlap this much are refitted in turn on one worker; the rest are side by side.
_ENTANGLED, _REFIT_ROUNDS = 0.1, 4
# Each false candidate costs a whole pass, and the run has failed its verdict by then.
_MOST_FALSE_CANDIDATES = 2
# A count that may reach this, as every default may, is meant as no limit at all.
_OPEN_COUNT = 10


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
        self.vetting = Vetting(runner, self.thresholds)
        self._alike: list[set[Detection]] = []
        self._lookalikes: set[Detection] = set()
        self._false_candidates: Counter[Stretch] = Counter()
        self._unsettled = 0.0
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

    @property
    def threshold(self) -> float:
        """The highest of the kinds' thresholds in ln L."""
        return max(self.thresholds.values(), default=0.0)

    def _room(self, kind: str) -> int:
        most = self.observation.job.sources.of(kind).count[1]
        return most - sum(source.waveform.kind == kind for source in self.sources)

    def _is_open(self, stretch: Stretch) -> bool:
        # No box can hide a white dwarf's residual, which would be found again and again.
        most = _MOST_FALSE_CANDIDATES if stretch.kind == "mbhb" else 1
        return self._false_candidates[stretch] < most

    def shortfalls(self) -> list[Finding]:
        """Return a warning for each loop that reached its cap."""
        found = [findings.revisions_spent(self._observer.refused)] * bool(self._observer.refused)
        found += [findings.unsettled(self._unsettled)] * (self._unsettled > 1)
        spans = [s.mergers for s in self._false_candidates if not self._is_open(s)]
        found += [findings.search_ended(span) for span in spans]
        for kind in self.observation.waveforms:
            fewest, most = self.observation.job.sources.of(kind).count
            if not self._room(kind) and most >= max(fewest + 1, _OPEN_COUNT):
                found.append(findings.count_reached(kind, most))
        return found

    def run(self) -> None:
        """Search, and go on after each revision with the sources that it leaves standing."""
        while not self._search() or self._revise(final=True):
            pass
        shifted = len(self.detections) > 1 or any(own.remnant for own in self.detections)
        if shifted or self.observation.estimates_noise or self._observer.revisions:
            self._settle()
        self._observer.drop_later_mergers(self.sources)

    def _search(self) -> bool:
        """Run passes until one finds nothing, or the prior is full. Return False if revised."""
        stretches = self.observation.stretches()
        # A month that was quiet stays so, whatever is revised, unless it is at an edge.
        inner = [stretch.mergers for stretch in stretches if stretch.mergers][1:-1]
        stretches = [stretch for stretch in stretches if stretch.mergers not in self._quiet]
        if stretches:
            self.thresholds |= run_one(self._runner, threshold, "threshold")
        while True:
            number = next(self._passes)
            self._observer.close(self.vetting.closed(self.detections))
            stretches = [s for s in stretches if self._room(s.kind) and self._is_open(s)]
            candidates = self._candidates(stretches, str(number), self.detections)
            if candidates and not self.observation.estimates_noise:
                highest = max(value for s in candidates for value, _ in self.peaks[s])
                check_noise(self.observation, self._runner, self.sources, highest)
            self._quiet |= {s.mergers for s in stretches if s not in candidates} & set(inner)
            if not self._confirm(candidates):
                return True
            self._challenge(list(candidates), number)
            # A source that is cut off leaves ghosts, so this cannot wait for the last pass.
            if self._revise(final=False):
                return False
            if self.observation.file_cadence:
                run_one(self._runner, refuse_aliases, "reviewing", self.sources)
            self._set_aside(candidates, self.vetting.impostors(self.detections, self._alike))
            # Subtracting a merger changes nothing in a month that was already quiet.
            stretches = [s for s in stretches if s in candidates or s.mergers is None]

    def _revise(self, final: bool) -> bool:
        """Widen priors that cut a source off, and sharpen a window that fades one, if any do."""
        verdict = run_one(self._runner, review_fits, "reviewing", self.sources, final)
        if not self._observer.adopt(verdict["revision"], "searching"):
            return False
        stale = list(itertools.compress(self.sources, verdict["stale"]))
        self.detections = list(itertools.compress(self.detections, ~verdict["stale"]))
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

    def _candidates(
        self, stretches: list[Stretch], number: str, others: list[Detection]
    ) -> dict[Stretch, Detection]:
        """Run a pass's chains. Return each stretch's best peak if loud enough, loudest first."""
        chains, found = self.observation.job.search.chains, [own.source for own in others]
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
            worth = self.vetting.may_be_sources(others, [tops[s][1] for s in stretches])
            stretches = list(itertools.compress(stretches, worth))
        return dict(sorted(best.items(), key=lambda item: -max(v for v, _ in ends[item[0]])))

    def _tag(self, stretch: Stretch) -> str:
        return f"{self.observation.stretches().index(stretch)}." if stretch.mergers else ""

    def _confirm(self, candidates: dict[Stretch, Detection]) -> bool:
        """Add the candidates that pass the threshold on the exact likelihood, and the checks.

        Return whether there is more to search: a source was added, or a false one was set aside.
        """
        found, kept = self.sources, list(candidates.values())
        if len(kept) > 1:
            sources = [candidate.source for candidate in kept]
            screened = run_one(self._runner, screen, "screening", found, sources)
            kept = list(itertools.compress(kept, screened["kept"]))
        sources = found + [candidate.source for candidate in kept]
        groups = [[index] for index in range(len(found), len(sources))]
        fits = refit(self.observation, self._runner, sources, groups, found, rough=True)
        loud = []
        for (index,), candidate in zip(groups, kept, strict=True):
            candidate.source = sources[index]
            if fits[index]["gain"] > self.thresholds[candidate.source.waveform.kind]:
                loud.append(candidate)
        admitted, false = self.vetting.admit(self.detections, loud)
        self._set_aside(candidates, false)
        for candidate in admitted:
            if self._room(kind := candidate.source.waveform.kind):
                self.detections.append(candidate)
                self._runner.say(f"found source {len(self.detections)} ({kind})")
        added = len(self.detections) > len(found)
        if added and len(self.detections) > 1:
            self._settle(len(found))
        return added or bool(false)

    def _set_aside(self, candidates: dict[Stretch, Detection], false: list[Detection]) -> None:
        self._false_candidates.update(s for s, own in candidates.items() if own in false)
        self.detections = [own for own in self.detections if own not in false]

    def _challenge(self, stretches: list[Stretch], number: int) -> None:
        """Replace two sources that look alike by one, if a fresh search finds one as good.

        A source that was fitted on a side peak leaves enough behind to pass for a second.
        """
        observation, runner, sources = self.observation, self._runner, self.sources
        pair = [index for index, own in enumerate(self.detections) if own in self._lookalikes]
        self._lookalikes = set()
        if len(pair) < 2:
            return
        kind, time = sources[pair[0]].waveform.kind, sources[pair[0]].shape[COALESCENCE_TIME]
        others = [own for index, own in enumerate(self.detections) if index not in pair]
        where = [s for s in stretches if s.kind == kind and s.holds(time)][:1]
        for attempt in range(_CHALLENGES):
            for rival in self._candidates(where, f"{number}.{attempt + 1}", others).values():
                trial = [*(own.source for own in others), rival.source]
                refit(observation, runner, trial, [[len(others)]], sources, rough=True)
                gain = run_one(runner, advantage, "comparing", trial, sources)["gain"]
                if gain > -self.thresholds[kind]:
                    runner.say("the last source and an earlier one were parts of a single signal")
                    rival.source = trial[-1]
                    self.detections = [*others, rival]
                    return

    def _settle(self, first_new: int | None = None) -> None:
        """Refit the sources that new ones have shifted, or else all, and drop any ghosts."""
        sources, known, final = self.sources, self.sources, first_new is None
        if not sources:
            return
        measured = run_one(self._runner, overlaps, "overlaps", sources, first_new or 0)
        between = np.triu(measured["overlaps"], 1)
        # The most alike come last.
        pairs = sorted(zip(*np.nonzero(between > _LOOKALIKE), strict=True), key=between.__getitem__)
        self._alike += [{self.detections[i] for i in pair} for pair in pairs]
        if pairs:
            self._lookalikes = self._alike[-1]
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
        self._unsettled = float(np.linalg.norm(between * moves, axis=1).max())
        for detection, source in zip(self.detections, sources, strict=True):
            detection.source = source
        self.detections = [
            own
            for index, own in enumerate(self.detections)
            if index not in fits or fits[index]["gain"] > self.thresholds[own.source.waveform.kind]
        ]
