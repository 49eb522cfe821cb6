"""Reading a run, finished or not, without disturbing its writer."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hpcmbh.errors import InputError, RunError
from hpcmbh.store.files import CAMPAIGN, FORMAT_VERSION, MANIFEST, task_folders
from hpcmbh.store.manifest import Manifest, check_pair, is_bereft, merged_manifest, read_manifest
from hpcmbh.store.merged import MergedFile
from hpcmbh.store.record import LazyRecord
from hpcmbh.store.tasks import TaskStore


class _View(LazyRecord):
    """Plain values behind the interface of stored ones."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def __getitem__(self, key: str) -> Any:
        value = self._values[key]
        return _View(value) if isinstance(value, dict) else value

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class _InjectionsSoFar(_View):
    """The injections that an unfinished campaign has stored."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder, self._stamp = folder, manifest.stamp
        self._scan()
        indices = range(manifest.injection_count)
        keys = {str(index): manifest.injection_key(index) for index in indices}
        super().__init__({index: key for index, key in keys.items() if key in self._stores})

    def _scan(self) -> None:
        stores = [TaskStore(own, stamp=self._stamp) for own in task_folders(self._folder)]
        if damaged := [path for store in stores for path in store.segments.damaged]:
            raise InputError(f"{damaged[0]} is damaged. Run the job again to recompute it")
        self._stores = {key: store for store in stores for key in store}

    def __getitem__(self, index: str) -> Any:
        key = self._values[index]
        try:
            return _View(self._stores[key].record(key))
        except RunError:  # the writer may have since merged its segment
            self._scan()
        try:
            return _View(self._stores[key].record(key))
        except RunError as error:
            raise InputError(str(error)) from error
        except KeyError as error:
            raise InputError(f"{self._folder} has lost data set {index}; open it again") from error


def run_manifest(folder: Path) -> Manifest:
    """Return the manifest of a folder that must hold a run."""
    manifest = read_manifest(folder)
    if manifest is None:
        raise InputError(f"{folder} is not a run folder; give the folder that `hpcmbh run` wrote")
    return manifest


def _root(merged: MergedFile) -> LazyRecord:
    if not merged.sealed:  # no checksum vouches for its job
        merged_manifest(merged)
    return merged.record()


def open_campaign(run: str | os.PathLike[str]) -> LazyRecord:
    """Open a run folder, or a campaign.h5 alone. Values are read when they are asked for.

    ``complete`` is false for a run that is unfinished, or is being extended.
    """
    path = Path(run)
    if path.is_file():
        return _root(MergedFile(path))
    if is_bereft(path):
        raise InputError(
            f"{path / CAMPAIGN} is missing, though the run had finished. Restore it from a copy, "
            "or run the job again"
        )
    if not (path / CAMPAIGN).exists():
        manifest = run_manifest(path)
        values = {"format_version": FORMAT_VERSION, **manifest.header()}
    else:
        merged = MergedFile(path / CAMPAIGN)
        root = _root(merged)
        if not (path / MANIFEST).exists():
            return root
        manifest, stored = run_manifest(path), merged_manifest(merged)
        if stored.covers(manifest):
            return root
        check_pair(path, manifest, stored)
        values = dict(root)
    if manifest.injection_count:
        values |= {**manifest.header(), "injections": _InjectionsSoFar(path, manifest)}
    return _View({**values, "complete": False})
