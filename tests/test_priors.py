"""Priors that are very narrow, that data do not improve on, or that they contradict."""

import numpy as np
import pytest
from analysed import Analysed

from hpcmbh.errors import InputError
from hpcmbh.job.resolve import resolve
from hpcmbh.pipeline.observation import Observation
from hpcmbh.results.plots.branches import directions
from hpcmbh.simulation.simulate import simulate_job

DAY = 86400
SKY = ("ecliptic_longitude", "ecliptic_latitude")
ANGLES = {"ecliptic_longitude": 2.58, "ecliptic_latitude": 0.89, "inclination": 0.93, "psi": 1.4}
SPINNING = {"total_mass": 3e6, "mass_ratio": 0.4, "chi_1": 0.5, "chi_2": -0.2} | ANGLES
SPINNING |= {"coalescence_time": 2.0 * DAY, "luminosity_distance": 1e5}
PLAIN = {"total_mass": 8.8e6, "mass_ratio": 0.6, "coalescence_time": 50.0 * DAY} | ANGLES
PLAIN |= {"luminosity_distance": 6e4}
LINE = {"frequency": 2e-3, "frequency_derivative": 1e-17, "amplitude": 1e-21} | ANGLES
JOBS = {
    "phenomd": (SPINNING, "sangria", {"duration": 3 * DAY, "cadence": 15}, {}),
    "pn2": (PLAIN, "lisa-2007", {"duration": 60 * DAY, "cadence": 400}, {"total_mass": [5e6, 5e7]}),
    "drifting": (
        LINE,
        "sangria",
        {"duration": 30 * DAY, "cadence": 100},
        {"frequency": [1.99e-3, 2.01e-3]},
    ),
}


def job(waveform, *narrow, **prior):
    """A job of one source, some of whose parameters are known to a part in a million."""
    truth, noise, data, usual = JOBS[waveform]
    known = {name: sorted([truth[name] * (1 - 3e-7), truth[name] * (1 + 7e-7)]) for name in narrow}
    sources = {"mbhb": {"count": 0}}
    sources["dwd" if truth is LINE else "mbhb"] = {"count": 1, "prior": usual | known | prior}
    sample = {"effective_samples": 200, "ladders": 2, "rungs": 2, "r_hat": 1.05, "max_steps": 4e5}
    given = {"noise": noise, "data": data | {"injections": [truth]}, "sources": sources}
    return given | {"search": {"chains": 2}, "sample": sample}


def names_of(waveform):
    return [name for name in JOBS[waveform][0] if name not in ("inclination", "psi")]


@pytest.mark.parametrize(
    ("waveform", "name"), [(own, name) for own in ("phenomd", "drifting") for name in names_of(own)]
)
def test_a_narrow_prior_is_normalised_and_is_no_thin_sheet(waveform, name):
    resolved = resolve(job(waveform, name), overrides=["data.injections=[]", "data.noise=none"])[0]
    (prior,) = Observation(resolved, simulate_job(resolved)[0]).priors.values()
    unit = np.random.default_rng(0).uniform(0.05, 0.95, (200, prior.dimension))
    positions = prior.from_unit(unit)
    shapes, log_priors = prior.inspect(positions)
    assert prior.to_unit(shapes) == pytest.approx(unit, abs=1e-3)
    # The density is the volume that a cell of the unit cube takes up.
    steps = 0.01 * np.eye(prior.dimension)
    slopes = np.array([prior.from_unit(unit + s) - prior.from_unit(unit - s) for s in steps]) / 0.02
    volumes = np.linalg.slogdet(slopes.transpose(1, 0, 2))[1]
    assert np.median(abs(volumes + log_priors)) < 0.01
    halfway = (positions[1:] + positions[:-1]) / 2
    assert np.isfinite(prior.inspect(halfway)[1]).mean() > 0.4
    assert np.isfinite(prior.inspect(prior.confined(positions * 1.01))[1]).all()


@pytest.mark.parametrize(
    ("waveform", "names"),
    [
        ("pn2", ["luminosity_distance"]),
        ("pn2", SKY),
        ("phenomd", ["coalescence_time", "chi_1", "total_mass"]),
        ("drifting", ["frequency", "amplitude"]),
    ],
    ids=str,
)
def test_a_narrow_prior_holds_the_best_fit_and_is_sampled(waveform, names):
    run = Analysed(job(waveform, *names))
    (source,) = run.sources
    prior = run.job.sources.of(source["kind"]).prior
    assert all(low <= source["mle"][name] <= high for name, (low, high) in prior.items())
    assert run.excess() > -0.5 and run.posterior["converged"] and not source["at_prior_edge"]
    # The data say nothing within so narrow a prior, so the draws are uniform in it.
    for name in names:
        shares = (run.posterior["rows"][source["kind"]][name] - prior[name][0]) / np.ptp(
            prior[name]
        )
        assert abs(shares.mean() - 0.5) < 5 * np.sqrt(1 / 12 / 200)
    assert directions(source["mle"]) @ directions(source["twin"]) < -np.cos(np.radians(7.1))


def test_a_parameter_that_the_data_do_not_measure_cuts_nothing_off():
    for seed in range(3):
        run = Analysed(job("drifting"), f"seed={seed}", until="search")
        assert run.observation.domain.ranges["dwd"] == run.job.sources.dwd.prior
        assert not run.sources[0]["at_prior_edge"]


@pytest.mark.parametrize(
    ("name", "edges"),
    [
        ("mass_ratio", [0.4, 0.40001]),
        ("mass_ratio", [0.05, 0.4]),
        ("luminosity_distance", [1e5, 1e6]),
    ],
)
def test_a_prior_that_holds_a_fit_back_is_named_however_narrow(name, edges):
    (source,) = Analysed(job("pn2", **{name: edges}), until="search").sources
    assert edges[0] <= source["mle"][name] <= edges[1] and name in source["at_prior_edge"]


def test_a_distance_that_the_data_contradict_is_not_sampled():
    with pytest.raises(InputError, match=r"widen sources\.mbhb\.prior\.luminosity_distance"):
        Analysed(job("pn2", luminosity_distance=[6000, 6002]))


def test_a_campaign_that_rescales_its_sources_may_widen_their_distance():
    drawn = ["data.injections=[]", "data.draw=2", "data.snr=[20, 50]"]
    assert resolve("case-a", overrides=drawn)[0].sources.mbhb.widen == ["luminosity_distance"]
