"""The master's side of the task interface: a schwimmbad pool that can pin, watch and stop tasks.

schwimmbad's own MPIPool and MultiPool cannot keep a task on one worker, and hang when one dies.
"""

import abc
import importlib
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle
from schwimmbad.pool import BasePool

from hpcmbh.campaign import mapping, signals
from hpcmbh.campaign.worker import TICK, Desk, Kind, stall_limit
from hpcmbh.errors import InputError, Interrupted, RunError

Task = tuple[str, tuple[Any, ...]]
"""A name for messages, and the arguments that follow the worker's `Desk`."""

_PROMPT, _SHOWN = 0.5, 3
"""When a rank dies, a launcher signals the others and soon kills them: so name the silent early."""
_GRACE = 4.0
"""Seconds that the running tasks get to stop, before their workers are ended by force."""


class Reply(NamedTuple):
    """A message, with the worker and the task that it came from."""

    worker: int
    task: str
    kind: int
    value: Any


def _pickled(
    function: Callable[..., Any], arguments: tuple[Any, ...], plain: bool = False
) -> bytes:
    if plain:
        return pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL)
    # What a module defines goes by reference; what a notebook or a script defines, by value.
    return bytes(cloudpickle.dumps((function, arguments)))


def _import(_desk: Desk, module: str) -> None:
    importlib.import_module(module)


def _call(_desk: Desk, function: Callable[..., object], *arguments: Any) -> None:
    function(*arguments)


def _ignore(_replies: list[Reply]) -> None:
    pass


