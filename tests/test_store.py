import json
import os
import resource
import subprocess
import sys
from contextlib import contextmanager

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from launching import flattened

from hpcmbh.errors import InputError, RunError
from hpcmbh.store.lock import FolderInUse, in_use, locked
from hpcmbh.store.manifest import Manifest, read_manifest
from hpcmbh.store.reader import open_campaign
from hpcmbh.store.record import decode, encode
from hpcmbh.store.segments import Segments
from hpcmbh.store.tasks import TaskStore
from hpcmbh.store.writer import write_campaign

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)
KEYS = TEXT.filter(lambda key: key not in ("", ".") and "/" not in key)
ARRAYS = arrays.arrays(
    st.sampled_from(["?", "u1", "i4", "i8", "u8", "f4", "f8", "c16"]),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
)
VALUES = (
    st.floats() | st.integers() | st.integers(-(2**130), 2**130) | st.booleans() | TEXT | ARRAYS
)
RECORDS = st.dictionaries(
    KEYS, st.recursive(VALUES, lambda inner: st.dictionaries(KEYS, inner), max_leaves=8)
)


@contextmanager
def disk_that_holds(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(RECORDS)
def test_a_record_keeps_its_bits_types_and_order(record):
    assert flattened(decode(encode(record))) == flattened(record)


def test_numpy_scalars_become_python_ones_and_views_are_copied():
    grid = np.arange(12.0).reshape(3, 4)
    record = decode(
        encode({"x": grid.max(), "n": grid.argmax(), "b": grid.any(), "t": grid.T[::2]})
    )
    assert flattened(record) == flattened({"x": 11.0, "n": 11, "b": True, "t": grid.T[::2].copy()})


@pytest.mark.parametrize(
    "record", [{"a": None}, {"a": [1]}, {"a": np.array([object()])}, {"a/b": 1}, {1: 1}]
)
def test_what_would_not_come_back_is_refused(record):
    with pytest.raises((TypeError, ValueError), match="record"):
        encode(record)


def test_many_tasks_leave_few_files(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    segments, most = Segments(tmp_path, owner=True), 0
    for number in range(600):
        segments.add({f"task/{number}": str(number).encode()})
        most = max(most, len(os.listdir(tmp_path)))
    assert most <= 32
    assert dict(Segments(tmp_path)) == {f"task/{n}": str(n).encode() for n in range(600)}


def test_no_damaged_byte_gives_a_wrong_task(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    images = {"first": b"0123456789", "second": b"abcdefghij"}
    Segments(tmp_path / "sound", owner=True).add(images)
    (path,) = (tmp_path / "sound").iterdir()
    sound = path.read_bytes()
    flipped = [sound[:i] + bytes([sound[i] ^ 0x0C]) + sound[i + 1 :] for i in range(len(sound))]
    survivors = set()
    for number, damaged in enumerate([*flipped, sound[:-30], b""]):
        (folder := tmp_path / str(number)).mkdir()
        (folder / path.name).write_bytes(damaged)
        kept = dict(Segments(folder, owner=True))
        assert kept.items() <= images.items()
        assert not Segments(folder, owner=True).damaged
        survivors.add(tuple(kept))
    assert {("first",), ("second",), ()} <= survivors


def test_a_merge_keeps_the_tasks_and_is_plain_hdf5(tmp_path):
    task = {"trace": np.arange(3.0), "best": 2.0}
    store = TaskStore(tmp_path, owner=True)
    store.add({"search": encode({}), "search/chain 0%": encode(task)})
    store.merge({"seed": 4}, {"chains": {"0": "search/chain 0%"}}, lambda done: None)
    assert not list(tmp_path.glob("segments/*"))
    assert flattened(decode(TaskStore(tmp_path)["search/chain 0%"])) == flattened(task)
    expected = {"format_version": 2, "seed": 4, "chains": {"0": task}}
    assert flattened(open_campaign(tmp_path / "campaign.h5").read()) == flattened(expected)
    with h5py.File(tmp_path / "campaign.h5") as file:
        assert file["chains/0"].attrs["best"] == 2.0
        assert file["chains/0/trace"][-1] == 2.0


@pytest.mark.parametrize("room", [0, 3_000, 100_000, 900_000])
def test_a_full_disk_spoils_nothing(tmp_path, room):
    write_campaign(tmp_path, {"old": True})
    store = TaskStore(tmp_path, owner=True)
    store.add({f"task-{n}": encode({"x": np.ones(100), "n": n}) for n in range(1000)})
    with disk_that_holds(room):
        with pytest.raises(RunError, match="cannot write .*campaign.h5: .*make room"):
            store.merge({"old": False}, {}, lambda done: None)
        with pytest.raises(RunError, match="cannot write .*segment"):
            store.add({"large": bytes(10**6)})
    assert open_campaign(tmp_path / "campaign.h5")["old"]
    assert not list(tmp_path.rglob("*.tmp"))
    assert len(TaskStore(tmp_path, owner=True)) == 1000


def test_a_newer_format_is_refused(tmp_path):
    write_campaign(tmp_path, {"format_version": 3})
    with pytest.raises(InputError, match="format version 3.*upgrade"):
        open_campaign(tmp_path / "campaign.h5")
    (tmp_path / "campaign.h5").unlink()
    Manifest({}, {"hpcmbh": "99"}).write(tmp_path)
    fields = json.loads((tmp_path / "manifest.json").read_text())
    (tmp_path / "manifest.json").write_text(json.dumps({**fields, "format_version": 3}))
    with pytest.raises(InputError, match="format version 3"):
        read_manifest(tmp_path)


def test_what_is_not_a_run_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        open_campaign(tmp_path)
    (tmp_path / "campaign.h5").write_text("notes")
    with pytest.raises(InputError, match="not hpcmbh's"):
        open_campaign(tmp_path)


def test_the_lock_dies_with_its_owner(tmp_path, monkeypatch):
    monkeypatch.setattr("hpcmbh.store.lock._PATIENCE", 0)
    program = (
        "import pathlib, sys; from hpcmbh.store.lock import locked\n"
        "with locked(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], **pipes) as owner:
        owner.stdout.readline()
        assert in_use(tmp_path)
        with pytest.raises(FolderInUse), locked(tmp_path):
            pass
        owner.kill()
    assert not in_use(tmp_path)
    with locked(tmp_path):
        assert in_use(tmp_path)
