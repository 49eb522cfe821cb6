"""Write VERSION.tar.xz, with a run folder for each job here, and VERSION.json, with their values.

Run it with the release whose stores are to be kept: PYTHONPATH=RELEASE python tests/stores/make.py
"""

import hashlib
import json
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from launching import flattened

import hpcmbh

HERE = Path(__file__).parent
UNTIL = {"search": "search", "joint": None, "tdi": "search", "campaign": None}
TABLE = Path("/tmp/tdi.csv")
"""A store holds its data's whole path, so this one says nothing of the machine."""


def digests(folder):
    """Return a digest of every bit, type and name under each key of a store."""
    root = hpcmbh.load(folder).store
    texts = {key: repr(flattened({key: root[key]})) for key in root}
    return {key: hashlib.sha256(text.encode()).hexdigest()[:16] for key, text in texts.items()}


def write_table():
    binary = {"mass_1": 9e6, "mass_2": 6e6, "luminosity_distance": 6e4, "coalescence_time": 6e4}
    binary |= {"ecliptic_longitude": 2.58, "ecliptic_latitude": 0.89, "inclination": 0.93}
    data = {"duration": 1e5, "cadence": 100, "injections": [binary]}
    stream = hpcmbh.simulate({"detector": "lisa", "data": data})
    null = np.random.default_rng(1).normal(0, 1e-23, stream.size)
    to_aet = np.array([[-1, 0, 1], [1, -2, 1], [1, 1, 1]]) / np.sqrt([[2], [6], [3]])
    columns = np.column_stack([stream.times, *to_aet.T @ [*stream.strain, null]])
    np.savetxt(TABLE, columns, "%.6g", ",", header="t,X,Y,Z", comments="")


def anonymous(member):
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def main():
    write_table()
    values, path = {}, HERE / f"{hpcmbh.__version__}.tar.xz"
    with tempfile.TemporaryDirectory() as runs, tarfile.open(path, "w:xz", preset=9) as archive:
        archive.add(TABLE, TABLE.name, filter=anonymous)
        for name, until in UNTIL.items():
            job, data = HERE / f"{name}.yaml", TABLE if name == "tdi" else None
            folder = hpcmbh.run(job, Path(runs, name), workers=1, data=data, until=until)
            values[name] = {"store": digests(folder), "summary": hpcmbh.summary(folder)}
            for file in ("campaign.h5", "manifest.json"):  # progress.json names the host
                archive.add(folder / file, f"{name}/{file}", filter=anonymous)
    (HERE / f"{hpcmbh.__version__}.json").write_text(json.dumps(values) + "\n")
    TABLE.unlink()


if __name__ == "__main__":
    main()
