"""A source as a sum of harmonics, from the job's keys to the choice of waveform."""

import dataclasses

import h5py
import numpy as np
import pytest

import hpcmbh
from hpcmbh.campaign.runner import Runner
from hpcmbh.data.files import read_stream, write_stream
from hpcmbh.errors import InputError
from hpcmbh.job.resolve import resolve
from hpcmbh.physics import registry
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.phenomd import PHENOMD
from hpcmbh.physics.phenomhm import PHENOMHM
from hpcmbh.pipeline.analysis import analyse
from hpcmbh.simulation.simulate import simulate_job

SOURCE = {"chirp_mass": 2e6, "mass_ratio": 0.3, "coalescence_time": 2e5, "psi": 0.4, "phase": 4.0}
SOURCE |= {"ecliptic_longitude": 1.0, "ecliptic_latitude": 0.3, "luminosity_distance": 1e5}
SOURCE |= {"chi_1": 0.2, "chi_2": 0.0, "inclination": 0.8}
C, S = np.cos(0.4), np.sin(0.4)


def job_of(noise="none", injected=SOURCE, **mbhb):
    data = {"duration": "4 d", "cadence": 15, "noise": noise, "injections": [injected]}
    return {"noise": "sangria", "data": data, "sources": {"mbhb": mbhb}}


@pytest.mark.parametrize(
    ("degree", "order", "right", "left"),
    [
        (2, 2, np.sqrt(5 / 4) * C**4, np.sqrt(5 / 4) * S**4),
        (2, 1, np.sqrt(5) * C**3 * S, np.sqrt(5) * C * S**3),
        (3, 3, -np.sqrt(21 / 2) * C**5 * S, np.sqrt(21 / 2) * C * S**5),
        (3, 2, *np.sqrt(7 / 4) * np.array([C, S]) ** 4 * (3 * np.cos(0.8) + np.array([-2, 2]))),
        (4, 4, 3 * np.sqrt(7) * C**6 * S**2, 3 * np.sqrt(7) * C**2 * S**6),
    ],
)
def test_the_weights_are_the_tabulated_spherical_harmonics(degree, order, right, left):
    waveform = dataclasses.replace(PHENOMD, harmonics=((degree, order, PHENOMD),))
    found = Source.from_parameters(waveform, SOURCE).harmonics[1].circular * 1e5 * np.sqrt(5 / 4)
    turns = np.exp(1j * (-order * SOURCE["phase"] + 2 * SOURCE["psi"] * np.array([1, -1])))
    np.testing.assert_allclose(found, turns * [right, (-1) ** degree * left], rtol=1e-9)


def test_all_four_angles_survive_a_round_trip_through_the_amplitudes():
    rng = np.random.default_rng(0)
    for cosine, psi, phase in rng.uniform([-1, 0, 0], [1, np.pi, 2 * np.pi], (100, 3)):
        given = SOURCE | {"inclination": np.arccos(cosine), "psi": psi, "phase": phase}
        named = Source.from_parameters(PHENOMHM, given).parameters(rng)
        assert {name: named[name] for name in given} == pytest.approx(given)


def test_simulations_and_the_exact_likelihood_sum_the_harmonics_that_a_job_lists():
    both, one = (hpcmbh.likelihood_of(job_of(harmonics=own)) for own in ([22, 33], [22]))
    snr = both.snr(SOURCE)
    assert both.log_likelihood(SOURCE) == pytest.approx(snr**2 / 2, rel=1e-5)
    # Half a turn leaves an even harmonic as it is, and reverses an odd one.
    mean = (both.signal(SOURCE) + both.signal(SOURCE | {"phase": SOURCE["phase"] - np.pi})) / 2
    np.testing.assert_allclose(mean, one.signal(SOURCE), rtol=0, atol=1e-8 * abs(mean).max())
    assert snr / one.snr(SOURCE) > 1.02
    fisher = both.fisher(SOURCE)
    distance = fisher.names.index("luminosity_distance")
    assert fisher.matrix[distance, distance] == pytest.approx((snr / 1e5) ** 2, rel=1e-4)


