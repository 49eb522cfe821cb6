"""A run folder's lock, which holds even where flock is missing or is local to a node.

A writer takes an flock if there is one, and also leaves a *claim*: an empty file that is named for
its process, and that it keeps touching. The machine that made a claim can ask whether the process
lives. Any other machine knows that it died once the touching has stopped.
"""

import fcntl
import hashlib
import os
import random
import socket
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from hpcmbh.errors import InputError
from hpcmbh.store.files import LOCK, writing_to

_PATIENCE = 2.0
"""Seconds to wait for a live owner: `status` locks for an instant, and a killed run lingers."""
_BEAT = 2.0
"""Seconds between touches. Some file systems keep only whole seconds."""
_LEASE = 60.0
"""Seconds after which an untouched claim is dead. It is half of SLURM's delay before a requeue."""
_BEATS_WATCHED = 3
"""A claim that looks old is still watched for this long, since its machine's clock may be slow."""


class FolderInUse(InputError):
    """Another process is writing to this run folder."""


def _in_use_error(folder: Path, who: str = "") -> FolderInUse:
    return FolderInUse(
        f"another run is using {folder}{who}; wait for it to end (see `hpcmbh status`), "
        "or choose another folder with -o"
    )


def _machine() -> str:
    """Return a name that two processes share only if they see the same process numbers."""
    name = socket.gethostname()
    with suppress(OSError):
        name += Path("/proc/sys/kernel/random/boot_id").read_text()
        name += os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(name.encode()).hexdigest()[:12]


def _birth(pid: int) -> str | None:
    """Return when a process began, which tells it from a later one of its number, if known."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return "ended" if fields[0] == b"Z" else fields[19].decode()


class _Claim(NamedTuple):
    """The parts of a claim's file name. ``inode`` is the folder's, and differs in a copy."""

    mode: str
    machine: str
    pid: str
    birth: str
    inode: str
    nonce: str
    host: str

    @classmethod
    def new(cls, folder: Path, mode: str) -> _Claim:
        process = _machine(), str(os.getpid()), str(_birth(os.getpid()))
        inode, nonce = str(folder.stat().st_ino), uuid.uuid4().hex[:8]
        return cls(mode, *process, inode, nonce, socket.gethostname())

    def path(self, folder: Path) -> Path:
        return folder / ".".join([LOCK, *self])

    def touched(self, folder: Path) -> float | None:
        """Return the time of the last touch, or None if the claim is gone."""
        try:
            with self.path(folder).open() as file:  # opening makes NFS ask its server
                return os.fstat(file.fileno()).st_mtime
        except OSError:
            with suppress(OSError):  # another user's file may be closed to us
                return self.path(folder).stat().st_mtime
            return None

    def lives(self, folder: Path) -> bool | None:
        """Tell whether the owner is writing to this folder, or None if only time can tell."""
        if self.machine != _machine():
            return None
        try:
            with suppress(PermissionError):
                os.kill(int(self.pid), 0)
        except ProcessLookupError:
            return False
        if (birth := _birth(int(self.pid))) not in (None, self.birth):
            return False
        return True if birth and self.inode == str(folder.stat().st_ino) else None


def _claims(folder: Path, mode: str = "*") -> list[_Claim]:
    count = len(_Claim._fields)
    names = [path.name.split(".", count)[1:] for path in folder.glob(f"{LOCK}.{mode}.*")]
    return [_Claim(*name) for name in names if len(name) == count and name[2].isdecimal()]


def _outlast(folder: Path, rival: _Claim, began: float) -> None:
    """Wait until a claim is gone, and remove it if its owner is. Raise if the owner goes on."""
    first, since, told = rival.touched(folder), time.monotonic(), False
    while first is not None and (last := rival.touched(folder)) is not None:
        lives, watched = rival.lives(folder), time.monotonic() - since
        if lives is None and last != first:
            lives = True
        elif lives is None and watched > _BEATS_WATCHED * _BEAT:
            if max(watched, time.time() - last) > _LEASE:
                lives = False
            elif not told:
                told = True
                news = f"waiting up to {_LEASE:.0f} s to be sure that the run on {rival.host} died"
                print(news, file=sys.stderr)
        if lives is False:
            rival.path(folder).unlink(missing_ok=True)
        elif lives and time.monotonic() > began + _PATIENCE:
            raise _in_use_error(folder, f" (process {rival.pid} on {rival.host})")
        else:
            time.sleep(_BEAT / 20)


def _keep_touching(claim: Path, released: threading.Event) -> None:
    while not released.wait(_BEAT):
        try:
            os.utime(claim)
        except FileNotFoundError:
            # This process was suspended and taken for dead. Even a tidy stop would write.
            if not released.is_set() and claim.with_name(LOCK).exists():
                print(f"hpcmbh: another run has taken over {claim.parent}", file=sys.stderr)
                os._exit(1)
        except OSError:
            pass  # the file system may be back by the next touch


@contextmanager
def _claimed(folder: Path, shared: bool) -> Iterator[None]:
    own = _Claim.new(folder, "shared" if shared else "sole")
    path, released, began = own.path(folder), threading.Event(), time.monotonic()
    try:
        with writing_to(path):
            while True:
                # Each claims before it looks, so of two that come at once, one sees the other.
                path.touch()
                rivals = set(_claims(folder, "sole" if shared else "*")) - {own}
                if not rivals:
                    break
                path.unlink()
                for rival in rivals:
                    _outlast(folder, rival, began)
                time.sleep(random.SystemRandom().uniform(0, _BEAT / 20))  # to break a tie
        threading.Thread(target=_keep_touching, args=(path, released), daemon=True).start()
        yield
    finally:
        released.set()
        with suppress(OSError):
            path.unlink()


def _flock_is_held(file: IO[str], mode: int) -> bool:
    """Take the flock, unless another process is known to hold it."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except OSError as error:  # any other error means that this file system has no flock
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def locked(folder: Path, *, shared: bool = False) -> Iterator[None]:
    """Make the folder and hold its lock. The parts of a job array hold it ``shared``."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / LOCK).open("a+")
    with file:
        deadline = time.monotonic() + _PATIENCE
        while _flock_is_held(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise _in_use_error(folder)
            time.sleep(0.05)
        with _claimed(folder, shared):
            yield


def in_use(folder: Path) -> bool:
    """Tell whether a run is writing to this very folder. It writes nothing, and does not wait."""
    with suppress(FileNotFoundError), (folder / LOCK).open() as file:
        if _flock_is_held(file, fcntl.LOCK_SH):
            return True
    for claim in _claims(folder, "sole"):
        lives, touched = claim.lives(folder), claim.touched(folder)
        if lives or (lives is None and touched is not None and time.time() < touched + _LEASE):
            return True
    return False
