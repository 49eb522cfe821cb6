"""Runs on data that break the model: they invent nothing, fail their verdict, and say why."""

import dataclasses
import json

import numpy as np
import pytest
from flaws import blind_job, kicked_stream, noisy_stream

import hpcmbh
from hpcmbh.campaign.runner import Runner
from hpcmbh.cli import main
from hpcmbh.data.files import write_stream
from hpcmbh.job.resolve import resolve
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.phenomd import PHENOMD
from hpcmbh.physics.pn2 import PN2
from hpcmbh.pipeline import review
from hpcmbh.pipeline.analysis import analyse
from hpcmbh.pipeline.blocks import Block
from hpcmbh.pipeline.judging import vet
from hpcmbh.pipeline.observation import Observation
from hpcmbh.pipeline.posterior import reference_likelihood
from hpcmbh.pipeline.segments import noise_here
from hpcmbh.simulation import simulate
from hpcmbh.simulation.simulate import simulate_job

DAY = 86400
BINARY = {"chirp_mass": 1e6, "mass_ratio": 0.25, "coalescence_time": 2e5, "psi": 0.4, "phase": 1.0}
BINARY |= {"ecliptic_longitude": 1.0, "ecliptic_latitude": 0.3, "luminosity_distance": 5e4}
BINARY |= {"chi_1": 0.2, "chi_2": 0.0, "inclination": 1.1}


def searched(stream, *overrides):
    results = analyse(blind_job(*overrides), stream, Runner(), "search")
    return list(results["sources"].values()), list(results["warnings"].values())


def with_signals(stream, *signals):
    """Add signals, each a binary's parameters, an order m and the share of its amplitude."""
    frequencies = np.fft.rfftfreq(8 * stream.size, stream.cadence)
    band = (frequencies > 1e-4) & (frequencies < 0.03)
    settings = Observation(blind_job(), stream).grid.settings
    spectrum = np.zeros((2, len(band)), complex)
    for parameters, m, share in signals:
        source, scaled = Source.from_parameters(PHENOMD, parameters), 2 / m * frequencies[band]
        phase = PHENOMD.rows(source.shape, settings, scaled, 1)[0]
        spectrum[:, band] += (
            share * source.analytic(settings, scaled, 2) * np.exp(1j * (m / 2 - 1) * phase)
        )
    series = np.fft.irfft(spectrum / stream.cadence)[:, : stream.size]
    return dataclasses.replace(stream, strain=stream.strain + series)