class Pool(BasePool):
    """Workers numbered from 0. Subclasses carry the messages."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.running: dict[int, str] = {}
        self.closed = False
        self._mapped = b""
        self._given_up = False
        self._limit = stall_limit()
        self._cpu_seconds = [0.0] * size
        self._keep: Callable[[list[Reply]], None] = _ignore
        # Only time spent listening counts as silence: the whole job may have been suspended.
        self._listened = self._checked = 0.0
        self._heard = [0.0] * size

    @abc.abstractmethod
    def _send(self, worker: int, task: bytes) -> None:
        """Send a task to an idle worker."""

    @abc.abstractmethod
    def _receive(self, timeout: float) -> list[tuple[int, bytes]]:
        """Return the messages that have come, by worker, waiting this long for the first."""

    @abc.abstractmethod
    def _interrupt(self, worker: int) -> None:
        """Ask a worker to give up its task."""

    def _send_to_all(self, task: bytes) -> None:
        for worker in range(self.size):
            self._send(worker, task)

    def name(self, worker: int) -> str:
        """Return what messages call a worker."""
        return f"rank {worker + 1}"

    @property
    def cpu_seconds(self) -> float:
        """The CPU time that other processes have used for this pool."""
        return sum(self._cpu_seconds)

    def lost(self, worker: int, how: str) -> RunError:
        """Return the error for a worker that died or stalled."""
        task = self.running.pop(worker, None)
        doing = "while idle" if task is None else f"in task {task}"
        return RunError(
            f"{self.name(worker)} {how} {doing}. Finished work is kept; run the same command "
            "again to resume"
        )

    def stalled(self, worker: int) -> RunError:
        """Return the error for a worker that has been silent for too long."""
        return self.lost(worker, f"stalled (no sign of life for {self._limit:.0f} s)")

    def _book(self, worker: int, name: str) -> None:
        self.running[worker] = name
        self._heard[worker] = self._listened

    def _start(
        self, worker: int, function: Callable[..., Any], task: Task, plain: bool = False
    ) -> None:
        signals.check()
        payload = _pickled(function, task[1], plain)
        self._book(worker, task[0])
        self._send(worker, payload)

    def _listen(self) -> list[Reply]:
        began = time.monotonic()
        messages = self._receive(TICK)
        self._listened += min(time.monotonic() - began, 2 * TICK)
        replies = []
        for worker, payload in messages:
            kind, value, self._cpu_seconds[worker] = pickle.loads(payload)
            self._heard[worker] = self._listened
            if kind != Kind.ALIVE and worker in self.running:
                replies.append(Reply(worker, self.running[worker], kind, value))
            if kind >= Kind.DONE:
                self.running.pop(worker, None)
        return replies

    def _check(self, replies: list[Reply]) -> None:
        signals.check()
        for worker, task, kind, value in replies:
            if kind == Kind.STOPPED:
                raise Interrupted(value)
            if kind == Kind.REFUSED:
                raise InputError(value)
            if kind == Kind.FAILED:
                raise RunError(f"task {task} failed on {self.name(worker)}:\n{value}")
        if self._listened > self._checked + TICK:
            self._checked = self._listened
            for worker in self.running:
                if self._listened - self._heard[worker] > self._limit:
                    raise self.stalled(worker)

    def _gather(self) -> dict[int, Any]:
        """Wait for every running task, and return their values by worker."""
        if self.closed:
            raise ValueError("the pool is closed")
        values = {}
        while self.running:
            replies = self._listen()
            self._check(replies)
            values.update({reply.worker: reply.value for reply in replies})
        return values

    def _deliver(self, replies: list[Reply]) -> None:
        if results := [reply for reply in replies if reply.kind in (Kind.PARTIAL, Kind.DONE)]:
            self._keep(results)

    def _drain(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.running and time.monotonic() < deadline:
            with suppress(RunError):  # the first fault is the one to report
                self._deliver(self._listen())

    def cancel(self) -> None:
        """Stop the running tasks. Those that do not answer in time stay in ``running``."""
        if self._given_up:
            return
        for worker in self.running:
            self._interrupt(worker)
        self._drain(_PROMPT)
        for worker, task in list(self.running.items())[:_SHOWN]:
            with suppress(OSError):
                print(f"no answer yet from {self.name(worker)} in task {task}", file=sys.stderr)
        self._drain(_GRACE)
        self._given_up = bool(self.running)

    def _start_everywhere(self, function: Callable[..., Any], task: Task) -> None:
        self._gather()
        payload = _pickled(function, task[1])
        for worker in range(self.size):
            self._book(worker, task[0])
        self._send_to_all(payload)

    @signals.deferred()
    def preload(self, module: str) -> None:
        """Let the workers import a module while the master does something else."""
        self._start_everywhere(_import, (f"import {module}", (module,)))

    @signals.deferred()
    def broadcast(self, function: Callable[..., Any], task: Task) -> None:
        """Run one task on every worker."""
        self._start_everywhere(function, task)
        self._gather()

    @signals.deferred()
    def pinned(
        self, function: Callable[..., Any], tasks: Sequence[Task], *, plain: bool = False
    ) -> list[Any]:
        """Run task ``i`` on worker ``i``, all at once, and return their values.

        ``plain`` is faster, for tasks that hold nothing which a notebook or a script defines.
        """
        self._gather()
        for worker, task in enumerate(tasks):
            self._start(worker, function, task, plain)
        values = self._gather()
        return [values[worker] for worker in range(len(tasks))]

    @signals.deferred()
    def stream(
        self,
        worker: Callable[..., Any],
        tasks: Iterable[Task],
        callback: Callable[[list[Reply]], None],
    ) -> None:
        """Run ``worker(desk, *arguments)`` for each task, on whichever worker is free first.

        ``callback`` gets the results, as many at a time as have come, and nothing else keeps them.
        It gets those that are in hand even when a fault or a signal ends the stream.
        """
        self._gather()
        waiting, idle = iter(tasks), list(reversed(range(self.size)))
        replies: list[Reply] = []
        self._keep = callback
        try:
            while True:
                try:
                    self._check(replies)
                    while idle and (task := next(waiting, None)) is not None:
                        self._start(idle.pop(), worker, task)
                finally:  # last, so that no worker waits for the disk
                    self._deliver(replies)
                if not self.running:
                    return
                replies = self._listen()
                idle += [reply.worker for reply in replies if reply.kind == Kind.DONE]
        except BaseException:
            self.cancel()
            raise
        finally:
            self._keep = _ignore

    def map(
        self,
        worker: Callable[[Any], Any],
        tasks: Iterable[Any],
        callback: Callable[[Any], object] | None = None,
    ) -> list[Any] | None:
        """Return ``worker(task)`` for each task, in order, as schwimmbad's pools do.

        ``callback`` gets each result on the master as it comes. A task's exception is raised once
        the running tasks have ended, and the pool stays usable. Other ranks `wait`, and get None.
        """
        if self.is_worker():
            self.wait()
            return None
        if (function := cloudpickle.dumps(worker)) != self._mapped:
            self.broadcast(mapping.set_function, ("receive the function", (function,)))
            self._mapped = function
        results: dict[int, Any] = {}
        errors: list[Exception] = []

        def named() -> Iterator[Task]:
            try:
                for index, task in enumerate(tasks):
                    if errors:
                        return
                    yield str(index), (cloudpickle.dumps(task),)
            except Exception as error:
                errors.append(error)

        def keep(replies: list[Reply]) -> None:
            for reply in replies:
                try:
                    results[int(reply.task)] = mapping.unpack(reply.value, self.name(reply.worker))
                    if callback is not None and not errors:
                        callback(results[int(reply.task)])
                except Exception as error:
                    errors.append(error)

        self.stream(mapping.apply, named(), keep)
        if errors:
            raise errors[0]
        return [results[index] for index in range(len(results))]

    def initialize(self, function: Callable[..., object], *arguments: Any) -> None:
        """Call a function once on every worker, as multiprocessing calls an ``initializer``."""
        self.broadcast(_call, ("initialize", (function, *arguments)))

    def close(self) -> None:
        """Take no more tasks."""
        self.closed = True

    def join(self) -> None:
        """Close the pool, which ends its workers. bilby calls this, as on multiprocessing's."""
        self.close()


class InProcessPool(Pool):
    """One worker, which is the master. Tasks are still pickled, so that they act as elsewhere."""

    def __init__(self) -> None:
        super().__init__(1)
        self._desk = Desk(self._take_partial)
        self._task: bytes | None = None

    def _take_partial(self, message: bytes) -> None:
        self._deliver([Reply(0, self.running[0], Kind.PARTIAL, pickle.loads(message)[1])])

    def _send(self, worker: int, task: bytes) -> None:
        self._task = task

    def _receive(self, timeout: float) -> list[tuple[int, bytes]]:
        task, self._task = self._task, None
        if task is None:
            self.running.clear()
            return []
        return [(0, self._desk.execute(task))]

    def _interrupt(self, worker: int) -> None:
        self._task = None

    def preload(self, module: str) -> None:
        """Leave the import to the master."""

    def name(self, worker: int) -> str:
        """Return what messages call the one worker."""
        return f"process {os.getpid()}"

    @property
    def cpu_seconds(self) -> float:
        """No other process has used any."""
        return 0.0
