"""Keep the workers on one observation, as what a run finds revises its priors and its window."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcmbh.campaign.runner import Runner
from hpcmbh.data.stream import Stream
from hpcmbh.digest import digest
from hpcmbh.inference.observation import Observation
from hpcmbh.inference.review import needs_later_mergers
from hpcmbh.job.schema import Job
from hpcmbh.physics.parameters import Source

_MOST_REVISIONS = 5


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Put into words what one revision changes of another."""
    changes = [
        f"the prior on {name} from {edges[0]:.4g} to {edges[1]:.4g}"
        for kind, ranges in new["priors"].items()
        for name, edges in ranges.items()
        if any(edges != old["priors"][kind][name])
    ]
    return changes + ["a sharper window"] * (new["sharp_edges"] != old["sharp_edges"])


class Observer:
    """The ``observation`` that the workers hold, and the number of ``revisions`` that led to it.

    ``refused`` says what one more revision would have changed, once there have been too many.
    """

    def __init__(self, job: Job, stream: Stream, runner: Runner) -> None:
        self._job, self._stream, self._runner = job, stream, runner
        self.revisions, self.refused = 0, ""
        self._closed = np.zeros((0, 4))
        self._observe(None)

    def _observe(self, revision: dict[str, Any] | None) -> None:
        self.observation = Observation(self._job, self._stream, revision, self._closed)
        scope = f"{digest(revision, self._closed)}/" if revision else ""
        self._runner.share(self.observation, scope)

    def close(self, boxes: np.ndarray) -> None:
        """Search no more in these boxes of time and frequency, and again in any others."""
        if not np.array_equal(boxes, self._closed):
            self._closed = boxes
            self._observe(self.observation.revision)

    def adopt(self, revision: dict[str, Any], redone: str) -> bool:
        """Return whether a revision is new and allowed. If so, take it and say what is redone."""
        changes = " and ".join(_changes(self.observation.revision, revision))
        if not changes:
            return False
        if self.revisions == _MOST_REVISIONS:
            self.refused = changes
            return False
        self._runner.say(f"{redone} again, with {changes}")
        self.revisions += 1
        self._observe(revision)
        return True

    def drop_later_mergers(self, sources: Sequence[Source]) -> None:
        """Go back to the job's prior on the merger time, unless a source needs the longer one.

        It was widened on suspicion, and would only add undetectable sources to the count.
        """
        revision, given = (
            self.observation.revision,
            self._job.sources.mbhb.prior["coalescence_time"],
        )
        times = revision["priors"].get("mbhb", {}).get("coalescence_time", given)
        if times[1] != given[1] and not needs_later_mergers(sources, given[1]):
            times[:] = given
            self._observe(revision)
