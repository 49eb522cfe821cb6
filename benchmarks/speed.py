"""Time the search, the sampler and the commands, beside their baselines. Prints Markdown rows.

    python benchmarks/speed.py [search] [sampler] [lisa] [commands] [--eryn] [--peers PYTHON]

Run it on a quiet machine. --peers is the interpreter that install_peers.sh sets up.
"""

import argparse
import json
import subprocess
import time
from pathlib import Path

import eryn_baseline
import numpy as np
import numpy_f_statistic
from measuring import ONE_SOURCE, PHENOMD, WHITE_DWARF, Measured, command, microseconds

from hpcmbh.campaign.launcher import one_thread
from hpcmbh.inference.observation import Stretch
from hpcmbh.likelihood.model import Member, Model
from hpcmbh.search.annealer import fits
from hpcmbh.search.schedules import run_chain

PAPER_STEPS = 30_000


def row(what, result):
    print(f"| {what} | {result} |", flush=True)


def search(_options):
    a, b = Measured("case-a"), Measured("case-b")
    # The baseline has the paper's cadence, at which it is quickest.
    coarse, truth = (
        Measured("case-a", "data.cadence=630", "search.chains=1"),
        a.truths[0]["parameters"],
    )
    stream, length, times = coarse.stream, 32768, []
    inverse_psd = coarse.observation.product([]).inverse_psd(
        np.fft.rfftfreq(length, stream.cadence)
    )
    for _ in range(20):
        started = time.process_time()
        numpy_f_statistic.f_statistic(truth, stream.times, stream.strain, inverse_psd, length)
        times.append(time.process_time() - started)
    baseline = min(times)
    row("Case A: one F-statistic in plain NumPy", f"{1e3 * baseline:.1f} ms")

    tiles, best = a.observation.tiles(Stretch("mbhb", (0, a.stream.size)), []), a.search.sources[0]
    model, position = Model([Member.free(tiles, 0.0)]), tiles.space.position(best.shape)
    inverse_psd = tiles.product.inverse_psd(np.fft.rfftfreq(65536, a.stream.cadence))
    exact = numpy_f_statistic.f_statistic(
        best.parameters(), a.stream.times, a.stream.strain, inverse_psd, 65536
    )
    cost, error = (
        microseconds(model, np.tile(position, (5000, 1))),
        fits(model, position[None])[0][0] / exact - 1,
    )
    ratio = 1e6 * baseline / cost
    row(
        "Case A: one full-band F-statistic",
        f"{cost:.1f} us, {ratio:.0f} times NumPy; {error:+.2%} off",
    )
    for annealing in ("frequency", "simulated"):
        started = time.process_time()
        run_chain(tiles, annealing, "paper", np.random.default_rng(0))
        row(
            f"Case A: the paper's chain, {annealing} annealing",
            f"{time.process_time() - started:.2f} CPU-s",
        )
    share = PAPER_STEPS * baseline / a.search_seconds
    row(
        "Case A: the whole 8-chain search",
        f"{a.search_seconds:.1f} CPU-s, 1/{share:.0f} of a NumPy chain",
    )
    times_a = b.search_seconds / a.search_seconds
    row(
        "Case B: the whole 8-chain search",
        f"{b.search_seconds:.1f} CPU-s, {times_a:.1f} times case A",
    )


def posterior(name, job, *overrides):
    """Print and return one source's likelihood time, and its ESS a CPU-second."""
    measured = Measured(job, *overrides, "sample.effective_samples=10000").sample()
    cost, error = measured.node_likelihood()
    rate = measured.posterior["ess"] / measured.sampling_seconds
    row(f"{name}: one likelihood", f"{cost:.2f} us; worst error in ln L {error:.3f}")
    row(f"{name}: worst parameter's ESS", f"{rate:.0f} a CPU-s")
    return measured, cost, rate


def sampler(options):
    for name, job in (("Case A", "case-a"), ("Case B", "case-b")):
        measured, _, rate = posterior(name, job, ONE_SOURCE)
        if options.eryn:
            theirs = eryn_baseline.ess_per_second(measured)
            row(
                f"{name}: Eryn on our likelihood",
                f"{theirs:.1f} ESS a CPU-s; we are {rate / theirs:.0f} times that",
            )
    joint = Measured("mbhb-dwd").sample()
    seconds = joint.runner.seconds["burn-in"] + joint.runner.seconds["sampling"]
    row("`mbhb-dwd`: one step", f"{1e6 * seconds / joint.posterior['steps']:.1f} us")


def lisa(options):
    measured, cost, rate = posterior("PhenomD", PHENOMD)
    row(
        "PhenomD: weights of the true sky and its reflection",
        measured.sources[0]["sky_modes"][[0, 4]].round(2),
    )
    line_cost, error = (
        Measured(WHITE_DWARF, "sample.effective_samples=400").sample().node_likelihood(40)
    )
    row(
        "White dwarf in a year of TDI: one likelihood",
        f"{line_cost:.2f} us; worst error in ln L {error:.3f}",
    )
    if options.peers:
        script = [options.peers, Path(__file__).with_name("peers_likelihood.py")]
        output = subprocess.check_output([*script, "--nodes", "128", "--sample", "1500"], text=True)
        peers = json.loads(output.splitlines()[-1])
        bbhx, gbgpu = (
            own["batched_microseconds"] for own in (peers["bbhx"]["128"], peers["gbgpu"])
        )
        eryn = peers["bbhx_eryn"]["worst_ess_per_second"]
        row("BBHx, 128 nodes, batched", f"{bbhx:.0f} us; we are {bbhx / cost:.0f} times faster")
        row("BBHx with Eryn", f"{eryn:.1f} ESS a CPU-s; we are {rate / eryn:.0f} times that")
        row("GBGPU, batched", f"{gbgpu:.0f} us; we are {gbgpu / line_cost:.0f} times faster")


def commands(_options):
    def timed(what, *arguments):
        seconds, memory = command(*arguments)
        row(what, f"{seconds:.2f} s, {memory:.0f} MB")
        return seconds

    timed("`--help`", "--help")
    timed("`check case-a`", "check", "case-a")
    warm = timed("`run case-a`, two workers", "run", "case-a", "-n", 2)
    row(
        "First-run compilation",
        f"{command('run', 'case-a', '-n', 2, cold=True)[0] - warm:.0f} s more",
    )
    for job in ("case-b", "two-binaries", "mbhb-dwd"):
        timed(f"`run {job}`, two workers", "run", job, "-n", 2)
    for target in (2000, 20000):
        options = "--set", ONE_SOURCE, "--set", f"sample.effective_samples={target}"
        timed(f"Case A alone, to an ESS of {target}", "run", "case-a", "-n", 2, *options)


def main():
    parts = {part.__name__: part for part in (search, sampler, lisa, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--eryn", action="store_true")
    parser.add_argument("--peers")
    options = parser.parse_args()
    with one_thread():
        Measured(
            "case-a", "search.chains=1", "sample.effective_samples=10"
        ).sample()  # load the kernels
        for name in options.parts:
            parts[name](options)


if __name__ == "__main__":
    main()
