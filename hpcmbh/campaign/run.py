"""`run`: start the workers, and let the master conduct the job."""

import importlib
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hpcmbh.campaign import launcher, signals
from hpcmbh.campaign.local import LocalPool
from hpcmbh.campaign.pool import InProcessPool, Pool
from hpcmbh.errors import InputError

PRELOADED = "hpcmbh.pipeline.analysis"
_MOST_PARTS = 100_000


def run_folder(job: object, output: str | Path | None) -> Path:
    """Return ``output``, or by default the folder under runs/ that has the job's name."""
    if output is not None:
        return Path(output).expanduser()
    return Path("runs", Path(job).stem if isinstance(job, str | Path) else "job")


def check_until(until: str | None) -> None:
    """Refuse a stage at which a run cannot stop."""
    if until not in (None, "search"):
        raise InputError(f"until={until!r}: a run can stop only after 'search'")


def _read_part(part: str) -> tuple[int, int]:
    numbers = re.fullmatch(r"(\d+)/(\d+)", part)
    if numbers is None or not int(numbers[1]) < int(numbers[2]) <= _MOST_PARTS:
        raise InputError(
            f"--part {part}: write I/N, with I from 0 to N - 1 and N up to {_MOST_PARTS:,}"
        )
    return int(numbers[1]), int(numbers[2])


def _rank_pool(launch: launcher.Launch) -> Pool | str:
    """Return the pool of the launcher's ranks, or else why this process cannot reach them."""
    if launch.size is not None and launch.rank >= launch.size:
        return "that cannot be, so the size is left over from another launcher. Unset it"
    parent = os.getppid()
    try:
        from hpcmbh.campaign import mpi
    except (ImportError, RuntimeError) as error:
        return (
            f"no MPI library loads ({str(error).splitlines()[0]}). Load your site's MPI, or "
            "install the extra 'mpich'"
        )
    if mpi.join_world(launch):
        return mpi.RankPool(parent)
    return (
        f"their launcher does not suit {mpi.LIBRARY}, which mpi4py loads. Use that library's own "
        "mpiexec, or srun --mpi=pmi2 for MPICH and srun --mpi=pmix for Open MPI; or name another "
        "library in MPI4PY_LIBMPI"
    )


def _import_for_forks() -> None:
    """Import and start up, once, what every worker would: that takes as long as a small search."""
    for module in (PRELOADED, "scipy.interpolate", "arviz_stats.base.array"):
        importlib.import_module(module)
    importlib.import_module("hpcmbh.compiled").start_numba()


def open_pool(workers: int | None = None, *, fork: bool = False) -> Pool:
    """Return the pool of the launcher's ranks if there are several, or else of this machine.

    With ``fork``, local workers are forked, which is safe only in a process that has no threads.
    """
    if (launch := launcher.launch()) is not None:
        if isinstance(found := _rank_pool(launch), Pool):
            return found
        # Rank 0 may well be alone: the launcher gave no size, or srun started only a shell.
        in_doubt = launch.size is None or (launch.variable == launcher.SRUN and workers is not None)
        if launch.rank or not in_doubt:
            raise InputError(
                f"several ranks were started ({launch}), but {found}. If this process is meant to "
                "run on its own, set HPCMBH_MPI=0"
            )
    count = launcher.local_workers(workers)
    if count == 1:
        return InProcessPool()
    if fork := fork and sys.platform == "linux":  # macOS's own libraries do not survive it
        with signals.interruptible():
            _import_for_forks()
    return LocalPool(count, fork)


def run(
    job: str | Path | Mapping[str, Any],
    output: str | Path | None = None,
    *,
    workers: int | None = None,
    data: str | Path | None = None,
    seed: int | None = None,
    until: str | None = None,
    overrides: Iterable[str] | Mapping[str, Any] = (),
    part: str | None = None,
    fork: bool = False,
) -> Path:
    """Run a job, or resume or extend it, and return its folder (by default, ``runs/<job>``).

    Under mpirun, mpiexec or srun every rank calls this, and rank 0 is the master. Otherwise it
    uses ``workers`` processes: by default, one a core. ``part="I/N"`` does one share of an
    injection campaign. ``fork`` is as for `open_pool`. Raises `InputError`, `RunError` or
    `Interrupted`, on the master alone.
    """
    folder = run_folder(job, output)
    with signals.handled(), launcher.one_thread(), open_pool(workers, fork=fork) as pool:
        if pool.is_worker():
            pool.wait()
            return folder
        pool.preload(PRELOADED)
        with signals.interruptible():
            # Imported only now, so that the workers start meanwhile.
            from hpcmbh.campaign.conduct import Conductor
            from hpcmbh.campaign.plug_ins import check_plug_ins
            from hpcmbh.job.resolve import resolve

            check_until(until)
            share = None if part is None else _read_part(part)
            resolved, stream = resolve(job, data=data, seed=seed, overrides=overrides)
            conductor = Conductor(pool, folder, resolved, stream, until)
            check_plug_ins(pool)
            if share is None:
                conductor.run_whole()
            else:
                conductor.run_part(*share)
    return folder
