"""Run folders that release 0.1.0 wrote. They open whole, and nothing alters them."""

import json
import tarfile
import zipfile
from pathlib import Path

import h5py
import pytest
import toy
from stores.make import HERE, UNTIL, digests

import hpcmbh
from hpcmbh.campaign import conduct, run
from hpcmbh.cli import main
from hpcmbh.errors import InputError
from hpcmbh.store.tasks import TaskStore

RELEASED = json.loads((HERE / "0.1.0.json").read_text())


@pytest.fixture(autouse=True)
def stores(tmp_path, monkeypatch):
    with tarfile.open(HERE / "0.1.0.tar.xz") as archive:
        for member in archive:
            (path := tmp_path / member.name).parent.mkdir(exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(conduct, "science", toy.science)
    monkeypatch.setattr(run, "PRELOADED", "toy")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def released_part(now, then):
    """Return a summary without the keys that it has gained."""
    if isinstance(then, dict):
        return {key: released_part(now[key], value) for key, value in then.items()}
    if isinstance(then, list):
        return [released_part(*pair) for pair in zip(now, then, strict=True)]
    # A P-P test's p is computed afresh, by whichever SciPy is installed.
    return pytest.approx(now, rel=1e-12, abs=0) if isinstance(now, float) else now


def rerun(name, **options):
    given = {"until": UNTIL[name], "data": "tdi.csv" if name == "tdi" else None} | options
    return hpcmbh.run(HERE / f"{name}.yaml", name, workers=1, **given)


def unfinish(name, spoil=lambda image: image):
    """Put a folder's tasks back into a segment, as 0.1.0 had them before its merge."""
    images = dict(TaskStore(Path(name)))
    Path(name, "campaign.h5").unlink()
    Path(name, "segments").mkdir()
    with zipfile.ZipFile(f"{name}/segments/segment-000000001.zip", "w") as archive:
        for key, image in images.items():
            archive.writestr(key, spoil(image))


@pytest.mark.parametrize("name", UNTIL)
def test_a_released_store_opens_whole_and_is_left_as_it_was(name, capsys):
    before, then = contents(name), RELEASED[name]
    assert digests(name) == digests(f"{name}/campaign.h5") == then["store"]
    assert released_part(hpcmbh.summary(name), then["summary"]) == then["summary"]
    assert hpcmbh.status(name).state == "finished"
    one = ["--injection", "1"] if name == "campaign" else []
    export = ["--catalogue"] if UNTIL[name] else one
    assert main(["summary", name]) == main(["export", name, "-o", "out.csv", *export]) == 0
    assert main(["report", name, "-o", "out.html"]) == 0
    assert (
        Path("out.csv").read_text().count("\n") > 1 and "<figure>" in Path("out.html").read_text()
    )
    rerun(name)
    assert "already finished, by hpcmbh 0.1.0" in capsys.readouterr().err
    assert contents(name) == before


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("search", {"until": None}, "holds work of hpcmbh 0.1.0"),
        ("joint", {"overrides": "sample.effective_samples=99"}, "holds work of hpcmbh 0.1.0"),
        ("campaign", {"overrides": "data.draw=3", "part": "0/2"}, "holds work of hpcmbh 0.1.0"),
        ("joint", {"seed": 2}, "seed: 1 there, 2 here"),
    ],
)
def test_a_released_run_is_not_extended(name, options, message):
    before = contents(name)
    with pytest.raises(InputError, match=message):
        rerun(name, **options)
    assert contents(name) == before


def test_an_unfinished_one_is_read_but_never_replayed():
    unfinish("campaign")
    before = contents("campaign")
    with pytest.raises(InputError, match="holds work of hpcmbh 0.1.0"):
        rerun("campaign")
    assert hpcmbh.summary("campaign")["injections"]["found"] == 2
    assert contents("campaign") == before
    Path("campaign/manifest.json").unlink()
    with pytest.raises(InputError, match="segment-000000001.zip holds tasks of .*another version"):
        rerun("campaign")
    assert len(TaskStore(Path("campaign"))) == 2


@pytest.mark.parametrize("name", ["joint", "campaign"])
def test_a_folder_that_was_left_broken_on_hdf5_1_14_starts_again(name):
    # There, an image's superblock kept the checksum of a file that is open for writing.
    unfinish(name, lambda image: image[:11] + bytes([image[11] ^ 1]) + image[12:])
    root = hpcmbh.load(rerun(name)).store
    assert root["complete"] and root["inputs"]["hpcmbh"] == hpcmbh.__version__


def flip(path, at, bit=1):
    octets = bytearray(Path(path).read_bytes())
    octets[at] ^= bit
    Path(path).write_bytes(octets)


@pytest.mark.parametrize("place", ["header", "keys", "heap"])
def test_damage_to_a_released_store_never_reads_as_no_sources(place):
    octets = Path("search/campaign.h5").read_bytes()
    with h5py.File("search/campaign.h5") as file:
        header = h5py.h5o.get_info(file["sources"].id).addr + 20
    keys = octets.index(b"/sources/data/truth") + 1
    # With a larger size, the first entry of a heap ends in the middle of another.
    at = {"header": header, "keys": keys, "heap": octets.index(b"GCOL") + 25}[place]
    flip("search/campaign.h5", at)
    with pytest.raises(InputError, match="search/campaign.h5 is damaged"):
        hpcmbh.summary("search")


def test_a_released_manifest_must_agree_with_its_store():
    flip("joint/manifest.json", Path("joint/manifest.json").read_text().index("michelson"))
    with pytest.raises(InputError, match="manifest.json and .*campaign.h5 differ in detector"):
        hpcmbh.summary("joint")
