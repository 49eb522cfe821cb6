"""Time this version beside an earlier release, through the installed commands with their defaults.

    python benchmarks/against_release.py OLD/bin/hpcmbh FOLDER --year year.h5

year.h5 comes from make_ldc_data.py, with --galaxy 3000. Both versions read the same files, one
after the other, on two workers. Times are CPU times, of all a command's processes together.
"""

import argparse
import json
import re
import shutil
from pathlib import Path

import cases
from commands import HPCMBH, timed

import hpcmbh

_QUICK = "--set=sample.effective_samples=20", "--set=search.chains=1", "--set=sources.mbhb.count=1"
_FILES = {
    "One `phenomd` source in a month": cases.CASES["phenomd"],
    "That at SNR 10": cases.CASES["phenomd, SNR 10"],
    "A merger two hours after the end": cases.AFTER_THE_END,
}


def works(folder, year, seed):
    """Yield each work's name, its run's folder, and the arguments of `run`."""
    for number, (name, case) in enumerate(_FILES.items()):
        hpcmbh.simulate(case.scaled(), folder / f"{number}.h5", seed=seed, overwrite=True)
        yield name, str(number), ["ldc", "--data", f"{number}.h5"]
    for job in ("case-a", "case-b", "two-binaries", "mbhb-dwd"):
        yield f"`{job}`", job, [job]
    yield "`case-b` to an ESS of 10,000", "long", ["case-b", "--set=sample.effective_samples=10000"]
    if year:
        yield "The search of a year", "year", ["ldc", "--data", year.resolve(), "--until=search"]
        yield "That year, on to its posteriors", "year", ["ldc", "--data", year.resolve()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="the earlier release's command")
    parser.add_argument("folder", type=Path, help="where the runs go")
    parser.add_argument("--year", type=Path)
    parser.add_argument("--seed", type=int, default=5, help="of the simulated files' noise")
    parser.add_argument("--only", metavar="PATTERN", default="")
    options = parser.parse_args()
    folder, commands = options.folder, {"old": options.release.resolve(), "new": HPCMBH}
    for version in commands:
        shutil.rmtree(folder / version, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tdi.yaml").write_text(json.dumps(cases.tdi(duration=3 * cases.DAY).scaled()))
    for version, command in commands.items():  # compile everything first
        for job in ("case-a", "mbhb-dwd", "tdi.yaml"):
            timed(folder, command, "run", job, "-o", f"{version}/warm-{job}", *_QUICK)
    totals = {}
    print(
        "| Work | Release, CPU-s | This, CPU-s | Ratio | Wall, s | Sources | ESS |\n|---|"
        + "--:|" * 6
    )
    for name, output, arguments in works(folder, options.year, options.seed):
        if not re.search(options.only, name):
            continue
        cpu, wall, found, ess = [], [], [], []
        for version, command in commands.items():
            path = f"{version}/{output}"
            timing = timed(folder, command, "run", *arguments, "-o", path, "-n", 2)
            before = totals.get(path, (0, 0))
            totals[path] = before[0] + timing.cpu_seconds, before[1] + timing.seconds
            run = hpcmbh.load(folder / path)
            cpu.append(totals[path][0])
            wall.append(f"{totals[path][1]:.0f}")
            found.append(f"{len(run.sources)} {timing.error}".strip())
            ess.append(f"{run.store['posterior']['ess']:.0f}" if run.sampled else "-")
        cells = [f"{cpu[0]:.1f}", f"{cpu[1]:.1f}", f"{cpu[0] / cpu[1]:.1f}"]
        print(f"| {' | '.join([name, *cells, *map(', '.join, (wall, found, ess))])} |", flush=True)


if __name__ == "__main__":
    main()