def test_a_glitch_is_no_binary_and_every_output_says_so(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_stream("kick.h5", kicked_stream(noisy_stream(1), 3e5, 20))
    run = ["run", "ldc", "--data", "kick.h5", "-o", "run", "-n", "1"]
    assert main([*run, "--until", "search"]) == 3
    assert main(run) == 3 and main(run) == 3  # the second finds it finished
    assert "BURST" in capsys.readouterr().out

    assert main(["summary", "run", "--json"]) == 0
    brief = json.loads(capsys.readouterr().out)
    (warning,) = brief["warnings"]
    assert not brief["complete"] and not brief["sources"]
    assert warning["kind"] == "burst" and warning["time"] == pytest.approx(3e5, abs=1000)
    assert hpcmbh.load("run").warnings[0].message == warning["message"]
    for line in ("summary run", "status run", "export run -o draws.csv"):
        assert main(line.split()) == 0
        assert "BURST" in "".join(capsys.readouterr())
    page = hpcmbh.report("run").read_text()
    assert page.index('class="verdict">') < page.index("BURST") < page.index("<nav>")


def test_a_fainter_binary_is_still_found_beside_a_loud_glitch():
    stream = with_signals(kicked_stream(noisy_stream(2), 4e5, 2000), (BINARY, 2, 0.2))
    (source,), (warning,) = searched(stream)
    assert source["fit"] == "good" and warning["kind"] == "burst"
    assert source["mle"]["chirp_mass"] == pytest.approx(1e6, rel=0.05)


def test_a_binary_with_harmonics_is_one_poor_fit():
    stream = with_signals(noisy_stream(3), (BINARY, 2, 1), (BINARY, 3, 0.2), (BINARY, 4, 0.06))
    (source,), (warning,) = searched(stream)
    assert source["fit"] == "poor" and source["residual_snr"] > 20
    assert warning["source"] == 0 and "1.5 times its frequency" in warning["message"]


def test_a_glitch_does_not_choose_the_waveform_or_get_its_harmonics_fitted():
    stream = with_signals(kicked_stream(noisy_stream(2), 4e5, 2000), (BINARY, 2, 0.5))
    results = analyse(blind_job("sources.mbhb.waveform=auto"), stream, Runner(), "search")
    (source,), (warning,) = results["sources"].values(), results["warnings"].values()
    assert (source["waveform"], source["fit"], warning["kind"]) == ("phenomd", "good", "burst")
    assert not any(name.startswith("mbhb-1h") for name in results["search"]["chains"])


def test_two_mergers_an_hour_apart_are_two_good_fits():
    other = BINARY | {"chirp_mass": 2e6, "coalescence_time": 203_600, "ecliptic_longitude": 4.0}
    sources, warnings = searched(with_signals(noisy_stream(4), (BINARY, 2, 1), (other, 2, 0.5)))
    assert [source["fit"] for source in sources] == ["good", "good"] and not warnings


@pytest.mark.parametrize(("fall", "disturbed"), [(0.0, False), (0.3, True)])
def test_a_source_is_disturbed_if_the_gain_changes_along_its_chirp(fall, disturbed):
    binary = BINARY | {"chirp_mass": 3e5, "luminosity_distance": 2e5}
    stream = with_signals(noisy_stream(7), (binary, 2, 1))
    gain = 1 - fall * (stream.times > binary["coalescence_time"] - 2e4)
    observation = Observation(blind_job(), dataclasses.replace(stream, strain=stream.strain * gain))
    sources = [Source.from_parameters(PHENOMD, binary)]
    assert vet(observation, sources, 0, noise_here(observation, sources), 30).disturbed == disturbed


def test_louder_noise_gives_no_binaries():
    stream = noisy_stream(5)
    louder = dataclasses.replace(stream, strain=stream.strain * (1 + (stream.times > 3 * DAY)))
    sources, (warning,) = searched(louder)
    assert not sources and warning["kind"] == "noise-level" and "rises" in warning["message"]


def test_a_loop_that_reaches_its_cap_says_so(monkeypatch):
    monkeypatch.setattr(review, "_MOST_REVISIONS", 0)
    stream = with_signals(noisy_stream(6), (BINARY, 2, 0.2))
    sources, warnings = searched(stream, "sources.mbhb.prior.total_mass=[1e5, 2.9e6]")
    (capped,) = [own for own in warnings if "cap of revisions" in own["message"].lower()]
    assert capped["kind"] == "cap-reached" and "total_mass" in capped["message"]


def test_a_campaign_counts_flagged_data_sets_apart(tmp_path, monkeypatch):
    def with_a_fill(job, index):
        stream, truths = simulate_job(job, index)
        stream.strain[:, 100 : 100 + 10 * index] = 0
        return stream, truths

    monkeypatch.setattr(simulate, "simulate_job", with_a_fill)
    sources = {"mbhb": {"count": 0}, "dwd": {"prior": {"frequency": [1e-3, 2e-3]}}}
    data = {"duration": 1e5, "cadence": 100, "draw": 3, "snr": 30}
    job = {"detector": "michelson", "data": data, "sources": sources, "search": {"chains": 2}}
    run = hpcmbh.load(hpcmbh.run(job, tmp_path, workers=1, until="search"))
    brief = hpcmbh.summary(run)
    assert brief["injections"]["flagged"] == 2 and not brief["complete"]
    assert {warning["injection"] for warning in brief["warnings"]} == {1, 2}


@pytest.fixture(scope="module")
def seasons():
    """Half a year of noise that is nine times as strong in its second half, and an early merger."""
    merger = BINARY | {"chirp_mass": 3e6, "coalescence_time": 45 * DAY}
    del merger["chi_1"], merger["chi_2"]
    data = {"duration": 180 * DAY, "cadence": 400, "injections": [merger]}
    job = resolve({"noise": {"curve": "lisa-2007", "level": "estimated"}, "data": data})[0]
    stream, source = simulate_job(job)[0], Source.from_parameters(PN2, merger)
    stream.strain[:] *= 1 + 2 * np.clip(stream.times / (30 * DAY) - 3, 0, 1)
    job.noise.curve = "estimate"
    observation = Observation(job, stream)
    return observation, source, noise_here(observation, [source])


def test_an_inspiral_along_time_gets_its_season_s_noise(seasons):
    observation, source, noise = seasons
    spectrum = observation.spectrum(source)
    own, named = observation.product(noise, [source]), observation.stated_curve
    expected = dataclasses.replace(own, psd=named).snr(spectrum)
    assert own.snr(spectrum) == pytest.approx(expected, rel=0.05)
    assert observation.product(noise).snr(spectrum) < 0.5 * expected


def test_the_evidence_is_relative_to_the_noise_that_its_block_samples_in(seasons):
    observation, source, noise = seasons
    block = Block([source], noise, [0])
    expected = block.product(observation).log_likelihood(
        observation.data, observation.spectrum(source)
    )
    assert reference_likelihood(observation, [block], {})[0] == pytest.approx(expected)
