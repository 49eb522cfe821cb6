"""Evenly sampled detector output."""

from dataclasses import dataclass, replace

import numpy as np

from hpcmbh.physics.constants import DAY, YEAR

_MISSION = -DAY, 15 * YEAR
"""LISA may last ten years, after a cruise of two. The usual calendars' seconds are all later."""


def clearance(times: np.ndarray, start: float, end: float, gaps: np.ndarray) -> np.ndarray:
    """Return how far each time is from the nearest gap, in s. It is negative inside one.

    All before ``start`` and after ``end`` counts as a gap too.
    """
    edges = np.concatenate([[start], gaps.ravel(), [end]])
    after = np.clip(np.searchsorted(edges, times), 1, len(edges) - 1)
    distance = np.minimum(times - edges[after - 1], edges[after] - times)
    return np.asarray(np.where(after % 2, distance, -abs(distance)))


def could_be_mission_time(time: float) -> bool:
    """Tell whether a time in s may be counted from the start of LISA's orbit."""
    return _MISSION[0] <= time <= _MISSION[1]


@dataclass(frozen=True, eq=False)
class Stream:
    """A detector's channels on one even time grid.

    ``strain`` has one row for each of ``channels``: ``("I", "II")``, ``("I",)`` or ``("A", "E")``.
    Sample ``j`` is at ``start + j * cadence`` seconds. ``tdi_generation`` is set if a file gave it.
    ``null`` is the TDI channel T, if a file had it. It is nearly blind to gravitational waves, so
    it is never fitted; it serves to tell the instrument's disturbances from signals.
    ``mission_epoch``, if it is known, is the time at which LISA is at ecliptic longitude 0.
    ``mask``, if there is one, is false at each sample that is to be ignored, which must be finite.
    ``waveform`` names the model of the black holes in it, if its own description does.
    """

    start: float
    cadence: float
    channels: tuple[str, ...]
    strain: np.ndarray
    tdi_generation: int | None = None
    null: np.ndarray | None = None
    mission_epoch: float | None = None
    mask: np.ndarray | None = None
    waveform: str | None = None

    @property
    def size(self) -> int:
        """The number of samples in each channel."""
        return int(self.strain.shape[1])

    @property
    def duration(self) -> float:
        """The span in seconds, counting one cadence for each sample."""
        return self.size * self.cadence

    @property
    def times(self) -> np.ndarray:
        """The time of each sample in seconds."""
        return self.start + self.cadence * np.arange(self.size)

    @property
    def gaps(self) -> np.ndarray:
        """For each run of masked samples, the times of the sample before it and the one after."""
        changes = np.diff([True] if self.mask is None else self.mask, prepend=True, append=True)
        return self.start + self.cadence * (np.flatnonzero(changes).reshape(-1, 2) - [1, 0])

    def between(self, first: int, stop: int) -> Stream:
        """Return the samples from ``first`` up to ``stop``."""
        start = self.start + first * self.cadence
        null, mask = (None if own is None else own[first:stop] for own in (self.null, self.mask))
        return replace(self, start=start, strain=self.strain[:, first:stop], null=null, mask=mask)

    def around(self, time: float, span: float) -> Stream:
        """Return the ``span`` seconds that are nearest to a time."""
        size = min(round(span / self.cadence), self.size)
        first = round((time - self.start) / self.cadence) - size // 2
        first = min(max(first, 0), self.size - size)
        return self.between(first, first + size)
