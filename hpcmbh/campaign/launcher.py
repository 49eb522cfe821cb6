"""What started this process, and so which pool it belongs to."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

from hpcmbh.errors import InputError

# An mpiexec inside a SLURM job also sets SLURM's variables, for its proxies: its own come first.
_LAUNCHERS = {
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_RANK",
    "PMI_SIZE": "PMI_RANK",
    "SLURM_STEP_NUM_TASKS": "SLURM_PROCID",
}
_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def size_variable() -> str | None:
    """Return the environment variable in which a launcher gave the number of ranks, if one did."""
    return next((name for name in _LAUNCHERS if name in os.environ), None)


def launched_ranks() -> int:
    """Return how many copies of this program mpirun, mpiexec or srun started: 1 without them."""
    name = size_variable()
    return 1 if name is None else int(os.environ[name])


def is_master() -> bool:
    """Tell whether this process is the one that speaks for a run: rank 0, or the only one."""
    name = size_variable()
    return name is None or os.environ.get(_LAUNCHERS[name], "0") == "0"


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    # A cluster need not confine a job to the cores that it was given.
    given = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return min(cores, int(given or cores))


def local_workers(asked: int | None) -> int:
    """Return the number of workers of a run that is not spread over ranks."""
    if asked is None:
        alone_by_choice = size_variable() in ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
        return 1 if alone_by_choice and "SLURM_JOB_ID" not in os.environ else usable_cores()
    limit = max(64, 2 * usable_cores())
    if not 1 <= asked <= limit:
        raise InputError(f"-n {asked}: give from 1 to {limit} workers on this machine")
    return asked


@contextmanager
def one_thread() -> Iterator[None]:
    """Hold BLAS to one thread, here and in children: its sums depend on the thread count."""
    previous = {name: os.environ.get(name) for name in _THREAD_COUNTS}
    os.environ.update(dict.fromkeys(_THREAD_COUNTS, "1"))  # for libraries that load later
    try:
        with threadpool_limits(1):
            yield
    finally:
        for name, value in previous.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
