"""Spoil clean Data Challenge files with each flaw, and see what `hpcmbh run ldc` makes of them.

    python benchmarks/flawed_data.py FOLDER clean-*.h5 [--flaws kick ring]

The files come from make_ldc_data.py, with their truths. A run is *right* if it lists the file's
binaries and no other, and ends with status 3 and a warning of the flaw's kind. The flaw comes at a
random time, or, in every other file that has a merger, within an hour before that.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path

import numpy as np
from commands import HPCMBH, timed

import hpcmbh
from hpcmbh.data.files import read_stream, write_stream

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from flaws import FLAWS, spoilt

_SAME_MERGER = 2e4  # s


def analysed(folder, path):
    """Return a file's run, and its CPU time."""
    shutil.rmtree(folder / "run", ignore_errors=True)
    timing = timed(folder, HPCMBH, "run", "ldc", "--data", path.resolve(), "-o", "run", "-n", 1)
    return hpcmbh.summary(folder / "run"), timing.cpu_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the runs go")
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--flaws", nargs="*", default=list(FLAWS))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    rng, outcomes = np.random.default_rng(options.seed), []
    for number, path in enumerate(options.files):
        truths = json.loads(path.with_suffix(".truth.json").read_text())
        mergers, stream = [own["coalescence_time"] for own in truths], read_stream(path)
        brief, clean = analysed(options.folder, path)
        print(f"{path.name}: clean, {clean:.1f} s, complete: {brief['complete']}", flush=True)
        for flaw in options.flaws:
            at = stream.start + stream.duration * rng.uniform(0.2, 0.8)
            if mergers and number % 2:
                at = mergers[0] - rng.uniform(0, 3600)
            write_stream(options.folder / "flawed.h5", spoilt(stream, flaw, at), overwrite=True)
            brief, seconds = analysed(options.folder, options.folder / "flawed.h5")
            found = sorted(own["mle"]["coalescence_time"] for own in brief["sources"])
            listed = len(found) == len(mergers) and np.allclose(found, mergers, 0, _SAME_MERGER)
            kinds = list(dict.fromkeys(own["kind"] for own in brief["warnings"]))
            outcomes.append((listed, FLAWS[flaw][1] in kinds, bool(kinds), seconds / clean))
            print(
                f"  {'right' if all(outcomes[-1][:2]) else 'WRONG'} {flaw} at {at:.0f} s: "
                f"{len(found)} of {len(mergers)} binaries, {kinds}, {seconds / clean:.2f} as long",
                flush=True,
            )
    listed, named, failed, ratios = np.transpose(outcomes)
    print(
        f"of {len(outcomes)}: {failed.sum():.0f} failed the verdict, {named.sum():.0f} named the "
        f"flaw, {listed.sum():.0f} listed the right binaries; the time was {np.median(ratios):.2f} "
        f"of the clean file's at the median, {ratios.max():.2f} at worst, and over 2 for "
        f"{np.sum(ratios > 2)}"
    )


if __name__ == "__main__":
    main()
