"""The master's costs, the efficiency that they predict on many ranks, and a check of that.

    mpiexec -n 33 python benchmarks/scaling.py      # a master and 32 ranks
    python benchmarks/scaling.py --workers 2        # local workers

Tasks only sleep, so many ranks fit on few cores. Their results are copies of a real injection's,
and go through the real store, in the working directory.
"""

import argparse
import heapq
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from hpcmbh.campaign import launcher, signals
from hpcmbh.campaign.run import open_pool
from hpcmbh.campaign.runner import Runner
from hpcmbh.store.record import encode
from hpcmbh.store.tasks import TaskStore

STATE = np.zeros(64)


class Rung:
    def __init__(self, context):
        pass

    def advance(self, state, seconds):
        if seconds:
            time.sleep(seconds)
        return state, 0.0


def sleeper(desk, seconds):
    time.sleep(seconds)
    return desk.context


def real_result(job):
    """Analyse a job, and return the image that an injection of it would store."""
    from hpcmbh.campaign.conduct import science
    from hpcmbh.job.resolve import resolve

    job, _ = resolve(
        job,
        overrides=[
            "sample.effective_samples=200",
            "data.draw=1",
            "sources.mbhb.count=1",
            "data.injections=[]",
            "data.snr=50",
        ],
    )
    results = science().analyse(job, science().simulate(job, 0)[0], Runner(), None)
    del results["search"]["chains"]
    return encode(results)


def clocked(work, *arguments):
    """Return the wall time and the master's CPU time of some work."""
    wall, cpu = time.perf_counter(), time.process_time()
    work(*arguments)
    return time.perf_counter() - wall, time.process_time() - cpu


def campaign(pool, lengths):
    """Run and merge tasks of these lengths. Return the times of each, and the most files."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        store, files = TaskStore(Path(folder), owner=True), [0]

        def keep(replies):
            store.add({reply.task: reply.value for reply in replies})
            files.append(len(list(store.segments.folder.iterdir())))

        running = clocked(
            pool.stream, sleeper, ((str(i), (s,)) for i, s in enumerate(lengths)), keep
        )
        links = {"injections": {key: key for key in store}}
        return running, clocked(store.merge, {}, links, lambda done: None), max(files)


def draw_lengths(count, mean):
    """Log-normal lengths that differ by a factor of 1.5, typically."""
    lengths = np.random.default_rng(1).lognormal(0, 0.4, count)
    return (lengths * mean / lengths.mean()).tolist()


def predict(lengths, workers, task_cost, merge_cost):
    """Return the efficiency of all ranks, the master's included, by playing the campaign through.

    The master serves one worker at a time, and every rank is idle during the merge.
    """
    free, master = [0.0] * workers, 0.0
    for seconds in lengths:
        master = max(master, heapq.heappop(free)) + task_cost
        heapq.heappush(free, master + seconds)
    return sum(lengths) / (workers + 1) / (max(free) + merge_cost * len(lengths))


def swaps(runner, count, seconds):
    with runner.residents(Rung, [()] * runner.workers) as rungs:
        for _ in range(count):
            rungs.call("advance", [(STATE, seconds)] * runner.workers)


def measure(pool, options):
    runner, workers, count = Runner(pool), pool.size, options.tasks
    runner.share(image := real_result(options.job))
    wall, cpu = clocked(pool.pinned, sleeper, [("idle", (5.0,))])
    print(f"{workers} workers; an idle master uses {cpu / wall:.1%} of a core")

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    running, merging, files = campaign(pool, [0.0] * count)
    growth = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    task_cost, merge_cost = running[0] / count, merging[0] / count
    print(
        f"a task with a result of {len(image) / 1e3:.0f} kB: {1e3 * task_cost:.2f} ms "
        f"({1e3 * running[1] / count:.2f} of CPU), and {1e3 * merge_cost:.2f} ms to merge "
        f"({1e3 * merging[1] / count:.2f} of CPU)\n"
        f"{count} tasks: at most {files} segments, and {growth:.0f} MB more peak memory"
    )
    wall, cpu = clocked(swaps, runner, 100, 0.0)
    swap_cost = cpu / 100 / workers
    print(
        f"a swap: {1e6 * swap_cost:.0f} us of the master's CPU a worker; {10 * wall:.2f} ms in all"
    )

    lengths = draw_lengths(10 * workers, options.seconds)
    running, merging, _ = campaign(pool, lengths)
    print(
        f"{len(lengths)} sleeping tasks of {options.seconds} s: efficiency "
        f"{sum(lengths) / (workers + 1) / (running[0] + merging[0]):.1%} measured, "
        f"{predict(lengths, workers, task_cost, merge_cost):.1%} predicted"
    )
    print(
        f"rungs that sleep 100 ms between swaps: efficiency "
        f"{50 * 0.1 / clocked(swaps, runner, 50, 0.1)[0]:.1%} measured, "
        f"{0.1 / (0.1 + workers * swap_cost):.1%} predicted"
    )
    for ranks in (200, 2000):
        cases = [(10_000, 10), (10_000, 60), (100_000, 60)]
        values = [predict(draw_lengths(*case), ranks - 1, task_cost, merge_cost) for case in cases]
        texts = [f"{n:,} of {s} s, {v:.0%}" for (n, s), v in zip(cases, values, strict=True)]
        print(
            f"predicted at {ranks} ranks: injections {'; '.join(texts)}; "
            f"a 10 ms rung on every rank, {0.01 / (0.01 + ranks * swap_cost):.0%}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("job", nargs="?", default="case-a")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--tasks", type=int, default=1000, help="for timing the master")
    parser.add_argument("--seconds", type=float, default=4.0, help="of a mean sleeping task")
    options = parser.parse_args()
    with signals.handled(), launcher.one_thread(), open_pool(options.workers) as pool:
        return pool.wait() if pool.is_worker() else measure(pool, options)


if __name__ == "__main__":
    main()
