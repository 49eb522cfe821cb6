"""The master's part in a run: claim the folder, do what is missing, and write campaign.h5."""

import importlib.metadata
import platform
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import hpcmbh
from hpcmbh.campaign import signals
from hpcmbh.campaign.folder import check_folder, finished_by_another_version, manifest_of
from hpcmbh.campaign.injections import Injections, Pipeline, numbered
from hpcmbh.campaign.pool import Pool
from hpcmbh.campaign.progress import Reporter, Snapshot
from hpcmbh.campaign.runner import Runner
from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError, RunError
from hpcmbh.job.schema import Job, Simulation
from hpcmbh.store.files import CAMPAIGN, MANIFEST, PARTS, PROGRESS, SEGMENTS
from hpcmbh.store.lock import FolderInUse, locked
from hpcmbh.store.manifest import merged_manifest
from hpcmbh.store.record import Record, decode, encode
from hpcmbh.store.stream import stream_from, stream_record
from hpcmbh.store.tasks import TaskStore
from hpcmbh.store.writer import Links

_EACH_PART = f"{PARTS}/[0-9]*-of-[0-9]*"
_PACKAGES = ("numpy", "scipy", "numba", "pyfftw", "h5py", "astropy", "arviz-stats", "schwimmbad")


def science() -> Pipeline:
    """Import the analysis, which takes a second."""
    from hpcmbh.pipeline.analysis import analyse
    from hpcmbh.simulation.simulate import listed_truths, simulate_job

    return Pipeline(simulate_job, analyse, listed_truths)


def _versions() -> Record:
    libraries = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {"hpcmbh": hpcmbh.__version__, "python": platform.python_version(), **libraries}


def _suspects(folder: Path) -> set[str]:
    """Return the tasks that were running if the last run here was killed, or lost a worker."""
    last = Snapshot.read(folder)
    if last is None:
        return set()
    return {*last.running.values(), *re.findall(r"in task (injection-\d+)", last.message)}


