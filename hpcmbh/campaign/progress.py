"""Progress: a live bar on a terminal, plain lines in a log, and progress.json for `status`."""

import json
import os
import socket
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Self

import rich.console
import rich.progress
import rich.spinner

from hpcmbh.campaign import signals
from hpcmbh.campaign.pool import Pool
from hpcmbh.errors import Interrupted, RunError
from hpcmbh.store.files import PROGRESS, replacing

_SAVE_INTERVAL = 1.0
_LINE_INTERVAL = 10.0
_REPLAY = 1.0
"""What a stage finishes in its first second was remembered, and says nothing of its pace."""


@dataclass
class Snapshot:
    """What a run last said of itself. Its costs add up over every start of the run."""

    state: str = "running"
    message: str = ""
    label: str = "starting"
    done: float = 0
    total: float = 0
    seconds_left: float | None = None
    running: dict[str, str] = field(default_factory=dict)
    host: str = ""
    pid: int = 0
    workers: int = 0
    cpu_seconds: float = 0.0
    wall_seconds: float = 0.0

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Return a folder's snapshot. It is not synced, so a crash can leave none."""
        try:
            return cls(**json.loads((folder / PROGRESS).read_bytes()))
        except OSError, ValueError, TypeError:
            return None

    @property
    def count(self) -> str:
        """How far the stage is, and the time that it still needs."""
        text = f"{self.done:,.0f}/{self.total:,.0f}" if self.total else ""
        if self.seconds_left is not None and self.state == "running":
            text += f", {timedelta(seconds=round(self.seconds_left))} left"
        return text

    @property
    def line(self) -> str:
        """The stage, and its count."""
        return f"{self.label}: {self.count}" if self.total else self.label


class Progress:
    """Tells no one."""

    def update(self, label: str, done: float, total: float) -> None:
        """Note how far a stage has come."""

    def batch(self, label: str, done: int, total: int, *, new: bool = False) -> None:
        """Note how many of a batch of tasks have ended."""

    def say(self, message: str) -> None:
        """Tell the user something."""


class Reporter(Progress):
    """Reports a run on standard error and in its folder, for the length of a ``with`` block."""

    def __init__(self, folder: Path, pool: Pool) -> None:
        self._folder, self._pool = folder, pool
        self._earlier = Snapshot.read(folder) or Snapshot()
        self._now = Snapshot(host=socket.gethostname(), pid=os.getpid(), workers=pool.size)
        self._began, self._cpu_began = time.monotonic(), time.process_time() + pool.cpu_seconds
        self._since, self._base, self._in_stage = self._began, 0.0, False
        self._printed, self._finished_labels = self._began, set[str]()
        self._over = threading.Event()
        self._saver = threading.Thread(target=self._keep_saving, daemon=True)
        self._console = rich.console.Console(stderr=True, force_jupyter=False)
        self._bar = rich.progress.Progress(
            rich.progress.RenderableColumn(rich.spinner.Spinner("dots")),
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TextColumn("{task.fields[count]}"),
            console=self._console,
            refresh_per_second=4,
            transient=True,
            redirect_stdout=False,
        )
        self._row = self._bar.add_task(self._now.label, total=None, count="")

    def __enter__(self) -> Self:
        self._save()
        self._saver.start()
        if self._console.is_interactive:
            self._bar.start()
        return self

    @signals.deferred()
    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._over.set()
        self._saver.join()
        if self._console.is_interactive:
            self._bar.stop()
        stopped = isinstance(error, Interrupted)
        self._now.state = "finished" if error is None else "stopped" if stopped else "failed"
        self._now.message = str(error or "")
        self._save()

    def cost(self) -> dict[str, float]:
        """Return what the run has used so far, in all its starts."""
        used = time.process_time() + self._pool.cpu_seconds - self._cpu_began
        return {
            "cpu_seconds": self._earlier.cpu_seconds + used,
            "wall_seconds": self._earlier.wall_seconds + time.monotonic() - self._began,
            "workers": self._pool.size,
        }

    def add_cost(self, part: Snapshot) -> None:
        """Count the CPU time of one part of a job array."""
        self._earlier.cpu_seconds += part.cpu_seconds

    def _keep_saving(self) -> None:
        while not self._over.wait(_SAVE_INTERVAL):
            self._save()

    def _save(self) -> None:
        running = {self._pool.name(i): task for i, task in self._pool.running.copy().items()}
        text = json.dumps({**asdict(self._now), **self.cost(), "running": running})
        # A full disk is for the store to report, once there is something to lose.
        with suppress(RunError), replacing(self._folder / PROGRESS, durable=False) as temporary:
            temporary.write_text(text)

    def update(self, label: str, done: float, total: float) -> None:
        """Note how far a stage has come. Until it ends, it is shown in place of its batches."""
        self._in_stage = done < total
        self._show(label, float(done), float(total))

    def batch(self, label: str, done: int, total: int, *, new: bool = False) -> None:
        """Note how many of a batch of tasks have ended."""
        if not self._in_stage:
            self._show(label, done, total, new)

    def _show(self, label: str, done: float, total: float, new: bool = False) -> None:
        """Redraw the bar. A log gets each label's first end, and a line every ten seconds."""
        now, clock = self._now, time.monotonic()
        if new or (label, total) != (now.label, now.total):
            self._since = clock
        if clock - self._since < _REPLAY:
            self._base = done
        now.label, now.done, now.total, now.seconds_left = label, done, total, None
        if self._base < done < total:
            now.seconds_left = (clock - self._since) * (total - done) / (done - self._base)
        if self._console.is_interactive:
            self._bar.update(
                self._row, description=label, completed=done, total=total or 1, count=now.count
            )
        elif 1 < total <= done and label not in self._finished_labels:
            self._finished_labels.add(label)
            self.say(now.line)
        elif clock > self._printed + _LINE_INTERVAL:
            self.say(now.line)

    def say(self, message: str) -> None:
        """Tell the user something; in a log, with the time."""
        self._printed = time.monotonic()
        if self._console.is_interactive:
            self._console.out(message, highlight=False)
            return
        with suppress(OSError):  # a full log or a closed pipe is no reason to stop
            print(f"[{time.strftime('%H:%M:%S')}] {message}", file=sys.stderr, flush=True)
