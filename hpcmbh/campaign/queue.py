"""Questions to SLURM. Where it is not installed, or does not answer, there is no answer."""

import re
import subprocess
from pathlib import Path

JOB_ID = "slurm-job-id"
_PATIENCE = 20


def _ask(*command: str) -> list[str]:
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=_PATIENCE)
    except OSError, subprocess.TimeoutExpired:
        return []
    return answer.stdout.splitlines()


def queue_state(folder: Path) -> list[str]:
    """Return SLURM's lines on the folder's job or job array, while it is in the queue."""
    if not (folder / JOB_ID).exists():
        return []
    job, _, cluster = (folder / JOB_ID).read_text().strip().partition(";")
    where = [f"--clusters={cluster}"] if cluster else []
    return _ask("squeue", "--noheader", f"--jobs={job}", "--format=%i %T %R", *where)


def largest_array() -> int | None:
    """Return the most jobs that the cluster allows in one array."""
    settings = "\n".join(_ask("scontrol", "show", "config"))
    limits = re.findall(r"(?:MaxArraySize *= *|max_array_tasks=)(\d+)", settings)
    return min(map(int, limits), default=None)


def cores_of_a_node(partition: str | None) -> int | None:
    """Return the cores of the smallest node in a partition, or in the default one."""
    rows = [line.split() for line in _ask("sinfo", "--noheader", "--exact", "--format=%P %c")]
    names = partition.split(",") if partition else [name for name, _ in rows if "*" in name]
    cores = [int(count) for name, count in rows if {name, name.rstrip("*")} & set(names)]
    return min(cores, default=None)
