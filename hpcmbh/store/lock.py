"""A run folder's lock. The kernel holds it, so it dies with its owner."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from hpcmbh.errors import InputError
from hpcmbh.store.files import LOCK, writing_to

_PATIENCE = 2.0
"""Seconds to wait for the lock: `status` takes it for an instant, and a killed run lingers."""


class FolderInUse(InputError):
    """Another process is writing to this run folder."""


def _try_lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(folder: Path, *, shared: bool = False) -> Iterator[None]:
    """Make the folder and hold its lock. The parts of a job array hold it ``shared``."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / LOCK).open("a+")
    with file:
        deadline = time.monotonic() + _PATIENCE
        with writing_to(folder / LOCK):
            while not _try_lock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise FolderInUse(
                        f"another run is using {folder}; wait for it to end (see `hpcmbh status`), "
                        "or choose another folder with -o"
                    )
                time.sleep(0.05)
        yield


def in_use(folder: Path) -> bool:
    """Tell whether a run is writing to this very folder."""
    if not (folder / LOCK).exists():
        return False
    with (folder / LOCK).open() as file:
        return not _try_lock(file, fcntl.LOCK_SH)
