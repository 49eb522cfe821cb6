"""`submit`: fill in a batch script from slurm/, and hand it to sbatch."""

import os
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
from hpcmbh.campaign.queue import JOB_ID, cores_of_a_node, largest_array, queue_state
from hpcmbh.campaign.run import check_until, run_folder
from hpcmbh.errors import InputError
from hpcmbh.job.loader import parse_override, to_yaml
from hpcmbh.job.resolve import JobSource, Overrides, resolve
from hpcmbh.job.schema import Job, Simulation
from hpcmbh.job.slurm import Slurm, minutes
from hpcmbh.store.files import replacing
from hpcmbh.store.lock import locked

SCRIPT = "submitted.sbatch"
JOB_COPY = "submitted.yaml"
"""What the script runs, so that editing the job file does not change a job in the queue."""

_TEMPLATES = Path(__file__).with_name("templates")
_BLOCK = re.compile(r"(# ---- (\w+))\n.*?\n(# ---- end of \2)", re.DOTALL)
_WARNING = 90
"""Seconds before the time limit at which a run is told to stop."""
_EARLY = 60
"""SLURM may tell it this many seconds sooner, says sbatch's manual."""
_TASK_COUNTS = {"ntasks", "ntasks-per-node", "tasks-per-node", "ntasks-per-gpu"}
"""With any of these options, sbatch works out the number of tasks."""
_KEY_OF_OPTION = {"ntasks": "tasks", "mem": "memory"} | {
    name: name for name in ("partition", "account", "nodes", "time")
}


@dataclass(frozen=True)
class Submission:
    """A batch script, and the number that SLURM gave its job (None for a dry run)."""

    folder: Path
    script: str
    job_id: str | None = None


def _draws(job: Job) -> int:
    return job.data.draw if isinstance(job.data, Simulation) else 0


def _given_options(slurm: Slurm) -> dict[str, str]:
    """Return ``slurm.options`` by name. One that a key also sets would overrule that in silence."""
    options = dict(option.removeprefix("--").partition("=")[::2] for option in slurm.options)
    for name, key in _KEY_OF_OPTION.items():
        if name in options and getattr(slurm, key) is not None:
            raise InputError(f"slurm.options: --{name} sets the same as slurm.{key}; keep one")
    return options


