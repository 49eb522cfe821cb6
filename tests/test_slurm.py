"""`submit`: its script, and real jobs on a two-node SLURM that these tests start on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import toy
from launching import HAS_OPEN_MPI, LOOPBACK, MPICH, TESTS, results, wait_until

from hpcmbh import cli
from hpcmbh.campaign import conduct, run
from hpcmbh.campaign.queue import queue_state
from hpcmbh.campaign.slurm import submit
from hpcmbh.campaign.status import status
from hpcmbh.errors import InputError
from hpcmbh.job.slurm import Slurm
from hpcmbh.store.reader import open_campaign
from hpcmbh.store.tasks import TaskStore

AWKWARD = """it's a "run" $(touch x) 100%j #1"""


@pytest.fixture(autouse=True)
def toy_job(tmp_path, monkeypatch, request):
    if "cluster" not in request.fixturenames:  # or SLURM's commands would look for a real one
        monkeypatch.setenv("SLURM_CONF", os.devnull)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(conduct, "science", toy.science)
    (tmp_path / "job.yaml").write_text(toy.JOB)


@pytest.fixture(scope="module")
def cluster():
    if shutil.which("slurmctld", path=os.environ["PATH"] + ":/usr/sbin") is None:
        pytest.skip("SLURM is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1] - 20_000  # below the ports that the kernel hands out
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        os.chmod(folder, 0o755)  # for munge
        settings = {"LOCAL_SLURM_DIR": f"{folder}/slurm", "LOCAL_SLURM_PORT": str(port)}
        for name, value in {
            **LOOPBACK,
            **settings,
            "SLURM_CONF": f"{folder}/slurm/slurm.conf",
        }.items():
            patch.setenv(name, value)
        subprocess.run([TESTS / "local-slurm.sh", "start"], check=True)
        try:
            yield
        finally:
            subprocess.run([TESTS / "local-slurm.sh", "stop"], check=True)


@pytest.fixture
def toy_python(cluster, tmp_path, monkeypatch):
    """Make ``python -m hpcmbh`` in a batch script run the toy analysis."""
    (python := tmp_path / "python3").write_text(
        f'#!/bin/bash\n[[ $1 == -m ]] && set -- "{TESTS}/toy.py" "${{@:3}}"\n'
        f'exec "{sys.executable}" "$@"\n'
    )
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


def log_once_ended(folder):
    wait_until(lambda: not queue_state(folder), 240)
    return "".join(path.read_text() for path in folder.glob("slurm-*.log"))


def undisturbed(*overrides):
    return results(run.run("job.yaml", "undisturbed", workers=1, overrides=overrides))


@pytest.mark.parametrize(
    ("typed", "limit"),
    [
        (90, "01:30:00"),
        ("10:30", "00:11:00"),
        ("36:00:00", "1-12:00:00"),
        ("2-6", "2-06:00:00"),
        ("1.5 h", "01:30:00"),
        ("infinite", "UNLIMITED"),
    ],
)
def test_time_limits_are_read_as_slurm_reads_them(typed, limit):
    assert Slurm(time=typed).time == Slurm(time=limit).time == limit


def test_a_dry_run_prints_the_script_and_writes_nothing(capsys):
    flags = "--partition long --account 0123 --nodes 2 -n 7 --time 2 --memory 1.5GB --until search"
    arguments = ["submit", "job.yaml", "--dry-run", "--set", "slurm.options=[--qos=a b]"]
    assert cli.main([*arguments, *flags.split(), "--setup", "module load mpi"]) == 0
    script = capsys.readouterr().out
    asked = "partition=long account=0123 nodes=2 ntasks=8 time=00:02:00 mem=1536M signal=B:USR1@30"
    expected = {f"#SBATCH --{option}" for option in [*asked.split(), 'qos="a b"']}
    assert expected | {"module load mpi"} <= set(script.splitlines())
    assert "--until search)" in script and os.listdir() == ["job.yaml"]
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)


