"""Parallel efficiency on real work: search chains, and one ladder that is split between workers.

    python benchmarks/efficiency.py                  # two local workers
    mpiexec -n 3 python benchmarks/efficiency.py     # a master and two ranks

Efficiency is the wall time in one process, over the wall time on W workers times W. It needs an
idle machine. The tasks are those of a real run of the job, and their results are stored as in one.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np

from hpcmbh.campaign import launcher, signals
from hpcmbh.campaign.run import open_pool
from hpcmbh.campaign.runner import Runner
from hpcmbh.job.resolve import resolve
from hpcmbh.pipeline.analysis import analyse
from hpcmbh.pipeline.detect import anneal
from hpcmbh.pipeline.ladders import ladder_round, resident_rung
from hpcmbh.pipeline.tasks import packed, perform
from hpcmbh.sampling.ladder import run_round
from hpcmbh.simulation.simulate import simulate_job
from hpcmbh.store.tasks import TaskStore

NUMBERS = itertools.count()


class Recorder(Runner):
    """Notes the context and the tasks of a run."""

    def share(self, context, scope=""):
        self.context, self.tasks = context, {anneal: [], ladder_round: []}
        super().share(context, scope)

    def map(self, function, tasks, *, label):
        for task, *arguments in tasks.values():
            self.tasks.get(task, []).append(arguments)
        return super().map(function, tasks, label=label)


def chains(runner, tasks):
    runner.map(perform, {str(next(NUMBERS)): (anneal, *task) for task in tasks}, label="")


def ladder(runner, task):
    block, roqs, orders = task
    if runner.workers == 1:
        runner.map(perform, {str(next(NUMBERS)): (ladder_round, *task)}, label="")
        return
    rungs = [(block, roqs, orders, index) for index in range(len(orders.ladder.temperatures))]
    with runner.residents(resident_rung, rungs) as residents:
        runner.remember(str(next(NUMBERS)), lambda: packed(run_round([orders], residents.call)))


def compare(name, work, tasks, runners, repeats):
    def timed(runner):
        began = time.perf_counter(), time.process_time() + runner.pool.cpu_seconds
        work(runner, tasks)
        return np.subtract(
            (time.perf_counter(), time.process_time() + runner.pool.cpu_seconds), began
        )

    times = [[timed(runner) for runner in runners] for _ in range(repeats + 1)][1:]  # once warm
    (alone, cpu_alone), (shared, cpu_shared) = np.median(times, axis=0)
    workers = runners[1].workers
    print(
        f"{name}: {alone:.2f} s in one process, {shared:.2f} s on {workers} workers; "
        f"efficiency {alone / shared / workers:.0%}, or {cpu_alone / cpu_shared:.0%} by CPU time"
    )
    return alone


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("job", nargs="?", default="case-a")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--swaps", type=int, default=80, help="in the ladder's round")
    options = parser.parse_args()
    with signals.handled(), launcher.one_thread(), open_pool(options.workers) as pool:
        if pool.is_worker():
            return pool.wait()
        job, stream = resolve(options.job, overrides=["sample.effective_samples=100"])
        recorder = Recorder()
        analyse(job, stream or simulate_job(job)[0], recorder)
        with tempfile.TemporaryDirectory(dir=".") as folder:
            store = TaskStore(Path(folder), owner=True)
            runners = [Runner(memory=store), Runner(pool, store)]
            for runner in runners:
                runner.share(recorder.context)
            first_pass = recorder.tasks[anneal][: job.search.chains]
            compare(f"{len(first_pass)} chains", chains, first_pass, runners, options.repeats)
            loud = [task for task in recorder.tasks[ladder_round] if task[0].members]
            block, roqs, orders = loud[-1]
            task = block, roqs, orders._replace(sweeps=options.swaps * orders.interval)
            name = f"one ladder of {job.sample.rungs} rungs"
            alone = compare(name, ladder, task, runners, options.repeats)
            print(f"between swaps: {1e3 * alone / options.swaps / job.sample.rungs:.2f} ms a rung")


if __name__ == "__main__":
    main()
