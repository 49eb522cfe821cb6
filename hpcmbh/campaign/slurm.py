"""`submit`: fill in a batch script from slurm/, and hand it to sbatch."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcmbh.campaign.folder import check_folder, manifest_of
from hpcmbh.campaign.queue import JOB_ID, cores_of_a_node, queue_state
from hpcmbh.campaign.run import check_until, run_folder
from hpcmbh.errors import InputError
from hpcmbh.job.loader import parse_override, to_yaml
from hpcmbh.job.resolve import JobSource, Overrides, resolve
from hpcmbh.job.schema import Job, Simulation
from hpcmbh.job.slurm import minutes
from hpcmbh.store.files import replacing
from hpcmbh.store.lock import locked

SCRIPT = "submitted.sbatch"
JOB_COPY = "submitted.yaml"
"""What the script runs, so that editing the job file does not change a job in the queue."""

_TEMPLATES = Path(__file__).with_name("templates")
_SETTINGS = re.compile(r"(?<=# ---- settings\n).*(?=# ---- end of settings\n)", re.DOTALL)
_WARNING = 90
"""Seconds before the time limit at which a run is told to stop. SLURM may tell it 30 s sooner."""


@dataclass(frozen=True)
class Submission:
    """A batch script, and the number that SLURM gave its job (None for a dry run)."""

    folder: Path
    script: str
    job_id: str | None = None


def _draws(job: Job) -> int:
    return job.data.draw if isinstance(job.data, Simulation) else 0


def _default_tasks(job: Job) -> int:
    """Return a master and as many workers as the job keeps busy, as far as its nodes hold them."""
    useful = 1 + (_draws(job) or max(job.search.chains, job.sample.ladders))
    nodes, cores = job.slurm.nodes or 1, cores_of_a_node(job.slurm.partition) or 8
    return max(nodes, min(useful, nodes * cores))


def _shape(job: Job) -> dict[str, Any]:
    """Return the sbatch options that say how many cores a job gets."""
    slurm = job.slurm
    if slurm.array is None:
        if slurm.tasks and slurm.tasks < (slurm.nodes or 1):
            raise InputError(f"slurm.tasks: {slurm.nodes} nodes need at least {slurm.nodes} tasks")
        return {"nodes": slurm.nodes, "ntasks": slurm.tasks or _default_tasks(job)}
    if slurm.array > _draws(job):
        raise InputError(
            f"slurm.array: {slurm.array} parts need an injection campaign of at least as many data "
            f"sets, and data.draw is {_draws(job)}"
        )
    if slurm.launcher or (slurm.nodes or 1) > 1:
        raise InputError(
            "slurm.array: each part is one node with `tasks` local workers; leave out "
            "slurm.nodes and slurm.launcher"
        )
    cores = slurm.tasks or 1
    return {"array": f"0-{slurm.array - 1}", "nodes": 1, "ntasks": 1, "cpus-per-task": cores}


def _directive(name: str, value: object) -> str:
    """Write an #SBATCH line. sbatch has quotes and backslashes, but is not a shell."""
    text = str(value)
    if not re.fullmatch(r"[\w@%+=:,./-]*", text, re.ASCII):
        text = '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
    return f"#SBATCH --{name}={text}" if text else f"#SBATCH --{name}"


