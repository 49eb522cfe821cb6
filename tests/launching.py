"""Starting runs as users do, and comparing what they store."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from hpcmbh.store.reader import open_campaign

TESTS = Path(__file__).parent
TOY = [sys.executable, str(TESTS / "toy.py")]
HPCMBH = [sys.executable, "-m", "hpcmbh"]

# Neither library opens a port beyond loopback with these.
LOOPBACK = {
    "UCX_TLS": "self,sm",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
}
MPICH = [str(Path(sys.executable).with_name("mpiexec.gforker")), "-n"]
OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n"]
OPEN_MPI_LIBRARY = {"MPI4PY_LIBMPI": "libmpi.so.40"}
HAS_OPEN_MPI = shutil.which(OPEN_MPI[0]) is not None


def placed(how, program, *arguments):
    """Return the command and the environment for a placement such as "local-2" or "mpich-4"."""
    kind, _, count = how.rpartition("-")
    command = [*program, "run", *map(str, arguments)]
    if kind == "local":
        return [*command, "-n", count], {}
    if kind == "mpich":
        return [*MPICH, count, *command], {}
    return [*OPEN_MPI, count, *command], OPEN_MPI_LIBRARY


def descendants(pid):
    children = Path(f"/proc/{pid}/task").glob("*/children")
    with suppress(OSError):
        direct = [int(child) for path in children for child in path.read_text().split()]
        return direct + [each for child in direct for each in descendants(child)]
    return []


def alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@contextmanager
def started(command, environment=None, **variables):
    """Start a command, and leave nothing of it running afterwards."""
    process = subprocess.Popen(
        command,
        env={**os.environ, **LOOPBACK, **(environment or {}), **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill_all(process)
            with suppress(ProcessLookupError):  # mpiexec.gforker leaves a frozen rank behind
                os.killpg(process.pid, signal.SIGKILL)


def kill_all(process):
    """SIGKILL a command with all that it started, as a dead node would."""
    family = [process.pid, *descendants(process.pid)]
    for pid in family:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(alive, family)))


def finish(command, environment=None, **variables):
    with started(command, environment, **variables) as process:
        output, errors = process.communicate()
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def flattened(record, prefix=""):
    """Return each value of a record, in order, in a form that is equal only if its bits are."""
    values = []
    for key, value in record.items():
        if hasattr(value, "items"):
            values += [(prefix + key, "group"), *flattened(value, f"{prefix}{key}/")]
        elif isinstance(value, np.ndarray | float):
            array = np.asarray(value)
            values.append((prefix + key, type(value), array.dtype, array.shape, array.tobytes()))
        else:
            values.append((prefix + key, type(value), value))
    return values


def results(folder):
    """Return all that a finished run stored, but for what it cost and where it ran."""
    root = open_campaign(folder)
    assert root["complete"]
    return flattened({key: root[key] for key in root if key not in ("cost", "job")})
