"""Workers on MPI ranks: the only module that imports MPI, and only under a launcher.

Nothing here blocks inside MPI, since a blocking call spins on a core and cannot be interrupted.
"""

import atexit
import functools
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeVar

import mpi4py
from mpi4py.run import set_abort_status

from hpcmbh.campaign import signals
from hpcmbh.campaign.launcher import OPEN_MPI, Launch
from hpcmbh.campaign.pool import Pool
from hpcmbh.campaign.worker import BLOCKED_FACTOR, TICK, serve, stall_limit, watching
from hpcmbh.errors import InputError, Interrupted, RunError

mpi4py.rc(initialize=False, finalize=True)  # some launchers crash a library that they do not suit
from mpi4py import MPI  # noqa: E402

Found = TypeVar("Found")
LIBRARY = MPI.get_vendor()[0]

_TASK, _BROADCAST, _FINISH, _REPLY, _CONTROL = range(5)
_CANCEL, _ALIVE, _SUCCESS = b"cancel", b"alive", b"success"
_SPIN = 200e-6
_IDLE_NAP, _TRANSFER_NAP = 10e-3, 2e-3
"""The longest naps, in seconds. A long message moves only while both ends call MPI."""

_FAREWELL = 5.0
"""Seconds that a master which raised waits for the other ranks to end, before it aborts them."""

_calling = threading.Lock()
"""Held for every call: the watchdog thread uses MPI too."""


class _Letter(NamedTuple):
    source: int
    tag: int
    payload: bytearray


class _Post:
    """Messages of bytes between ranks, on a communicator of their own."""

    def __init__(self) -> None:
        self._sending: list[tuple[MPI.Request, Any]] = []
        self._receiving: list[tuple[MPI.Request, _Letter]] = []
        self._active_at = time.monotonic()
        self.comm, request = MPI.COMM_WORLD.Idup()
        self._poll(request.Test)

    def _poll(self, look: Callable[[], Found], timeout: float = float("inf")) -> Found:
        """Look until something is found. Naps grow with the wait, and lengthen it by about 3%."""
        deadline = time.monotonic() + timeout
        while True:
            with _calling:
                found = look()
            now = time.monotonic()
            if found or now >= deadline:
                return found
            if (quiet := now - self._active_at) < _SPIN:
                os.sched_yield()
            else:
                moving = self._sending or self._receiving
                time.sleep(min(quiet / 32, _TRANSFER_NAP if moving else _IDLE_NAP))

    def _track(self, request: MPI.Request, buffer: Any) -> None:
        self._active_at = time.monotonic()
        if not request.Test():
            self._sending.append((request, buffer))

    def send(self, rank: int, tag: int, payload: bytes) -> None:
        """Start sending; `collect` or `flush` completes it."""
        with _calling:
            self._track(self.comm.Isend(payload, rank, tag), payload)

    def broadcast(self, buffer: bytes | bytearray) -> None:
        """Start this rank's part in a broadcast from rank 0."""
        with _calling:
            self._track(self.comm.Ibcast(buffer), buffer)

    def all_agree(self, vote: bool, give_up: Callable[[], bool]) -> bool | None:
        """Return whether every rank votes true, or None if ``give_up`` comes before they vote."""
        outcome = bytearray([vote])
        with _calling:
            votes = [outcome, MPI.UNSIGNED_CHAR]
            self._track(self.comm.Iallreduce(MPI.IN_PLACE, votes, MPI.MIN), outcome)
        self._poll(lambda: self._all_sent() or give_up())
        return None if self._sending else bool(outcome[0])

    def _all_sent(self) -> bool:
        self._sending = [entry for entry in self._sending if not entry[0].Test()]
        return not self._sending

    def flush(self, timeout: float = float("inf")) -> None:
        """Wait for all that was started."""
        self._poll(self._all_sent, timeout)

    def _arrivals(self) -> list[_Letter]:
        self._all_sent()
        status = MPI.Status()
        # A probe that finds nothing may have moved a message into MPI's queue, so ask twice.
        while message := self.comm.Improbe(status=status) or self.comm.Improbe(status=status):
            letter = _Letter(status.source, status.tag, bytearray(status.Get_count()))
            self._receiving.append((message.Irecv(letter.payload), letter))
            self._active_at = time.monotonic()
        whole, unfinished, behind = [], [], set()
        for request, letter in self._receiving:
            if letter.source not in behind and request.Test():
                whole.append(letter)
            else:
                behind.add(letter.source)
                unfinished.append((request, letter))
        self._receiving = unfinished
        return whole

    def collect(self, timeout: float = float("inf")) -> list[_Letter]:
        """Return the messages that have come whole, in each sender's order."""
        return self._poll(self._arrivals, timeout)


