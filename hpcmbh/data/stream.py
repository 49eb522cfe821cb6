"""Evenly sampled detector output."""

from dataclasses import dataclass, replace

import numpy as np

from hpcmbh.physics.constants import DAY, YEAR

_MISSION = -DAY, 15 * YEAR
"""LISA may last ten years, after a cruise of two. The usual calendars' seconds are all later."""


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
    """

    start: float
    cadence: float
    channels: tuple[str, ...]
    strain: np.ndarray
    tdi_generation: int | None = None
    null: np.ndarray | None = None
    mission_epoch: float | None = None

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

    def between(self, first: int, stop: int) -> "Stream":
        """Return the samples from ``first`` up to ``stop``."""
        start = self.start + first * self.cadence
        null = None if self.null is None else self.null[first:stop]
        return replace(self, start=start, strain=self.strain[:, first:stop], null=null)

    def around(self, time: float, span: float) -> "Stream":
        """Return the ``span`` seconds that are nearest to a time."""
        size = min(round(span / self.cadence), self.size)
        first = round((time - self.start) / self.cadence) - size // 2
        first = min(max(first, 0), self.size - size)
        return self.between(first, first + size)
