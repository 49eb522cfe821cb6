"""Records in HDF5: a dict is a group, an array is a dataset, and any other value is an attribute.

A record holds hundreds of small values, so this uses h5py's low-level calls, which are several
times as fast as its objects.
"""

import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5o, h5p, h5s, h5t

Record = dict[str, Any]
"""Names without a slash, each for a Record, a numeric array, a float, an int, a bool or a str."""

LIBRARY_VERSIONS = ("v108", "v110")
"""Compact groups with checksummed metadata, which any HDF5 since 1.10 reads."""

# HDF5 lists attributes and links apart, and by name. No key has a slash, so none can clash.
_ORDER = "/keys"
_IMAGE_ROOT = "record"
_SCALAR = h5s.create(h5s.SCALAR)
_TEXT = h5py.string_dtype()
_DTYPES = {bool: np.dtype(bool), int: np.dtype("i8"), float: np.dtype("f8"), str: _TEXT}
_FILE_TYPES = {kind: h5t.py_create(dtype, logical=True) for kind, dtype in _DTYPES.items()}
_MEMORY_TYPES = {kind: h5t.py_create(dtype) for kind, dtype in _DTYPES.items()}
_KINDS = {h5t.ENUM: bool, h5t.INTEGER: int, h5t.FLOAT: float, h5t.STRING: str}
_GROUP_OPTIONS = h5p.create(h5p.GROUP_CREATE)
_GROUP_OPTIONS.set_obj_track_times(False)
_GROUP_OPTIONS.set_attr_phase_change(256, 256)  # past this, an index costs a group 2 kB
_ARRAY_OPTIONS = h5p.create(h5p.DATASET_CREATE)
_ARRAY_OPTIONS.set_obj_track_times(False)


def _write_scalar(group: h5g.GroupID, key: str, value: Any) -> None:
    kind = type(value)
    if kind not in _DTYPES:
        raise TypeError(f"a record cannot hold {key!r}, which is a {kind.__name__}")
    if kind is int and value.bit_length() > 63:  # a generator's state, as little-endian bytes
        octets = value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)
        h5py.Group(group).attrs[key] = np.void(octets)
        return
    attribute = h5a.create(group, key.encode(), _FILE_TYPES[kind], _SCALAR)
    attribute.write(np.array(value, _DTYPES[kind]), _MEMORY_TYPES[kind])


def _read_scalar(group: h5g.GroupID, key: str) -> Any:
    attribute = h5a.open(group, key.encode())
    kind = _KINDS.get(attribute.get_type().get_class())
    if kind is None:
        return int.from_bytes(h5py.Group(group).attrs[key].tobytes(), "little", signed=True)
    cell = np.empty((), _DTYPES[kind])
    attribute.read(cell, _MEMORY_TYPES[kind])
    return cell.item().decode() if kind is str else cell.item()


def _write_array(group: h5g.GroupID, key: str, array: np.ndarray) -> None:
    if array.dtype.kind not in "biufc":
        raise TypeError(f"a record cannot hold {key!r}, which is an array of {array.dtype}")
    kind, space = h5t.py_create(array.dtype), h5s.create_simple(array.shape)
    dataset = h5d.create(group, key.encode(), kind, space, dcpl=_ARRAY_OPTIONS)
    dataset.write(h5s.ALL, h5s.ALL, np.asarray(array, order="C"), kind)


def _read_array(dataset: h5d.DatasetID) -> np.ndarray:
    array = np.empty(dataset.shape, dataset.dtype)
    dataset.read(h5s.ALL, h5s.ALL, array)
    return array


def write_values(group: h5g.GroupID, record: Mapping[str, Any], linked: Iterable[str] = ()) -> None:
    """Fill a group with a record. ``linked`` names its further members, which the caller adds."""
    for key, value in record.items():
        if not isinstance(key, str) or "/" in key or key in ("", "."):
            raise ValueError(f"{key!r} cannot be a key of a record")
        if isinstance(value, Mapping):
            write_values(h5g.create(group, key.encode(), gcpl=_GROUP_OPTIONS), value)
        elif isinstance(value, np.ndarray):
            _write_array(group, key, value)
        else:
            _write_scalar(group, key, value.item() if isinstance(value, np.generic) else value)
    _write_scalar(group, _ORDER, "/".join([*record, *linked]))


def keys_of(group: h5g.GroupID) -> list[str]:
    """Return the keys of the record that a group holds, in order."""
    return list(filter(None, _read_scalar(group, _ORDER).split("/")))


class LazyRecord(Mapping[str, Any]):
    """A record of which each value is read when it is asked for."""

    def read(self) -> Record:
        """Read all of it into plain dicts."""
        return {
            key: value.read() if isinstance(value, LazyRecord) else value
            for key, value in self.items()
        }


class GroupRecord(LazyRecord):
    """The record that an HDF5 group holds."""

    def __init__(self, group: h5g.GroupID) -> None:
        self._group = group
        self._keys = dict.fromkeys(keys_of(group))

    def _member(self, group: h5g.GroupID) -> GroupRecord:
        return GroupRecord(group)

    def _value(self, key: str) -> Any:
        if h5a.exists(self._group, key.encode()):
            return _read_scalar(self._group, key)
        member = h5o.open(self._group, key.encode())
        return self._member(member) if isinstance(member, h5g.GroupID) else _read_array(member)

    def __getitem__(self, key: str) -> Any:
        if key not in self._keys:
            raise KeyError(key)
        return self._value(key)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


def _new_image(buffer: io.BytesIO) -> h5py.File:
    """HDF5's own images will not do: before version 2, it gives them a wrong checksum."""
    return h5py.File(buffer, "w", libver=LIBRARY_VERSIONS)


def encode(record: Mapping[str, Any]) -> bytes:
    """Return a record's image: the bytes of an HDF5 file that holds it alone."""
    with _new_image(buffer := io.BytesIO()) as file:
        write_values(h5g.create(file.id, _IMAGE_ROOT.encode(), gcpl=_GROUP_OPTIONS), record)
    return buffer.getvalue()


def decode(image: bytes) -> Record:
    """Return the record in an image. NumPy's scalars come back as Python's."""
    with h5py.File(io.BytesIO(image)) as file:
        return GroupRecord(file[_IMAGE_ROOT].id).read()


def is_image(octets: bytes) -> bool:
    """Tell whether HDF5 can open these bytes."""
    try:
        h5py.File(io.BytesIO(octets)).close()
    except OSError:
        return False
    return True


def paste(image: bytes, parent: h5py.Group, name: str) -> None:
    """Copy an image's record into a file, without reading its values into Python."""
    with h5py.File(io.BytesIO(image)) as file:
        file.copy(_IMAGE_ROOT, parent, name)


def cut(group: h5py.Group) -> bytes:
    """Return the image of a record that is in a file."""
    with _new_image(buffer := io.BytesIO()) as file:
        file.copy(group, _IMAGE_ROOT)
    return buffer.getvalue()
