"""What a run folder is for: its job, and the contents of the files that the job names."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py

from hpcmbh.errors import InputError
from hpcmbh.store.files import CAMPAIGN, FORMAT_VERSION, MANIFEST, check_format, replacing
from hpcmbh.store.record import GroupRecord


def _flatten(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _flatten(member, f"{prefix}{key}.")
    else:
        yield prefix.removesuffix("."), value


@dataclass(frozen=True)
class Manifest:
    """The resolved job, and what else decides its results.

    ``inputs`` has hpcmbh's version, and each file's digest under the dotted key that names it.
    ``until`` is "search" if no posterior was asked for.
    """

    job: dict[str, Any]
    inputs: dict[str, str]
    until: str = ""

    def write(self, folder: Path) -> None:
        """Claim the folder for this job."""
        text = json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2)
        with replacing(folder / MANIFEST) as temporary:
            temporary.write_text(text + "\n")

    def header(self) -> dict[str, Any]:
        """Return it as the values at the root of campaign.h5."""
        return {**asdict(self), "job": json.dumps(self.job), "seed": self.job["seed"]}

    def covers(self, other: "Manifest") -> bool:
        """Tell whether this one's results are all that the other asks for."""
        return self.settings == other.settings and self.until in ("", other.until)

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides the results, by dotted key. A file counts by its contents alone."""
        job = {key: value for key, value in self.job.items() if key != "slurm"}
        return {**dict(_flatten(job)), **self.inputs}

    @cached_property
    def _goal(self) -> str:
        goal = [self.job["search"], self.until or self.job["sample"]]
        return hashlib.sha256(json.dumps(goal, sort_keys=True).encode()).hexdigest()[:12]

    def injection_key(self, index: int) -> str:
        """Name an injection's result by the settings that a rerun may raise, which change it."""
        return f"injection-{index}/result-{self._goal}"

    @property
    def injection_count(self) -> int:
        """The number of data sets that the job draws: 0 unless it is an injection campaign."""
        data = self.job["data"]
        return int(data["draw"]) if isinstance(data, dict) else 0


def open_file(path: Path, remedy: str = "move it away to run the job again") -> h5py.Group:
    """Open a campaign.h5 for reading, and return its root. It closes once nothing refers to it."""
    try:
        root = h5py.File(path)["/"]
        version = root.attrs["format_version"]
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is damaged, or is not hpcmbh's ({error}); {remedy}") from error
    check_format(version, path)
    return root


def merged_manifest(root: h5py.Group) -> Manifest:
    """Return the manifest that a campaign.h5 was made for."""
    record = GroupRecord(root.id)
    return Manifest(json.loads(record["job"]), record["inputs"].read(), record["until"])


def read_manifest(folder: Path) -> Manifest | None:
    """Return what the folder was last run for, or None if it is new."""
    path = folder / MANIFEST
    if not path.is_file():
        merged = folder / CAMPAIGN
        return merged_manifest(open_file(merged)) if merged.exists() else None
    try:
        fields = json.loads(path.read_bytes())
        version = int(fields["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged, or is not hpcmbh's; remove it if this folder is this job's, or "
            "choose another folder with -o"
        ) from error
    check_format(version, path)
    return Manifest(fields["job"], fields["inputs"], fields["until"])
