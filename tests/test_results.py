"""Reading a run, and its summaries."""

import json
import subprocess
import sys

import numpy as np
import pytest
from stored_runs import BLACK_HOLES, WHITE_DWARFS, error, sampled, searched, store, truth

import hpcmbh
from hpcmbh.cli import main
from hpcmbh.results.tables import rounded

BOTH = [("mbhb", BLACK_HOLES), ("dwd", WHITE_DWARFS)]
MASSES = {"mass_1", "mass_2", "total_mass", "reduced_mass"}


def printed(capsys, *arguments):
    assert main(["summary", *map(str, arguments)]) == 0
    return capsys.readouterr().out


def test_the_json_of_a_search_has_no_posterior(tmp_path, capsys):
    brief = json.loads(printed(capsys, store(tmp_path, searched(BOTH)), "--json"))
    assert list(brief) == ["complete", "warnings", "sources"] and brief["complete"] is True
    keys = ["kind", "snr", "mle", "waveform", "fit", "residual_snr"]
    assert [list(source) for source in brief["sources"]] == [keys] * 2
    assert brief["sources"][0]["mle"].keys() == BLACK_HOLES.keys() | MASSES


def test_the_json_of_a_sampled_run(tmp_path, capsys):
    folder = store(tmp_path, sampled(BOTH, np.random.default_rng(0)))
    brief = json.loads(printed(capsys, folder, "--json"))
    assert brief == hpcmbh.summary(folder / "campaign.h5")
    assert brief["source_count"] == {"mbhb": {"0": 0.0, "1": 1.0}, "dwd": {"0": 0.25, "1": 0.75}}
    assert brief["noise"]["sigma"]["low"] < 1 < brief["noise"]["sigma"]["high"]
    for source in brief["sources"]:
        assert source["posterior"].keys() == source["mle"].keys()
        assert list(source["posterior"]["psi"]) == ["median", "low", "high", "ess", "r_hat"]


def test_a_run_that_fell_short_says_so(tmp_path, capsys):
    record = sampled(BOTH, np.random.default_rng(0), converged=False, method="maximised")
    record["sources"]["0"]["posterior"]["psi"]["r_hat"] = np.nan
    text = printed(capsys, store(tmp_path, record))
    assert "NOT CONVERGED" in text and "sample.max_steps" in text and "MAXIMISED" in text
    brief = json.loads(printed(capsys, tmp_path, "--json"), parse_constant=pytest.fail)
    assert brief["complete"] is False and brief["sources"][0]["posterior"]["psi"]["r_hat"] is None


def test_detections_are_set_beside_the_truths_that_they_match(tmp_path, capsys):
    truths = {
        "0": truth("mbhb", BLACK_HOLES | {"coalescence_time": 1e6}, snr=4.0),
        "1": truth("mbhb", BLACK_HOLES | {"chirp_mass": 1.2012e6, "psi": 0.7 - np.pi}),
    }
    folder = store(tmp_path / "[bold]run :smile:", searched(BOTH) | {"truth": truths})
    assert hpcmbh.load(folder).matches == {0: 1}
    assert hpcmbh.load(folder).truths[1].parameters["psi"] == pytest.approx(0.7)
    text = printed(capsys, folder)
    row = next(line for line in text.splitlines() if line.startswith("chirp_mass"))
    assert list(map(float, row.split()[2:])) == [1201200, 1200000, pytest.approx(1000, rel=0.03)]
    assert "Not found: an injected black hole binary of SNR 4.0" in text
    assert "7 of 8 search chains agree" in text and "lower in ln L by 0.25" in text
    assert text.isascii()
    assert "[bold]run" in text and ":smile:" in text


def test_fisher_errors_of_derived_masses_match_a_gaussian_posterior(tmp_path):
    run = hpcmbh.load(store(tmp_path, sampled(BOTH, np.random.default_rng(0))))
    errors, draws = run.sources[0].fisher_errors, run.draws(0)
    for name in MASSES | {"mass_ratio"}:
        assert errors[name] == pytest.approx(draws[name].std(), rel=5 / np.sqrt(2 * 1000))


@pytest.mark.parametrize(("bias", "calibrated"), [(0.0, True), (3.0, False)])
def test_a_campaign_is_counted_and_its_calibration_tested(tmp_path, capsys, bias, calibrated):
    rng, injections = np.random.default_rng(0), {}
    for number in range(30):
        values = {name: rng.normal(x, error(name, x)) for name, x in BLACK_HOLES.items()}
        values["chirp_mass"] += bias * error("chirp_mass", 0)
        found = sampled([("mbhb", BLACK_HOLES)] * (number > 0), rng)
        injections[str(number)] = found | {"truth": {"0": truth("mbhb", values)}}
    folder = store(tmp_path, {"injections": injections, "failures": {"30": "no luck"}}, draw=31)
    brief = hpcmbh.summary(folder)
    counts = {"analysed": 30, "failed": 1, "found": 29, "missed": 1, "spurious": 0}
    assert counts.items() <= brief["injections"].items() and not brief["complete"]
    assert (brief["calibration"]["combined_p"] > 1e-4) == calibrated
    assert "Data set 30 failed: no luck" in printed(capsys, folder)
    with pytest.raises(hpcmbh.InputError, match="--injection"):
        hpcmbh.export(folder, tmp_path / "samples.csv")
    assert hpcmbh.export(folder, tmp_path / "samples.csv", injection=3).exists()


@pytest.mark.parametrize(
    ("value", "uncertainty", "text"),
    [
        (14463889.4808, 87.0, "14463889"),
        (0.886596, 0.021, "0.887"),
        (5.0000123e-4, 1.2e-8, "5.00001e-04"),
        (1.234e-22, 3e-24, "1.234e-22"),
        (0.8, 88.0, "0.80"),
        (2.5, np.nan, "2.5"),
    ],
)
def test_values_are_rounded_to_their_errors(value, uncertainty, text):
    assert rounded(value, uncertainty) == text


def test_help_and_summary_leave_the_heavy_libraries_alone(tmp_path):
    store(tmp_path, sampled(BOTH, np.random.default_rng(0)))
    heavy = {"numba", "scipy", "pandas", "astropy", "pydantic", "mpi4py"}
    for arguments, unwanted in ((["--help"], heavy | {"numpy"}), (["summary", tmp_path], heavy)):
        command = [sys.executable, "-X", "importtime", "-m", "hpcmbh", *arguments]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert not unwanted & {line.rpartition("|")[2].strip() for line in log.splitlines()}
