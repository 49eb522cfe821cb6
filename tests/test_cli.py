"""The commands, from a job to its exports."""

import json
import re
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import hpcmbh
from hpcmbh.cli import main
from hpcmbh.data.files import read_stream
from hpcmbh.job.schema import Job, Noise, Population, Sample, Search, Simulation

JOBS_PAGE = (Path(__file__).parents[1] / "docs" / "jobs.md").read_text()
QUICK = [
    "sources.mbhb.count=1",
    "search.chains=4",
    "sample.effective_samples=100",
    "sample.r_hat=1.1",
]


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder, and return its standard output and error."""
    monkeypatch.chdir(tmp_path)

    def command(line, *overrides, status=0):
        assert main([*line.split(), *(f"--set={change}" for change in overrides)]) == status
        return capsys.readouterr()

    return command


def test_from_a_simulated_table_to_samples(command):
    assert command("simulate case-a -o a.csv").out == ""
    run = "run case-a --data a.csv -o run -n 1"
    text = command(f"{run} --until search", *QUICK).out
    assert "Fisher error" in text and "injected" not in text
    (source,) = json.loads(command("summary run --json").out)["sources"]
    assert source["mle"]["chirp_mass"] == pytest.approx(3684932, abs=6 * 968)
    assert "no posterior yet" in command("export run -o samples.csv", status=2).err

    assert "Converged" in command(run, *QUICK).out
    brief = json.loads(command("summary run --json").out)
    assert brief["complete"] and brief["source_count"]["dwd"] == {"0": 1.0}
    command("export run -o samples.csv")
    samples = pd.read_csv("samples.csv")
    marginal = brief["sources"][0]["posterior"]["mass_1"]
    assert samples["mass_1"].median() == pytest.approx(marginal["median"])
    assert samples["chain"].nunique() == 4
    np.testing.assert_array_equal(hpcmbh.load("run").data.strain, hpcmbh.simulate("case-a").strain)


def test_check_prints_a_job_that_checks_the_same(command):
    printed = command("check case-b --seed 4", "search.chains=3").out
    Path("resolved.yaml").write_text(printed)
    assert command("check resolved.yaml").out == printed
    assert "seed: 4" in printed and re.search(r"262,980 samples.* MB of memory", printed)


def test_tdi_is_simulated_in_the_sangria_layout(command):
    Path("job.yaml").write_text("detector: lisa\ntdi_generation: 2\ndata: {duration: 1 d}")
    command("simulate job.yaml -o tdi.h5")
    with h5py.File("tdi.h5") as file:
        tdi = file["obs/tdi"]
        assert tdi.dtype.names == ("t", "X", "Y", "Z") and tdi.shape[1] == 1
        assert len(tdi) * tdi.attrs["dt"] == 86400
    assert read_stream("tdi.h5").tdi_generation == 2
    assert "tdi_generation: 2" in command("check ldc --data tdi.h5").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run case-c", "did you mean 'case-"),
        ("run ldc -n 1", "give --data FILE"),
        ("run case-a -n 1 --set serch.chains=2", "did you mean 'search'"),
        ("check case-a --data nowhere.csv", "there is no file"),
        ("check case-a --data .", "cannot read"),
        ("check case-a --seed -1", "--seed: seed"),
        ("simulate case-a -o data.xls", "use one of .h5"),
        ("simulate case-a -o data.h5 --injection 1", "one data set"),
        ("summary nowhere", "not a run folder"),
        ("status nowhere", "not a run folder"),
        ("export nowhere -o samples.csv", "not a run folder"),
    ],
)
def test_bad_input_has_status_2_and_leaves_nothing(command, line, message):
    printed = command(line, status=2)
    assert message in printed.err and not printed.out
    assert not list(Path().iterdir())


def test_the_manual_names_every_key_and_its_jobs_are_valid(command):
    for section in (Job, Noise, Simulation, Population, Search, Sample):
        assert [key for key in section.model_fields if f"`{key}`" not in JOBS_PAGE] == []
    command("simulate case-a -o observed.csv")
    for example in re.findall(r"```yaml\n(.*?)```", JOBS_PAGE, flags=re.DOTALL):
        Path("job.yaml").write_text(example)
        assert "waveform: pn2" in command("check job.yaml").out
