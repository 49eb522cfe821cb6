"""Reading a run, finished or not, without disturbing its writer."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hpcmbh.errors import InputError, RunError
from hpcmbh.store.files import CAMPAIGN, FORMAT_VERSION, MANIFEST, PARTS
from hpcmbh.store.manifest import Manifest, merged_manifest, open_file, read_manifest
from hpcmbh.store.record import GroupRecord, LazyRecord, decode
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
        self._folder = folder
        self._scan()
        indices = range(manifest.injection_count)
        keys = {str(index): manifest.injection_key(index) for index in indices}
        super().__init__({index: key for index, key in keys.items() if key in self._stores})

    def _scan(self) -> None:
        stores = map(TaskStore, [*self._folder.glob(f"{PARTS}/*"), self._folder])
        self._stores = {key: store for store in stores for key in store}

    def __getitem__(self, index: str) -> Any:
        key = self._values[index]
        try:
            return _View(decode(self._stores[key][key]))
        except RunError:  # the writer has since merged its segment
            self._scan()
            return _View(decode(self._stores[key][key]))


def run_manifest(folder: Path) -> Manifest:
    """Return the manifest of a folder that must hold a run."""
    manifest = read_manifest(folder)
    if manifest is None:
        raise InputError(f"{folder} is not a run folder; give the folder that `hpcmbh run` wrote")
    return manifest


def open_campaign(run: str | os.PathLike[str]) -> LazyRecord:
    """Open a run folder, or a campaign.h5 alone. Values are read when they are asked for.

    ``complete`` is false for a run that is unfinished, or is being extended.
    """
    path = Path(run)
    if path.is_file():
        return GroupRecord(open_file(path, "give a run's folder, or its campaign.h5").id)
    if not (path / CAMPAIGN).exists():
        manifest = run_manifest(path)
        values = {"format_version": FORMAT_VERSION, **manifest.header()}
    else:
        root = open_file(path / CAMPAIGN)
        if not (path / MANIFEST).exists():
            return GroupRecord(root.id)
        manifest = run_manifest(path)
        if merged_manifest(root).covers(manifest):
            return GroupRecord(root.id)
        values = dict(GroupRecord(root.id))
    if manifest.injection_count:
        values |= {**manifest.header(), "injections": _InjectionsSoFar(path, manifest)}
    return _View({**values, "complete": False})
