"""What started this process, and so which pool it belongs to."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from hpcmbh.errors import InputError

OPEN_MPI, PMI, SRUN = "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"
# An mpiexec inside a SLURM job also sets SLURM's variables, for its proxies: its own come first.
_SIZES = {
    OPEN_MPI: "OMPI_COMM_WORLD_SIZE",
    PMI: "PMI_SIZE",
    "MV2_COMM_WORLD_RANK": "MV2_COMM_WORLD_SIZE",
    SRUN: "SLURM_STEP_NUM_TASKS",
}
_RANKS_ALONE = (OPEN_MPI, PMI, "PALS_RANKID", "ALPS_APP_PE", "PMIX_RANK", "PMI_ID")
"""These mean a launcher even with no size. SLURM's does not: a batch script has it too."""
_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


class Launch(NamedTuple):
    """What a launcher's variables say of this process. Only MPI can confirm it."""

    variable: str
    rank: int
    size: int | None

    def __str__(self) -> str:
        size = "" if self.size is None else f" and {_SIZES[self.variable]}={self.size}"
        return f"{self.variable}={self.rank}{size}"


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def _typed_in_srun_s_shell() -> bool:
    """Tell whether this was started in ``srun --pty bash``, whose other tasks will never join."""
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    # Only an interactive shell gives a command a process group apart from the task's own.
    with suppress(OSError):
        if task := _number("SLURM_TASK_PID"):
            return os.getpgid(task) != os.getpgrp()
    return True


def _has_own_pmi() -> bool:
    """Tell an mpiexec's line to this process from the one that srun gave to its shell."""
    line = f"fd/{_number('PMI_FD')}"
    own, shell = (f"/proc/{pid}/{line}" for pid in ("self", _number("SLURM_TASK_PID")))
    return os.path.exists(own) and not (os.path.exists(shell) and os.path.samefile(own, shell))


def _launches() -> list[Launch]:
    """Return what each launcher has left in the environment. Some of it may be stale."""
    if os.environ.get("HPCMBH_MPI") == "0":
        return []
    variables = list(dict.fromkeys([*_SIZES, *_RANKS_ALONE]))
    if _typed_in_srun_s_shell():
        variables = [OPEN_MPI, PMI] if _has_own_pmi() else [OPEN_MPI]
    found = [
        Launch(variable, rank, _number(_SIZES.get(variable, "")))
        for variable in variables
        if (rank := _number(variable)) is not None
    ]
    return [each for each in found if each.size is not None or each.variable in _RANKS_ALONE]


def launch() -> Launch | None:
    """Return the launcher that may have started other copies of this program, if there is one."""
    found = _launches()
    several = [each for each in found if each.size is not None and each.size > 1]
    # Open MPI and srun also set variables that have no size, when they start one process.
    sized = any(each.variable in (OPEN_MPI, SRUN) and each.size for each in found)
    unknown = [each for each in found if each.size is None and (each.rank or not sized)]
    return next(iter(several + unknown + [each for each in found if each.rank]), None)


def is_master() -> bool:
    """Tell whether this process is the one that speaks for a run: rank 0, or the only one."""
    return (launched := launch()) is None or launched.rank == 0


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
        alone_by_choice = any(each.size == 1 for each in _launches())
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