def batch_script(job: Job, folder: Path, until: str | None = None) -> str:
    """Return the script that runs a resolved job in ``folder``, which is an absolute path."""
    if not str(folder).isprintable() or "\\" in str(folder):
        raise InputError(
            f"{str(folder)!r}: SLURM cannot write its log to a path with a backslash or a control "
            "character; choose another folder with -o"
        )
    slurm = job.slurm
    log = "slurm-%j.log" if slurm.array is None else "slurm-%A_%a.log"
    warning = _WARNING if slurm.time is None else min(_WARNING, 15 * minutes(slurm.time))
    directives = {
        "job-name": f"hpcmbh-{folder.name}",
        "output": f"{str(folder).replace('%', '%%')}/{log}",
        "partition": slurm.partition,
        "account": slurm.account,
        **_shape(job),
        "time": slurm.time,
        "mem": slurm.memory,
        "signal": f"B:USR1@{warning}",
        "requeue": "",
        "open-mode": "append",
    }
    extra = [option.removeprefix("--").partition("=")[::2] for option in slurm.options]
    arguments = [str(folder / JOB_COPY), "-o", str(folder), *(["--until", until] if until else [])]
    launcher = shlex.join(shlex.split(slurm.launcher or ""))
    lines = [
        *(_directive(*pair) for pair in [*directives.items(), *extra] if pair[1] is not None),
        "",
        *slurm.setup,
        f"python={shlex.quote(sys.executable)}",
        f"arguments=({shlex.join(arguments)})",
        f"launcher=({launcher})" if slurm.array is None else f"parts={slurm.array}",
        f"requeues={slurm.requeues}",
    ]
    template = _TEMPLATES / ("mpi.sbatch" if slurm.array is None else "array.sbatch")
    return _SETTINGS.sub(lambda _: "\n".join(lines) + "\n", template.read_text())


def _write(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def _sbatch(script: Path) -> str:
    answer = subprocess.run(["sbatch", "--parsable", script], capture_output=True, text=True)
    if answer.returncode:
        raise InputError(
            f"SLURM refused {script}:\n{answer.stderr.strip()}\n"
            "Correct the job's slurm section or the flags, and submit it again"
        )
    return answer.stdout.strip().rpartition("\n")[2]


def _merged(overrides: Overrides, slurm: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(overrides, Mapping):
        pairs = map(parse_override, [overrides] if isinstance(overrides, str) else overrides)
        overrides = {".".join(map(str, key)): value for key, value in pairs}
    return {**overrides, **{f"slurm.{k}": value for k, value in slurm.items() if value is not None}}


def submit(
    job: JobSource,
    output: str | Path | None = None,
    *,
    workers: int | None = None,
    data: str | Path | None = None,
    seed: int | None = None,
    until: str | None = None,
    overrides: Overrides = (),
    dry_run: bool = False,
    **slurm: Any,
) -> Submission:
    """Validate a job, write its batch script into its folder, and submit it to SLURM.

    Further keywords, such as ``nodes=2``, replace keys of the job's ``slurm`` section. ``workers``
    sets its ``tasks``, counting one more for the master. A dry run writes and submits nothing.
    """
    check_until(until)
    folder = run_folder(job, output).resolve()
    resolved, stream = resolve(job, data=data, seed=seed, overrides=_merged(overrides, slurm))
    if workers is not None:
        if workers < 1 or slurm.get("tasks") is not None:
            raise InputError(f"-n {workers}: give at least one worker, and leave out --tasks")
        tasks = workers + (resolved.slurm.array is None)
        resolved.slurm = resolved.slurm.model_copy(update={"tasks": tasks})
    manifest = manifest_of(resolved, stream, until)
    check_folder(folder, manifest)
    script = batch_script(resolved, folder, until)
    if dry_run:
        return Submission(folder, script)
    if shutil.which("sbatch") is None:
        raise InputError(
            "there is no sbatch here: submit from a cluster's login node, see the script with "
            "--dry-run, or use `hpcmbh run`"
        )
    if queued := queue_state(folder):
        raise InputError(
            f"{folder} already has SLURM job {queued[0]}; wait for it, or scancel it first"
        )
    with locked(folder):
        check_folder(folder, manifest)
        manifest.write(folder)
        _write(folder / JOB_COPY, to_yaml(resolved))
        _write(folder / SCRIPT, script)
    job_id = _sbatch(folder / SCRIPT)
    _write(folder / JOB_ID, job_id + "\n")
    return Submission(folder, script, job_id.partition(";")[0])