@dataclass
class Conductor:
    """Takes one resolved job through one folder. ``stream`` is None for a simulation."""

    pool: Pool
    folder: Path
    job: Job
    stream: Stream | None
    until: str | None

    def __post_init__(self) -> None:
        self.manifest = manifest_of(self.job, self.stream, self.until)

    def _has_work(self) -> bool:
        """Refuse another job's folder, and leave alone one that another version has finished."""
        if version := finished_by_another_version(self.folder, self.manifest):
            message = f"{self.folder} is already finished, by hpcmbh {version}"
            Reporter(self.folder, self.pool).say(message)
            return False
        check_folder(self.folder, self.manifest)
        return True

    def _own(self, folder: Path) -> TaskStore:
        return TaskStore(folder, owner=True, stamp=self.manifest.stamp)

    def run_whole(self, *, retry: bool = True) -> None:
        """Finish the run, taking in whatever the parts of a job array have done."""
        if not self._has_work():
            return
        with locked(self.folder):
            check_folder(self.folder, self.manifest)
            store = self._own(self.folder)
            untouched = not store and store.merged is None and not (self.folder / PARTS).exists()
            suspects = _suspects(self.folder)
            try:
                with Reporter(self.folder, self.pool) as reporter:
                    self._finish(store, reporter, retry, suspects)
            except InputError:
                if untouched:  # this job can never finish, so leave the folder to its correction
                    store.forget(store)
                    (self.folder / MANIFEST).unlink(missing_ok=True)
                    (self.folder / PROGRESS).unlink(missing_ok=True)
                raise

    def run_part(self, index: int, count: int) -> None:
        """Analyse every ``count``-th injection. The part that ends last gathers them all."""
        if not self.manifest.injection_count:
            raise InputError("--part splits an injection campaign; set data.draw, or leave it out")
        if not self._has_work():
            return
        parts = [self.folder / PARTS / f"{i}-of-{count}" for i in range(count)]
        with locked(self.folder, shared=True), locked(parts[index]):
            check_folder(self.folder, self.manifest)
            whole = TaskStore(self.folder, stamp=self.manifest.stamp)
            store = self._own(parts[index])
            if not self._finished(whole):
                self.manifest.write(self.folder)
            share = range(index, self.manifest.injection_count, count)
            left = [i for i in share if self.manifest.injection_key(i) not in whole]
            suspects = _suspects(parts[index])
            with Reporter(parts[index], self.pool) as reporter:
                self._report_damage(store, reporter)
                runner = Runner(self.pool, progress=reporter)
                self._prepare_galaxy(runner)
                injections = Injections(self.manifest, store, left)
                injections.run(runner, science(), self.job, retry=True, suspects=suspects)
        if all((last := Snapshot.read(part)) and last.state == "finished" for part in parts):
            try:
                self.run_whole(retry=False)
            except FolderInUse:
                reporter.say("another part is gathering the campaign")

    def _finished(self, store: TaskStore) -> bool:
        merged = store.merged
        return bool(
            merged is not None
            and merged.record()["complete"]
            and merged_manifest(merged).covers(self.manifest)
        )

    def _prepare_galaxy(self, runner: Runner) -> None:
        if isinstance(self.job.data, Simulation) and self.job.data.galaxy:
            from hpcmbh.campaign.galaxy import prepare_galaxy

            prepare_galaxy(self.job, runner.forgetful())

    def _report_damage(self, store: TaskStore, reporter: Reporter) -> None:
        for path in store.segments.damaged:
            reporter.say(f"{path} is damaged (its checksum fails); recomputing what it lost")

    def _gather(self, store: TaskStore, reporter: Reporter) -> None:
        for part in self.folder.glob(_EACH_PART):
            store.segments.adopt(part / SEGMENTS)
            reporter.add_cost(Snapshot.read(part) or Snapshot())

    def _clear_parts(self) -> None:
        """Only after the merge: until then, they tell a requeued part that it is the last."""
        for part in self.folder.glob(_EACH_PART):
            shutil.rmtree(part, ignore_errors=True)

    def _finish(
        self, store: TaskStore, reporter: Reporter, retry: bool, suspects: set[str]
    ) -> None:
        with signals.deferred():
            self._gather(store, reporter)
        if store.merged is not None and self._finished(store):
            # This gives up any unfinished extension, but not the settings that it sampled with.
            stored = merged_manifest(store.merged)
            (self.manifest if stored.until else stored).write(self.folder)
            self._clear_parts()
            reporter.say(f"{self.folder} is already finished")
            return
        self.manifest = self.manifest.write(self.folder)
        self._report_damage(store, reporter)
        workers = "1 worker" if self.pool.size == 1 else f"{self.pool.size} workers"
        reporter.say(f"{'resuming' if store else 'starting'} {self.folder} with {workers}")
        runner = Runner(self.pool, store, reporter)
        if self.manifest.injection_count:
            self._prepare_galaxy(runner)
            injections = Injections(self.manifest, store, range(self.manifest.injection_count))
            injections.run(runner, science(), self.job, retry=retry, suspects=suspects)
            self._merge_injections(store, reporter, injections)
        else:
            self._merge(store, reporter, *self._analyse(store, runner))

    def _analyse(self, store: TaskStore, runner: Runner) -> tuple[Record, Links]:
        pipeline = science()
        if self.stream is not None:
            results = pipeline.analyse(self.job, self.stream, runner, self.until)
            try:
                truths = pipeline.listed(self.job, self.stream, results)
            except InputError as error:
                runner.say(f"{error}; the results are not compared with it")
                truths = []
            return {**results, "data": stream_record(self.stream), "truth": numbered(truths)}, {}
        # Stored, because another kind of processor may round a simulation differently.
        if "data" not in store or "truth" not in store:
            self._prepare_galaxy(runner)
            runner.progress("simulating", 0, 0)
            stream, truths = pipeline.simulate(self.job, None)
            with signals.deferred():
                store.add(
                    {"data": encode(stream_record(stream)), "truth": encode(numbered(truths))}
                )
        stream = stream_from(decode(store["data"]))
        results = pipeline.analyse(self.job, stream, runner, self.until)
        return results, {"data": "data", "truth": "truth"}

    def _merge_injections(
        self, store: TaskStore, reporter: Reporter, injections: Injections
    ) -> None:
        injections.drop_superseded()
        failures = {str(index): error for index, error in injections.failures().items()}
        links = {"injections": {str(index): key for index, key in injections.results().items()}}
        self._merge(store, reporter, {"failures": failures, "complete": not failures}, links)
        if failures:
            index, error = next(iter(failures.items()))
            raise RunError(
                f"{len(failures)} of {self.manifest.injection_count} injections failed; the first, "
                f"number {index}, with: {error.strip().rpartition(chr(10))[2]}\nThe others are in "
                f"{self.folder / CAMPAIGN}. Run the same command again to retry the failed ones"
            )

    @signals.deferred()
    def _merge(self, store: TaskStore, reporter: Reporter, results: Record, links: Links) -> None:
        total = len(store)

        def pulse(done: int) -> None:
            signals.check()
            reporter.update("merging", done, total)

        about = {"versions": _versions(), "cost": reporter.cost(), "complete": True}
        store.merge({**self.manifest.header(), **about, **results}, links, pulse)
        self._clear_parts()
        reporter.say(f"wrote {self.folder / CAMPAIGN}")