def _default_tasks(job: Job, given: dict[str, str]) -> int:
    """Return a master and as many workers as the job keeps busy, as far as its nodes hold them."""

    def least(option: str) -> int:
        number = re.match(r"[1-9]\d*", given.get(option, ""))
        return int(number[0]) if number else 1

    useful = 1 + (_draws(job) or max(job.search.chains, job.sample.ladders))
    nodes = job.slurm.nodes or least("nodes")
    cores = cores_of_a_node(job.slurm.partition or given.get("partition")) or 8
    return max(nodes, min(useful, nodes * (cores // least("cpus-per-task"))))


def _mpi_shape(job: Job, given: dict[str, str]) -> dict[str, Any]:
    slurm = job.slurm
    if slurm.throttle is not None or "array" in given:
        raise InputError("slurm.throttle and the option --array need slurm.array; set that too")
    if slurm.tasks and slurm.tasks < (slurm.nodes or 1):
        raise InputError(f"slurm.tasks: {slurm.nodes} nodes need at least {slurm.nodes} tasks")
    counted = slurm.tasks or _TASK_COUNTS & set(given)
    return {"nodes": slurm.nodes, "ntasks": slurm.tasks if counted else _default_tasks(job, given)}


def _array_shape(job: Job, parts: int) -> dict[str, Any]:
    slurm = job.slurm
    if parts > _draws(job):
        raise InputError(
            f"slurm.array: {parts} parts need an injection campaign of at least as many data "
            f"sets, and data.draw is {_draws(job)}"
        )
    if slurm.launcher or (slurm.nodes or 1) > 1:
        raise InputError(
            "slurm.array: each part is one node with `tasks` local workers; leave out "
            "slurm.nodes and slurm.launcher"
        )
    if (most := largest_array()) is not None and parts > most:
        raise InputError(
            f"slurm.array: this cluster allows {most:,} jobs in an array (MaxArraySize), not "
            f"{parts:,}. Ask for fewer parts, and more cores for each with --tasks; the results "
            "are the same"
        )
    array = f"0-{parts - 1}" + (f"%{slurm.throttle}" if slurm.throttle else "")
    return {"array": array, "nodes": 1, "ntasks": 1, "cpus-per-task": slurm.tasks or 1}


def _timing(time: str | None) -> tuple[int, int]:
    """Return the seconds of warning before a time limit, and those that a run gets in any case."""
    try:
        limit = 60 * (minutes(time) or 0)
    except ValueError:  # the cluster's default, or an option for sbatch to judge
        limit = 0
    warning = min(_WARNING, limit // 4) if limit else _WARNING
    # An early warning could take all of a short limit, and the job would only ever requeue.
    return warning, limit // 2 if warning + _EARLY > limit // 2 else 0


def _options(job: Job, folder: Path) -> dict[str, str]:
    """Return sbatch's options for a resolved job in ``folder``, which is an absolute path."""
    if not str(folder).isprintable() or "\\" in str(folder):
        raise InputError(
            f"{str(folder)!r}: SLURM cannot write its log to a path with a backslash or a control "
            "character; choose another folder with -o"
        )
    slurm, given = job.slurm, _given_options(job.slurm)
    log = "slurm-%j.log" if slurm.array is None else "slurm-%A_%a.log"
    warning, _ = _timing(given.get("time", slurm.time))
    options = {
        "job-name": f"hpcmbh-{folder.name}",
        "output": f"{str(folder).replace('%', '%%')}/{log}",
        "partition": slurm.partition,
        "account": slurm.account,
        **(_mpi_shape(job, given) if slurm.array is None else _array_shape(job, slurm.array)),
        "time": slurm.time,
        "mem": slurm.memory,
        "signal": f"B:USR1@{warning}",
        "requeue": "",
        "open-mode": "append",
        **given,
    }
    return {name: str(value) for name, value in options.items() if value is not None}


def _directive(name: str, text: str) -> str:
    """Write an #SBATCH line. sbatch has quotes and backslashes, but is not a shell."""
    if not re.fullmatch(r"[\w@%+=:,./-]*", text, re.ASCII):
        text = '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
    return f"#SBATCH --{name}={text}" if text else f"#SBATCH --{name}"


def _script(slurm: Slurm, options: dict[str, str], folder: Path, until: str | None) -> str:
    arguments = [str(folder / JOB_COPY), "-o", str(folder), *(["--until", until] if until else [])]
    launcher = shlex.join(shlex.split(slurm.launcher or ""))
    blocks = {
        "options": [_directive(*pair) for pair in options.items()],
        "settings": [
            *slurm.setup,
            f"python={shlex.quote(sys.executable)}",
            f"arguments=({shlex.join(arguments)})",
            f"launcher=({launcher})" if slurm.array is None else f"parts={slurm.array}",
            f"requeues={slurm.requeues}",
            f"least_seconds={_timing(options.get('time'))[1]}",
        ],
    }
    template = _TEMPLATES / ("mpi.sbatch" if slurm.array is None else "array.sbatch")
    return _BLOCK.sub(lambda at: "\n".join([at[1], *blocks[at[2]], at[3]]), template.read_text())


def _write(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def _sbatch(script: Path, options: dict[str, str]) -> str:
    # SBATCH_* variables overrule a script's options, but not those of the command line.
    flags = [f"--{name}={text}" if text else f"--{name}" for name, text in options.items()]
    environment = {key: text for key, text in os.environ.items() if key != "SBATCH_ARRAY_INX"}
    command = ["sbatch", "--parsable", *flags, str(script)]
    answer = subprocess.run(command, capture_output=True, text=True, env=environment)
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
    options = _options(resolved, folder)
    script = _script(resolved.slurm, options, folder, until)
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
    job_id = _sbatch(folder / SCRIPT, options)
    _write(folder / JOB_ID, job_id + "\n")
    return Submission(folder, script, job_id.partition(";")[0])
