"""Posteriors of LISA data: counts, noise, sky modes, evidence, and the fast likelihood's check."""

import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
from analysed import Analysed

from hpcmbh.campaign.runner import Runner
from hpcmbh.errors import InputError
from hpcmbh.job.resolve import resolve
from hpcmbh.noise.model import Noise
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.pn2 import PN2
from hpcmbh.pipeline import blocks, search, training
from hpcmbh.pipeline.audit import mended
from hpcmbh.pipeline.catalogue import Catalogue, Detection
from hpcmbh.pipeline.errors import Errors, pareto_k
from hpcmbh.pipeline.plan import Plan
from hpcmbh.pipeline.tasks import Tasks
from hpcmbh.simulation.simulate import simulate_job

QUICK = "sample.effective_samples=300", "search.chains=3"
ONE = "sources.mbhb.count=1"
BLACK_HOLE, WHITE_DWARF = resolve("mbhb-dwd")[0].model_dump(mode="json")["data"]["injections"]


def joint(*injections):
    job = resolve("mbhb-dwd")[0].model_dump(mode="json")
    job["data"]["injections"] = list(injections)
    return job


def white_dwarf(**changes):
    return WHITE_DWARF | {"parameters": WHITE_DWARF["parameters"] | changes}


def counts(run):
    return [int(np.argmax(run.posterior["source_count"][kind])) for kind in ("mbhb", "dwd")]


def inside(quantiles):
    return all(1e-4 < quantile < 1 - 1e-4 for quantile in quantiles)


def test_the_joint_model_finds_one_of_each():
    run = Analysed("mbhb-dwd")
    assert counts(run) == [1, 1] and [source["kind"] for source in run.sources] == ["mbhb", "dwd"]
    assert run.posterior["converged"] and run.posterior["ess"] >= 1000
    assert run.posterior["sigma"]["median"] == pytest.approx(1, abs=5 / math.sqrt(2e4))
    assert inside(run.quantiles(0, run.truths[0], ["chirp_mass", "coalescence_time", "amplitude"]))
    assert inside(run.quantiles(1, run.truths[1], ["frequency", "amplitude"]))
    assert run.sources[1]["mle"]["amplitude"] <= 5


@pytest.mark.parametrize(("black_holes", "white_dwarfs", "sigma"), [(1, 0, 1.10), (0, 1, 2.67)])
def test_a_wrong_model_puts_what_it_lacks_into_sigma(black_holes, white_dwarfs, sigma):
    fixed = f"sources.mbhb.count={black_holes}", f"sources.dwd.count={white_dwarfs}"
    run = Analysed("mbhb-dwd", *QUICK, *fixed, "sample.ladders=2", "sample.max_steps=20000")
    assert run.posterior["sigma"]["median"] == pytest.approx(sigma, abs=0.05)


def test_data_with_none_or_with_two_white_dwarfs_give_those_counts():
    empty = Analysed(joint(), *QUICK)
    assert counts(empty) == [0, 0] and not empty.sources
    run = Analysed(joint(WHITE_DWARF, white_dwarf(frequency=2.1e-3, amplitude=0.4)), *QUICK)
    assert counts(run) == [0, 2] and [source["probability"] for source in run.sources] == [1, 1]


def test_the_sampler_finds_what_the_search_missed(monkeypatch):
    monkeypatch.setattr(search, "_left_to_search", lambda *_: [])
    run = Analysed(joint(WHITE_DWARF), *QUICK, "sources.mbhb.count=0")
    assert counts(run) == [0, 1] and run.sources[0]["chains_agreeing"] == 0
    assert inside(run.quantiles(0, run.truths[0], ["frequency"]))


@pytest.mark.parametrize(("amplitude", "floor"), [(0.105, 0), (0.11, 7)])
def test_jump_odds_agree_with_the_evidences_of_fixed_counts(amplitude, floor):
    job = joint(white_dwarf(amplitude=amplitude))
    job["data"]["noise"] = "none"  # so that the source is near the threshold whatever the seed
    common = "sources.mbhb.count=0", "sample.effective_samples=2000", f"sources.dwd.min_snr={floor}"
    jumps = Analysed(job, *common, "sources.dwd.count=[0, 1]").posterior
    fixed = Analysed(job, *common, "sources.dwd.count=1").posterior
    present = jumps["source_count"]["dwd"][1]
    assert 0.03 < present < 0.97
    error = math.hypot(
        fixed["log_bayes_factor_error"], jumps["source_count_error"] / present / (1 - present)
    )
    assert abs(math.log(present / (1 - present)) - fixed["log_bayes_factor"]) < 6 * error < 1.5


def test_case_a_has_both_skies_with_the_same_weights_in_every_ladder():
    run = Analysed("case-a", ONE, "data.noise=none")
    rows, (source,) = run.posterior["rows"]["mbhb"], run.sources
    north = [np.mean(rows["ecliptic_latitude"][rows["chain"] == i] > 0) for i in range(4)]
    error = math.sqrt(0.25 * 4 / source["posterior"]["ecliptic_latitude"]["ess"])
    assert abs(np.array(north) - np.mean(north)).max() < 5 * error
    assert 0.35 < np.mean(north) < 0.65 and source["sky_modes"][[0, 6]].sum() > 0.99
    assert run.posterior["fast_likelihood"]["worst"] < 0.05


