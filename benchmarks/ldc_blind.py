"""Analyse files from make_ldc_data.py blind, and then score the runs against their truths.

    python benchmarks/ldc_blind.py FOLDER year.h5 month-*.h5 [--set sample.effective_samples=1000]

A source is *inside* if each tested parameter's truth is within the central 99.9% of its draws.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import hpcmbh

TESTED = "chirp_mass", "mass_1", "chi_1", "chi_2", "coalescence_time", "luminosity_distance"
TESTED += "ecliptic_longitude", "ecliptic_latitude", "inclination"


def score(run, truths):
    """Print each source's most extreme rank. Return how many were found, inside and spurious."""
    left, found, inside = dict(enumerate(run.sources)), 0, 0
    for truth in truths:
        apart = {
            i: abs(s.mle["coalescence_time"] - truth["coalescence_time"]) for i, s in left.items()
        }
        index = min(apart, key=apart.get, default=None)
        if index is None or apart[index] > 3000:
            print(f"  MISSED: SNR {truth['snr']:.0f} at {truth['coalescence_time']:.0f} s")
            continue
        source, found = left.pop(index), found + 1
        if run.sampled:
            draws = run.draws(index)
            ranks = {name: np.mean(draws[name] < truth[name]) for name in TESTED}
            worst = max(ranks, key=lambda name: abs(ranks[name] - 0.5))
            inside += abs(ranks[worst] - 0.5) < 0.4995
            print(f"  SNR {source.snr:.0f}: most extreme rank {ranks[worst]:.4f}, in {worst}")
    return found, inside, len(left)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the runs go")
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--until")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    for path in options.files:
        started, output = time.perf_counter(), options.folder / path.stem
        settings = {"workers": options.workers, "until": options.until, "overrides": options.set}
        run = hpcmbh.load(hpcmbh.run("ldc", output, data=path, **settings))
        seconds, truths = (
            time.perf_counter() - started,
            json.loads(path.with_suffix(".truth.json").read_text()),
        )
        found, inside, spurious = score(run, truths)
        print(
            f"{path.name}: {found} of {len(truths)} found, {inside} inside, {spurious} spurious; "
            f"converged: {run.converged}; {seconds:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
