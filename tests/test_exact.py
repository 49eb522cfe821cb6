"""`likelihood_of`: its agreement with a run and with a plain sum, and what samplers need of it."""

import pickle

import numpy as np
import pytest
from analysed import Analysed

import hpcmbh
from hpcmbh.physics.noise import noise_psd
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.phenomd import PHENOMD
from hpcmbh.physics.waveform import ARM_LENGTH, TDI_GENERATION

DAY = 86400
ANGLES = {"ecliptic_longitude": 2.2, "ecliptic_latitude": -0.4, "inclination": 1.1}
ANGLES |= {"psi": 0.3, "phase": 1.0}
BINARY = {"chirp_mass": 6e5, "mass_ratio": 0.5, "luminosity_distance": 2e4} | ANGLES
BINARY |= {"chi_1": 0.3, "chi_2": 0.2, "coalescence_time": 4 * DAY}


def job(*injections, **data):
    data = {"duration": 6 * DAY, "noise": "none", "injections": list(injections)} | data
    return {"noise": "sangria", "data": data}


def plain_snr(source):
    """Integrate the power that arrives within the data, with no samples and no window."""
    settings, frequencies = np.zeros(6), np.geomspace(3e-5, 2.5e-2, 20_000)
    settings[[TDI_GENERATION, ARM_LENGTH]] = 1, 2.5e9
    signal = Source.from_parameters(PHENOMD, source)
    times = PHENOMD.rows(signal.shape, settings, frequencies, 2)[1]
    power = np.sum(abs(signal.analytic(settings, frequencies, 2)) ** 2, axis=0)
    power *= (times > 0) & (times < 6 * DAY)
    psd = noise_psd("sangria", frequencies, duration=6 * DAY)
    return np.sqrt(4 * np.trapezoid(power / psd, frequencies))


@pytest.mark.parametrize("injections", [[], [BINARY | {"chirp_mass": 2e7}]])
def test_any_binary_of_the_default_prior_has_its_whole_snr(injections):
    likelihood = hpcmbh.likelihood_of(job(*injections))
    assert likelihood.data.cadence == (400 if injections else 15)
    for mass in np.geomspace(4.5e4, 4e7, 8):
        source = BINARY | {"chirp_mass": mass}
        assert likelihood.snr(source) == pytest.approx(plain_snr(source), rel=0.003)


def test_a_stated_cadence_still_limits_the_band():
    assert hpcmbh.likelihood_of(job(cadence=120)).snr(BINARY) < 0.8 * plain_snr(BINARY)


@pytest.mark.parametrize("hours", [3, 8, 143, 147, 168])
def test_a_binary_near_either_end_has_its_whole_snr(hours):
    source = BINARY | {"chirp_mass": 1e5, "coalescence_time": 3600 * hours}
    # Even the short ramps take 12 minutes from an inspiral that the data cut off.
    assert hpcmbh.likelihood_of(job()).snr(source) == pytest.approx(plain_snr(source), rel=0.03)


@pytest.mark.parametrize("hours", [143, 156])
def test_a_job_and_its_file_have_the_window_that_a_run_ends_with(hours, tmp_path):
    source = BINARY | {"coalescence_time": 3600 * hours, "luminosity_distance": 5e3}
    given = job(source, cadence=15) | {"sources": {"mbhb": {"count": 1}}, "search": {"chains": 4}}
    (found,) = Analysed(given, until="search").sources
    hpcmbh.simulate(given, tmp_path / "data.h5")
    for data in (None, tmp_path / "data.h5"):
        likelihood = hpcmbh.likelihood_of(given, data=data)
        assert likelihood.snr(found["mle"]) == pytest.approx(found["snr"])
        assert likelihood.log_likelihood(found["mle"]) == pytest.approx(found["log_likelihood"])


@pytest.mark.parametrize(
    "change",
    [
        {"chi_1": 1.5},
        {"luminosity_distance": -1.0},
        {"luminosity_distance": 0.0},
        {"chirp_mass": -1e6},
        {"mass_ratio": 0.0},
        {"mass_ratio": 2.0},
        {"mass_ratio": None, "reduced_mass": 6e5},
        {"ecliptic_latitude": 2.0},
        {"inclination": -0.5},
        {"psi": np.nan},
        {"coalescence_time": np.inf},
    ],
    ids=str,
)
def test_an_impossible_source_has_no_likelihood(change):
    likelihood = hpcmbh.likelihood_of(job(BINARY))
    source = {name: value for name, value in (BINARY | change).items() if value is not None}
    assert likelihood.log_likelihood(source) == likelihood.log_likelihood(BINARY, source) == -np.inf
    for method in (likelihood.snr, likelihood.fisher, likelihood.signal):
        with pytest.raises(hpcmbh.InputError, match=list(change)[-1]):
            method(source)


def test_the_limits_of_what_is_possible_have_a_likelihood():
    likelihood = hpcmbh.likelihood_of(job(BINARY))
    extreme = {"mass_ratio": 1.0, "chi_1": 1.0, "chi_2": -1.0, "inclination": 0.0, "phase": -50.0}
    assert np.isfinite(likelihood.log_likelihood(BINARY | extreme))


@pytest.mark.parametrize(
    ("detector", "noise"),
    [
        ("lisa", "sangria"),
        ("lisa", {"curve": "scird-v1", "level": "estimated"}),
        ("lisa-2007", {"curve": "mldc", "level": "sampled"}),
        ("lisa-2007", "lisa-2007"),
        ("lisa-2007", "psd.csv"),
        ("michelson", "white"),
    ],
    ids=str,
)
def test_it_can_be_pickled_after_use(detector, noise, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "psd.csv").write_text("frequency,psd\n1e-5,1e-33\n1e-3,1e-38\n1,1e-38\n")
    given = {"detector": detector, "noise": noise, "data": {"duration": "6 d", "cadence": 60}}
    likelihood = hpcmbh.likelihood_of(given)
    source = BINARY | {"amplitude": 1.0, "coalescence_time": 5.9 * DAY}
    values = likelihood.log_likelihood(source), likelihood.snr(source)
    copy = pickle.loads(pickle.dumps(likelihood))
    assert (copy.log_likelihood(source), copy.snr(source)) == values