@pytest.mark.parametrize(
    ("section", "present", "absent"),
    [
        ("account: 0123", ["--account=0123"], "--array"),
        ("time: UNLIMITED", ["--time=UNLIMITED", "--signal=B:USR1@90"], "--array"),
        ("time: 1", ["--signal=B:USR1@15", "least_seconds=30"], "--array"),
        ("time: 5", ["--signal=B:USR1@75", "least_seconds=0"], "--array"),
        ("options: [--time=2]", ["--signal=B:USR1@30", "least_seconds=60"], "--array"),
        (
            "nodes: 2, options: [--ntasks-per-node=32]",
            ["--ntasks-per-node=32"],
            "#SBATCH --ntasks=",
        ),
        ("options: [--nodes=30]", ["--nodes=30", "--ntasks=30"], "--array"),
        ("options: [--cpus-per-task=2]", ["--ntasks=4"], "--array"),
        ("options: [--job-name=mine]", ["--job-name=mine"], "hpcmbh-job"),
        ("array: 10, throttle: 3", ["--array=0-9%3"], "launcher="),
    ],
)
def test_the_script_asks_for_what_the_job_says(section, present, absent):
    Path("job.yaml").write_text(f"{toy.JOB}slurm: {{{section}}}")
    script = submit("job.yaml", dry_run=True, overrides=["data.draw=20"]).script
    assert set(present) <= set(script.split()) and absent not in script


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partition": "a\nreboot"}, "slurm.partition: write one line"),
        ({"time": "soon"}, "slurm.time"),
        ({"memory": "lots"}, "slurm.memory"),
        ({"launcher": "mpirun 'x"}, "slurm.launcher"),
        ({"array": 2}, "injection campaign"),
        ({"throttle": 2}, "need slurm.array"),
        ({"time": 5, "options": ["--time=9"]}, "--time sets the same as slurm.time"),
        ({"nodes": 3, "tasks": 2}, "at least 3 tasks"),
        ({"output": "a\nb"}, "control character"),
        ({"overrides": ["search.chains=0"]}, "search.chains"),
    ],
)
def test_a_bad_submission_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        submit("job.yaml", dry_run=True, **options)


@pytest.mark.parametrize("library", ["", "libmpi.so.40"], ids=["mpich", "open-mpi"])
def test_a_job_on_two_nodes(library, toy_python):
    if library and not HAS_OPEN_MPI:
        pytest.skip("Open MPI is not installed")
    setup = [f"export MPI4PY_LIBMPI={library}", "echo on $SLURM_JOB_NODELIST"]
    folder = submit("job.yaml", AWKWARD, nodes=2, tasks=3, setup=setup).folder
    assert status(folder).state in ("queued", "running") and "SLURM job" in str(status(folder))
    with pytest.raises(InputError, match="already has SLURM job"):
        submit("job.yaml", AWKWARD)
    log = log_once_ended(folder)
    assert "on n[1-2]" in log and "with 2 workers" in log and "summary of" in log, log
    assert results(folder) == undisturbed() and not Path("x").exists()


