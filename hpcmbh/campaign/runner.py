"""What the analysis sees of a campaign: remembered tasks, and objects that stay on a worker.

The analysis is deterministic code on the master, so resuming is running it again: each costly step
has a key, and a key that is stored is not computed twice.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from hpcmbh.campaign import signals
from hpcmbh.campaign.pool import InProcessPool, Pool, Reply
from hpcmbh.campaign.progress import Progress
from hpcmbh.campaign.worker import Desk
from hpcmbh.store.record import Record, decode, encode

Arguments = tuple[Any, ...]


class Memory(Protocol):
    """The images of finished tasks, by key."""

    def __contains__(self, key: str, /) -> bool: ...

    def __getitem__(self, key: str, /) -> bytes: ...

    def add(self, images: Mapping[str, bytes]) -> None:
        """Keep these."""


class _NoMemory(dict[str, bytes]):
    def add(self, images: Mapping[str, bytes]) -> None:
        pass


def _set_context(desk: Desk, context: Any) -> None:
    desk.context = context


def _compute(desk: Desk, function: Callable[..., Record], arguments: Arguments) -> bytes:
    return encode(function(desk.context, *arguments))


def _settle(desk: Desk, group: int, factory: Callable[..., Any], shares: list[Arguments]) -> None:
    desk.residents[group] = [factory(desk.context, *arguments) for arguments in shares]


def _call(desk: Desk, group: int, method: str, shares: list[Arguments]) -> list[Any]:
    pairs = zip(desk.residents[group], shares, strict=True)
    return [getattr(resident, method)(*arguments) for resident, arguments in pairs]


def _evict(desk: Desk, group: int, _shares: list[Arguments]) -> None:
    del desk.residents[group]


class Residents:
    """Objects that keep their state on the workers: number ``i`` is on worker ``i % workers``."""

    def __init__(self, pool: Pool, group: int, name: str, count: int) -> None:
        self._pool, self._group, self._name, self._count = pool, group, name, count

    def visit(
        self, function: Callable[..., Any], verb: str, common: Arguments, each: Sequence[Arguments]
    ) -> list[Any]:
        """Send each worker one message for all its residents, and return the answers by worker."""
        if len(each) != self._count:
            raise ValueError(f"{len(each)} sets of arguments for {self._count} residents")
        used = min(self._pool.size, self._count)
        name = f"{self._name}.{verb}"
        tasks = [(name, (self._group, *common, each[i::used])) for i in range(used)]
        return self._pool.pinned(function, tasks, plain=function is _call)

    def call(self, method: str, arguments: Sequence[Arguments]) -> list[Any]:
        """Call a method of every resident, each with its own arguments, and return the results."""
        answers = self.visit(_call, method, (method,), arguments)
        return [answers[i % len(answers)][i // len(answers)] for i in range(self._count)]


class Runner:
    """Runs tasks. With no arguments it works in this process, silently, and remembers nothing.

    Every record that it returns has been through the store's encoding, so a remembered one cannot
    be told from a fresh one.
    """

    def __init__(
        self,
        pool: Pool | None = None,
        memory: Memory | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.pool = InProcessPool() if pool is None else pool
        self._memory = _NoMemory() if memory is None else memory
        self._progress = Progress() if progress is None else progress
        self._groups, self._scope = itertools.count(), ""

    @property
    def workers(self) -> int:
        """The number of tasks that can run at once."""
        return self.pool.size

    def forgetful(self) -> Runner:
        """Return a runner on the same workers that stores nothing, for results cached elsewhere."""
        return Runner(self.pool, None, self._progress)

    def share(self, context: Any, scope: str = "") -> None:
        """Give every worker its own copy of ``context``, the first argument of later tasks.

        Their keys begin with ``scope``, which tells this context from the run's others.
        """
        self._scope = scope
        self.pool.broadcast(_set_context, ("receive the data", (context,)))

    def map(
        self, function: Callable[..., Record], tasks: Mapping[str, Arguments], *, label: str
    ) -> dict[str, Record]:
        """Return ``function(context, *arguments)`` for each key. Each is stored as it ends."""
        tasks = {self._scope + key: arguments for key, arguments in tasks.items()}
        records = {key: decode(self._memory[key]) for key in tasks if key in self._memory}
        missing = [(key, (function, tasks[key])) for key in tasks if key not in records]

        def keep(replies: list[Reply]) -> None:
            self._memory.add({reply.task: reply.value for reply in replies})
            records.update({reply.task: decode(reply.value) for reply in replies})
            self._progress.batch(label, len(records), len(tasks))

        if missing:
            self._progress.batch(label, len(records), len(tasks), new=True)
            self.pool.stream(_compute, missing, keep)
        return {key.removeprefix(self._scope): records[key] for key in tasks}

    def remember(self, key: str, compute: Callable[[], Record]) -> Record:
        """Return ``compute()``, which runs on the master, unless its key is stored already."""
        signals.check()
        key = self._scope + key
        if key in self._memory:
            return decode(self._memory[key])
        record = compute()
        with signals.deferred():
            image = encode(record)
            self._memory.add({key: image})
        return decode(image)

    @contextmanager
    def residents(
        self, factory: Callable[..., Any], arguments: Sequence[Arguments]
    ) -> Iterator[Residents]:
        """Make ``factory(context, *each)`` for each of ``arguments``, and keep them on workers."""
        name = getattr(factory, "__name__", "resident")
        residents = Residents(self.pool, next(self._groups), name, len(arguments))
        residents.visit(_settle, "__init__", (factory,), arguments)
        yield residents
        # Not reached after a fault, which ends the pool instead.
        residents.visit(_evict, "__del__", (), [()] * len(arguments))

    def progress(self, label: str, done: float, total: float) -> None:
        """Show how far a stage has come."""
        self._progress.update(label, done, total)

    def say(self, message: str) -> None:
        """Tell the user something."""
        self._progress.say(message)
