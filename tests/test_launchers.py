"""Whole commands on local workers and real MPI, with the toy analysis."""

import fcntl
import os
import re
import signal
from pathlib import Path

import pytest
import toy
from launching import (
    HAS_OPEN_MPI,
    OPEN_MPI,
    TOY,
    alive,
    descendants,
    finish,
    placed,
    results,
    started,
    wait_until,
)
from mock_flock import flock_that_is

from hpcmbh.campaign import conduct, run
from hpcmbh.campaign.status import status
from hpcmbh.errors import InputError
from hpcmbh.store.reader import open_campaign
from hpcmbh.store.tasks import TaskStore

needs_open_mpi = pytest.mark.skipif(not HAS_OPEN_MPI, reason="Open MPI is not installed")
OPEN_MPI_3 = pytest.param("openmpi-3", marks=needs_open_mpi)
FOLDER = Path("run")
STUCK = "endless:set-0/chain-5"


@pytest.fixture(autouse=True)
def toy_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(conduct, "science", toy.science)
    (tmp_path / "job.yaml").write_text(toy.JOB)


def command(how, *options):
    return placed(how, TOY, "job.yaml", "-o", FOLDER, *options)


def undisturbed():
    return results(run.run("job.yaml", "undisturbed", workers=1))


def resumed():
    return results(run.run("job.yaml", FOLDER, workers=1))


def wait_until_stuck():
    """Wait until the data and five chains are stored, and the sixth is known to be running."""
    wait_until(lambda: len(TaskStore(FOLDER)) == 7)
    wait_until(lambda: list(status(FOLDER).progress.running.values()) == ["set-0/chain-5"])


@pytest.mark.parametrize("how", ["mpich-3", OPEN_MPI_3])
def test_placement_does_not_change_the_results(how):
    outcome = finish(*command(how))
    assert (outcome.returncode, outcome.stdout) == (0, "summary of run\n"), outcome.stderr
    assert "search: 6/6" in outcome.stderr and "\x1b" not in outcome.stderr
    assert open_campaign(FOLDER)["cost"]["workers"] == int(how[-1]) - 1
    assert results(FOLDER) == undisturbed()


@pytest.mark.parametrize("how", ["mpich-3", OPEN_MPI_3])
def test_a_failed_check_is_the_launcher_s_status_and_status_shows_it(how):
    outcome = finish(*command(how), TOY_UNCONVERGED="1")
    assert (outcome.returncode, outcome.stdout) == (3, "summary of run\n"), outcome.stderr
    shown = status(FOLDER)
    assert shown.state == "finished" and [w.kind for w in shown.warnings] == ["not-converged"]
    assert "a check on its results failed\n  warning: NOT CONVERGED" in str(shown)


def test_status_gives_a_campaign_s_warnings_in_a_few_lines(monkeypatch):
    monkeypatch.setenv("TOY_UNCONVERGED", "1")
    shown = status(run.run("job.yaml", FOLDER, workers=1, overrides=["data.draw=10"]))
    assert [warning.injection for warning in shown.warnings] == list(range(10))
    assert str(shown).count("warning: data set") == 8 and "and 2 more" in str(shown)


def test_a_killed_run_resumes_where_there_is_no_flock(monkeypatch):
    monkeypatch.setattr(fcntl, "flock", flock_that_is("524"))
    monkeypatch.setattr("hpcmbh.store.lock._PATIENCE", 0)
    with started(*command("local-1"), TOY_FAULT=STUCK, MOCK_FLOCK="524"):
        wait_until_stuck()
        assert status(FOLDER).state == "running"
        with pytest.raises(InputError, match="another run is using"):
            resumed()
    assert status(FOLDER).state == "killed"
    assert resumed() == undisturbed() and status(FOLDER).warnings == []


@pytest.mark.parametrize(
    ("how", "number"),
    [
        ("local-1", signal.SIGTERM),
        ("local-2", signal.SIGINT),
        ("mpich-3", signal.SIGUSR1),
        pytest.param("openmpi-3", signal.SIGUSR1, marks=needs_open_mpi),
    ],
)
def test_a_signal_stops_a_busy_run_with_status_75(how, number):
    with started(*command(how), TOY_FAULT=STUCK) as process:
        wait_until_stuck()
        if how == "mpich-3":  # to the master alone, which must stop the others itself
            os.kill(status(FOLDER).progress.pid, number)
        else:
            os.killpg(process.pid, number)
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 75
    assert errors.count(f"stopped by {number.name}") == 1 and "Traceback" not in errors
    assert status(FOLDER).state == "stopped"
    assert resumed() == undisturbed()


@pytest.mark.parametrize(
    ("how", "fault", "message"),
    [("mpich-3", "raise", "failed on rank"), ("mpich-2", "freeze", "stalled")],
)
def test_a_faulty_rank_ends_the_job(how, fault, message):
    limit = "3" if fault == "freeze" else "60"
    outcome = finish(*command(how), TOY_FAULT=f"{fault}:set-0/chain-4", HPCMBH_STALL_SECONDS=limit)
    assert outcome.returncode == 1
    assert message in outcome.stderr and "task set-0/chain-4" in outcome.stderr
    assert {"set-0/chain-0", "set-0/chain-2"} & set(TaskStore(FOLDER))


def test_a_dead_rank_ends_the_job_and_is_named():
    with started(*command("mpich-2"), TOY_FAULT=STUCK, TOY_LOG="log") as process:
        wait_until_stuck()
        os.kill(int(Path("log").read_text().split()[-1]), signal.SIGKILL)
        _, errors = process.communicate(timeout=90)
    assert process.returncode != 0 and "in task set-0/chain-5" in errors
    assert re.search("rank 1 .* was in task set-0/chain-5", str(status(FOLDER)))


@pytest.mark.parametrize("how", ["local-2", "mpich-3", OPEN_MPI_3])
def test_no_worker_outlives_its_launcher_and_a_second_run_is_refused(how, monkeypatch):
    monkeypatch.setattr("hpcmbh.store.lock._PATIENCE", 0)
    with started(*command(how), TOY_FAULT=STUCK) as process:
        wait_until_stuck()
        assert status(FOLDER).state == "running" and not open_campaign(FOLDER)["complete"]
        with pytest.raises(InputError, match="another run is using"):
            resumed()
        family = descendants(process.pid)
        process.kill()
        wait_until(lambda: not any(map(alive, family)), 30)
    assert len(family) >= 2
    wait_until(lambda: status(FOLDER).state == "killed", 30)


def test_bad_input_under_mpi_gives_one_message():
    outcome = finish(*command("mpich-3", "--set", "search.chain=3"))
    assert outcome.returncode == 2 and not FOLDER.exists()
    assert outcome.stderr.count("did you mean 'chains'") == 1 and "Traceback" not in outcome.stderr


@needs_open_mpi
def test_the_wrong_launcher_is_refused():
    outcome = finish([*OPEN_MPI, "2", *TOY, "run", "job.yaml", "-o", FOLDER])
    assert outcome.returncode == 2 and not FOLDER.exists()
    assert "does not suit" in outcome.stderr


def test_a_stalled_master_ends_the_job():
    with started(
        *command("mpich-2"), TOY_FAULT="freeze:set-0/round-0", HPCMBH_STALL_SECONDS="1"
    ) as process:
        _, errors = process.communicate(timeout=90)
    assert process.returncode != 0 and "stalled" in errors
