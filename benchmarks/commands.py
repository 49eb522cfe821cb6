"""Time the installed command as a user runs it, and give the table's rows one form."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

BIN = Path(sys.executable).parent
HPCMBH = BIN / "hpcmbh"
# A child's peak memory starts at its parent's, so a small process stands in between.
_WATCHER = """
import resource, subprocess, sys
status = subprocess.run(["timeout", "1200", *sys.argv[1:]], stdout=sys.stderr).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, used.ru_maxrss, round(1000 * (used.ru_utime + used.ru_stime)))
"""


class Timing(NamedTuple):
    """A command's wall time in s, its largest process in MB, and its last words if it failed."""

    seconds: float
    megabytes: float
    error: str
    cpu_seconds: float = 0.0


class Row(NamedTuple):
    """``slowdown`` is the time over what the input's size explains."""

    work: str
    result: str = ""
    timing: Timing | None = None
    slowdown: float | None = None

    def __str__(self):
        cells = ["", "", self.result]
        if self.timing:
            seconds, megabytes, error, _ = self.timing
            digits = 0 if seconds >= 10 else 1 if seconds >= 1 else 2
            cells = [f"{seconds:.{digits}f}", f"{megabytes:.0f}", error or self.result]
        slowdown = "" if self.slowdown is None else f"{self.slowdown:.1f}"
        return f"| {self.work} | {cells[0]} | {cells[1]} | {slowdown} | {cells[2]} |"


def timed(folder, *command, **environment):
    """Run a command in a folder, and append what it prints to commands.log there."""
    launch = [sys.executable, "-c", _WATCHER, *map(str, command)]
    with (log := Path(folder, "commands.log")).open("a") as output:
        started = time.perf_counter()
        told = subprocess.check_output(
            launch, cwd=folder, env=os.environ | environment, stderr=output
        )
        seconds = time.perf_counter() - started
    status, kilobytes, milliseconds = map(int, told.split())
    error = f"FAILED ({status}): {log.read_text().splitlines()[-1]}" if status else ""
    return Timing(seconds, kilobytes / 1024, error, milliseconds / 1000)


def ways_to_run(job, folder, data=None):
    """Return the commands that run a job on two workers: by the command line, MPI and Python."""
    usual = HPCMBH, "run", job, "-o", folder, *(["--data", data] if data else [])
    call = f"import hpcmbh; hpcmbh.run({job!r}, {folder!r}, data={data!r}, workers=2)"
    return {
        "": (*usual, "-n", 2),
        "on three MPI ranks": ("env", "UCX_TLS=self,sm", BIN / "mpiexec.gforker", "-n", 3, *usual),
        "from Python": (sys.executable, "-c", call),
    }
