"""Reading a campaign.h5. Whatever is wrong with it raises `InputError`, which names it."""

import atexit
import io
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import h5py
from h5py import h5g

from hpcmbh.errors import InputError
from hpcmbh.store.files import check_format
from hpcmbh.store.record import GroupRecord, cut, keys_of
from hpcmbh.store.seal import MARK, Damage, ReadOnlyFile, SealedFile
from hpcmbh.store.unsealed import HDF5_MARK, UnsealedFile, check_keys
from hpcmbh.store.writer import TASKS, task_path

Value = TypeVar("Value")
# h5py raises any of these, by which byte is wrong.
_FAULTS = (Damage, OSError, KeyError, ValueError, TypeError, RuntimeError, SystemError)
_OPEN: weakref.WeakSet[MergedFile] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """HDF5 would close them after Python has ended, and crash in calling back."""
    for merged in list(_OPEN):
        merged.close()


class MergedFile:
    """An open campaign.h5. It closes once neither it nor any of its records is referred to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._disk = self.guarded(self._open_disk)
        self.sealed = isinstance(self._disk, SealedFile)
        self._file = self.guarded(h5py.File, self._disk)
        _OPEN.add(self)
        version = self.guarded(lambda: int(self._file.attrs["format_version"]))
        check_format(version, path)
        if version != 1 and not self.sealed:
            raise self.refusal("it has lost its checksums")

    def _open_disk(self) -> ReadOnlyFile:
        file = io.FileIO(self.path)
        start = file.read(len(MARK))
        if start == MARK:
            return SealedFile(file)
        if start.startswith(HDF5_MARK):
            return UnsealedFile(file)
        file.close()
        raise Damage("it does not start as a campaign.h5 does")

    def refusal(self, reason: object) -> InputError:
        """Return the error for a file that is not as it was written."""
        return InputError(
            f"{self.path} is damaged or altered, or is not hpcmbh's: {reason}. Restore it from a "
            "copy, or move it away and run the job again"
        )

    def guarded(self, read: Callable[..., Value], *arguments: Any) -> Value:
        """Return ``read(*arguments)``. A failure never passes for a key that is absent."""
        try:
            return read(*arguments)
        except InputError:
            raise
        except _FAULTS as error:
            if isinstance(error, OSError) and error.errno:  # the file itself may be sound
                raise InputError(f"cannot read {self.path}: {error.strerror}") from error
            raise self.refusal(error) from error

    def check_whole(self) -> None:
        """Check every byte now, and not when it is read."""
        self.guarded(self._disk.check, 0, self._disk.size)

    def record(self, task: str | None = None) -> GroupRecord:
        """Return the results, or a task's record."""
        name = "/" if task is None else task_path(task)
        return self.guarded(lambda: _GuardedRecord(self._file[name].id, self))

    def task_keys(self) -> list[str]:
        """Return the key of each remembered task."""
        return self.guarded(lambda: list(map(unquote, self._file[TASKS])))

    def image(self, task: str) -> bytes:
        """Return a task's image. Call `check_whole` first: HDF5 mishandles a copy that fails."""
        return self.guarded(lambda: cut(self._file[task_path(task)]))

    def close(self) -> None:
        """Close it, and all its records."""
        self._file.close()


class _GuardedRecord(GroupRecord):
    def __init__(self, group: h5g.GroupID, file: MergedFile) -> None:
        super().__init__(group)
        self._file = file
        if not file.sealed:
            check_keys(group, keys_of(group))

    def _member(self, group: h5g.GroupID) -> GroupRecord:
        return _GuardedRecord(group, self._file)

    def _value(self, key: str) -> Any:
        return self._file.guarded(super()._value, key)
