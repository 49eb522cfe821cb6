"""Workers on MPI ranks: the only module that imports MPI, and only under a launcher.

Nothing here blocks inside MPI, since a blocking call spins on a core and cannot be interrupted.
"""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

import mpi4py
from mpi4py.run import set_abort_status

from hpcmbh.campaign.launcher import launched_ranks, size_variable
from hpcmbh.campaign.pool import Pool
from hpcmbh.campaign.worker import BLOCKED_FACTOR, TICK, serve, stall_limit, watching
from hpcmbh.errors import InputError, Interrupted, RunError

mpi4py.rc(initialize=False, finalize=True)  # some launchers crash a library that they do not suit
from mpi4py import MPI  # noqa: E402

Found = TypeVar("Found")

_TASK, _BROADCAST, _FINISH, _REPLY, _CONTROL = range(5)
_CANCEL, _ALIVE = b"cancel", b"alive"
_SPIN = 200e-6
_LONGEST_NAP = 5e-3
_TRANSFER_NAP = 50e-6
"""Seconds. A long message moves only while both ends call MPI."""

_calling = threading.Lock()
"""Held for every call: the watchdog thread uses MPI too."""
_ranks_left = threading.Event()


def _poll(
    look: Callable[[], Found], timeout: float = float("inf"), longest_nap: float = _LONGEST_NAP
) -> Found:
    """Look until something is found. Naps grow with the wait, which they lengthen by about 3%."""
    began = time.monotonic()
    while True:
        with _calling:
            found = look()
        waited = time.monotonic() - began
        if found or waited > timeout:
            return found
        if waited < _SPIN:
            os.sched_yield()
        else:
            time.sleep(min(waited / 32, longest_nap))


class _Post:
    """Messages of bytes between ranks, on a communicator of this run's own."""

    def __init__(self) -> None:
        self.comm, request = MPI.COMM_WORLD.Idup()
        _poll(request.Test)
        self._sending: list[tuple[MPI.Request, Any]] = []

    def send(self, rank: int, tag: int, payload: bytes) -> None:
        """Start sending; `probe` or `flush` completes it."""
        with _calling:
            request = self.comm.Isend(payload, rank, tag)
            if not request.Test():
                self._sending.append((request, payload))

    def broadcast(self, buffer: bytes | bytearray) -> None:
        """Start this rank's part in a broadcast from rank 0."""
        with _calling:
            self._sending.append((self.comm.Ibcast(buffer), buffer))

    def _advance(self) -> bool:
        self._sending = [entry for entry in self._sending if not entry[0].Test()]
        return not self._sending

    def flush(self, timeout: float = float("inf")) -> None:
        """Wait for all that was started."""
        _poll(self._advance, timeout, _TRANSFER_NAP)

    def probe(self, source: int, tag: int, timeout: float) -> tuple[MPI.Message, MPI.Status] | None:
        """Claim the next message, if one comes in time."""
        status = MPI.Status()

        def look() -> MPI.Message | None:
            self._advance()
            return self.comm.Improbe(source, tag, status)

        message = _poll(look, timeout, _TRANSFER_NAP if self._sending else _LONGEST_NAP)
        return None if message is None else (message, status)

    def read(
        self, message: MPI.Message, status: MPI.Status, timeout: float = float("inf")
    ) -> bytes | None:
        """Return a claimed message, or None if its sender stalls."""
        buffer = bytearray(status.Get_count())
        with _calling:
            request = message.Irecv(buffer)
        if _poll(request.Test, timeout, _TRANSFER_NAP):
            return bytes(buffer)
        self._sending.append((request, buffer))  # MPI may yet write to it
        return None


class _RankLink:
    """A worker rank's line to the master. Rank 1 also watches the master."""

    def __init__(self, post: _Post, control: _Post) -> None:
        self._post, self._control = post, control
        self._tag, self._payload = _TASK, b""
        self._silence = 0.0
        self._patience = BLOCKED_FACTOR * stall_limit() if post.comm.rank == 1 else float("inf")
        self.succeeded = False

    def wait(self) -> bool:
        claimed = self._post.probe(0, MPI.ANY_TAG, float("inf"))
        assert claimed is not None
        self._tag, self._payload = claimed[1].tag, self._post.read(*claimed) or b""
        self.succeeded = self._tag == _FINISH and bool(self._payload)
        return self._tag != _FINISH

    def receive(self) -> bytes:
        if self._tag == _TASK:
            return self._payload
        buffer = bytearray(int(self._payload))
        self._post.broadcast(buffer)
        self._post.flush()
        return bytes(buffer)

    def send(self, message: bytes) -> None:
        self._post.send(0, _REPLY, message)
        self._post.flush()

    def tend(self) -> None:
        self._silence += TICK
        # One look only moves a message into MPI's queue, so look for a moment.
        while claimed := self._control.probe(0, _CONTROL, _SPIN / 4):
            self._silence = 0.0
            if self._control.read(*claimed) == _CANCEL:
                os.kill(os.getpid(), signal.SIGUSR1)
        if self._silence > self._patience:
            print(f"rank 0 stalled (no sign of life for {self._patience:.0f} s)", file=sys.stderr)
            with _calling:
                MPI.COMM_WORLD.Abort(1)


