"""Keep out of the catalogue what only passes for a source: a burst, or a poor fit's residual.

Where the search meets either, it closes that part of time and frequency, and goes on elsewhere.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpcmbh.campaign.analysis_tasks import run_all
from hpcmbh.campaign.runner import Runner
from hpcmbh.inference.judging import vet
from hpcmbh.physics.constants import AU_SECONDS, SOLAR_MASS_SECONDS
from hpcmbh.physics.parameters import Source
from hpcmbh.verdict.diagnosis import Cause
from hpcmbh.verdict.flaws import Event
from hpcmbh.verdict.levels import TOLERANCE

# A merger and its ringdown last about this many total masses, in geometric units.
_MERGER_LENGTH = 50.0


@dataclass(eq=False)
class Detection:
    """A source, and how many of the chains that looked for it reached it.

    If its first fit was poor, that has a ``cause``, and ``closed`` may have the boxes where its
    residual lies. ``remnant`` is the SNR of the loudest candidate that was only that residual.
    It is ``doubtful`` while a burst fits better, and a revision may yet change that.
    """

    source: Source
    chains_agreeing: int = 0
    chains: int = 0
    cause: str = Cause.NONE
    doubtful: bool = False
    closed: list[np.ndarray] = field(default_factory=list)
    remnant: float = 0.0


def _merge_together(first: Source, second: Source) -> bool:
    """Return whether two fits may be of one merger, which a wrong sky moves by up to 2 AU."""
    a, b = first.parameters(), second.parameters()
    if "coalescence_time" not in a.keys() & b.keys():
        return False
    mass = min(own.get("total_mass", own["chirp_mass"]) for own in (a, b))
    apart = abs(a["coalescence_time"] - b["coalescence_time"])
    return bool(apart < 2 * AU_SECONDS + _MERGER_LENGTH * mass * SOLAR_MASS_SECONDS)


class Vetting:
    """The checks of a search. ``bursts`` are the candidates that a burst fitted better.

    ``thresholds`` has each kind's detection threshold in ln L, which the search keeps up to date.
    """

    def __init__(self, runner: Runner, thresholds: Mapping[str, float]) -> None:
        self._runner, self._thresholds = runner, thresholds
        self.bursts: list[Event] = []
        self._closed: list[np.ndarray] = []

    def closed(self, detections: Sequence[Detection]) -> np.ndarray:
        """Return the boxes in which no further source is to be looked for."""
        poor = [boxes for detection in detections for boxes in detection.closed]
        return np.vstack([np.zeros((0, 4)), *self._closed, *poor])

    def _vet(self, cases: Sequence[tuple[Sequence[Source], int]]) -> list[dict[str, Any]]:
        """Check one source of each list. Each result also says whether it ``stands_out``."""
        tasks = [(own, i, self._thresholds[own[i].waveform.kind]) for own, i in cases]
        results = run_all(self._runner, vet, "checking fits", tasks)
        return [
            result | {"stands_out": result["gain"] * TOLERANCE > threshold}
            for result, (*_, threshold) in zip(results, tasks, strict=True)
        ]

    def _vet_among(self, among: list[Detection], chosen: list[Detection]) -> list[dict[str, Any]]:
        sources = [detection.source for detection in among]
        return self._vet([(sources, among.index(detection)) for detection in chosen])

    def may_be_sources(self, found: list[Detection], peaks: list[Source]) -> list[bool]:
        """Return whether each peak that some chains reached is worth more of them."""
        sources = [detection.source for detection in found]
        results = self._vet([([*sources, peak], len(found)) for peak in peaks])
        return [
            result["stands_out"]
            and "burst" not in result
            and not any(own.cause and _merge_together(own.source, peak) for own in found)
            for peak, result in zip(peaks, results, strict=True)
        ]

    def admit(
        self, found: list[Detection], candidates: list[Detection]
    ) -> tuple[list[Detection], list[Detection]]:
        """Return the candidates that may be sources, and those that surely are not.

        One that passed only since the noise is louder there, or has bright lines, is neither.
        """
        sources, false = list[Detection](), list[Detection]()
        results = self._vet_among(found + candidates, candidates)
        for candidate, result in zip(candidates, results, strict=True):
            if not result["stands_out"]:
                continue
            hosts = [own for own in found if own.cause == Cause.LIKE_HARMONICS]
            hosts = [own for own in hosts if _merge_together(own.source, candidate.source)]
            if hosts:
                self._close_remnant(found, hosts[0], result)
            elif result.get("glitch"):
                self._close_burst(result)
            (false if hosts or result.get("glitch") else sources).append(candidate)
            # Any other poor fit may yet be mended by a neighbour, a wider prior or a better peak.
            candidate.cause, candidate.doubtful = result["cause"], "burst" in result
            if candidate.cause == Cause.HARMONICS:
                candidate.closed.append(result["boxes"])
        return sources, false

    def impostors(
        self, detections: list[Detection], alike: Sequence[set[Detection]]
    ) -> list[Detection]:
        """Return the detections that are still only bursts, or only what an earlier fit leaves.

        There are three signs of the second: the two merge together, their signals are ``alike``,
        and the earlier one is a poor fit even with the later beside it. Real pairs seldom show two.
        """
        left, doubtful = list(detections), [own for own in detections if own.doubtful]
        for detection, result in zip(doubtful, self._vet_among(left, doubtful), strict=True):
            detection.doubtful = False
            if "burst" in result:
                self._close_burst(result)
                left.remove(detection)
        for earlier, later in itertools.combinations(list(left), 2):
            signs = _merge_together(earlier.source, later.source) + ({earlier, later} in alike)
            if signs and earlier in left and later in left:
                host, remnant = self._vet_among(left, [earlier, later])
                if signs + bool(host["cause"]) >= 2:
                    left.remove(later)
                    self._close_remnant(left, earlier, remnant)
        return [detection for detection in detections if detection not in left]

    def _close_burst(self, result: Mapping[str, Any]) -> None:
        self.bursts.append(Event(**result["burst"]))
        self._closed.append(result["boxes"])
        self._runner.say(f"the candidate at {self.bursts[-1].time:.0f} s is only a burst")

    def _close_remnant(
        self, found: list[Detection], host: Detection, remnant: Mapping[str, Any]
    ) -> None:
        host.remnant = max(host.remnant, remnant["snr"])
        host.closed += [remnant["boxes"], self._vet_among(found, [host])[0]["boxes"]]
        self._runner.say("the last candidate is only what an earlier source's poor fit leaves")
