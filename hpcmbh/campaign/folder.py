"""Which job a run folder belongs to. Another job is refused, and a larger one extends it."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

import hpcmbh
from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError
from hpcmbh.job.schema import Job
from hpcmbh.store.files import CAMPAIGN
from hpcmbh.store.manifest import Manifest, merged_manifest, open_file, read_manifest

_EXTENDS = {
    "sample.effective_samples": max,
    "sample.max_steps": max,
    "sample.r_hat": min,
    "search.chains": max,
    "data.draw": max,
}
"""The settings that may change in a folder, each with what picks the more demanding value."""
_SHOWN_DIFFERENCES = 12


def _digest(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return f"contents {digest.hexdigest()[:16]}"


def manifest_of(job: Job, stream: Stream | None, until: str | None) -> Manifest:
    """Describe a resolved job, and the data file that it has read."""
    inputs = {"hpcmbh": hpcmbh.__version__}  # another version's tasks may mean something else
    if stream is not None:
        axes = repr((float(stream.start), float(stream.cadence), stream.channels))
        inputs["data"] = _digest(axes.encode(), np.ascontiguousarray(stream.strain))
    if job.noise.file is not None:
        inputs["noise.file"] = _digest(job.noise.file.read_bytes())
    return Manifest(job.model_dump(mode="json"), inputs, until or "")


def _differences(there: Manifest, here: Manifest, *, finished: bool) -> list[str]:
    old, new, lines = there.settings, here.settings, []
    for key in {**old, **new}:
        was, now = old.get(key), new.get(key)
        # Unfinished work is kept whatever is asked, but finished results must not shrink.
        extends = (
            key in _EXTENDS and was and now and (not finished or _EXTENDS[key](was, now) == now)
        )
        if was != now and not extends:
            shown = ["nothing" if value is None else value for value in (was, now)]
            lines.append(f"  {key}: {shown[0]} there, {shown[1]} here")
    return lines


def check_folder(folder: Path, manifest: Manifest) -> None:
    """Raise `InputError` unless the folder is new, or this job can go on in it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file; name a folder with -o")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write in {nearest}; choose another folder with -o")
    claimed = read_manifest(folder)
    lines = [] if claimed is None else _differences(claimed, manifest, finished=False)
    if not lines and (folder / CAMPAIGN).exists():
        lines = _differences(merged_manifest(open_file(folder / CAMPAIGN)), manifest, finished=True)
    if lines:
        if hidden := lines[_SHOWN_DIFFERENCES:]:
            lines = [*lines[:_SHOWN_DIFFERENCES], f"  and {len(hidden)} more"]
        raise InputError(
            f"{folder} belongs to a different job or data:\n" + "\n".join(lines) + "\n"
            "Choose another folder with -o, or remove this one. A run can be extended only by "
            "raising sample.effective_samples, sample.max_steps, search.chains or data.draw, or "
            "by lowering sample.r_hat"
        )
