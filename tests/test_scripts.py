"""Users' own scripts, under real MPI and with their own waveforms."""

import re
import sys
from pathlib import Path

import pytest
import toy
from launching import HAS_OPEN_MPI, MPICH, OPEN_MPI, OPEN_MPI_LIBRARY, TESTS, started

LAUNCHERS = {"mpich": ([*MPICH, "3"], {}), "openmpi": ([*OPEN_MPI, "3"], OPEN_MPI_LIBRARY)}
needs_open_mpi = pytest.mark.skipif(not HAS_OPEN_MPI, reason="Open MPI is not installed")
PREAMBLE = """
import sys, hpcmbh
from hpcmbh.campaign.launcher import is_master
from hpcmbh.campaign.run import open_pool
def use_a_pool():
    with open_pool() as pool:
        if values := pool.map(abs, [-1, -2]):
            print(values, pool.size, flush=True)
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outcome_of(script, launcher=(), environment=None):
    Path("script.py").write_text(PREAMBLE + script)
    with started([*launcher, sys.executable, "script.py"], environment) as process:
        output, errors = process.communicate(timeout=200)
    return process.returncode, output, errors


@pytest.mark.parametrize("how", ["mpich", pytest.param("openmpi", marks=needs_open_mpi)])
def test_a_master_that_raises_between_two_runs_ends_the_job(how):
    Path("job.yaml").write_text(toy.JOB)
    script = f"""
sys.path.insert(0, {str(TESTS)!r})
import toy
toy.install()
hpcmbh.run("job.yaml", "first")
if is_master():
    1 / 0
hpcmbh.run("job.yaml", "second")
"""
    status, _, errors = outcome_of(script, *LAUNCHERS[how])
    assert status == 1 and errors.count("Traceback") == 1 and "ZeroDivisionError" in errors
    assert Path("first/campaign.h5").exists() and not Path("second").exists()


@pytest.mark.parametrize(
    ("between", "status", "message"),
    [
        ("if is_master(): sys.exit(7)", 7, ""),
        ("if not is_master(): sys.exit()", 1, "another rank has ended"),
        (
            "sys.modules['hpcmbh.campaign.mpi']._FAREWELL = 0.1\n"
            "assert not is_master()\nsys.modules['mpi4py.MPI'].COMM_WORLD.barrier()",
            1,
            "AssertionError",
        ),
        ("pool = open_pool(); pool.wait(); sys.exit()", 0, ""),
    ],
    ids=["master-exits", "worker-exits", "own-barrier", "never-closed"],
)
def test_no_rank_waits_for_one_that_has_ended(between, status, message):
    outcome = outcome_of(f"use_a_pool()\n{between}\nuse_a_pool()", *LAUNCHERS["mpich"])
    assert outcome[:2] == (status, "[1, 2] 2\n") and message in outcome[2], outcome


def test_schwimmbad_s_idiom_under_mpi():
    script = """
pool = open_pool()
if not pool.is_master():
    pool.wait()
    sys.exit(0)
class Own(int): pass
try:
    pool.map(lambda x: 1 / x, [1, 0, 2])
except ZeroDivisionError:
    print([type(x) is Own and x for x in pool.map(Own, "123")])
pool.close()
"""
    assert outcome_of(script, *LAUNCHERS["mpich"]) == (0, "[1, 2, 3]\n", "")


@needs_open_mpi
def test_a_launcher_that_gives_a_rank_and_no_size():
    hide = "unset OMPI_COMM_WORLD_SIZE; export PALS_RANKID=$OMPI_COMM_WORLD_RANK PMI_SIZE=1; "
    shell = ["bash", "-c", hide + 'unset OMPI_COMM_WORLD_RANK; exec "$@"', "-"]
    launcher, environment = LAUNCHERS["openmpi"]
    assert outcome_of("use_a_pool()", launcher + shell, environment)[:2] == (0, "[1, 2] 2\n")


def test_mpich_without_its_size_is_refused():
    status, output, errors = outcome_of("use_a_pool()", [*MPICH, "2", "env", "-u", "PMI_SIZE"])
    assert status != 0 and not output and "needs the number of ranks in PMI_SIZE" in errors


def test_a_waveform_that_was_edited_after_its_import_is_refused():
    page = (TESTS.parent / "docs" / "new-waveform.md").read_text()
    Path("spinning_up.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    Path("job.yaml").write_text(toy.JOB)
    script = """
import pathlib, spinning_up
from hpcmbh.physics.registry import register
register(spinning_up.SPINNING_UP)
file = pathlib.Path("spinning_up.py")
file.write_text(file.read_text().replace("= 1.0", "= 2.25"))
hpcmbh.run("job.yaml", "run", workers=2)
"""
    status, _, errors = outcome_of(script)
    assert status == 1 and "'spinning-up' is not the same here as on a worker" in errors
    assert not Path("run").exists()
