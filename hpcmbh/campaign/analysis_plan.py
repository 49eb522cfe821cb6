"""Divide a search's sources into blocks, and change those when the chains find something new."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcmbh.campaign.analysis_search import Search, refit
from hpcmbh.campaign.analysis_tasks import run_one
from hpcmbh.campaign.analysis_vetting import Detection
from hpcmbh.campaign.runner import Runner
from hpcmbh.inference.blocks import ANCHOR_SNR, Block
from hpcmbh.inference.catalogue import WORST_COUNT_ERROR
from hpcmbh.inference.detection import clusters, overlaps
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import COALESCENCE_TIME, FREQUENCY
from hpcmbh.sampling.target import SOURCE_SIZE

# Sources whose errors overlap more than this are sampled together.
_COUPLED = 0.05
_GUESSES, _MOST_TRAPS, _MOST_TRAININGS = 24, 4, 5


def distinct_peaks(peaks: list[tuple[float, Source]], duration: float) -> list[Source]:
    """Return the highest peaks, leaving out those that several chains reached.

    Two are one if their ln L agree to 1, their merger times to a thousandth of the data's
    ``duration``, and their frequencies to a bin.
    """
    kept: list[tuple[float, Source]] = []
    places, near = [COALESCENCE_TIME, FREQUENCY], [1e-3 * duration, 1 / duration]
    for value, source in sorted(peaks, key=lambda peak: -peak[0]):
        twins = any(
            abs(value - height) < 1 and all(abs(source.shape - other.shape)[places] < near)
            for height, other in kept
        )
        if not twins and len(kept) < _GUESSES:
            kept.append((value, source))
    return [source for _, source in kept]


class Plan:
    """The ``anchored`` and the ``faint`` detections, and the anchored ones' ``groups``.

    Unless the sources are ``counted``, no more are born than the search found.
    """

    def __init__(self, search: Search, runner: Runner, counted: bool) -> None:
        self._counted = counted
        self._observation, self._runner, self._peaks = search.observation, runner, search.peaks
        self.anchored: list[Detection] = []
        self.faint: list[Detection] = []
        if search.detections:
            count = len(search.detections)
            snrs = run_one(runner, overlaps, "overlaps", search.sources, count - 1)["snrs"]
            for detection, snr in zip(search.detections, snrs, strict=True):
                (self.anchored if snr >= ANCHOR_SNR else self.faint).append(detection)
        self._traps: list[Source] = []
        self._misled = False
        self._regroup()

    def _regroup(self) -> None:
        sources = [own.source for own in self.anchored]
        self.overlaps = np.eye(len(sources))
        if len(sources) > 1 and not self._observation.samples_level:
            self.overlaps = run_one(self._runner, overlaps, "overlaps", sources, 0)["overlaps"]
        self.groups = clusters(self.overlaps > _COUPLED)
        self._strays: list[list[np.ndarray]] = [[] for _ in sources]

    def _free(self) -> tuple[dict[str, tuple[int, int]], list[Source]]:
        """Return the range of counts that the anchored sources leave each kind, and guesses."""
        counts, guesses = {}, [detection.source for detection in self.faint]
        for kind in self._observation.waveforms:
            low, high = self._observation.job.sources.of(kind).count
            held = sum(own.source.waveform.kind == kind for own in self.anchored)
            if not self._counted:
                low = high = max(low, held + sum(s.waveform.kind == kind for s in guesses))
            if high > held:
                counts[kind] = max(low - held, 0), high - held
        guesses += self._traps
        for kind in counts:
            peaks = [p for stretch, own in self._peaks.items() if stretch.kind == kind for p in own]
            faint = [peak for peak in peaks if peak[0] < ANCHOR_SNR**2 / 2]
            guesses += distinct_peaks(faint, self._observation.stream.duration)
        return counts, guesses

    def blocks(self) -> list[Block]:
        """Return the anchored blocks, and then any free one."""
        anchored, (free, guesses) = [own.source for own in self.anchored], self._free()

        def block(members: Sequence[int], **rest: Any) -> Block:
            training = [np.vstack([np.zeros((0, SOURCE_SIZE)), *self._strays[i]]) for i in members]
            return Block(anchored, members, training=training, **rest)

        if self._observation.samples_level:  # the level depends on every source
            return [block(range(len(anchored)), free=free, guesses=guesses)]
        blocks = [block(group) for group in self.groups]
        return blocks + [block([], free=free, guesses=guesses)] * bool(free or not blocks)

    def _anchor(self, loud: list[Any]) -> bool:
        """Anchor what the sampler found and the search did not, if the exact ln L bears it out."""
        known = [detection.source for detection in self.anchored]
        sources = known + [self._observation.source(record) for record in loud]
        groups = [range(len(sources))[::-1]]
        fits = refit(self._observation, self._runner, sources, groups, known, rough=True)
        if min(fits[i]["gain"] for i in range(len(known), len(sources))) < ANCHOR_SNR**2 / 4:
            self._misled = True  # the tiles have a false peak, for the exact check to deal with
            return False
        self._runner.say("the sampler found a loud source that the search had not; starting again")
        self.anchored += [Detection(source) for source in sources[len(known) :]]
        for detection, source in zip(self.anchored, sources, strict=True):
            detection.source = source
        self._regroup()
        return True

    def surprised(self, verdicts: Sequence[dict[str, Any]]) -> bool:
        """Take in what the chains found that the search did not. Return whether there was any."""
        loud = [record for verdict in verdicts for record in verdict["loud"].values()]
        if loud and not self._misled and self._anchor(loud):
            return True
        changed = False
        for index, rows in (item for verdict in verdicts for item in verdict["strays"].items()):
            if len(self._strays[int(index)]) < _MOST_TRAININGS:
                self._strays[int(index)].append(rows)
                changed = True
        unmet = [v for v in verdicts if v["count_error"] > WORST_COUNT_ERROR or v["r_hat"] > 1.05]
        traps = [record for verdict in unmet for record in verdict["traps"].values()]
        if traps and len(self._traps) < _MOST_TRAPS:
            self._traps += map(self._observation.source, traps)
            changed = True
        return changed
