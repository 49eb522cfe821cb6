"""Defaults that would give a wrong answer: priors and windows that cut a source, slow cadences."""

import dataclasses

import numpy as np
import pytest
from analysed import Analysed

import hpcmbh
from hpcmbh.campaign.runner import Runner
from hpcmbh.data.files import write_stream
from hpcmbh.errors import InputError
from hpcmbh.job.resolve import resolve
from hpcmbh.noise.model import Noise
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.analysis import analyse
from hpcmbh.pipeline.observation import Observation
from hpcmbh.pipeline.transients import has_transient
from hpcmbh.results.tables import run_lines
from hpcmbh.simulation.simulate import simulate_job

DAY = 86400
BINARY = {"total_mass": 3e6, "mass_ratio": 0.4, "luminosity_distance": 5e4, "inclination": 1.1}
BINARY |= {"ecliptic_longitude": 2.2, "ecliptic_latitude": -0.4, "coalescence_time": 2 * DAY}


def job(noise="sangria", cadence=15, **changes):
    data = {"duration": 6 * DAY, "cadence": cadence, "injections": [BINARY | changes]}
    return {"noise": noise, "data": data}


def measures_it(run):
    (source,), (truth,) = run.sources, run.truths
    return run.excess() > -0.5 and abs(source["snr"] - truth["snr"]) < 6


@pytest.mark.parametrize("noise", ["sangria", "lisa-2007"])
@pytest.mark.parametrize("time", [3 * 3600, 6 * DAY - 3600])
def test_a_merger_in_a_ramp_keeps_its_whole_signal(noise, time):
    run = Analysed(job(noise, coalescence_time=time), until="search")
    assert run.observation.domain.sharp and measures_it(run)
    usual = Observation(run.job, run.observation.stream)
    (waveform,), truth = usual.waveforms.values(), run.truths[0]
    faded = usual.grid.spectrum(Source.from_parameters(waveform, truth["parameters"]))
    assert usual.product(Noise()).snr(faded) < 0.7 * truth["snr"]
    # The prior on time was widened on suspicion at most, and is the job's again.
    assert run.observation.domain.ranges["mbhb"] == run.job.sources.mbhb.prior


def test_bright_lines_keep_the_long_ramps():
    line = {"frequency": 1e-3, "amplitude": 3e-20, "inclination": 0.5}
    line |= {"ecliptic_longitude": 4.6, "ecliptic_latitude": -0.1}
    given = job() | {"noise": {"curve": "sangria", "level": "estimated"}}
    given["data"] |= {"duration": "20 d", "injections": [BINARY, line]}
    run = Analysed(given, until="search")
    assert len(run.sources) == 1 and not run.observation.domain.sharp


def test_the_basis_of_a_heavy_merger_at_an_edge_is_accurate():
    early = job(total_mass=1.2e7, luminosity_distance=1.5e5, coalescence_time=4000)
    run = Analysed(early, "sources.mbhb.count=1", "sample.effective_samples=100")
    assert run.observation.domain.sharp and run.posterior["fast_likelihood"]["errors"].std() < 0.05


def test_an_inspiral_that_merges_after_the_data_is_one_source():
    late = job(total_mass=1e6, luminosity_distance=5e3, coalescence_time=7 * DAY)
    run = Analysed(late, until="search")
    assert measures_it(run) and run.sources[0]["mle"]["coalescence_time"] > 6.5 * DAY


def test_a_default_prior_widens_and_the_results_say_so(tmp_path):
    near = job(total_mass=1.5e8, luminosity_distance=1e4)
    run = hpcmbh.load(hpcmbh.run(near, tmp_path, workers=1, until="search"))
    assert run.widened["mbhb"]["total_mass"] == (1e5, 4e8) and len(run.matches) == len(run.sources)
    assert hpcmbh.summary(run)["widened_priors"]["mbhb"]["total_mass"] == [1e5, 4e8]
    assert any("total_mass cut a source off" in line for line in run_lines(run))
    source = run.sources[0]
    assert hpcmbh.likelihood_of(run).snr(source.mle) == pytest.approx(source.snr)


def test_a_prior_that_only_the_posterior_reaches_widens_too():
    given = job(total_mass=3e6) | {"sources": {"mbhb": {"count": 1, "widen": ["total_mass"]}}}
    edge = "sources.mbhb.prior.total_mass=[2.9e6, 1e7]"
    faint = "data.noise=none", "sample.effective_samples=200"
    given["data"]["injections"][0]["luminosity_distance"] = 6e5
    run = Analysed(given, edge, *faint)
    assert run.posterior["rows"]["mbhb"]["total_mass"].min() < 2.9e6


def test_a_stated_prior_stays_and_a_campaign_widens_none():
    stated = resolve(job(), overrides=["sources.mbhb.prior.total_mass=[1e6, 2e6]"])[0]
    assert stated.sources.mbhb.widen == ["mass_ratio", "coalescence_time", "luminosity_distance"]
    drawn = resolve("ldc", overrides=["data={duration: 6 d, draw: 2}", "noise=sangria"])[0]
    assert drawn.sources.mbhb.widen == []


@pytest.mark.parametrize(("noise", "cadence"), [("sangria", 15), ("lisa-2007", 100)])
def test_a_sharp_window_lets_no_red_noise_leak(noise, cadence):
    quiet = resolve(job(noise, cadence), overrides=["data.injections=[]"])[0]
    for index in range(5):
        stream = simulate_job(quiet, index)[0]
        observation = Observation(quiet, stream).part(-np.inf, np.inf, sharp=True)
        product, grid = observation.product(Noise()), observation.grid
        excess = product(observation.data, observation.data) - product.noise_power
        assert abs(excess) < 5 * np.sqrt(2 * product.noise_power)
        assert not has_transient(observation, [], Noise(), grid.start, grid.start + DAY)


@pytest.mark.parametrize("noise", ["sangria", "lisa-2007"])
def test_a_file_that_aliases_its_source_is_refused(noise, tmp_path):
    loud = job(noise, 10, total_mass=1.5e6, luminosity_distance=1e4)
    stream = hpcmbh.simulate(loud, overrides=["data.noise=none"])
    slow = 240 if noise == "sangria" else 600
    quiet = hpcmbh.simulate(job(noise, slow), overrides=["data.injections=[]"])
    strain = quiet.strain + stream.strain[:, :: slow // 10]
    write_stream(tmp_path / "slow.h5", dataclasses.replace(quiet, strain=strain))
    resolved, data = resolve({"noise": noise, "data": tmp_path / "slow.h5"})
    with pytest.raises(InputError, match=f"Nyquist frequency of a {slow} s cadence"):
        analyse(resolved, data, Runner(), "search")


def test_a_filtered_file_at_a_slow_cadence_is_analysed(tmp_path):
    slow = job(cadence=240, total_mass=1.5e6, luminosity_distance=1e4)
    hpcmbh.simulate(slow, tmp_path / "slow.h5")
    resolved, data = resolve({"noise": "sangria", "data": tmp_path / "slow.h5"})
    (source,) = analyse(resolved, data, Runner(), "search")["sources"].values()
    assert source["mle"]["total_mass"] == pytest.approx(1.5e6, rel=0.3)
