"""All that a run folder remembers: the tasks in its campaign.h5, and those in its segments."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from hpcmbh.store.files import CAMPAIGN, SEGMENTS, remove_unfinished
from hpcmbh.store.manifest import open_file
from hpcmbh.store.record import Record, cut
from hpcmbh.store.segments import Segments
from hpcmbh.store.writer import TASKS, Links, task_path, write_campaign


class TaskStore(Mapping[str, bytes]):
    """The image of each finished task, by key. The holder of the folder's lock passes ``owner``."""

    def __init__(self, folder: Path, *, owner: bool = False) -> None:
        self.folder = folder
        if owner:
            remove_unfinished(folder)
        self.segments = Segments(folder / SEGMENTS, owner=owner)
        self._open_merged()
        if owner:  # a kill may have come between a merge and the removal of its segments
            self.segments.forget(self._merged_keys)

    def _open_merged(self) -> None:
        path = self.folder / CAMPAIGN
        self.merged = open_file(path) if path.exists() else None
        names = () if self.merged is None else self.merged[TASKS]
        self._merged_keys = dict.fromkeys(map(unquote, names))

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

    def __getitem__(self, key: str) -> bytes:
        if self.merged is not None and key in self._merged_keys:
            return cut(self.merged[task_path(key)])
        return self.segments[key]

    def __contains__(self, key: object) -> bool:
        return key in self._merged_keys or key in self.segments

    def __iter__(self) -> Iterator[str]:
        return iter({**self._merged_keys, **dict.fromkeys(self.segments)})

    def __len__(self) -> int:
        return len({*self._merged_keys, *self.segments})
