"""Injection campaigns: each data set is drawn and analysed whole, on one worker."""

import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from hpcmbh.campaign.pool import Reply, Task
from hpcmbh.campaign.runner import Runner
from hpcmbh.campaign.worker import Desk, Kind
from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError, Interrupted, RunError
from hpcmbh.job.schema import Job
from hpcmbh.physics import registry
from hpcmbh.physics.waveform import Waveform
from hpcmbh.store.manifest import Manifest
from hpcmbh.store.record import Record, decode, encode
from hpcmbh.store.tasks import TaskStore

CHECKPOINT_INTERVAL = 60.0
"""Seconds. A shorter injection costs the master one message, and a longer one can be resumed."""


class Pipeline(NamedTuple):
    """The science: `simulate_job`, `analyse`, and the `listed_truths` of a data file."""

    simulate: Callable[[Job, int | None], tuple[Stream, list[Record]]]
    analyse: Callable[[Job, Stream, Runner, str | None], Record]
    listed: Callable[[Job, Stream, Record], list[Record]]


class _Assignment(NamedTuple):
    pipeline: Pipeline
    job: Job
    until: str | None
    waveforms: list[Waveform]
    checkpoint_interval: float


class _Checkpoints(dict[str, bytes]):
    """The memory of one injection. Its new tasks go to the master now and then."""

    def __init__(self, desk: Desk, saved: dict[str, bytes]) -> None:
        super().__init__(saved)
        self._desk = desk
        self._unsent: dict[str, bytes] = {}
        self._sent_at = time.monotonic()

    def add(self, images: Mapping[str, bytes]) -> None:
        self._unsent.update(images)
        if time.monotonic() > self._sent_at + self._desk.context.checkpoint_interval:
            self.flush()

    def flush(self) -> None:
        if self._unsent:
            self._desk.send_partial(self._unsent)
        self._unsent, self._sent_at = {}, time.monotonic()


def numbered(records: Iterable[Record]) -> Record:
    """Return a list of records as one record."""
    return {str(index): record for index, record in enumerate(records)}


def _analyse(desk: Desk, index: int, saved: dict[str, bytes]) -> bytes | str:
    """Return the image of an injection's results, or the error that ended it."""
    pipeline, job, until, waveforms, _ = desk.context
    registry.WAVEFORMS[:] = waveforms  # the master's, with any that the user has registered
    memory = _Checkpoints(desk, saved)
    try:
        stream, truths = pipeline.simulate(job, index)
        results = pipeline.analyse(job, stream, Runner(memory=memory), until)
        results.get("search", {}).pop("chains", None)
        return encode({**results, "truth": numbered(truths)})
    except Interrupted:
        memory.flush()
        raise
    except (InputError, RunError) as error:
        return str(error)
    except Exception:
        return traceback.format_exc().rstrip()


def _failure_key(index: int) -> str:
    return f"injection-{index}/failure"


class Injections:
    """The master's side. It keeps only keys in memory: every result goes straight to the store."""

    def __init__(self, manifest: Manifest, store: TaskStore, indices: Iterable[int]) -> None:
        self._manifest, self._store, self._indices = manifest, store, list(indices)
        self._keys: dict[int, set[str]] = defaultdict(set)
        self._note(store)

    def _note(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._keys[int(key.partition("/")[0].removeprefix("injection-"))].add(key)

    def _forget(self, indices: Iterable[int], unwanted: Callable[[int, str], bool]) -> None:
        keys = {i: {key for key in self._keys[i] if unwanted(i, key)} for i in indices}
        for index, dropped in keys.items():
            self._keys[index] -= dropped
        self._store.forget(key for dropped in keys.values() for key in dropped)

    def _tasks(self, indices: list[int]) -> Iterator[Task]:
        for index in indices:
            prefix = f"injection-{index}/task/"
            keys = [key for key in self._keys[index] if key.startswith(prefix)]
            saved = {key.removeprefix(prefix): self._store[key] for key in keys}
            yield f"injection-{index}", (index, saved)

    def _keep(self, replies: list[Reply], runner: Runner) -> None:
        images, finished = dict[str, bytes](), []
        for reply in replies:
            index = int(reply.task.removeprefix("injection-"))
            if reply.kind == Kind.PARTIAL:
                images |= {f"{reply.task}/task/{key}": image for key, image in reply.value.items()}
            elif isinstance(reply.value, str):
                error = reply.value.encode(errors="backslashreplace").decode().replace("\0", "")
                images[_failure_key(index)] = encode({"error": error})
                runner.say(f"injection {index} failed on {runner.pool.name(reply.worker)}: {error}")
            else:
                images[self._manifest.injection_key(index)] = reply.value
                finished.append(index)
        self._store.add(images)
        self._note(images)
        self._forget(finished, lambda _, key: "/task/" in key)

    def run(
        self, runner: Runner, pipeline: Pipeline, job: Job, *, retry: bool, suspects: set[str]
    ) -> None:
        """Analyse the injections that have no result. Those that failed need ``retry``.

        ``suspects`` were running when the last run died. They go last, in case one killed it.
        """
        if retry:
            self._forget(self._indices, lambda index, key: key == _failure_key(index))
        settled = {*self.results(), *self.failures()}
        missing = [index for index in self._indices if index not in settled]
        missing.sort(key=lambda index: f"injection-{index}" in suspects)
        done = len(settled)

        def keep(replies: list[Reply]) -> None:
            nonlocal done
            self._keep(replies, runner)
            done += sum(reply.kind == Kind.DONE for reply in replies)
            runner.progress("injections", done, len(self._indices))

        runner.progress("injections", done, len(self._indices))
        until, waveforms = self._manifest.until or None, registry.WAVEFORMS
        runner.share(_Assignment(pipeline, job, until, waveforms, CHECKPOINT_INTERVAL))
        runner.pool.stream(_analyse, self._tasks(missing), keep)

    def results(self) -> dict[int, str]:
        """Return the key of each finished injection's results."""
        keys = {index: self._manifest.injection_key(index) for index in self._indices}
        return {index: key for index, key in keys.items() if key in self._store}

    def failures(self) -> dict[int, Any]:
        """Return the error of each failed injection."""
        done = self.results()
        keys = {index: _failure_key(index) for index in self._indices if index not in done}
        return {
            i: decode(self._store[key])["error"] for i, key in keys.items() if key in self._store
        }

    def drop_superseded(self) -> None:
        """Forget all else of each injection that has its posterior, such as a shorter one."""
        if not self._manifest.until:
            results = self.results()
            self._forget(results, lambda index, key: key != results[index])