@pytest.mark.parametrize("method", ["full", "maximised"])
def test_case_b_has_the_fisher_matrixs_widths(method):
    wide = "sources.mbhb.prior.mass_ratio=[0.05, 0.5]"
    run = Analysed(
        "case-b", ONE, wide, "data.noise=none", f"sample.method={method}", "search.chains=4"
    )
    fisher, rows = run.sources[0]["fisher"], run.posterior["rows"]["mbhb"]
    errors = dict(
        zip(fisher["names"].split(","), np.sqrt(np.diag(fisher["covariance"])), strict=True)
    )
    for name in (
        "chirp_mass",
        "reduced_mass",
        "coalescence_time",
        "ecliptic_longitude",
        "ecliptic_latitude",
    ):
        assert np.std(rows[name]) == pytest.approx(errors[name], rel=0.1), name
    assert run.posterior["method"] == method and ("log_bayes_factor" in run.posterior) == (
        method == "full"
    )


def test_a_coarse_basis_is_refined(monkeypatch):
    monkeypatch.setattr(blocks, "BASIS_TOLERANCE", 0.5)
    check = Analysed("case-a", ONE, *QUICK, "sample.tolerance=0.04").posterior["fast_likelihood"]
    assert check["refinements"] >= 1 and check["rms"] < 0.05 and not check["reweighted"]


def test_draws_that_cannot_be_refined_are_reweighted():
    faint = joint(white_dwarf(amplitude=0.17))
    run = Analysed(
        faint, *QUICK, "sources.mbhb.count=0", "sources.dwd.count=1", "sample.tolerance=1e-5"
    )
    assert run.posterior["fast_likelihood"]["reweighted"] and run.posterior["converged"]
    assert inside(run.quantiles(0, run.truths[0], ["frequency"]))


@pytest.mark.parametrize("floor", [0, 7])
def test_a_faint_chirp_is_measured_and_undetectable_ones_count_only_with_no_floor(floor):
    source = {"total_mass": 5e6, "mass_ratio": 0.5, "coalescence_time": "15 d", "inclination": 1.0}
    source |= {"ecliptic_longitude": 1.0, "ecliptic_latitude": 0.3, "psi": 0.2, "phase": 1.0}
    source["luminosity_distance"] = 5.9e5
    job = {"data": {"duration": "20 d", "noise": "none", "injections": [source]}}
    run = Analysed(job, *QUICK, f"sources.mbhb.min_snr={floor}")
    (found,) = run.sources
    assert 8 < found["snr"] < blocks.LOUD_SNR and found["probability"] > 0.9
    assert run.posterior["converged"] and (run.posterior["source_count"]["mbhb"][2] > 0.05) == (
        not floor
    )
    assert inside(run.quantiles(0, run.truths[0], ["chirp_mass", "coalescence_time"]))


def test_the_floor_renormalises_the_prior_and_a_source_below_it_is_listed_but_not_counted():
    quiet = "data.noise=none", "sources.mbhb.count=[0, 1]"
    none, usual, high = (
        Analysed("case-a", *QUICK, *quiet, f"sources.mbhb.min_snr={floor}") for floor in (0, 7, 60)
    )
    observation, rng = none.observation, np.random.default_rng(0)
    drawn = [observation.priors["mbhb"].draw_source(rng) for _ in range(600)]
    share = np.mean([observation.product(Noise()).snr(observation.spectrum(s)) > 7 for s in drawn])
    gain = usual.posterior["log_bayes_factor"] - none.posterior["log_bayes_factor"]
    # The run's own estimate of the share is about as good as this one.
    assert abs(gain + math.log(share)) < 5 * math.sqrt(2 * (1 - share) / share / 600 + 0.03**2)
    assert counts(usual) == [1, 0] and counts(high) == [0, 0] and len(high.sources) == 1


def test_a_source_too_wide_for_a_basis_has_the_same_posterior_among_the_faint_ones(monkeypatch):
    binary = {"total_mass": 8e6, "mass_ratio": 0.4, "luminosity_distance": 5e5, "chi_1": 0.6}
    binary |= {"chi_2": -0.2, "coalescence_time": 2e5, "ecliptic_longitude": 2.2, "psi": 0.5}
    binary |= {"ecliptic_latitude": -0.4, "inclination": 1.1, "phase": 2.0}
    data = json.dumps({"duration": "3 d", "cadence": 15, "injections": [binary]})
    settings = "ldc", f"data={data}", "noise={curve: sangria, confusion: true}", *QUICK
    usual = Analysed(*settings)
    assert 10 < usual.sources[0]["snr"] < 25
    monkeypatch.setattr(training, "_MOST_NODES", 0)
    wide = Analysed(*settings)
    assert len(usual.posterior["temperatures"]) == 2 * len(wide.posterior["temperatures"])
    assert len(wide.sources) == 1 and wide.sources[0]["mle"] == usual.sources[0]["mle"]
    assert wide.posterior["converged"] and wide.posterior["source_count"]["mbhb"][1] > 0.95
    ours, theirs = (own.posterior for own in (wide, usual))
    error = math.hypot(ours["log_bayes_factor_error"], theirs["log_bayes_factor_error"])
    assert abs(ours["log_bayes_factor"] - theirs["log_bayes_factor"]) < 5 * error
    ours, theirs = (np.log(own["rows"]["mbhb"]["total_mass"]) for own in (ours, theirs))
    error = theirs.std() * math.sqrt(1 / wide.posterior["ess"] + 1 / usual.posterior["ess"])
    assert abs(np.median(ours) - np.median(theirs)) < 5 * 1.25 * error


