"""SIGKILL a real job at random moments, resume it on other ranks, and compare the final bits.

    python benchmarks/kills.py --kills 100

Each kill takes the launcher, the master and every worker at once. It is aimed, at random, at the
search, the sampling or the final merge; the table counts where the kills really fell. A folder that
finishes is compared with an undisturbed run, and the kills go on in a new one.
"""

import argparse
import collections
import random
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from launching import HPCMBH, TESTS, finish, kill_all, placed, results, started

from hpcmbh.store.tasks import TaskStore

PLACEMENTS = ["local-1", "local-2", "mpich-2", "mpich-3", "mpich-4"]


def complete(how, options, folder, *more):
    outcome = finish(*placed(how, HPCMBH, options.job, "-o", folder, *more))
    if outcome.returncode:
        sys.exit(outcome.stderr)
    return len(TaskStore(folder))


def is_merging(folder, known=()):
    """Tell whether campaign.h5 is being written: no other temporary file here is HDF5's size."""
    try:
        files = set(folder.glob(".hpcmbh-*.tmp")).difference(known)
        return any(path.stat().st_size > 20_000 for path in files)
    except FileNotFoundError:
        return False


def kill_at(how, options, folder, stored, delay):
    """Kill a run ``delay`` after it has ``stored`` tasks, or is merging. Return whether it ran."""
    stale = set(folder.glob(".hpcmbh-*.tmp"))
    with started(*placed(how, HPCMBH, options.job, "-o", folder)) as process:
        process.stderr.readline()
        while process.poll() is None and not is_merging(folder, stale):
            if stored is not None and len(TaskStore(folder)) >= stored:
                break
            time.sleep(0.002 if stored is None else 0.02)
        time.sleep(delay)
        if process.poll() is not None:
            return False
        kill_all(process)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--job", default=TESTS / "small-job.yaml")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--each", type=int, default=20, help="kills aimed at one folder")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rng, where, identical, how = random.Random(options.seed), collections.Counter(), [], None

    with tempfile.TemporaryDirectory() as scratch:
        reference = Path(scratch, "reference")
        searched = complete("local-1", options, reference, "--until", "search")
        sampled = complete("local-1", options, reference)
        while (left := min(options.kills - where.total(), options.each)) > 0:
            folder = Path(scratch, str(len(identical)))
            stages = [range(searched), range(searched, sampled), [None]]
            aims = [rng.choice(stage) for stage in rng.choices(stages, [3, 5, 2], k=left)]
            for stored in sorted(aims, key=lambda aim: sampled if aim is None else aim):
                how = rng.choice([other for other in PLACEMENTS if other != how])
                if not kill_at(how, options, folder, stored, rng.uniform(0, 0.03)):
                    break
                if (folder / "campaign.h5").exists():
                    where["after the merge"] += 1
                    break
                stage = "search" if len(TaskStore(folder)) < searched else "sampling"
                where["merge" if is_merging(folder) else stage] += 1
            complete("local-1", options, folder)
            identical.append(results(folder) == results(reference))
            print(f"{where.total()} kills so far; identical: {identical[-1]}", file=sys.stderr)

    for stage, count in where.most_common():
        print(f"{stage:16}{count:4} kills")
    print(f"{sum(identical)} of {len(identical)} finished folders are bit-identical")
    sys.exit(not all(identical))


if __name__ == "__main__":
    main()
