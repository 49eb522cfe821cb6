"""Time the search and the sampler in this process, beside their baselines, for performance.py."""

import importlib.util
import json
import subprocess
import time
from pathlib import Path

import eryn_baseline
import numpy as np
import numpy_f_statistic
from commands import Row
from measuring import ONE_SOURCE, PHENOMD, PHENOMHM, WHITE_DWARF, Measured, microseconds

from hpcmbh.campaign.launcher import one_thread
from hpcmbh.likelihood.model import Member, Model
from hpcmbh.pipeline.segments import Residual, Segment, multirate
from hpcmbh.sampling.quadratic import fits
from hpcmbh.search.schedules import SearchChain

PAPER_STEPS = 30_000


def search():
    a, b = Measured("case-a"), Measured("case-b")
    # The baseline has the paper's cadence, at which it is quickest.
    coarse, truth = (
        Measured("case-a", "data.cadence=630", "search.chains=1"),
        a.truths[0]["parameters"],
    )
    stream, length, times = coarse.stream, 32768, []
    inverse_psd = coarse.observation.product(coarse.catalogue.noise).inverse_psd(
        np.fft.rfftfreq(length, stream.cadence)
    )
    for _ in range(20):
        started = time.process_time()
        numpy_f_statistic.f_statistic(truth, stream.times, stream.strain, inverse_psd, length)
        times.append(time.process_time() - started)
    baseline = min(times)
    yield Row("Case A: one F-statistic in plain NumPy", f"{1e3 * baseline:.1f} ms")

    tiles, best = (
        multirate(a.observation, Segment("mbhb"), Residual([], a.catalogue.noise)),
        a.catalogue.sources[0],
    )
    model, position = (
        Model([Member.multirate(tiles, tiles.prior, 0.0)]),
        tiles.prior.position(best.shape),
    )
    inverse_psd = tiles.product.inverse_psd(np.fft.rfftfreq(65536, a.stream.cadence))
    exact = numpy_f_statistic.f_statistic(
        best.parameters(), a.stream.times, a.stream.strain, inverse_psd, 65536
    )
    (value,), rows = fits(model, position[None])
    cost, error = microseconds(model, np.tile(rows, (5000, 1))), value / exact - 1
    ratio = 1e6 * baseline / cost
    yield Row(
        "Case A: one full-band F-statistic",
        f"{cost:.1f} µs, {ratio:.0f} times NumPy; {error:+.2%} off",
    )
    for annealing in ("frequency", "simulated"):
        started = time.process_time()
        SearchChain(tiles, tiles.prior, np.random.default_rng(0)).paper(annealing)
        yield Row(
            f"Case A: the paper's chain, {annealing} annealing",
            f"{time.process_time() - started:.2f} CPU-s",
        )
    share = PAPER_STEPS * baseline / a.search_seconds
    yield Row(
        "Case A: the whole search", f"{a.search_seconds:.1f} CPU-s, 1/{share:.0f} of a NumPy chain"
    )
    times_a = b.search_seconds / a.search_seconds
    yield Row(
        "Case B: the whole search", f"{b.search_seconds:.1f} CPU-s, {times_a:.1f} times case A"
    )


def posterior(name, job, *overrides):
    """Yield rows for, and then return, one source's likelihood time, and its ESS a CPU-second."""
    measured = Measured(job, *overrides, "sample.effective_samples=10000").sample()
    cost, error = measured.roq_likelihood()
    rate = measured.posterior["ess"] / measured.sampling_seconds
    yield Row(f"{name}: one likelihood", f"{cost:.2f} µs; worst error in ln L {error:.3f}")
    yield Row(f"{name}: worst parameter's ESS", f"{rate:.0f} a CPU-s")
    return measured, cost, rate


def sampler():
    for name, job in (("Case A", "case-a"), ("Case B", "case-b")):
        measured, _, rate = yield from posterior(name, job, ONE_SOURCE)
        if importlib.util.find_spec("eryn"):
            theirs = eryn_baseline.ess_per_second(measured)
            yield Row(
                f"{name}: Eryn on our likelihood",
                f"{theirs:.1f} ESS a CPU-s; ours is {rate / theirs:.0f} times that",
            )
    joint = Measured("mbhb-dwd").sample()
    seconds = joint.runner.seconds["burn-in"] + joint.runner.seconds["sampling"]
    yield Row("`mbhb-dwd`: one step", f"{1e6 * seconds / joint.posterior['steps']:.1f} µs")


def _beside_bbhx(peers, name, job, *options):
    """Yield rows for a black hole's model, and return what the peers' script reports."""
    measured, cost, rate = yield from posterior(name, job)
    yield Row(
        f"{name}: weights of the true sky and its reflection",
        "{:.2f} and {:.2f}".format(*measured.sources[0]["sky_modes"][[0, 4]]),
    )
    script = [peers, Path(__file__).with_name("peers_likelihood.py"), "--nodes", "128", *options]
    theirs = json.loads(subprocess.check_output(script, text=True).splitlines()[-1])
    bbhx = theirs["bbhx"]["128"]["batched_microseconds"]
    eryn = theirs["bbhx_eryn"]["worst_ess_per_second"]
    yield Row(
        f"{name}: BBHx, 128 nodes, batched",
        f"{bbhx:.0f} µs; ours is {bbhx / cost:.0f} times faster",
    )
    yield Row(
        f"{name}: BBHx with Eryn", f"{eryn:.1f} ESS a CPU-s; ours is {rate / eryn:.0f} times that"
    )
    return theirs


def lisa(peers):
    theirs = yield from _beside_bbhx(peers, "PhenomD", PHENOMD, "--sample", "1500")
    cost, error = Measured(WHITE_DWARF, "sample.effective_samples=400").sample().roq_likelihood(40)
    yield Row(
        "White dwarf in a year of TDI: one likelihood",
        f"{cost:.2f} µs; worst error in ln L {error:.3f}",
    )
    gbgpu = theirs["gbgpu"]["batched_microseconds"]
    yield Row("GBGPU, batched", f"{gbgpu:.0f} µs; ours is {gbgpu / cost:.0f} times faster")


def harmonics(peers):
    yield from _beside_bbhx(peers, "PhenomHM", PHENOMHM, "--harmonics", "--sample", "1000")


def rows(peers):
    """Yield every row. ``peers`` is the interpreter that install_peers.sh sets up."""
    with one_thread():
        Measured("case-a", "search.chains=1", "sample.effective_samples=10").sample()  # warm up
        yield from search()
        yield from sampler()
        yield from lisa(peers)
        yield from harmonics(peers)
