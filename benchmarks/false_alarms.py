"""How often the verdict warns of data that obey the model, and what share of a run it takes.

    python benchmarks/false_alarms.py --count 200
    python benchmarks/false_alarms.py --count 14 --share

The data sets take turns among the model families, with and without the Galaxy. One in six is noise
alone, and the others hold a binary from the prior with an SNR from 6 to 3,000. Each is written to a
file, which the installed command takes to its posterior. With --share it is analysed in this
process instead, where each task can be timed.
"""

import argparse
import functools
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from commands import HPCMBH, timed
from measuring import Stopwatch

import hpcmbh
from hpcmbh.data.files import write_stream
from hpcmbh.job.resolve import resolve
from hpcmbh.pipeline.analysis import analyse
from hpcmbh.simulation.simulate import simulate_job

_TDI = ["data={duration: 12 d, cadence: 15}", "noise={curve: sangria, level: estimated}"]
FAMILIES = {
    "phenomd": ("ldc", _TDI),
    "pn2": ("case-a", []),
    "newtonian": ("mbhb-dwd", []),
    "phenomd, Galaxy": ("ldc", [*_TDI, "data.galaxy=true"]),
    "pn2, Galaxy": ("case-a", ["data.galaxy=true"]),
    "phenomd, stated curve": ("ldc", [*_TDI, "noise={curve: sangria, confusion: true}"]),
    "newtonian and white dwarf": ("mbhb-dwd", []),
}


def _by_command(name, changes, stream):
    """Return a run's sources, its warnings and its CPU time."""
    with tempfile.TemporaryDirectory() as folder:
        write_stream(Path(folder, "data.h5"), stream)
        settings = [part for change in changes for part in ("--set", change)]
        command = HPCMBH, "run", name, *settings, "--data", "data.h5", "-o", "run", "-n", 1
        timing = timed(folder, *command)
        if timing.error and not timing.error.startswith("FAILED (3)"):
            return [], [{"message": timing.error}], timing.cpu_seconds
        brief = hpcmbh.summary(Path(folder, "run"))
        return brief["sources"], brief["warnings"], timing.cpu_seconds


def trial(options, index):
    """Analyse one data set. Return its warnings, its CPU time and the verdict's, and a line."""
    family = list(FAMILIES)[index % len(FAMILIES)]
    name, changes = FAMILIES[family]
    changes = [*changes, f"seed={options.seed + index}", "data.injections=[]"]
    job = maker = resolve(name, overrides=changes)[0]
    if index % 6:
        counts = ["sources.mbhb.count=1", f"sources.dwd.count={int('dwarf' in family)}"]
        drawn = ["data.draw=1", "data.snr=[6, 3000]", *counts]
        # These have stated priors on the amplitude, which must hold the loudest.
        if name == "mbhb-dwd":
            changes += [f"sources.{kind}.prior.amplitude=[0, 2000]" for kind in ("mbhb", "dwd")]
        job, maker = (resolve(name, overrides=changes + more)[0] for more in ([], drawn))
    stream, truths = simulate_job(maker, 0)
    runner, started = Stopwatch(), time.process_time()
    if options.share:
        results = analyse(job, stream, runner)
        sources, warnings = (list(results[key].values()) for key in ("sources", "warnings"))
        seconds = time.process_time() - started
    else:
        sources, warnings, seconds = _by_command(name, changes, stream)
    found = [round(source["snr"]) for source in sources]
    line = f"{index} {family}: SNRs {[round(own['snr']) for own in truths]}, found {found}"
    return warnings, seconds, runner.seconds["checking fits"], line


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--only", type=int, nargs="*", help="run just these data sets")
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--share", action="store_true")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    indices, warned, total, checking = options.only or range(options.count), 0, 0.0, 0.0
    with ProcessPoolExecutor(options.workers) as pool:
        for warnings, seconds, share, line in pool.map(functools.partial(trial, options), indices):
            warned, total, checking = warned + bool(warnings), total + seconds, checking + share
            print(f"{line} ({seconds:.1f} CPU-s)", flush=True)
            for warning in warnings:
                print(f"    WARNING {warning['message']}", flush=True)
    print(f"{warned} of {len(indices)} had a warning")
    if options.share:
        print(f"the checks took {checking / total:.1%} of the time")


if __name__ == "__main__":
    main()
