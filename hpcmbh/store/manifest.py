"""What a run folder is for: its job, and the contents of the files that the job names."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hpcmbh.errors import InputError
from hpcmbh.store.files import CAMPAIGN, FORMAT_VERSION, MANIFEST, PROGRESS, check_format, replacing
from hpcmbh.store.merged import MergedFile

_EXTENDS = {
    "sample.effective_samples": max,
    "sample.max_steps": max,
    "sample.r_hat": min,
    "search.chains": max,
    "data.draw": max,
}
"""The settings that may change in a folder, each with what picks the more demanding value."""


def _flatten(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _flatten(member, f"{prefix}{key}.")
    elif value is not None:  # an optional key that is unset is the same as none
        yield prefix.removesuffix("."), value


def _checksum(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Manifest:
    """The resolved job, and what else decides its results.

    ``inputs`` has hpcmbh's version, and each file's digest under the dotted key that names it.
    ``until`` is "search" if no posterior was asked for, and ``search_only`` is true if none ever
    was in this folder, so that no stored task depends on the job's ``sample`` section.
    """

    job: dict[str, Any]
    inputs: dict[str, str]
    until: str = ""
    search_only: bool = False

    def write(self, folder: Path) -> Manifest:
        """Claim the folder for this job, and return the claim."""
        earlier = read_manifest(folder)
        search_only = bool(self.until) and (earlier is None or earlier.search_only)
        claim = replace(self, search_only=search_only)
        fields = {"format_version": FORMAT_VERSION, **asdict(claim)}
        if is_bereft(folder):  # its results were moved away, so that the job can start again
            (folder / PROGRESS).unlink(missing_ok=True)
        with replacing(folder / MANIFEST) as temporary:
            text = json.dumps({**fields, "checksum": _checksum(fields)}, indent=2)
            temporary.write_text(text + "\n")
        return claim

    def header(self) -> dict[str, Any]:
        """Return it as the values at the root of campaign.h5."""
        return {**asdict(self), "job": json.dumps(self.job), "seed": self.job["seed"]}

    @property
    def version(self) -> str:
        """The version of hpcmbh that the folder's tasks are from."""
        return self.inputs["hpcmbh"]

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides the results, by dotted key. A file counts by its contents alone."""
        job = {key: value for key, value in self.job.items() if key != "slurm"}
        return {**dict(_flatten(job)), **self.inputs}

    @property
    def stamp(self) -> str:
        """A short name for the settings that can never change in a folder. 0.1.0 had none."""
        if self.version == "0.1.0":
            return ""
        fixed = {key: value for key, value in self.settings.items() if key not in _EXTENDS}
        return _checksum({key: fixed[key] for key in fixed if not key.startswith("sample.")})

    def _changes(self, other: Manifest) -> dict[str, tuple[Any, Any]]:
        old, new = self.settings, other.settings
        pairs = {key: (old.get(key), new.get(key)) for key in {**old, **new}}
        return {key: (was, now) for key, (was, now) in pairs.items() if was != now}

    def covers(self, other: Manifest) -> bool:
        """Tell whether this one's results are all that the other asks for."""
        changes = self._changes(other)
        if other.until:
            return all(key.startswith("sample.") for key in changes)
        return not changes and not self.until

    def conflicts(self, other: Manifest, *, finished: bool) -> dict[str, tuple[Any, Any]]:
        """Return both values of each setting that keeps the other job out of this one's folder."""

        def allowed(key: str, was: Any, now: Any) -> bool:
            sampling = key.startswith("sample.")
            if sampling and self.search_only:
                return True
            if key not in _EXTENDS or not was or not now:
                return False
            # Unfinished work is kept whatever is asked, but finished results must not shrink.
            stored = finished and not (sampling and self.until)
            return not stored or bool(_EXTENDS[key](was, now) == now)

        return {key: pair for key, pair in self._changes(other).items() if not allowed(key, *pair)}

    @cached_property
    def _goal(self) -> str:
        return _checksum([self.job["search"], self.until or self.job["sample"]])

    def injection_key(self, index: int) -> str:
        """Name an injection's result by the settings that a rerun may raise, which change it."""
        return f"injection-{index}/result-{self._goal}"

    @property
    def injection_count(self) -> int:
        """The number of data sets that the job draws: 0 unless it is an injection campaign."""
        data = self.job["data"]
        return int(data["draw"]) if isinstance(data, dict) else 0


def _checked(manifest: Manifest) -> Manifest:
    """Return a manifest that has the parts that its readers rely on, or else raise."""
    job = manifest.job
    parts = job["seed"], job["search"], job["sample"], job["sources"], manifest.version
    if list(map(type, parts)) != [int, dict, dict, dict, str] or manifest.injection_count < 0:
        raise ValueError("its job is malformed")
    if manifest.until not in ("", "search"):
        raise ValueError("it stops at an unknown stage")
    return manifest


def merged_manifest(merged: MergedFile) -> Manifest:
    """Return the manifest that a campaign.h5 was made for."""

    def read() -> Manifest:
        root = merged.record()
        job, inputs = json.loads(root["job"]), root["inputs"].read()
        return _checked(Manifest(job, inputs, root["until"], root.get("search_only", False)))

    return merged.guarded(read)


def read_manifest(folder: Path) -> Manifest | None:
    """Return what the folder was last run for, or None if it is new."""
    path = folder / MANIFEST
    if not path.exists():
        merged = folder / CAMPAIGN
        return merged_manifest(MergedFile(merged)) if merged.exists() else None
    try:
        fields = json.loads(path.read_bytes())
        if "inputs" in fields and "hpcmbh" in fields["inputs"]:
            check_format(fields["format_version"], path)
        if "checksum" in fields or fields["format_version"] != 1:
            stated = fields.pop("checksum")
            if stated != _checksum(fields):
                raise ValueError("its checksum fails")
        del fields["format_version"]
        return _checked(Manifest(**fields))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError) as error:
        raise InputError(
            f"{path} is damaged or altered, or is not hpcmbh's. Remove it if this folder is this "
            "job's, or choose another folder with -o"
        ) from error


def check_pair(folder: Path, claimed: Manifest, merged: Manifest) -> None:
    """Refuse a manifest.json that no run could have left beside the folder's campaign.h5."""
    if conflicts := merged.conflicts(claimed, finished=True):
        raise InputError(
            f"{folder / MANIFEST} and {folder / CAMPAIGN} differ in {next(iter(conflicts))}, so "
            f"one is damaged, or is from another run. Remove {MANIFEST} to trust {CAMPAIGN}"
        )


def is_bereft(folder: Path) -> bool:
    """Tell whether a run has finished in this folder, and its campaign.h5 is gone."""
    try:
        state = json.loads((folder / PROGRESS).read_bytes())["state"]
    except OSError, ValueError, KeyError, TypeError:
        return False
    return state == "finished" and not (folder / CAMPAIGN).exists()
