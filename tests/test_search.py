"""The blind search, from simulated data to maximum-likelihood estimates."""

import dataclasses
import pickle

import numpy as np
import pytest
from analysed import Analysed

from hpcmbh.campaign.runner import Runner
from hpcmbh.errors import InputError
from hpcmbh.job.resolve import resolve
from hpcmbh.noise.model import Noise
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.pn2 import PN2
from hpcmbh.pipeline.catalogue import Catalogue, Detection
from hpcmbh.pipeline.detect import scan
from hpcmbh.pipeline.observation import Observation
from hpcmbh.pipeline.refine import merged
from hpcmbh.pipeline.segments import Residual, Segment, multirate
from hpcmbh.pipeline.tasks import Tasks
from hpcmbh.search.bank import MINIMAL_MATCH, place_templates
from hpcmbh.search.scan import Scanner
from hpcmbh.simulation.simulate import simulate_job


@pytest.mark.parametrize("schedule", ["adaptive", "paper"])
@pytest.mark.parametrize("annealing", ["frequency", "simulated"])
@pytest.mark.parametrize("case", ["case-a", "case-b"])
def test_each_method_recovers_each_case_from_random_starts(case, annealing, schedule):
    options = f"search.annealing={annealing}", f"search.schedule={schedule}"
    run = Analysed(case, *options, "sources.mbhb.count=[0, 1]", until="search")
    (source,) = run.sources
    assert run.excess() > -0.5
    assert 1 <= source["chains_agreeing"] <= source["chains"]
    assert abs(source["twin"]["ecliptic_latitude"] + source["mle"]["ecliptic_latitude"]) < 0.15
    # Case A's antipode is as good as its own sky, and case B's is not.
    assert (abs(source["twin"]["log_likelihood_loss"]) < 4) == (case == "case-a")


def test_two_binaries_leave_only_noise():
    run = Analysed("two-binaries", until="search")
    search = run.results["search"]
    assert len(run.sources) == 2 and run.excess() > -0.5
    assert (
        abs(search["residual_chi_squared"] - search["residual_expected"])
        < 5 * search["residual_sigma"]
    )


@pytest.mark.parametrize(("case", "index"), [*(("case-a", i) for i in range(4)), ("case-b", 0)])
def test_a_random_injection_gives_one_source(case, index):
    drawn = ["data.draw=10", "data.snr=[20, 1000]", "sources.mbhb.count=1"]
    run = Analysed(case, "data.injections=[]", made=drawn, index=index, until="search")
    assert len(run.sources) == 1 and run.excess() > -0.5


@pytest.mark.parametrize("index", range(2))
def test_a_very_unequal_spinning_binary_is_one_source(index):
    job = {"noise": "sangria", "data": {"duration": "8 d", "cadence": 15}, "search": {"chains": 4}}
    prior = "{mass_ratio: [0.06, 0.15], total_mass: [5e5, 5e6], coalescence_time: [3 d, 4.9 d]}"
    drawn = ["data.draw=10", "data.snr=[50, 300]", f"sources.mbhb.prior={prior}"]
    run = Analysed(job, made=drawn, index=index, until="search")
    assert len(run.sources) == 1 and run.excess() > -0.5


def test_noise_gives_no_source():
    options = "data.injections=[]", "search.false_alarm=1e-4"
    assert not any(Analysed("case-a", *options, index=i, until="search").sources for i in range(3))


def test_noise_free_data_give_back_the_injection():
    run = Analysed("case-a", "data.noise=none", until="search")
    (source,) = run.sources
    assert run.excess() > -0.05 and source["snr"] == pytest.approx(run.truths[0]["snr"], rel=2e-3)


def test_a_job_of_defaults_finds_case_a():
    given = resolve("case-a")[0].model_dump(mode="json")
    run = Analysed({"data": given["data"]}, until="search")
    assert len(run.sources) == 1 and run.excess() > -0.5


def test_workers_are_given_nothing_of_the_injections():
    job = resolve("case-a")[0]
    shared = pickle.dumps(Observation(job, simulate_job(job)[0]))
    for value in job.data.injections[0].parameters.values():
        assert np.float64(value).tobytes()[::-1] not in shared


def test_noise_stronger_than_its_curve_is_refused():
    with pytest.raises(InputError, match="contradict the noise curve 'white'"):
        Analysed(
            "mbhb-dwd",
            "noise.level=fixed",
            "search.chains=2",
            made=["noise.sigma=2"],
            until="search",
        )


@pytest.mark.parametrize("apart", [0.0, 2e6])
def test_two_fits_are_merged_only_if_they_are_one_signal(apart):
    (given,) = resolve("case-a")[0].data.injections
    other = given.parameters | {"coalescence_time": given.parameters["coalescence_time"] - apart}
    job = resolve(
        "case-a", overrides={"data.injections": [given.parameters, other], "search.chains": 2}
    )[0]
    tasks = Tasks(Runner(), job, simulate_job(job)[0])
    pair = [Detection(Source.from_parameters(PN2, own), 1e3) for own in (given.parameters, other)]
    alike = 1 - np.eye(2)
    catalogue = Catalogue(tasks.observation.domain, Noise(), {"mbhb": 32.0}, tuple(pair), alike)
    assert len(merged(tasks, catalogue, "1").detections) == (2 if apart else 1)


def test_the_bank_keeps_its_minimal_match_of_what_a_signal_s_own_template_finds():
    data = {"duration": "6 d", "cadence": 15, "noise": "none"}
    ranges = {"total_mass": [5e5, 5e7], "coalescence_time": ["3 d", "5 d"]}
    job = resolve({"noise": "sangria", "data": data, "sources": {"mbhb": {"prior": ranges}}})[0]
    silent, rng, ratios = Observation(job, simulate_job(job)[0]), np.random.default_rng(1), []
    prior, nothing = silent.priors["mbhb"], (Segment("mbhb"), Residual([], Noise()))
    bank = place_templates(multirate(silent, *nothing))
    for _ in range(20):
        source = prior.draw_source(rng)
        source.amplitudes[:] *= 1000 / silent.product(Noise()).snr(silent.grid.spectrum(source))
        stream = dataclasses.replace(silent.stream, strain=silent.grid.series([source]))
        scanner = Scanner(multirate(Observation(job, stream), *nothing))
        best = max(scanner.scan(position)[0] for position in bank)
        ratios.append(np.sqrt(best / scanner.scan(prior.position(source.shape))[0]))
    # About 3% of the prior falls short, so four of twenty would do so once in 400 seeds.
    assert np.sum(np.array(ratios) < MINIMAL_MATCH) < 4 and len(bank) < 400


def test_most_scans_of_noise_start_no_chain():
    job = resolve("case-a", overrides=["data.injections=[]"])[0]
    streams = (simulate_job(job, index)[0] for index in range(20))
    scans = [scan(Observation(job, s), Segment("mbhb"), Residual([], Noise())) for s in streams]
    assert sum(own.triggered for own in scans) < 14