def _join_world() -> None:
    """Initialise MPI. Under the wrong launcher, each rank would think itself the master."""
    library, variable = MPI.get_vendor()[0], size_variable()
    if library == "Open MPI" or variable != "OMPI_COMM_WORLD_SIZE":
        if not MPI.Is_initialized():
            MPI.Init_thread(MPI.THREAD_SERIALIZED)
        if MPI.COMM_WORLD.size > 1:
            return
    raise InputError(
        f"{variable} says that {launched_ranks()} ranks were started, but their launcher does not "
        f"suit {library}, which mpi4py loads. Use that library's own mpiexec, or srun --mpi=pmi2 "
        "for MPICH and srun --mpi=pmix for Open MPI; or name another library in MPI4PY_LIBMPI"
    )


class RankPool(Pool):
    """Rank 0 is the master, and worker ``i`` is rank ``i + 1``. Workers call `wait`."""

    def __init__(self, parent: int) -> None:
        _join_world()
        if _ranks_left.is_set():
            raise RunError("the other ranks ended with the run that failed; start the script again")
        super().__init__(MPI.COMM_WORLD.size - 1)
        self.rank = MPI.COMM_WORLD.rank
        self._parent = parent
        self._post, self._control = _Post(), _Post()
        self._places = MPI.COMM_WORLD.gather(f"process {os.getpid()} on {socket.gethostname()}")
        self._any_lost = False
        self._watchdog = ExitStack()
        if self.is_master():
            self._watchdog.enter_context(watching(parent, self._show_life))
            # Once a rank has died, mpiexec.gforker sends this, and reports success if it kills.
            signal.signal(signal.SIGQUIT, lambda *_: os._exit(1))

    def _show_life(self) -> None:
        self._control.send(1, _CONTROL, _ALIVE)

    def _send(self, worker: int, task: bytes) -> None:
        self._post.send(worker + 1, _TASK, task)

    def _send_to_all(self, task: bytes) -> None:
        for worker in range(self.size):
            self._post.send(worker + 1, _BROADCAST, str(len(task)).encode())
        self._post.broadcast(task)
        self._post.flush(TICK)

    def _receive(self, timeout: float) -> list[tuple[int, bytes]]:
        messages: list[tuple[int, bytes]] = []
        while claimed := self._post.probe(MPI.ANY_SOURCE, _REPLY, -1 if messages else timeout):
            worker = claimed[1].source - 1
            payload = self._post.read(*claimed, self._limit)
            if payload is None:
                raise self.stalled(worker)
            messages.append((worker, payload))
        return messages

    def _interrupt(self, worker: int) -> None:
        self._control.send(worker + 1, _CONTROL, _CANCEL)

    def name(self, worker: int) -> str:
        """Return what messages call a worker."""
        assert self._places is not None
        return f"rank {worker + 1} ({self._places[worker + 1]})"

    def lost(self, worker: int, how: str) -> RunError:
        """Return the error for a rank that stalled, and so will never finalise MPI."""
        self._any_lost = True
        return super().lost(worker, how)

    def wait(self) -> None:
        """Work until the master is done. If its run failed, leave the telling to it, and exit."""
        link = _RankLink(self._post, self._control)
        serve(link, self._parent)
        link.tend()
        if not link.succeeded:
            raise SystemExit(0)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self.is_worker():
            if kind not in (None, SystemExit):
                set_abort_status(1)
            return
        self.cancel()
        self._watchdog.close()
        if kind is not None:
            _ranks_left.set()
        if self.running or self._any_lost:
            set_abort_status({Interrupted: 75, InputError: 2}.get(kind or RunError, 1))
            return
        for worker in range(self.size):
            self._post.send(worker + 1, _FINISH, b"" if kind else b"done")
        self._post.flush(self._limit)
