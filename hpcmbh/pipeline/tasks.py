"""Typed tasks. Each is a function of the observation, stored under a digest of its arguments.

A stored result is reused only for the very same work, so resuming or extending a run is simply
running it again. A result goes through the store as a record, and comes back as its return type.
"""

import dataclasses
import functools
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Concatenate, Protocol

from hpcmbh.data.stream import Stream
from hpcmbh.digest import digest
from hpcmbh.job.schema import Job
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import Waveform
from hpcmbh.pipeline.observation import Domain, Observation

Record = dict[str, Any]


class Workers(Protocol):
    """What the pipeline needs of whatever runs it. The campaign's `Runner` explains each."""

    @property
    def workers(self) -> int: ...

    def share(self, context: Any, scope: str = "") -> None: ...

    def map(
        self, function: Callable[..., Record], tasks: Mapping[str, tuple[Any, ...]], *, label: str
    ) -> dict[str, Record]: ...

    def remember(self, key: str, compute: Callable[[], Record]) -> Record: ...

    def residents(
        self, factory: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]
    ) -> AbstractContextManager[Any]: ...

    def progress(self, label: str, done: float, total: float) -> None: ...

    def say(self, message: str) -> None: ...


class Task[Result]:
    """A call that a worker will make, with its own observation as the first argument."""

    def __init__[**Arguments](
        self,
        function: Callable[Concatenate[Observation, Arguments], Result],
        *arguments: Arguments.args,
        **_none: Arguments.kwargs,
    ) -> None:
        self.function: Callable[..., Result] = function
        self.arguments: tuple[Any, ...] = arguments
        self.key = f"{function.__name__}/{digest(arguments)}"


_hints: Callable[[Any], dict[str, Any]] = functools.cache(typing.get_type_hints)


def packed(value: Any) -> Any:
    """Return a value as the store can hold it. A field that is None is left out."""
    if isinstance(value, Source):
        return value.record()
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        value = {name: getattr(value, name) for name in _hints(type(value))}
    elif isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        return {str(key): packed(own) for key, own in value.items() if own is not None}
    return str(value) if isinstance(value, str) else value


def unpacked(hint: Any, value: Any, waveforms: Mapping[str, Waveform]) -> Any:
    """Undo `packed`, for a value of the type ``hint``."""
    container, inner = typing.get_origin(hint), typing.get_args(hint)
    if type(None) in inner:
        return unpacked(inner[0], value, waveforms)
    if hint is Any or not isinstance(value, dict):
        return value
    if hint is Source:
        parts = value["shape"], value["amplitudes"], value.get("azimuth")
        return Source(waveforms[value["kind"]], *parts)
    if container is dict:
        return {inner[0](key): unpacked(inner[1], own, waveforms) for key, own in value.items()}
    if container:
        return container(unpacked(inner[0], own, waveforms) for own in value.values())
    return hint(**{key: unpacked(_hints(hint)[key], own, waveforms) for key, own in value.items()})


def perform(observation: Observation, function: Callable[..., Any], *arguments: Any) -> Record:
    """Make a task's call on a worker, and return its result as a record."""
    return dict(packed({"result": function(observation, *arguments)}))


class Tasks:
    """Hands tasks to some ``workers``, which all hold the same ``observation``."""

    def __init__(self, workers: Workers, job: Job, stream: Stream) -> None:
        self.workers, self._job, self._stream = workers, job, stream
        self.observation = Observation(job, stream)
        workers.share(self.observation)

    def observe(self, domain: Domain) -> None:
        """Give the workers other priors or another window, unless they have these already."""
        if domain != self.observation.domain:
            self.observation = Observation(self._job, self._stream, domain)
            self.workers.share(self.observation, f"{digest(domain)}/")

    def all[Result](self, label: str, tasks: Iterable[Task[Result]]) -> list[Result]:
        """Return the results of some tasks, which run side by side."""
        tasks = list(tasks)
        calls = {task.key: (task.function, *task.arguments) for task in tasks}
        records = self.workers.map(perform, calls, label=label)
        return [self._result(task, records[task.key]) for task in tasks]

    def one[Result](self, label: str, task: Task[Result]) -> Result:
        """Return one task's result."""
        return self.all(label, [task])[0]

    def instead[Result](self, task: Task[Result], compute: Callable[[], Result]) -> Result:
        """Return a task's result, which the master computes in another way if it is not stored."""
        record = self.workers.remember(task.key, lambda: packed({"result": compute()}))
        return self._result(task, record)

    def _result[Result](self, task: Task[Result], record: Record) -> Result:
        hint, waveforms = _hints(task.function)["return"], self.observation.waveforms
        return typing.cast(Result, unpacked(hint, record.get("result"), waveforms))
