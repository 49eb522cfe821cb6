"""The batch scripts' own logic, run by bash among mocks of SLURM's commands and of MPI."""

import os
from pathlib import Path

import pytest
import toy
from launching import finish

from hpcmbh.campaign.slurm import submit

MOCKS = {
    "srun": """
[[ $1 == --mpi=list ]] && exec echo "$PLUG_INS"
echo "srun ${*%%/*}" "$SLURM_EXPORT_ENV" "${I_MPI_PMI_LIBRARY##*/}"
eval "$RUN"
""",
    "mpirun": '[[ $1 == --version ]] && echo "Report bugs to www.open-mpi.org" || echo mpirun',
    "python": 'echo "$LIBRARY"',
    "squeue": "echo RUNNING",
    "scontrol": '[[ $1 == show ]] || echo "$@"',
    "sinfo": "",
}
WARN = "kill -USR1 $PPID"
KINDS = pytest.mark.parametrize("array", [None, 2], ids=["mpi", "array"])


@pytest.fixture(autouse=True)
def mocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job.yaml").write_text(toy.JOB)
    Path("bin").mkdir()
    for name, body in MOCKS.items():
        (path := Path("bin", name)).write_text(f"#!/bin/bash\n{body}\n")
        path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setattr("sys.executable", f"{tmp_path}/bin/python")


def run_script(array=None, setup=(), edit=("", ""), **variables):
    setup = ["set -eu", *setup]  # as many sites advise
    script = submit("job.yaml", dry_run=True, array=array, setup=setup, overrides=["data.draw=2"])
    job = {"SLURM_JOB_ID": "9", "SLURM_ARRAY_JOB_ID": "9", "SLURM_ARRAY_TASK_ID": "0"}
    job |= {"SLURM_EXPORT_ENV": "NONE", "LIBRARY": "MPICH", "PLUG_INS": "pmi2 pmix", "RUN": ""}
    return finish(["bash", "-c", script.script.replace(*edit)], job, **variables)


@KINDS
@pytest.mark.parametrize("status", [0, 1, 2, 3, 75])
def test_the_run_s_status_is_the_job_s_and_only_75_requeues(array, status):
    outcome = run_script(array, RUN=f"exit {status}")
    assert (outcome.returncode, "requeue 9" in outcome.stdout) == (status, status == 75)


@KINDS
@pytest.mark.parametrize("status", [3, 75])
def test_a_warning_reaches_the_run_and_does_not_change_its_status(array, status):
    # The mock warns until it is told, since the script may not have set its trap at first.
    run = f"trap 'exit {status}' USR1; while {WARN}; do sleep 0.05; done"
    outcome = run_script(array, RUN=run)
    assert (outcome.returncode, "requeue 9" in outcome.stdout) == (status, status == 75)


@KINDS
def test_a_warning_during_the_set_up_is_held_back_and_then_requeues(array):
    outcome = run_script(
        array,
        ["kill -USR1 $$", "trap 'echo after $SECONDS' EXIT"],
        ("least_seconds=0", "least_seconds=2"),
        RUN="exec sleep 200",
    )
    assert "requeue 9" in outcome.stdout and int(outcome.stdout.split()[-1]) >= 2


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({}, "--mpi=pmi2 -m hpcmbh run -o ALL"),
        ({"LIBRARY": "Open MPI v5"}, "--mpi=pmix"),
        ({"LIBRARY": "Open MPI v5", "PLUG_INS": "none pmi2"}, "mpirun"),
        ({"LIBRARY": "CRAY MPICH"}, "--kill-on-bad-exit -m"),
        ({"SLURM_MPI_TYPE": "pmix_v3"}, "--kill-on-bad-exit -m"),
        ({"LIBRARY": "Intel(R) MPI", "I_MPI_PMI_LIBRARY": "/a/libpmix.so"}, "--mpi=pmix"),
    ],
)
def test_the_launcher_suits_the_library_and_the_site(variables, words):
    assert words in " ".join(run_script(**variables).stdout.split())


def test_intel_mpi_is_given_slurm_s_pmi_library():
    refused = run_script(LIBRARY="Intel(R) MPI")
    assert refused.returncode == 2 and "I_MPI_PMI_LIBRARY" in refused.stderr
    Path("lib64").mkdir()
    Path("lib64/libpmi2.so").touch()
    assert {"--mpi=pmi2", "libpmi2.so"} <= set(run_script(LIBRARY="Intel(R) MPI").stdout.split())
