"""Finished tasks on disk. A segment is a ZIP file of record images, each with its CRC-32.

A segment never changes once it is written, and a damaged image never reaches HDF5, which can crash
on one. The file's comment has a *stamp* that stands for the job, and a CRC-32 of that and of the
members' names, since a ZIP file's directory has none. A segment of format 1 has no comment.
"""

import math
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from hpcmbh.errors import InputError, RunError
from hpcmbh.store.files import replacing, writing_to
from hpcmbh.store.record import is_image

_PATTERN = "segment-" + "[0-9]" * 9 + ".zip"
_MERGE_COUNT = 16
"""This many segments with like numbers of tasks become one, so a task is rewritten log N times."""
_LARGE = 32 * 2**20
"""Bytes. A larger segment is left alone, since merging would hold the master up."""
# zipfile raises any of these, by which byte is wrong.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError)


def _comment(archive: zipfile.ZipFile, stamp: bytes) -> bytes:
    return b"%s %08x" % (stamp, zlib.crc32(stamp + "\0".join(archive.namelist()).encode()))


def _sound_keys(path: Path, stamp: bytes, verify: bool) -> tuple[list[str], bool]:
    """Return the keys that a segment holds intact, and whether those are all."""
    keys = []
    # A segment that cannot be opened is not damaged, and must not be removed for that.
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
        except _DAMAGE:
            return [], False
        found = archive.comment.partition(b" ")[0]
        listed = archive.comment == _comment(archive, found)
        old = not archive.comment
        for key in archive.namelist():
            try:
                image = archive.read(key) if verify or old else b""
            except _DAMAGE:
                continue
            # On HDF5 1.14, hpcmbh 0.1.0 wrote images that no version can open.
            if not old or is_image(image):
                keys.append(key)
    if keys and found != stamp and stamp and (listed or old):
        raise InputError(
            f"{path} holds tasks of another job, other data or another version of hpcmbh. "
            "Choose another folder with -o, or remove that file"
        )
    return keys, (listed or old) and len(keys) == len(archive.namelist())


class Segments(Mapping[str, bytes]):
    """The images in a folder of segments, by task key. Only their names are kept in memory.

    The folder's one writer passes ``owner``: it checks every image, and drops the damaged ones.
    With a ``stamp``, a segment that has another is refused.
    """

    def __init__(self, folder: Path, *, owner: bool = False, stamp: str = "") -> None:
        self.folder, self._stamp = folder, stamp
        self.damaged: list[Path] = []
        self._homes: dict[str, Path] = {}
        self._keys: dict[Path, set[str]] = {}
        self._sizes: dict[Path, int] = {}
        self._open: tuple[Path, zipfile.ZipFile] | None = None
        self._scan(owner)
        self._number = max((int(path.stem[-9:]) for path in self._keys), default=0)
        if owner:
            for path in self.damaged:
                self._merge([path])
            self._tidy()

    def _scan(self, verify: bool) -> None:
        for path in sorted(self.folder.glob(_PATTERN)):
            try:
                keys, sound = _sound_keys(path, self._stamp.encode(), verify)
                self._enter(path, keys)
            except FileNotFoundError:  # the writer has just merged it into a newer one
                return self._scan(verify)
            if not sound:
                self.damaged.append(path)
        return None

    def _enter(self, path: Path, keys: list[str]) -> None:
        self._sizes[path] = path.stat().st_size
        self._leave(keys)
        self._keys[path] = set(keys)
        self._homes.update(dict.fromkeys(keys, path))

    def _leave(self, keys: Iterable[str]) -> None:
        for key in keys:
            if key in self._homes:
                self._keys[self._homes.pop(key)].remove(key)

    def _next_path(self) -> Path:
        self._number += 1
        return self.folder / f"segment-{self._number:09}.zip"

    def _write(self, images: Iterable[tuple[str, bytes]]) -> None:
        path = self._next_path()
        with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
            for key, image in images:
                archive.writestr(key, image)
            archive.comment = _comment(archive, self._stamp.encode())
        self._enter(path, archive.namelist())

    def _merge(self, paths: list[Path]) -> None:
        keys = [key for path in paths for key in sorted(self._keys[path])]
        if keys:
            self._write((key, self[key]) for key in keys)

    def _tidy(self) -> None:
        """Merge the small segments, and remove those of which nothing is needed any more."""
        tiers = defaultdict(list)
        for path, keys in self._keys.items():
            if keys and self._sizes[path] < _LARGE:
                tiers[int(math.log(len(keys) + 0.5, _MERGE_COUNT))].append(path)
        for paths in tiers.values():
            if len(paths) >= _MERGE_COUNT:
                self._merge(paths)
        self.close()
        for path in [path for path, keys in self._keys.items() if not keys]:
            path.unlink(missing_ok=True)
            del self._keys[path], self._sizes[path]

    def add(self, images: Mapping[str, bytes]) -> None:
        """Write one more segment. It is on the disk when this returns."""
        self._write(images.items())
        self._tidy()

    def adopt(self, folder: Path) -> None:
        """Move another folder's segments here."""
        other = Segments(folder, owner=True, stamp=self._stamp)
        self.damaged += other.damaged
        for source, keys in other._keys.items():
            path = self._next_path()
            with writing_to(path):
                self.folder.mkdir(exist_ok=True)
                source.rename(path)
            self._enter(path, list(keys))
        self._tidy()

    def forget(self, keys: Iterable[str]) -> None:
        """Give up these tasks. They stay on the disk while their segment holds others."""
        self._leave(list(keys))
        self._tidy()

    def close(self) -> None:
        """Close the segment that was read last."""
        if self._open is not None:
            self._open[1].close()
            self._open = None

    def __getitem__(self, key: str) -> bytes:
        path = self._homes[key]
        try:
            if self._open is None or self._open[0] != path:
                self.close()
                self._open = path, zipfile.ZipFile(path)
            return self._open[1].read(key)
        except _DAMAGE as error:
            raise RunError(
                f"cannot read {key} from {path}: {error}. Run the job again to recompute it"
            ) from error

    def __contains__(self, key: object) -> bool:
        return key in self._homes

    def __iter__(self) -> Iterator[str]:
        return iter(self._homes)

    def __len__(self) -> int:
        return len(self._homes)
