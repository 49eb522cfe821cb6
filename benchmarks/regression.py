"""The regression set: data on which the pipeline once failed, each with its right answer.

    make regression                                 # this, and the tests that hold the rest of it
    python benchmarks/regression.py --only 'kick|face-on'

A case is right if the run lists exactly its true sources, with a joint ln L at most 0.5 below
theirs, and no warning. A flawed one must list as many sources, and have a warning of its flaw's
kind. One that is sampled must also converge. Add the data here before mending a failure.
"""

import argparse
import dataclasses
import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import cases
from cases import DAY, HOUR

from hpcmbh.campaign.runner import Runner
from hpcmbh.job.resolve import resolve
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.analysis import analyse
from hpcmbh.pipeline.observation import Domain, Observation
from hpcmbh.pipeline.segments import noise_here
from hpcmbh.simulation.simulate import simulate_job

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from flaws import FLAWS, blind_job, noisy_stream, spoilt

_SAMPLING = "sample.effective_samples=400", "sample.r_hat=1.02"
# performance.py has these, which take minutes each.
_LARGE = "phenomd, four years", "phenomd, 40 sources in a year"


class Case(NamedTuple):
    """``make`` returns a job, its data and its truths."""

    make: Callable
    sampled: bool = False
    warning: str | None = None


def _simulated(case, seed=2):
    def make():
        given = case.scaled() | {"seed": seed}
        job = resolve(given, overrides=_SAMPLING)[0]
        stream, truths = simulate_job(job)
        if case.blind:
            span = {"duration": stream.duration, "cadence": stream.cadence}
            own = {"data": span, "noise": "sangria", "tdi_generation": stream.tdi_generation}
            job = resolve(case.blind, overrides=own | dict(s.split("=") for s in _SAMPLING))[0]
            job.noise.curve = "estimate"
        return job, stream, truths

    return make


def _drawn(name, index, *changes):
    def make():
        drawn = "data.draw=1000", "sources.mbhb.count=1", "data.snr=[12, 1000]", *changes
        job, maker = (
            resolve(name, overrides=["data.injections=[]", *own])[0] for own in ((), drawn)
        )
        return job, *simulate_job(maker, index)

    return make


def _flawed(flaw, case=None, lead=300):
    """Spoil noise, or a case's data ``lead`` seconds before its merger."""

    def make():
        stream, truths = noisy_stream(1), []
        if case:
            job = case.scaled()
            job["data"] |= {"cadence": 5, "noise": "none"}
            signal, truths = simulate_job(resolve(job)[0])
            stream = dataclasses.replace(stream, strain=stream.strain + signal.strain)
        return blind_job(), spoilt(stream, flaw, 4.2 * DAY - lead), truths

    return Case(make, warning="poor-fit" if case else FLAWS[flaw][1])


SET = {name: Case(_simulated(own)) for name, own in cases.CASES.items() if name not in _LARGE}
SET |= {f"noise with the flaw '{flaw}'": _flawed(flaw) for flaw in FLAWS}
_LOUD = cases.tdi(300, 6 * DAY)
_LIGHT = cases.tdi(86, 6 * DAY, total_mass=6.56e5, mass_ratio=0.44, chi_1=-0.26, chi_2=0.66)
SET |= {f"a merger with the flaw '{flaw}'": _flawed(flaw, _LOUD) for flaw in ("kick", "zeros")}
SET |= {"a gain that falls before a merger": _flawed("quieter", _LIGHT, 2500)}
SET |= {f"case B's false sky {i}": Case(_drawn("case-b", i)) for i in (1, 3, 4, 19, 21, 28, 34)}
SET |= {
    "a comb of side peaks": Case(_simulated(cases.tdi(800, total_mass=4.3e5, mass_ratio=0.06))),
    "a merger two hours after the end": Case(_simulated(cases.AFTER_THE_END), True),
    "a ridge that no walk crosses": Case(_simulated(cases.CASES["phenomd, SNR 10"], 3), True),
    "a plateau at SNR 40": Case(_simulated(cases.tdi(40, 6 * DAY, total_mass=5e6)), True),
    "a comb that no basis holds": Case(_simulated(cases.tdi(16, 10 * DAY, total_mass=1e6)), True),
    "a merger in the first hour": Case(_simulated(cases.tdi(coalescence_time=0.9 * HOUR)), True),
    "two mergers in one block": Case(
        _simulated(cases.CASES["phenomd, two mergers an hour apart"]), True
    ),
}


def _with_harmonics(case):
    """Inject and fit a case with phenomhm, in its own job."""
    job = case.job | {"sources": {"mbhb": {"waveform": "phenomhm"}}}
    return Case(_simulated(case._replace(job=job, blind=None)), True)


_RICH = {
    "equal masses": {"mass_ratio": 1.0},
    "face-on": {"inclination": 0.0},
    "edge-on": {"inclination": 1.5708},
    "a (2, 2) fit that is far off": {"total_mass": 2.7e6, "mass_ratio": 0.18, "inclination": 1.6},
}
SET |= {
    f"harmonics, {name}": _with_harmonics(cases.tdi(200, 6 * DAY, **changes))
    for name, changes in _RICH.items()
}
SET["harmonics, two an hour apart"] = _with_harmonics(
    cases.CASES["phenomd, two mergers an hour apart"]
)


def _shortfall(job, stream, results, truths):
    """Return how far the best fits' joint ln L is below the truths'."""
    observation = Observation(job, stream, Domain.from_record(results["revision"]))
    found, true = (
        [Source.from_parameters(observation.waveforms[r["kind"]], r[key]) for r in records]
        for records, key in ((results["sources"].values(), "mle"), (truths, "parameters"))
    )
    product = observation.product(noise_here(observation, found), found)
    ours, theirs = observation.residual(found), observation.residual(true)
    return (product(ours, ours) - product(theirs, theirs)) / 2


def trial(name):
    """Return whether one case is right, and a line about it."""
    case, started = SET[name], time.process_time()
    job, stream, truths = case.make()
    results = analyse(job, stream, Runner(), None if case.sampled else "search")
    kinds = [own["kind"] for own in results["warnings"].values()]
    right = len(results["sources"]) == len(truths)
    line = f"{name}: {len(results['sources'])} of {len(truths)} sources, warnings {kinds}"
    if case.warning:
        right = right and case.warning in kinds
    else:
        shortfall = _shortfall(job, stream, results, truths)
        right, line = right and not kinds and shortfall < 0.5, f"{line}, ln L {-shortfall:+.1f}"
    right = right and (not case.sampled or results["posterior"]["converged"])
    return right, f"{line} ({time.process_time() - started:.0f} CPU-s)"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="PATTERN", default="")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    names, wrong = [name for name in SET if re.search(options.only, name)], 0
    with ProcessPoolExecutor(options.workers) as pool:
        for right, line in pool.map(trial, names):
            wrong += not right
            print("right" if right else "WRONG", line, flush=True)
    print(f"{len(names) - wrong} of {len(names)} are right")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
