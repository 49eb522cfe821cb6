"""All that a run folder remembers: the tasks in its campaign.h5, and those in its segments."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hpcmbh.store.files import CAMPAIGN, SEGMENTS, remove_unfinished
from hpcmbh.store.merged import MergedFile
from hpcmbh.store.record import Record, decode
from hpcmbh.store.segments import Segments
from hpcmbh.store.writer import Links, write_campaign


class TaskStore(Mapping[str, bytes]):
    """The image of each finished task, by key.

    The holder of the folder's lock passes ``owner``. ``stamp`` is that of the job's `Manifest`.
    """

    def __init__(self, folder: Path, *, owner: bool = False, stamp: str = "") -> None:
        self.folder = folder
        if owner:
            remove_unfinished(folder)
        self.segments = Segments(folder / SEGMENTS, owner=owner, stamp=stamp)
        self._open_merged()
        if owner and self.merged is not None:  # better now than at the next merge, hours later
            self.merged.check_whole()
        if owner:  # a kill may have come between a merge and the removal of its segments
            self.segments.forget(self._merged_keys)

    def _open_merged(self) -> None:
        path = self.folder / CAMPAIGN
        self.merged = MergedFile(path) if path.exists() else None
        self._merged_keys = dict.fromkeys(() if self.merged is None else self.merged.task_keys())

    def add(self, images: Mapping[str, bytes]) -> None:
        """Keep these tasks. They are on the disk when this returns."""
        self.segments.add(images)

    def forget(self, keys: Iterable[str]) -> None:
        """Leave these tasks out of the next merge."""
        keys = list(keys)
        for key in keys:
            self._merged_keys.pop(key, None)
        self.segments.forget(keys)

    def merge(self, record: Record, links: Links, pulse: Callable[[int], None]) -> None:
        """Write campaign.h5, and then remove the segments, which it now holds.

        ``pulse`` is told how many tasks are copied, and may raise to give the merge up.
        """

        def images() -> Iterator[tuple[str, bytes]]:
            for count, key in enumerate(sorted(self)):
                pulse(count)
                yield key, self[key]

        write_campaign(self.folder, record, images(), links)
        self._open_merged()
        self.segments.forget(self.segments)

    def record(self, key: str) -> Mapping[str, Any]:
        """Return a task's record. One that has been merged is read as it is asked for."""
        if self.merged is not None and key in self._merged_keys:
            return self.merged.record(key)
        return decode(self.segments[key])

    def __getitem__(self, key: str) -> bytes:
        if self.merged is not None and key in self._merged_keys:
            return self.merged.image(key)
        return self.segments[key]

    def __contains__(self, key: object) -> bool:
        return key in self._merged_keys or key in self.segments

    def __iter__(self) -> Iterator[str]:
        return iter({**self._merged_keys, **dict.fromkeys(self.segments)})

    def __len__(self) -> int:
        return len({*self._merged_keys, *self.segments})