def test_a_failed_check_fails_the_job_whatever_sbatch_s_variables_say(toy_python, monkeypatch):
    for name, value in {"PARTITION": "nowhere", "OUTPUT": "lost", "ARRAY_INX": "0-1"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    exported = "".join(f" {name}={os.environ.get(name, '')}" for name in ["PYTHONPATH", *LOOPBACK])
    setup = f"export TOY_UNCONVERGED=1 TOY_LINGER=1{exported}"
    job = submit(
        "job.yaml", AWKWARD, partition="debug", tasks=3, setup=setup, options=["--export=NONE"]
    )
    log = log_once_ended(job.folder)
    shown = subprocess.check_output(["scontrol", "show", "job", job.job_id], text=True)
    assert "ExitCode=3:0" in shown and "Restarts=0" in shown and "Array" not in shown, log
    assert "summary of" in log and status(job.folder).warnings


def test_the_shell_of_an_interactive_srun_is_no_rank(cluster):
    Path("size.py").write_text(
        "from hpcmbh.campaign.run import open_pool\n"
        "with open_pool(1) as pool:\n"
        "    if pool.map(abs, [1]): print(type(pool).__name__, file=open('pools', 'a'))"
    )
    program = f"{sys.executable} size.py"
    launchers = ["", f"{MPICH[0]} -n 2", "srun --overlap --mpi=pmi2 -n 2"]
    terminal, line = os.openpty()
    os.write(terminal, "; ".join([*(f"{x} {program}" for x in launchers), "exit\n"]).encode())
    shell = ["srun", "--mpi=pmi2", "-n", "2", "--wait=0", "--pty", "bash", "--norc"]
    subprocess.run(shell, stdin=line, stdout=line, stderr=line, timeout=200, check=True)
    os.close(terminal)
    os.close(line)
    assert Path("pools").read_text().split() == ["InProcessPool", "RankPool", "RankPool"]


def test_a_job_that_is_signalled_is_requeued_and_finishes(toy_python):
    setup = "((SLURM_RESTART_COUNT)) || export TOY_FAULT=endless:set-0/chain-5"
    submission = submit("job.yaml", "run", tasks=2, setup=setup)
    folder, job = submission.folder, submission.job_id
    wait_until(lambda: len(TaskStore(folder)) == 7)
    subprocess.run(["scancel", "--batch", "--signal=USR1", job], check=True)
    wait_until(lambda: "PENDING" in "".join(queue_state(folder)))
    assert status(folder).state == "queued"
    time.sleep(2)  # a node refuses a job that starts again in the second in which it ended
    subprocess.run(["scontrol", "update", f"job={job}", "StartTime=now"], check=True)
    log = log_once_ended(folder)
    assert "stopped by SIGUSR1" in log and "resuming" in log, log
    assert results(folder) == undisturbed()


@pytest.mark.parametrize(
    ("requeues", "scancel"), [(0, ["--signal=USR1"]), (5, [])], ids=["exhausted", "cancelled"]
)
def test_a_job_is_not_requeued_for_ever_or_against_the_user(requeues, scancel, toy_python):
    setup = "export TOY_FAULT=endless:set-0/chain-5"
    submission = submit("job.yaml", "run", tasks=1, setup=setup, requeues=requeues)
    wait_until(lambda: len(TaskStore(submission.folder)) == 7)
    subprocess.run(["scancel", *scancel, submission.job_id], check=True)
    log = log_once_ended(submission.folder)
    assert ("still not done" in log) == (requeues == 0), log
    assert status(submission.folder).state == "stopped", log


def test_a_job_array_is_gathered_into_one_store(toy_python):
    folder = submit("job.yaml", "run", array=2, overrides=["data.draw=5"]).folder
    log = log_once_ended(folder)
    assert "injections: 3/3" in log and "injections: 2/2" in log, log
    assert len(open_campaign(folder / "campaign.h5")["injections"]) == 5
    assert results(folder) == undisturbed("data.draw=5")


def test_the_template_works_by_hand_and_without_mpi(toy_python, monkeypatch):
    monkeypatch.setenv("MPI4PY_LIBMPI", "no-such-library")
    template = TESTS.parent / "slurm" / "mpi.sbatch"
    options = ["--ntasks=2", "--nodes=1", "--output=log"]
    subprocess.run(["sbatch", *options, template, "job.yaml", "-o", "run"], check=True)
    wait_until(lambda: not subprocess.check_output(["squeue", "--noheader"]))
    assert "with 2 workers" in Path("log").read_text()
    assert results("run") == undisturbed()


def test_what_slurm_refuses_is_bad_input(cluster):
    with pytest.raises(InputError, match="(?s)SLURM refused.*partition"):
        submit("job.yaml", partition="nowhere")
    with pytest.raises(InputError, match="allows 1,001 jobs"):
        submit("job.yaml", "large", array=1002, overrides=["data.draw=2000"])
    assert "--ntasks=4" in submit("job.yaml", dry_run=True).script  # all that a node has
