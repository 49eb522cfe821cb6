"""Whether posteriors are calibrated: the P-P test on draws from the prior, with their own noise.

    python benchmarks/calibration.py merging --count 200

Every injection counts, found or not. Its number of sources is fixed, and known to the analysis.
"""

import argparse
import functools
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from scipy import stats

from hpcmbh.campaign.runner import Runner
from hpcmbh.errors import InputError
from hpcmbh.job.resolve import resolve
from hpcmbh.pipeline.analysis import analyse
from hpcmbh.simulation.simulate import simulate_job

# The distances are chosen so that faint and loud sources are both common.
MBHB = "sources.mbhb."
CAMPAIGNS = {
    "merging": (
        "case-a",
        [
            f"{MBHB}prior.coalescence_time=[0.25 yr, 0.49 yr]",
            f"{MBHB}prior.luminosity_distance=[100, 3e5]",
        ],
    ),
    "non-merging": (
        "case-b",
        [
            "data.cadence=600",
            f"{MBHB}prior.coalescence_time=[1.01 yr, 1.25 yr]",
            f"{MBHB}prior.luminosity_distance=[100, 3e4]",
        ],
    ),
    "joint": ("mbhb-dwd", ["sources.dwd.count=1"]),
    "phenomd": ("ldc", ["data={duration: 6 d, cadence: 15}", "noise=sangria"]),
    "phenomhm": (
        "ldc",
        [
            "data={duration: 6 d, cadence: 15}",
            "noise=sangria",
            f"{MBHB}waveform=phenomhm",
            f"{MBHB}prior.luminosity_distance=[2e3, 6e4]",
        ],
    ),
}
DERIVED = "mass_1", "mass_2", "total_mass", "reduced_mass"


def trial(options, index):
    """Analyse one injection. Return the truths' ranks, the verdict, the CPU time and a line."""
    name, overrides = CAMPAIGNS[options.campaign]
    common = ["data.injections=[]", "data.draw=10000", f"{MBHB}count=1", f"seed={options.seed}"]
    quick = ["sample.effective_samples=200", "sample.r_hat=1.03", "sample.max_steps=100000"]
    job, _ = resolve(name, overrides=[*overrides, *common, *quick, *options.set])
    stream, truths = simulate_job(job, index)
    started = time.process_time()
    try:
        posterior = analyse(job, stream, Runner())["posterior"]
    except InputError as refusal:
        return {}, False, time.process_time() - started, f"{index}: refused, since {refusal}"
    seconds = time.process_time() - started
    ranks = {
        f"{truth['kind']}.{name}": np.mean(posterior["rows"][truth["kind"]][name] < value)
        for truth in truths
        for name, value in truth["parameters"].items()
        if name not in DERIVED
    }
    check, extreme = posterior["fast_likelihood"], min(min(r, 1 - r) for r in ranks.values())
    line = (
        f"{index}: SNR {[round(truth['snr'], 1) for truth in truths]}, ESS {posterior['ess']:.0f}, "
        f"R-hat {posterior['r_hat']:.3f}, error in ln L {check['rms']:.3f} after "
        f"{check['refinements']} refinements{', reweighted' * check['reweighted']}, "
        f"most extreme rank {extreme:.4f} ({seconds:.1f} s)"
    )
    return ranks, posterior["converged"], seconds, line


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("campaign", choices=CAMPAIGNS)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--only", type=int, nargs="*", help="run just these injections")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    indices, ranks, converged, total = options.only or range(options.count), defaultdict(list), 0, 0
    with ProcessPoolExecutor(options.workers) as pool:
        for own, done, seconds, line in pool.map(functools.partial(trial, options), indices):
            converged, total = converged + done, total + seconds
            for name, rank in own.items():
                ranks[name].append(rank)
            if options.verbose or not done:
                print("converged" if done else "NOT CONVERGED", line, flush=True)
    p_values = {name: stats.kstest(values, "uniform").pvalue for name, values in ranks.items()}
    print("\n".join(f"  {name}: p = {p:.3f}" for name, p in p_values.items()))
    combined = stats.combine_pvalues(list(p_values.values())).pvalue
    print(
        f"{options.campaign}: combined p = {combined:.3f}; {converged} of {len(indices)} "
        f"converged, in {total / len(indices):.1f} CPU-s each"
    )


if __name__ == "__main__":
    main()