class _RankLink:
    """A worker rank's line to the master. Rank 1 also watches the master."""

    def __init__(self, post: _Post, control: _Post) -> None:
        self._post, self._control = post, control
        self._letters: list[_Letter] = []
        self._silence = 0.0
        self._patience = BLOCKED_FACTOR * stall_limit() if post.comm.rank == 1 else float("inf")

    def wait(self) -> bool:
        self._letters = self._letters or self._post.collect()
        return self._letters[0].tag != _FINISH

    def receive(self) -> bytes:
        _, tag, payload = self._letters.pop(0)
        if tag == _BROADCAST:
            self._post.broadcast(payload := bytearray(int(payload)))
            self._post.flush()
        return bytes(payload)

    def send(self, message: bytes) -> None:
        self._post.send(0, _REPLY, message)
        self._post.flush()

    def tend(self) -> None:
        letters = self._control.collect(0)
        if any(letter.payload == _CANCEL for letter in letters):
            os.kill(os.getpid(), signal.SIGUSR1)
        self._silence = 0.0 if letters else self._silence + TICK
        if self._silence > self._patience:
            print(f"rank 0 stalled (no sign of life for {self._patience:.0f} s)", file=sys.stderr)
            with _calling:
                MPI.COMM_WORLD.Abort(1)


class _RollCall:
    """Each rank answers as it enters a pool, or as its script ends, so that none waits in vain."""

    def __init__(self, parent: int) -> None:
        self._parent, self._post = parent, _Post()
        self.over = False
        self.open_pool: RankPool | None = None
        atexit.register(self._leave)

    def _answer(self, staying: bool, patience: float = float("inf")) -> bool | None:
        deadline = time.monotonic() + patience

        def give_up() -> bool:
            if os.getppid() != self._parent:
                os._exit(1)
            return time.monotonic() > deadline

        self.over = True
        everyone = self._post.all_agree(staying, give_up)
        self.over = not everyone
        return everyone

    def enter(self) -> None:
        """Wait for every rank. If one has ended, the master raises and the others exit."""
        if self.open_pool is not None:
            raise RunError("the ranks are still serving another pool; close that first")
        if self.over or not self._answer(True):
            if MPI.COMM_WORLD.rank:
                raise SystemExit(0)
            raise RunError(
                "another rank has ended, with an earlier run that failed or in the script's own "
                "code; start the script again"
            )

    def _leave(self) -> None:
        if MPI.Is_finalized():
            return
        if self.open_pool is not None:
            self.open_pool.finish(SystemExit)
        # srun ends the rest once the master exits with a status, and would report that signal.
        for number in (signal.SIGTERM, signal.SIGUSR1) if MPI.COMM_WORLD.rank else ():
            signal.signal(number, signal.SIG_IGN)
        # After the master has raised, the others may be waiting for it in the script's own MPI.
        raised = hasattr(sys, "last_value") and MPI.COMM_WORLD.rank == 0
        if not self.over and self._answer(False, _FAREWELL if raised else float("inf")) is None:
            set_abort_status(1)

    def abort(self, status: int) -> None:
        """End every rank when this one exits, since not all of them can answer."""
        self.over = True
        set_abort_status(status)


_roll_call = functools.cache(_RollCall)


def join_world(launch: Launch) -> bool:
    """Initialise MPI, and tell whether it has other ranks. The wrong launcher leaves each alone."""
    if launch.variable == OPEN_MPI and LIBRARY != "Open MPI":
        return False
    if launch.size is None and "PMI_FD" in os.environ and LIBRARY == "MPICH":  # it would crash
        raise InputError(
            f"the launcher gave {launch} and PMI_FD, with which MPICH needs the number of ranks in "
            "PMI_SIZE. Export that, or use MPICH's own mpiexec"
        )
    if not MPI.Is_initialized():
        MPI.Init_thread(MPI.THREAD_SERIALIZED)
    return MPI.COMM_WORLD.size > 1


class RankPool(Pool):
    """Rank 0 is the master, and worker ``i`` is rank ``i + 1``. Workers call `wait`."""

    def __init__(self, parent: int) -> None:
        super().__init__(MPI.COMM_WORLD.size - 1)
        self.rank = MPI.COMM_WORLD.rank
        self._parent, self._roll_call = parent, _roll_call(parent)
        self._roll_call.enter()
        self._post, self._control = _Post(), _Post()
        self._places = MPI.COMM_WORLD.gather(f"process {os.getpid()} on {socket.gethostname()}")
        self._any_lost = False
        self._watchdog = ExitStack()
        self._roll_call.open_pool = self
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

    def _receive(self, timeout: float) -> list[tuple[int, bytes]]:
        return [(rank - 1, bytes(payload)) for rank, _, payload in self._post.collect(timeout)]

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
        if self.is_master() or self.closed:
            return
        link = _RankLink(self._post, self._control)
        with signals.handled():
            serve(link, self._parent)
        self._control.collect(0)  # MPI must not end with a message unread
        self.closed, self._roll_call.open_pool = True, None
        if link.receive() != _SUCCESS:
            raise SystemExit(0)

    def finish(self, kind: type[BaseException] | None) -> None:
        """Release the other ranks, or after an exception of this ``kind`` make them exit."""
        if self.closed:
            return
        self.closed, self._roll_call.open_pool = True, None
        if self.is_worker():  # which has not served, or has failed in doing so
            if kind is not None:
                self._roll_call.abort(1)
            return
        self.cancel()
        self._watchdog.close()
        if self.running or self._any_lost:
            self._roll_call.abort({Interrupted: 75, InputError: 2}.get(kind or RunError, 1))
            return
        for worker in range(self.size):
            self._post.send(worker + 1, _FINISH, b"" if kind else _SUCCESS)
        self._post.flush(self._limit)

    def close(self) -> None:
        """Let the other ranks return from `wait`."""
        self.finish(None)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.finish(kind)
