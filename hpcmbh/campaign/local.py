"""Workers on this machine, with no MPI. Each is a process at the end of a socket pair.

By default each is a fresh Python. It never imports the user's script, which so needs no
``__main__`` guard, and a notebook works too. A process that has no threads may fork them instead.
"""

import multiprocessing
import os
import selectors
import signal
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from hpcmbh.campaign import signals
from hpcmbh.campaign.pool import Pool
from hpcmbh.campaign.worker import serve
from hpcmbh.errors import RunError

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[3:]; from hpcmbh.campaign.local import work; "
    "work(int(sys.argv[1]), int(sys.argv[2]))"
)


class _Fork:
    """A forked worker, with the part of `subprocess.Popen` that the pool uses."""

    def __init__(self, descriptor: int, masters: list[Connection]) -> None:
        def child(master: int) -> None:
            for line in masters:  # or else no worker would see the master's end close
                line.close()
            work(descriptor, master)
            os._exit(0)

        self._process = multiprocessing.get_context("fork").Process(None, child, args=[os.getpid()])
        self._process.start()
        self.pid, self.kill, self.wait = self._process.pid, self._process.kill, self._process.join

    @property
    def returncode(self) -> int | None:
        return self._process.exitcode

    def send_signal(self, number: int) -> None:
        if self.pid and self.returncode is None:
            os.kill(self.pid, number)


class LocalPool(Pool):
    """A pool of child processes. If ``forked``, they begin with all that this one has imported."""

    def __init__(self, size: int, forked: bool = False) -> None:
        super().__init__(size)
        self._forked = forked
        self._children: list[subprocess.Popen[bytes] | _Fork] = []
        self._lines: list[Connection] = []
        self._selector = selectors.DefaultSelector()
        # A child inherits the mask, so no signal can kill it before its handlers are in place.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals.STOPPING)
        try:
            for worker in range(size):
                self._spawn(worker)
        except OSError as error:
            self.close()
            raise RunError(f"cannot start {size} workers: {error}; give fewer with -n") from error
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _spawn(self, worker: int) -> None:
        ours, theirs = socket.socketpair()
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):  # for a stall in mid-message
            ours.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", int(self._limit), 0))
        ours.setblocking(True)
        theirs.setblocking(True)
        line, descriptor = Connection(ours.detach()), theirs.fileno()
        with theirs:
            command = [
                sys.executable,
                "-c",
                _PROGRAM,
                *map(str, [descriptor, os.getpid(), *sys.path]),
            ]
            self._children.append(
                _Fork(descriptor, [*self._lines, line])
                if self._forked
                else subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[descriptor])
            )
        self._lines.append(line)
        self._selector.register(self._lines[worker], selectors.EVENT_READ, worker)

    def _broken(self, worker: int, error: Exception) -> RunError:
        self._selector.unregister(self._lines[worker])
        if isinstance(error, BlockingIOError):
            return self.stalled(worker)
        child = self._children[worker]
        with suppress(subprocess.TimeoutExpired):
            child.wait(1)
        status = child.returncode or 0
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return self.lost(worker, f"died ({cause})")

    def _send(self, worker: int, task: bytes) -> None:
        try:
            self._lines[worker].send_bytes(task)
        except OSError as error:
            raise self._broken(worker, error) from None

    def _receive(self, timeout: float) -> list[tuple[int, bytes]]:
        messages = []
        for key, _ in self._selector.select(timeout):
            try:
                messages.append((key.data, self._lines[key.data].recv_bytes()))
            except (EOFError, OSError) as error:
                if messages:  # hand these over first: the broken line will be ready again
                    break
                raise self._broken(key.data, error) from None
        return messages

    def _interrupt(self, worker: int) -> None:
        self._children[worker].send_signal(signal.SIGUSR1)

    def name(self, worker: int) -> str:
        """Return what messages call a worker."""
        return f"rank {worker + 1} (process {self._children[worker].pid})"

    def close(self) -> None:
        """End the workers. They write no results, so they have nothing to finish."""
        super().close()
        for child in self._children:
            child.kill()
        for child, line in zip(self._children, self._lines, strict=True):
            child.wait()
            line.close()
        self._selector.close()


class _SocketLink:
    def __init__(self, descriptor: int) -> None:
        self._line = Connection(descriptor)
        self._task = b""

    def wait(self) -> bool:
        try:
            self._task = self._line.recv_bytes()
        except EOFError, OSError:
            return False
        return True

    def receive(self) -> bytes:
        task, self._task = self._task, b""
        return task

    def send(self, message: bytes) -> None:
        with suppress(ConnectionError):  # the master has died, and so will this process
            self._line.send_bytes(message)

    def tend(self) -> None:
        pass


def work(descriptor: int, master: int) -> None:
    """Be a worker of the process ``master``."""
    with signals.handled():
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signals.STOPPING)
        serve(_SocketLink(descriptor), master)