def test_a_coupled_block_is_joined_to_the_one_that_it_overlaps_most():
    job = resolve("case-a")[0]
    tasks, overlaps = Tasks(Runner(), job, simulate_job(job)[0]), np.zeros((4, 4))
    overlaps[[0, 2, 0, 1], [2, 0, 1, 0]] = 0.04, 0.04, 0.02, 0.02
    loud = Detection(Source.from_parameters(PN2, job.data.injections[0].parameters), 1e3)
    plan = Plan(Catalogue(tasks.observation.domain, Noise(), {}, (loud,) * 4, overlaps), False, {})
    sampled = [
        SimpleNamespace(
            ladders=SimpleNamespace(block=block),
            draws=np.zeros((9, 3)),
            assessment=SimpleNamespace(labels=np.zeros(9)),
        )
        for block in plan.blocks(tasks)
    ]
    cross = np.random.default_rng(0).normal(size=(48, 4)) * [1, 0.01, 1, 0.01]
    assert len(sampled) == 4 and mended(tasks, plan, sampled, Errors(0 * cross, 0 * cross)) is None
    joined = mended(tasks, plan, sampled, Errors(0 * cross, cross))
    assert [block.members for block in joined.blocks(tasks)] == [[0, 2], [1], [3]]


@pytest.mark.parametrize("shape", [0.2, 1.2])
def test_pareto_k_is_the_shape_of_the_weights_tail(shape):
    weights = 1 + np.random.default_rng(0).pareto(1 / shape, 40_000)
    # The tail holds 600 weights.
    assert abs(pareto_k(np.log(weights)) - shape) < 5 * (1 + shape) / math.sqrt(600)
    assert pareto_k(np.append(np.zeros(500), [2.0, 3.0])) == 0


def test_a_step_limit_is_reported_as_not_converged():
    run = Analysed(
        "case-a", ONE, "search.chains=2", "sample.max_steps=100", "sample.effective_samples=50000"
    )
    assert not run.posterior["converged"] and run.posterior["ess"] < 50000


def test_a_source_outside_the_prior_is_refused():
    with pytest.raises(InputError, match=r"widen sources\.mbhb\.prior\.luminosity_distance"):
        Analysed("case-a", ONE, *QUICK, "sources.mbhb.prior.luminosity_distance=[100, 5000]")


def test_white_dwarfs_in_coloured_noise_of_unknown_level():
    job = {
        "noise": {"curve": "lisa-2007", "level": "sampled"},
        "data": {"duration": "0.25 yr", "draw": 1, "snr": [30, 30]},
        "sources": {
            "mbhb": {"count": 0},
            "dwd": {"count": 1, "prior": {"frequency": [1e-3, 2e-3]}},
        },
    }
    run = Analysed(job, *QUICK, index=0)
    assert run.posterior["sigma"]["median"] == pytest.approx(1, abs=0.02)
    assert inside(run.quantiles(0, run.truths[0], ["frequency", "amplitude"]))


def test_two_mergers_an_hour_apart_in_tdi_data_of_unknown_noise():
    angles = {"ecliptic_latitude": 0.4, "inclination": 1.0, "psi": 0.3, "phase": 2.0, "chi_1": 0.6}
    first = {"mass_1": 2e6, "mass_2": 9e5, "coalescence_time": 5.5072e6, "ecliptic_longitude": 1.0}
    second = {"mass_1": 3e6, "mass_2": 2e6, "coalescence_time": 5.5036e6, "ecliptic_longitude": 4.0}
    injections = [
        own | angles | {"chi_2": -0.2, "luminosity_distance": 8e4} for own in (first, second)
    ]
    data = {"start": 5e6, "duration": "10 d", "cadence": 5, "injections": injections}
    job = {"detector": "lisa", "noise": {"curve": "sangria", "level": "estimated"}, "data": data}
    run = Analysed(job, "search.chains=4", QUICK[0])
    assert len(run.sources) == 2 and run.excess() > -0.5 and run.posterior["converged"]
    for index, truth in enumerate(sorted(run.truths, key=lambda truth: -truth["snr"])):
        assert inside(
            run.quantiles(index, truth, ["chirp_mass", "mass_ratio", "luminosity_distance"])
        )
