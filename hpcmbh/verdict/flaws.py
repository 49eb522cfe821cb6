"""The flaws of the data: bursts, stretches that were filled in, and changes of the noise level."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hpcmbh.verdict import findings
from hpcmbh.verdict.bursts import Burst, bursts_in, energy_in_null, loud_pixels
from hpcmbh.verdict.diagnosis import Diagnosis
from hpcmbh.verdict.findings import Finding
from hpcmbh.verdict.levels import Change, channel_ratio, level_change
from hpcmbh.verdict.residual import Residual

_MOST_SLACK = 10.0  # so that a dead stretch hides no loud burst
_LISTED = 10  # findings of one kind


class Event(NamedTuple):
    """A burst's peak and its first and last time in s, its SNR, and what else is known of it."""

    time: float
    first: float
    last: float
    snr: float
    in_null: bool = False
    beat_chirp: bool = False

    def meets(self, first: float, last: float) -> bool:
        """Return whether it overlaps a stretch of time."""
        return self.first <= last and first <= self.last


@dataclass
class Flaws:
    """What is wrong with the data, gathered part by part.

    ``fills`` has the first and last time of each stretch that was filled in. A burst below the
    ``faintest`` SNR that a search detects may be a source that it missed, and is no flaw.
    """

    fills: np.ndarray
    faintest: float
    bursts: list[Event] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    unequal: list[Finding] = field(default_factory=list)

    def scan(
        self,
        residual: Residual,
        within: tuple[float, float],
        explained: np.ndarray,
        chance: float,
        channels: tuple[str, ...] | None,
    ) -> None:
        """Add the flaws ``within`` two times, but for the ``explained`` boxes of poor fits.

        Without the names of the ``channels``, the data hold no noise, so that they may be flat.
        """
        plane, slack = residual.plane, 1.0
        known = plane.touching(explained)
        if channels:
            fills = plane.touching(np.c_[self.fills, np.tile([0, np.inf], (len(self.fills), 1))])
            if change := level_change(residual, known | fills, chance):
                # The level is measured too coarsely at low frequencies to follow the change.
                slack = min(max(change.ratio, 1 / change.ratio), _MOST_SLACK)
                if within[0] <= change.time < within[1]:
                    self.changes.append(change)
            elif ratio := channel_ratio(residual, chance):
                middle = np.mean(np.clip(within, residual.grid.start, residual.grid.end))
                self.unequal.append(findings.unequal_channels(channels, ratio, float(middle)))
        else:
            self.fills = self.fills[(self.fills[:, 1] < within[0]) | (self.fills[:, 0] > within[1])]
        loud = loud_pixels(plane, residual.energy * ~known / slack, chance)
        for burst in bursts_in(residual, loud & ~known):
            if burst.energy > self.faintest**2 and within[0] <= burst.time < within[1]:
                self.bursts.append(_event(residual, burst, chance))

    def add_rejected(self, event: Event) -> None:
        """Add a burst that the search took for a chirp at first, or mark the same one."""
        same = [i for i, burst in enumerate(self.bursts) if burst.meets(event.first, event.last)]
        for index in same:
            self.bursts[index] = self.bursts[index]._replace(beat_chirp=True)
        self.bursts += [] if same else [event._replace(beat_chirp=True)]

    def filled_at(self, diagnosis: Diagnosis) -> bool:
        """Return whether there is a fill where a poor fit leaves its residual."""
        first, last = diagnosis.span
        return bool(np.any((self.fills[:, 0] <= last) & (self.fills[:, 1] >= first)))

    def findings(self) -> list[Finding]:
        """Put the flaws into words, the strongest of each kind first."""
        fills, bursts = [], sorted(self.bursts, key=lambda own: -own.snr)
        for first, last in self.fills:
            snr = float(np.linalg.norm([own.snr for own in bursts if own.meets(first, last)]))
            bursts = [own for own in bursts if not own.meets(first, last)]
            fills.append((snr, findings.fill(first, last, snr)))
        return [
            *_few([own for _, own in sorted(fills, key=lambda pair: -pair[0])]),
            *_few([*map(findings.level_change, self.changes), *self.unequal]),
            *_few([findings.burst(b.time, b.snr, b.in_null, b.beat_chirp) for b in bursts]),
        ]


def _event(residual: Residual, burst: Burst, chance: float) -> Event:
    around = residual.plane.grown(residual.plane.single(burst.pixels), 1, 2)
    in_null = bool(energy_in_null(residual, around, burst.energy, chance))
    return Event(burst.time, *burst.span, burst.energy**0.5, in_null)


def _few(found: Sequence[Finding]) -> list[Finding]:
    rest = found[_LISTED:]
    return [*found[:_LISTED], *([findings.more(rest[0]["kind"], len(rest))] if rest else [])]
