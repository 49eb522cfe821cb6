"""The names in a run folder, and the one way in which its files are written."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpcmbh.errors import InputError, RunError

FORMAT_VERSION = 2

CAMPAIGN = "campaign.h5"
MANIFEST = "manifest.json"
PROGRESS = "progress.json"
SEGMENTS = "segments"
PARTS = "parts"
LOCK = "lock"
_UNFINISHED = ".hpcmbh-*.tmp"


def check_format(version: int, path: Path) -> None:
    """Refuse a file that a later hpcmbh wrote."""
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this hpcmbh reads up to {FORMAT_VERSION}; "
            "upgrade hpcmbh"
        )


def task_folders(folder: Path) -> list[Path]:
    """Return each folder in which a run keeps tasks: those of an array's parts, and its own."""
    return [*folder.glob(f"{PARTS}/*"), folder]


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Report a failure to write, such as a full disk, with its remedy."""
    try:
        yield
    except OSError as error:
        raise RunError(
            f"cannot write {path}: {error.strerror}. Finished work is kept; make room or correct "
            "this, and run the same command again"
        ) from error


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path, which becomes ``path`` once it is written whole, or else is removed.

    If ``durable``, the file and its name are on the disk by the end of the block.
    """
    temporary = path.with_name(_UNFINISHED.replace("*", uuid.uuid4().hex))
    with writing_to(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            if durable:
                _sync(temporary)
            temporary.replace(path)
            if durable:
                _sync(path.parent)
        finally:
            temporary.unlink(missing_ok=True)


def remove_unfinished(folder: Path) -> None:
    """Remove the temporary files that a killed writer left. The caller holds the folder's lock."""
    for path in [*folder.glob(_UNFINISHED), *(folder / SEGMENTS).glob(_UNFINISHED)]:
        path.unlink(missing_ok=True)
