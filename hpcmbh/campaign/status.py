"""`status`: how far a run has come. It only reads, so it is safe at any moment."""

import json
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from hpcmbh.campaign.progress import Snapshot
from hpcmbh.campaign.queue import queue_state
from hpcmbh.results.run import load
from hpcmbh.results.warnings import RunWarning
from hpcmbh.store.files import PARTS
from hpcmbh.store.lock import in_use
from hpcmbh.store.manifest import Manifest

_SHOWN = 8


@dataclass(frozen=True)
class Status:
    """A run's state: queued, running, finished, stopped, failed, killed or not started.

    ``progress`` is what the run last said of itself, and ``parts`` the same for a job array.
    ``queue`` has SLURM's lines on its job, and ``warnings`` the checks that a finished run failed.
    ``str()`` gives all of it as text.
    """

    folder: Path
    state: str
    progress: Snapshot | None = None
    parts: dict[str, Snapshot] = field(default_factory=dict)
    queue: list[str] = field(default_factory=list)
    injections: tuple[int, int] | None = None
    note: str = ""
    warnings: list[RunWarning] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"{self.folder}: {self.state}{self.note}"]
        lines += _few([f"warning: {warning}" for warning in self.warnings])
        lines += _few([f"SLURM job {line}" for line in self.queue])
        if self.injections:
            lines.append("injections stored: {:,} of {:,}".format(*self.injections))
        lines += _few([f"part {name}: {s.state}, {s.line}" for name, s in self.parts.items()])
        if (last := self.progress) is not None:
            if self.state != "finished":
                lines += [last.line, *last.message.splitlines()]
                verb = "is in" if last.state == "running" else "was in"
                lines += _few([f"{rank} {verb} task {task}" for rank, task in last.running.items()])
            used = [timedelta(seconds=round(s)) for s in (last.wall_seconds, last.cpu_seconds)]
            lines.append(
                f"{used[0]} elapsed, {used[1]} of CPU; workers: {last.workers}; "
                f"master: process {last.pid} on {last.host}"
            )
        if self.state in ("stopped", "killed") and not (last and last.message):
            lines.append("run the same command again to resume")
        return "\n  ".join(lines)


def _few(lines: list[str]) -> list[str]:
    more = len(lines) - _SHOWN
    return lines if more <= 0 else [*lines[:_SHOWN], f"and {more} more"]


def _snapshot(folder: Path) -> Snapshot | None:
    alive = in_use(folder)  # first: a run that ends meanwhile has written its last word by then
    last = Snapshot.read(folder)
    if last is not None and last.state == "running" and not (alive or in_use(folder)):
        last.state = "killed"
    return last


def status(run: str | Path) -> Status:
    """Return the state of a run folder, with its progress and its place in SLURM's queue."""
    folder = Path(run)
    last, queue = _snapshot(folder), queue_state(folder)
    found = {part.name: _snapshot(part) for part in sorted(folder.glob(f"{PARTS}/*"))}
    parts = {name: snapshot for name, snapshot in found.items() if snapshot is not None}
    stored = load(folder)
    root = stored.store
    states = {snapshot.state for snapshot in (last, *parts.values()) if snapshot is not None}
    note, warnings = "", list[RunWarning]()
    if "running" in states:
        state = "running"
    elif root["complete"]:
        state, warnings = "finished", stored.warnings
        if warnings:
            note = " its search" * bool(root["until"]) + ", but a check on its results failed"
        elif root["until"]:
            note = " its search; run it without --until to sample"
    elif queue:
        state = "queued"
    else:
        ended = (state for state in ("failed", "killed", "stopped") if state in states)
        state = next(ended, "stopped" if states or "cost" in root else "not started")
    drawn = Manifest(json.loads(root["job"]), {}).injection_count
    injections = (len(root["injections"]), drawn) if drawn else None
    return Status(folder, state, last, parts, queue, injections, note, warnings)
