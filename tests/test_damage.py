"""A damaged, incomplete or foreign store is refused by name, and never gives another answer."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from launching import flattened
from stored_runs import BLACK_HOLES, WHITE_DWARFS, sampled

import hpcmbh
from hpcmbh.campaign.folder import manifest_of
from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError
from hpcmbh.job.resolve import resolve
from hpcmbh.store.reader import open_campaign
from hpcmbh.store.record import encode
from hpcmbh.store.seal import SEAL_SIZE, Damage, SealedFile, seal
from hpcmbh.store.stream import stream_record
from hpcmbh.store.tasks import TaskStore
from hpcmbh.store.writer import write_campaign

BIT_FLIPS = Path(__file__).parents[1] / "benchmarks" / "bit_flips.py"
SOURCES = [("mbhb", BLACK_HOLES), ("dwd", WHITE_DWARFS)]


def claim(folder, seed=1, **data):
    job = {"detector": "lisa", "data": {"duration": 3e6, **data}, "sources": {"dwd": {"count": 1}}}
    return manifest_of(resolve(job, seed=seed)[0], None, None).write(folder)


@pytest.fixture
def folder(tmp_path):
    rng, folder = np.random.default_rng(1), tmp_path / "run"
    data = stream_record(Stream(0.0, 5.0, ("A", "E"), rng.normal(size=(2, 5000))))
    results = {**sampled(SOURCES, rng), "complete": True, "data": data}
    write_campaign(folder, {**claim(folder).header(), **results})
    return folder


@pytest.fixture
def unfinished(tmp_path):
    rng, manifest = np.random.default_rng(1), claim(tmp_path / "unfinished", draw=4)
    store = TaskStore(tmp_path / "unfinished", owner=True, stamp=manifest.stamp)
    store.add({manifest.injection_key(n): encode(sampled(SOURCES[:1], rng)) for n in range(2)})
    return store.folder


@pytest.mark.parametrize("which", ["folder", "unfinished"])
def test_random_flips_and_cuts_change_no_answer(which, request):
    run = request.getfixturevalue(which)
    command = [sys.executable, BIT_FLIPS, run, "--flips", "30", "--cuts", "3"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(re.findall("30 flips: .* 0 other answer", done.stdout)) == 2


@pytest.mark.parametrize("size", [1, 4096, 10_000, 17_000_000])
def test_the_seal_covers_every_byte(tmp_path, size):
    (path := tmp_path / "file").write_bytes(bytes(SEAL_SIZE) + b"x" * size)
    seal(path)
    with SealedFile(io.FileIO(path)) as file:
        file.seek(SEAL_SIZE)
        assert file.read() == b"x" * size
    with path.open("r+b", buffering=0) as raw:
        for at in (0, 20, SEAL_SIZE - 1, SEAL_SIZE, SEAL_SIZE + size // 2, SEAL_SIZE + size - 1):
            sound = os.pread(raw.fileno(), 1, at)
            os.pwrite(raw.fileno(), bytes([sound[0] ^ 8]), at)
            with pytest.raises(Damage), io.FileIO(path) as plain:
                file = SealedFile(plain)
                file.seek(at)
                file.read(1)
            os.pwrite(raw.fileno(), sound, at)


def test_damage_stops_only_what_reads_it(folder):
    before = hpcmbh.summary(folder)
    with h5py.File(folder / "campaign.h5") as file:
        at = file["data/strain"].id.get_offset() + 40_000
    with (folder / "campaign.h5").open("r+b") as file:
        os.pwrite(file.fileno(), bytes(8), at)
    assert hpcmbh.summary(folder) == before
    for read in (lambda: hpcmbh.load(folder).data, lambda: TaskStore(folder, owner=True)):
        with pytest.raises(InputError, match="campaign.h5 is damaged.*checksum fails"):
            read()


def test_no_flip_in_a_segments_directory_hides_an_injection(unfinished):
    (path,) = unfinished.glob("segments/*")
    sound = path.read_bytes()
    for at in range(sound.rindex(b"PK\1\2", 0, sound.rindex(b"PK\1\2")), len(sound)):
        for bit in (1, 16, 128):
            path.write_bytes(sound[:at] + bytes([sound[at] ^ bit]) + sound[at + 1 :])
            try:
                injections = open_campaign(unfinished)["injections"]
                assert [len(injections[key]["sources"]) for key in injections] == [1, 1]
            except InputError as error:
                assert path.name in str(error)


def test_an_edited_store_is_refused_until_it_is_sealed_again(folder):
    path = folder / "campaign.h5"
    before = flattened(open_campaign(folder))
    h5py.File(path, "r+").close()
    with h5py.File(path):  # nor does it matter that the user has it open
        assert flattened(open_campaign(folder)) == before
    with h5py.File(path, "r+") as file:
        file["sources/0"].attrs["snr"] = 1.0
    with pytest.raises(InputError, match="campaign.h5 is damaged or altered"):
        hpcmbh.summary(folder)
    seal(path)
    assert hpcmbh.load(folder).sources[0].snr == 1.0
    with h5py.File(path, "r+") as file:
        del file["sources"]
    seal(path)
    with pytest.raises(InputError, match="campaign.h5 is damaged or altered"):
        hpcmbh.summary(folder)


def test_a_copy_without_the_checksums_is_refused(folder, tmp_path):
    with h5py.File(folder / "campaign.h5") as file, h5py.File(tmp_path / "copy.h5", "w") as copy:
        copy.attrs.update(file.attrs)
    with pytest.raises(InputError, match="copy.h5 .* has lost its checksums"):
        hpcmbh.load(tmp_path / "copy.h5")


@pytest.mark.parametrize(
    "fields",
    [
        [],
        7,
        "inputs",
        {"name": "an app", "format_version": 9},
        {"format_version": 1},
        {"format_version": 1, "job": {}, "inputs": {}, "until": ""},
        {"format_version": 1, "job": [], "inputs": {"hpcmbh": "0.1.0"}, "until": ""},
        {"format_version": "2", "inputs": {"hpcmbh": "0.2.0"}},
    ],
)
def test_a_manifest_that_is_not_ours_is_refused(folder, fields):
    (folder / "manifest.json").write_text(json.dumps(fields))
    for command in (hpcmbh.summary, hpcmbh.status):
        with pytest.raises(InputError, match="manifest.json is damaged.*not hpcmbh's"):
            command(folder)


def test_the_manifest_of_another_run_is_refused(folder, unfinished, tmp_path):
    claim(tmp_path / "other", seed=2, draw=4)
    for run, message in [(folder, "differ in seed"), (unfinished, "holds tasks of another job")]:
        shutil.copy(tmp_path / "other" / "manifest.json", run)
        with pytest.raises(InputError, match=message):
            hpcmbh.summary(run)


def test_a_finished_run_that_has_lost_its_results_says_so(folder):
    (folder / "progress.json").write_text('{"state": "finished"}')
    (folder / "campaign.h5").unlink()
    with pytest.raises(InputError, match="campaign.h5 is missing"):
        hpcmbh.summary(folder)
    claim(folder)
    assert not hpcmbh.summary(folder)["complete"]


def test_a_store_that_is_never_released_does_not_crash_python_at_its_end(folder):
    program = (
        "import ctypes, sys, hpcmbh\n"
        "ctypes.pythonapi.Py_IncRef(ctypes.py_object(hpcmbh.load(sys.argv[1])))"
    )
    assert subprocess.run([sys.executable, "-c", program, folder]).returncode == 0
