"""The final merge: results and remembered tasks into one campaign.h5."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import h5py

from hpcmbh.store.files import CAMPAIGN, FORMAT_VERSION, replacing
from hpcmbh.store.record import LIBRARY_VERSIONS, Record, paste, write_values
from hpcmbh.store.seal import SEAL_SIZE, seal

TASKS = "tasks"
"""The group of remembered tasks, each under its percent-encoded key."""

Links = Mapping[str, "str | Links"]
"""Further members of a record, each a task's key or a group of such."""


class _GuardedFile(io.FileIO):
    """Keeps a failed write from HDF5, which crashes on a full disk, until ``check`` is called."""

    failure: OSError | None = None

    def write(self, buffer: Any) -> int:
        rest = memoryview(buffer).cast("B")
        size = len(rest)
        try:
            while rest and self.failure is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0

    def check(self) -> None:
        if self.failure is not None:
            raise self.failure


def task_path(key: str) -> str:
    """Return where campaign.h5 keeps a task."""
    return f"/{TASKS}/{quote(key, safe='')}"


def _link(group: h5py.Group, links: Links) -> None:
    for name, target in links.items():
        if isinstance(target, str):
            group[name] = group[task_path(target)]
        else:
            member = group.create_group(name)
            write_values(member.id, {}, linked=target)
            _link(member, target)


def write_campaign(
    folder: Path,
    record: Record,
    tasks: Iterable[tuple[str, bytes]] = (),
    links: Links | None = None,
) -> Path:
    """Write ``record`` and the images of ``tasks`` as the folder's campaign.h5, or nothing at all.

    ``links`` shows tasks among the results, without a second copy.
    """
    links = links or {}
    with replacing(folder / CAMPAIGN) as temporary, _GuardedFile(temporary, "w+") as disk:
        try:
            with h5py.File(disk, "w", libver=LIBRARY_VERSIONS, userblock_size=SEAL_SIZE) as file:
                root = file.create_group(TASKS).parent
                write_values(root.id, {"format_version": FORMAT_VERSION, **record}, linked=links)
                for key, image in tasks:
                    disk.check()
                    paste(image, root, task_path(key))
                disk.check()
                _link(root, links)
        finally:  # whatever else HDF5 raised, the failed write is its cause
            disk.check()
        seal(temporary)
    return folder / CAMPAIGN
