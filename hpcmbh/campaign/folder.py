"""Which job a run folder belongs to. Another job is refused, and a larger one extends it."""

import copy
import hashlib
import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

import hpcmbh
from hpcmbh.compiled import fingerprint
from hpcmbh.data.stream import Stream
from hpcmbh.digest import digest
from hpcmbh.errors import InputError
from hpcmbh.job.schema import KINDS, Job, Simulation
from hpcmbh.job.waveforms import AUTO
from hpcmbh.physics import registry
from hpcmbh.physics.waveform import Waveform
from hpcmbh.store.files import CAMPAIGN, SEGMENTS, task_folders
from hpcmbh.store.manifest import Manifest, check_pair, merged_manifest, read_manifest
from hpcmbh.store.merged import MergedFile
from hpcmbh.store.segments import Segments

_NULL = "data (channel T)"
_SHOWN_DIFFERENCES = 12


def _digest(*parts: Any) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part)
    return f"contents {hashed.hexdigest()[:16]}"


def _code(part: Any) -> Any:
    """Return a waveform's facts and harmonics, with a fingerprint in place of each kernel."""
    if isinstance(part, Waveform):
        return [_code(getattr(part, field.name)) for field in fields(part)]
    if isinstance(part, tuple | list):
        return list(map(_code, part))
    return fingerprint(part) if callable(part) else part


def _plug_ins(job: Job) -> dict[str, str]:
    """Describe the job's waveforms for which hpcmbh's version does not vouch."""
    used = {(kind, job.sources.of(kind).waveform) for kind in KINDS}
    if isinstance(job.data, Simulation):
        used |= {(injection.kind, injection.waveform) for injection in job.data.injections}
    built_in = [value for value in vars(registry).values() if isinstance(value, Waveform)]
    waveforms = [
        registry.find_waveform(kind, name, job.detector)
        for kind, name in sorted(used)
        if name != AUTO
    ]
    own = [waveform for waveform in waveforms if waveform not in built_in]
    return {"your own waveforms": f"code {digest(_code(own))}"} if own else {}


def manifest_of(job: Job, stream: Stream | None, until: str | None) -> Manifest:
    """Describe a resolved job, and the data file that it has read."""
    inputs = {"hpcmbh": hpcmbh.__version__}  # another version's tasks may mean something else
    if stream is not None:
        axes = repr((float(stream.start), float(stream.cadence), stream.channels))
        inputs["data"] = _digest(axes.encode(), np.ascontiguousarray(stream.strain))
        if stream.null is not None:
            inputs[_NULL] = _digest(np.ascontiguousarray(stream.null))
        if stream.waveform and job.sources.mbhb.waveform == AUTO:
            inputs["data (waveform)"] = stream.waveform
    if job.noise.file is not None:
        inputs["noise.file"] = _digest(job.noise.file.read_bytes())
    return Manifest(job.model_dump(mode="json"), inputs | _plug_ins(job), until or "")


def _as_if_by(other: Manifest, manifest: Manifest) -> Manifest:
    """Return a manifest as the other's version of hpcmbh would have it."""
    inputs, job = {**manifest.inputs, "hpcmbh": other.version}, copy.deepcopy(manifest.job)
    if other.version == "0.1.0":  # it did not read T, and a campaign widened no prior
        inputs.pop(_NULL, None)
        for population in job["sources"].values():
            population |= {"widen": []} if manifest.injection_count else {}
            del population["min_snr"]  # nor had it a floor in SNR, or today's number of chains
        job["search"]["chains"] = other.job["search"]["chains"]
    return replace(manifest, job=job, inputs=inputs)


def _refuse_conflicts(folder: Path, there: Manifest, here: Manifest, *, finished: bool) -> None:
    lines = [
        "  {}: {} there, {} here".format(key, *("nothing" if x is None else x for x in pair))
        for key, pair in there.conflicts(_as_if_by(there, here), finished=finished).items()
    ]
    if hidden := lines[_SHOWN_DIFFERENCES:]:
        lines = [*lines[:_SHOWN_DIFFERENCES], f"  and {len(hidden)} more"]
    if lines:
        raise InputError(
            f"{folder} belongs to a different job or data:\n" + "\n".join(lines) + "\n"
            "Choose another folder with -o, or remove this one. A run can be extended only by "
            "raising sample.effective_samples, sample.max_steps, search.chains or data.draw, or "
            "by lowering sample.r_hat"
        )


def _holds_work(folder: Path) -> bool:
    tasks = (Segments(own / SEGMENTS) for own in task_folders(folder))
    return (folder / CAMPAIGN).exists() or any(tasks)


def finished_by_another_version(folder: Path, manifest: Manifest) -> str | None:
    """Return the version of hpcmbh that has done all of this job in the folder, unless it is this.

    Such a folder is only ever read.
    """
    if not os.path.exists(folder / CAMPAIGN):
        return None
    claimed, merged = read_manifest(folder), MergedFile(folder / CAMPAIGN)
    stored = merged_manifest(merged)
    if stored.version == manifest.version or claimed is None or not stored.covers(claimed):
        return None
    done = merged.record()["complete"] and stored.covers(_as_if_by(stored, manifest))
    if not done:
        return None
    merged.check_whole()
    return stored.version


def check_folder(folder: Path, manifest: Manifest) -> None:
    """Raise `InputError` unless the folder is new, or this job can go on in it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file; name a folder with -o")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write in {nearest}; choose another folder with -o")
    claimed = read_manifest(folder)
    if claimed is None or (claimed.version != manifest.version and not _holds_work(folder)):
        return
    if (folder / CAMPAIGN).exists():
        stored = merged_manifest(MergedFile(folder / CAMPAIGN))
        check_pair(folder, claimed, stored)
        if not stored.covers(manifest):
            _refuse_conflicts(folder, stored, manifest, finished=True)
    _refuse_conflicts(folder, claimed, manifest, finished=False)
    if claimed.version != manifest.version:
        raise InputError(
            f"{folder} holds work of hpcmbh {claimed.version}, on which hpcmbh {manifest.version} "
            "cannot build, since its tasks may mean something else. Nothing in it was changed, and "
            "summary, export and report still read it. Run in another folder with -o, or go on "
            f"with hpcmbh {claimed.version}"
        )