@pytest.mark.parametrize(
    ("mbhb", "more", "words"),
    [
        ({"harmonics": [33]}, {}, "sources.mbhb.harmonics: phenomhm has the harmonics 22, 21,"),
        ({"harmonics": [22, 55]}, {}, "with 22 among them"),
        ({"waveform": "phenomd", "harmonics": [22, 33]}, {}, "phenomd has the harmonics 22;"),
        ({"waveform": "phenomhm"}, {"sample": {"method": "maximised"}}, "sample.method"),
    ],
)
def test_harmonics_that_cannot_be_had_are_refused(mbhb, more, words):
    with pytest.raises(InputError, match=words):
        resolve(job_of(**mbhb) | more)


def test_a_run_refuses_harmonics_that_its_sampler_cannot_hold(monkeypatch, tmp_path):
    odd = dataclasses.replace(PHENOMD, name="odd", phase_factor=1, harmonics=((3, 3, PHENOMD),))
    monkeypatch.setattr(registry, "WAVEFORMS", [*registry.WAVEFORMS, odd])
    with pytest.raises(InputError, match="name it in the injections alone"):
        hpcmbh.run(job_of(waveform="odd"), tmp_path, workers=1)


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ("IMRPhenomHM", "phenomhm"),
        (b"PhenomD", "phenomd"),
        ("IMRPhenomXHM", None),
        ("IMRPhenomD or IMRPhenomHM", None),
    ],
)
def test_a_file_s_description_names_its_model_and_its_truth_does_not(stated, expected, tmp_path):
    stream = simulate_job(resolve(job_of(waveform="phenomhm"))[0])[0]
    write_stream(path := tmp_path / "data.h5", stream)
    assert read_stream(path).waveform == "phenomhm"
    with h5py.File(path, "r+") as file:
        del file["obs/config/approximant"]
        file["obs/config/approximant"] = stated
        file.create_group("sky/mbhb").attrs["approximant"] = "IMRPhenomD"
    assert read_stream(path).waveform == expected


@pytest.mark.parametrize(
    ("made", "distance", "chosen", "words"),
    [
        ("phenomhm", 1e5, "phenomhm", "better than phenomd"),
        ("phenomd", 1e5, "phenomd", "better than phenomhm"),
        ("phenomd", 1e9, "phenomhm", "cannot tell"),
    ],
)
def test_data_with_no_description_choose_their_waveform(made, distance, chosen, words):
    injected = SOURCE | {"waveform": made, "luminosity_distance": distance}
    job = resolve(job_of("gaussian", injected, waveform="auto"))[0]
    stream = dataclasses.replace(simulate_job(job)[0], waveform=None)
    results = analyse(job, stream, Runner(), "search")
    assert results["waveform_choice"]["name"] == chosen and not results["warnings"]
    assert words in results["waveform_choice"]["reason"]
    assert [own["waveform"] for own in results["sources"].values()] == [chosen] * (distance < 1e6)


def test_a_heavy_unequal_binary_is_one_good_fit_with_a_posterior_on_several_fringes(tmp_path):
    injected = SOURCE | {"chirp_mass": 4e6, "mass_ratio": 0.2, "inclination": 1.2}
    job = job_of("none", injected, waveform="phenomhm") | {"sample": {"effective_samples": 300}}
    run = hpcmbh.load(hpcmbh.run(job, tmp_path, workers=1))
    (source,), draws = run.sources, run.draws(0)
    assert run.complete and source.log_likelihood > run.truths[0].snr ** 2 / 2 - 0.5
    assert list(source.harmonic_snrs) == [22, 21, 33, 32, 44, 43]
    alone = hpcmbh.likelihood_of(job_of("none", injected, harmonics=[22])).snr(source.mle)
    assert source.harmonic_snrs[22] == pytest.approx(alone, rel=1e-4)
    for name, value in injected.items():
        assert np.min(draws[name]) < value < np.max(draws[name])
    # On the true sky, the fringes a quarter turn to either side lose about 1 in ln L.
    near = abs(draws["ecliptic_latitude"] - 0.3) + abs(draws["ecliptic_longitude"] - 1) < 0.3
    turns = np.round((draws["phase"][near] - injected["phase"]) / (np.pi / 2)).astype(int) % 4
    own, after, opposite, before = np.bincount(turns, minlength=4)
    assert own > max(after, before) and min(after, before) > 2 * opposite
    page = hpcmbh.report(run.path).read_text()
    assert "Each harmonic" in page and "plots.harmonics(run, 0)" in page
