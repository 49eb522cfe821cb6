"""One small run that uses every dependency, as `make test-oldest` needs."""

import json

import h5py
import numpy as np
import pandas as pd
from astropy.io import fits
from launching import HPCMBH, finish, placed

import hpcmbh


def test_from_a_table_on_mpi_ranks_to_every_export_and_the_report(tmp_path):
    binary = {"mass_1": 3e6, "mass_2": 2e6, "luminosity_distance": "100 Gpc", "inclination": 0.9}
    binary |= {"coalescence_time": "1.5 d", "ecliptic_longitude": 2.6, "ecliptic_latitude": 0.9}
    data = {"duration": "3 d", "cadence": 20, "injections": [binary]}
    hpcmbh.simulate({"detector": "lisa", "data": data}, tmp_path / "tdi.csv")
    settings = ["sources.mbhb.count=1", "sources.mbhb.prior.total_mass=[3e6, 1e7]"]
    settings += ["tdi_generation=1", "search.chains=2", "sample.ladders=2", "sample.rungs=2"]
    settings += ["sample.effective_samples=20", "sample.r_hat=1.5"]
    options = ["--data", tmp_path / "tdi.csv", "-o", tmp_path / "run"]
    done = finish(*placed("mpich-2", HPCMBH, "ldc", *options, *(f"--set={s}" for s in settings)))
    assert done.returncode == 0 and "Converged" in done.stdout, done.stdout + done.stderr

    run = hpcmbh.load(tmp_path / "run")
    found, masses = run.sources[0].posterior["chirp_mass"], run.draws(0)["chirp_mass"]
    assert abs(found.median - 6e12**0.6 / 5e6**0.2) < 1.5 * (found.high - found.low)
    for suffix in ("csv", "nc", "json", "fits"):
        hpcmbh.export(run, tmp_path / f"samples.{suffix}")
    table = pd.read_csv(tmp_path / "samples.csv", float_precision="round_trip")
    bilby = json.loads((tmp_path / "samples.json").read_text())["posterior"]["content"]
    with h5py.File(tmp_path / "samples.nc") as netcdf:
        for column in (table["chirp_mass"], bilby["chirp_mass"], netcdf["posterior/chirp_mass"]):
            assert np.array_equal(np.sort(column, axis=None), np.sort(masses))
    assert fits.getheader(tmp_path / "samples.fits", 1)["PIXTYPE"] == "HEALPIX"
    assert hpcmbh.report(run).read_text().count("<figure>") > 5
