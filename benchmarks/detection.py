"""How surely the search finds random sources, and how rarely it finds one in noise.

    python benchmarks/detection.py case-a --count 100            # SNR from 20 to 1,000
    python benchmarks/detection.py case-a --count 100 --noise    # noise alone

A search succeeds if it gives exactly one source, whose exact ln L is at most 0.5 below the truth's.
"""

import argparse
import functools
import time
from concurrent.futures import ProcessPoolExecutor

from hpcmbh.campaign.runner import Runner
from hpcmbh.job.resolve import resolve
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.analysis import analyse
from hpcmbh.pipeline.observation import Domain, Observation
from hpcmbh.pipeline.segments import noise_here
from hpcmbh.simulation.simulate import simulate_job


def trial(options, index):
    """Search one data set. Return whether that succeeded, its CPU time, and a line about it."""
    common = [*options.set, f"seed={options.seed}", "data.injections=[]"]
    job, _ = resolve(options.job, overrides=common)
    drawn = ["data.draw=10000", "sources.mbhb.count=1"]
    maker, _ = resolve(options.job, overrides=[*common, *drawn, f"data.snr={options.snr}"])
    stream, truths = simulate_job(job if options.noise else maker, index)
    started = time.process_time()
    results = analyse(job, stream, Runner(), "search")
    seconds, found = time.process_time() - started, list(results["sources"].values())
    line = f"{index}: found SNRs {[round(source['snr'], 1) for source in found]}"
    if options.noise:
        return not found, seconds, line
    observation = Observation(job, stream, Domain.from_record(results["revision"]))
    truth = Source.from_parameters(observation.waveforms["mbhb"], truths[0]["parameters"])
    product = observation.product(noise_here(observation, [truth]), [truth])
    expected = product.log_likelihood(observation.data, observation.spectrum(truth))
    excess = -expected
    if found:
        best = Source.from_parameters(truth.waveform, found[0]["mle"])
        excess += product.log_likelihood(observation.data, observation.spectrum(best))
    values = truths[0]["parameters"]
    line += (
        f", true {truths[0]['snr']:.1f}, ln L {excess:+.2f} on the truth's; total mass "
        f"{values['total_mass']:.2g}, t_c {values['coalescence_time']:.0f} s; "
        f"{[source['chains_agreeing'] for source in found]} chains agree"
    )
    return len(found) == 1 and excess > -0.5, seconds, line


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--only", type=int, nargs="*", help="run just these data sets")
    parser.add_argument("--noise", action="store_true")
    parser.add_argument("--snr", default="[20, 1000]")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    indices, successes, total = options.only or range(options.count), 0, 0.0
    with ProcessPoolExecutor(options.workers) as pool:
        for success, seconds, line in pool.map(functools.partial(trial, options), indices):
            successes, total = successes + success, total + seconds
            if options.verbose or not success:
                print("ok    " if success else "FAILED", line, f"({seconds:.1f} s)", flush=True)
    what = "gave no source" if options.noise else "gave the one source"
    count = len(indices)
    print(f"{options.job}: {successes} of {count} {what}, in {total / count:.2f} CPU-s each")


if __name__ == "__main__":
    main()
