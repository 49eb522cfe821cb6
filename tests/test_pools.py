"""The pools as other libraries use them, and what each launcher's variables are taken to mean."""

import os
import sys
import threading

import emcee
import numpy as np
import pytest
from launching import finish

from hpcmbh.campaign import launcher
from hpcmbh.campaign.run import open_pool
from hpcmbh.errors import InputError, RunError


@pytest.fixture(scope="module", params=[1, 2], ids=["in-process", "local"])
def pool(request):
    with open_pool(request.param) as pool:
        yield pool


def test_map_keeps_schwimmbad_s_contract(pool):
    seen = []
    assert pool.map(abs, [-1, -2]) == [1, 2] and pool.map(abs, []) == []
    assert pool.map(repr, iter([None, (1, 2), 0]), callback=seen.append) == ["None", "(1, 2)", "0"]
    assert sorted(seen) == ["(1, 2)", "0", "None"]
    sums = pool.batched_map(lambda batch: sum(batch[1]), range(5), callback=seen.append)
    assert sums == {1: [10], 2: [3, 7]}[pool.size] and len(seen) == 3 + pool.size


def test_map_raises_the_caller_s_own_exceptions_and_goes_on_working(pool):
    class Picky(Exception):
        def __init__(self, first, second):
            super().__init__(first)

    def picky(task):
        raise Picky("cannot travel", task)

    with pytest.raises(ZeroDivisionError) as caught:
        pool.map(lambda x: 1 / x, [2, 1, 0, 3, 4])
    assert "in <lambda>" in caught.value.__notes__[0]
    with pytest.raises(RunError, match="cannot travel"):
        pool.map(picky, [1])
    with pytest.raises(KeyError):
        pool.map(abs, [1, 2, 3], callback={}.pop)
    with pytest.raises(TypeError, match="pickle"):
        pool.map(id, [1, threading.Lock()])
    assert pool.map(abs, range(-3, 0)) == [3, 2, 1]


def test_an_initializer_runs_on_every_worker(pool):
    pool.initialize(lambda value: setattr(sys.modules["hpcmbh"], "marked", value), 7)
    taken = pool.map(lambda _: vars(sys.modules["hpcmbh"]).pop("marked"), range(pool.size))
    assert taken == [7] * pool.size


def test_emcee_draws_the_same_chain_on_a_pool(pool):
    def chain(pool):
        sampler = emcee.EnsembleSampler(8, 2, lambda x: -x @ x / 2, pool=pool)
        start = np.random.default_rng(1).normal(size=(8, 2))
        sampler.run_mcmc(emcee.State(start, random_state=np.random.RandomState(2).get_state()), 30)
        return sampler.get_chain()

    np.testing.assert_array_equal(chain(pool), chain(None))


def test_a_closed_pool_says_so():
    pool = open_pool(2)
    pool.close()
    pool.join()
    with pytest.raises(ValueError, match="closed"):
        pool.map(abs, [1])


def set_all(monkeypatch, variables):
    for pair in variables.split():
        monkeypatch.setenv(*pair.split("="))


STEP = "SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("SLURM_PROCID=0 SLURM_NTASKS=4", None),  # a batch script
        ("PMI_SIZE=4", None),
        ("PMI_SIZE= PMI_RANK=", None),
        ("OMPI_COMM_WORLD_SIZE=1 OMPI_COMM_WORLD_RANK=0 PMIX_RANK=0", None),
        ("SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 PMIX_RANK=0", None),
        (f"{STEP} SLURM_PTY_PORT=1 PMI_RANK=0 PMI_SIZE=4 PMIX_RANK=0", None),
        (f"{STEP} HPCMBH_MPI=0", None),
        (f"{STEP} SLURM_PTY_PORT=1 SLURM_TASK_PID=self", (0, 4)),
        (f"{STEP} SLURM_PTY_PORT=1 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_RANK=2", (2, 3)),
        (f"{STEP} PMI_SIZE=9 PMI_RANK=5", (5, 9)),
        (f"{STEP} SLURM_PROCID=2 PMI_SIZE=1 PMI_RANK=0", (2, 4)),
        ("PALS_RANKID=0 PMI_RANK=0 PMI_SIZE=1", (0, None)),
        ("PALS_RANKID=3", (3, None)),
        ("PMI_RANK=3", (3, None)),
        ("PMIX_RANK=3", (3, None)),
        ("PMI_RANK=3 PMI_SIZE=1", (3, 1)),
    ],
)
def test_a_launcher_s_variables(variables, expected, monkeypatch):
    set_all(monkeypatch, variables.replace("self", str(os.getpid())))
    launch = launcher.launch()
    assert (launch and (launch.rank, launch.size)) == expected
    assert launcher.is_master() == (expected is None or expected[0] == 0)


def test_a_rank_beyond_a_stale_size_is_refused(monkeypatch):
    set_all(monkeypatch, "PMI_RANK=3 PMI_SIZE=1")
    with pytest.raises(InputError, match="PMI_RANK=3 and PMI_SIZE=1.*left over"):
        open_pool(1)


@pytest.mark.parametrize(
    ("variables", "runs"),
    [("PALS_RANKID=0", True), ("PALS_RANKID=1", False), (STEP, True), (f"{STEP[:-1]}1", False)],
)
def test_only_rank_0_goes_on_when_mpi_finds_it_alone(variables, runs):
    program = "from hpcmbh.campaign.run import open_pool; print(open_pool(1).map(abs, [-1]))"
    outcome = finish([sys.executable, "-c", program], dict(x.split("=") for x in variables.split()))
    assert (outcome.stdout == "[1]\n", "does not suit" in outcome.stderr) == (runs, not runs)
