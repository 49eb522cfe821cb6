"""A worker's side of the task interface, whatever carries its messages."""

import faulthandler
import os
import pickle
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Protocol

from hpcmbh.campaign import signals
from hpcmbh.errors import InputError, Interrupted

TICK = 0.2
"""Seconds between two looks at the clock, the signals and the parent process."""
BLOCKED_FACTOR = 10
"""A task that uses no CPU time at all is given this many stall limits: it may wait for a disk."""
_CLOCK_NOISE = 0.01


def stall_limit() -> float:
    """Return the seconds of silence after which a worker has stalled."""
    text = os.environ.get("HPCMBH_STALL_SECONDS", "60")
    if not (text.isdecimal() and int(text) > 0):
        raise InputError(f"HPCMBH_STALL_SECONDS={text}: give a whole number of seconds, such as 60")
    return float(text)


class Kind(IntEnum):
    """What a worker has to say. From DONE on, its task has ended."""

    ALIVE = 0
    PARTIAL = 1
    DONE = 2
    REFUSED = 3
    FAILED = 4
    STOPPED = 5


def _packed(kind: Kind, value: Any = None) -> bytes:
    """Return a message to the master. Plain types pickle fastest."""
    return pickle.dumps((int(kind), value, time.process_time()), pickle.HIGHEST_PROTOCOL)


@dataclass
class Desk:
    """What a worker keeps between tasks. Every task is a function of it."""

    send: Callable[[bytes], None]
    context: Any = None
    mapped: Any = None
    residents: dict[Any, Any] = field(default_factory=dict)

    def send_partial(self, value: Any) -> None:
        """Hand the master part of the running task's work."""
        with signals.deferred():
            self.send(_packed(Kind.PARTIAL, value))

    def execute(self, task: bytes) -> bytes:
        """Run a pickled task, and return the message that ends it."""
        try:
            with signals.interruptible():
                function, arguments = pickle.loads(task)
                return _packed(Kind.DONE, function(self, *arguments))
        except Interrupted as stop:
            return _packed(Kind.STOPPED, str(stop))
        except InputError as error:
            return _packed(Kind.REFUSED, str(error))
        except Exception, SystemExit:
            return _packed(Kind.FAILED, traceback.format_exc().rstrip())


@contextmanager
def watching(parent: int, tick: Callable[[], None]) -> Iterator[None]:
    """Call ``tick`` regularly from a thread, and end this process if its parent has died."""
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(TICK):
            if os.getppid() != parent:
                os._exit(1)
            tick()

    thread = threading.Thread(target=watch, name="hpcmbh-watchdog", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


class Link(Protocol):
    """A worker's line to the master."""

    def wait(self) -> bool:
        """Wait until a task is coming, and return true, or until the run is over."""

    def receive(self) -> bytes:
        """Return the task that is coming."""

    def send(self, message: bytes) -> None:
        """Send a message."""

    def tend(self) -> None:
        """Do what must go on during a task. Another thread calls this."""


class _Heartbeat:
    """Tells the master that a task is alive, for as long as it keeps using CPU time."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._sending = threading.Lock()
        self._patience = max(1, round(stall_limit() / TICK))
        self._ticks: int | None = None
        self._last_active = 0
        self._cpu_seconds = 0.0

    def begin(self) -> None:
        self._ticks = self._last_active = 0

    def send(self, message: bytes, *, last: bool = False) -> None:
        with self._sending:
            self._link.send(message)
            if last:
                self._ticks = None

    def tick(self) -> None:
        self._link.tend()
        with self._sending:
            if self._ticks is None:
                return
            self._ticks += 1
            used = time.process_time() - time.thread_time()
            if used > self._cpu_seconds + _CLOCK_NOISE:
                self._cpu_seconds, self._last_active = used, self._ticks
            blocked = self._ticks - self._last_active > (BLOCKED_FACTOR - 1) * self._patience
            if not blocked and self._ticks % max(1, self._patience // 12) == 0:
                self._link.send(_packed(Kind.ALIVE))


def serve(link: Link, parent: int) -> None:
    """Run the master's tasks until it has no more."""
    faulthandler.enable(2)  # a crash in compiled code still says where it was
    heartbeat = _Heartbeat(link)
    desk = Desk(heartbeat.send)
    with watching(parent, heartbeat.tick):
        while link.wait():
            heartbeat.begin()
            heartbeat.send(desk.execute(link.receive()), last=True)
