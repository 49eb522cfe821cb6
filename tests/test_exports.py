"""Each export, opened with the tool that it is for."""

import sys

import numpy as np
import pandas as pd
import pytest
from stored_runs import BLACK_HOLES, CHAINS, DRAWS, WHITE_DWARFS, sampled, searched, store, truth

import hpcmbh
from hpcmbh.cli import main

BOTH = [("mbhb", BLACK_HOLES), ("dwd", WHITE_DWARFS)]
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:arviz")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    record = sampled(BOTH, np.random.default_rng(0)) | {"truth": {"0": truth(*BOTH[0])}}
    return hpcmbh.load(store(tmp_path_factory.mktemp("run"), record))


def test_csv_has_a_row_for_each_source_in_each_draw(run, tmp_path):
    table = pd.read_csv(hpcmbh.export(run, tmp_path / "samples.csv"))
    assert list(table)[:4] == ["chain", "draw", "source", "kind"]
    assert list(table)[-1] == "log_likelihood"
    assert (table["log_likelihood"] == 1e3 * table["chain"] + table["draw"]).all()
    assert table["log_likelihood"].is_monotonic_increasing
    assert table["source"].isna().sum() == CHAINS
    holes = table[table["source"] == 0]
    np.testing.assert_array_equal(holes["mass_1"], run.draws(0)["mass_1"])
    assert len(holes) == CHAINS * DRAWS and holes["frequency"].isna().all()
    assert (tmp_path / "samples.csv").read_text().splitlines()[1].startswith("0,0,0,mbhb,")


def test_arviz_opens_netcdf(run, tmp_path):
    import arviz

    both = arviz.from_netcdf(hpcmbh.export(run, tmp_path / "both.nc")).posterior
    assert both["source1_frequency"].attrs["units"] == "Hz"
    assert float(both["dwd_count"].mean()) == pytest.approx(run.sources[1].probability)
    one = arviz.from_netcdf(hpcmbh.export(run, tmp_path / "one.nc", source=0))
    expected = run.draws(0)["chirp_mass"].reshape(CHAINS, DRAWS)
    np.testing.assert_array_equal(one.posterior["chirp_mass"], expected)
    assert arviz.summary(one)["r_hat"].max() < 1.05


def test_bilby_opens_json(run, tmp_path):
    import bilby

    result = bilby.read_in_result(str(hpcmbh.export(run, tmp_path / "result.json", source=0)))
    median = result.get_one_dimensional_median_and_error_bar("chirp_mass").median
    assert median == pytest.approx(run.sources[0].posterior["chirp_mass"].median)
    assert set(result.search_parameter_keys) == {*BLACK_HOLES, "sigma"}
    assert result.log_bayes_factor == 1200
    figure = result.plot_corner(["chirp_mass", "mass_ratio"], save=False)
    assert len(figure.axes) == 4
    both = bilby.read_in_result(str(hpcmbh.export(run, tmp_path / "both.json")))
    assert both.injection_parameters["source0_chi_1"] == 0.5
    assert len(both.posterior) == len(run.draws(1)["frequency"])


def test_healpy_opens_the_sky_map(run, tmp_path):
    import healpy

    with pytest.raises(hpcmbh.InputError, match="--source"):
        hpcmbh.export(run, tmp_path / "sky.fits")
    sky, header = healpy.read_map(hpcmbh.export(run, tmp_path / "sky.fits", source=0), h=True)
    assert dict(header)["COORDSYS"] == "E" and sky.sum() == pytest.approx(1)
    colatitude, longitude = healpy.pix2ang(healpy.get_nside(sky), np.arange(len(sky)))
    assert (sky @ longitude, np.pi / 2 - sky @ colatitude) == pytest.approx((4, -0.4), abs=0.01)


def test_the_catalogue_follows_the_data_challenges_conventions(tmp_path):
    folder, output = store(tmp_path, searched(BOTH)), tmp_path / "catalogue.csv"
    assert main(["export", str(folder), "-o", str(output), "--catalogue"]) == 0
    holes, dwarfs = (row for _, row in pd.read_csv(output).iterrows())
    assert holes.Spin2 * np.cos(holes.PolarAngleOfSpin2) == pytest.approx(-0.3)
    assert holes.Redshift == pytest.approx(1.73941, rel=1e-4)
    polar, latitude = holes.InitialPolarAngleL, holes.EclipticLatitude
    apart = holes.EclipticLongitude - holes.InitialAzimuthalAngleL
    along = np.sin(polar) * np.cos(apart)
    inclination = np.arccos(-np.cos(polar) * np.sin(latitude) - np.cos(latitude) * along)
    north = np.cos(polar) * np.cos(latitude) - np.sin(latitude) * along
    psi = np.arctan2(north, np.sin(polar) * np.sin(apart))
    assert (inclination, psi) == pytest.approx((2.0, 0.7))
    assert (dwarfs.Frequency, dwarfs.InitialPhase) == (3e-3, 1.1)


@pytest.mark.parametrize("name", ["none.csv", "none.nc", "none.json"])
def test_a_run_that_found_nothing_exports(tmp_path, name):
    folder = store(tmp_path, sampled([], np.random.default_rng(0)))
    assert b"log_likelihood" in hpcmbh.export(folder, tmp_path / name).read_bytes()


def test_a_failed_export_says_why_and_keeps_the_old_file(run, tmp_path, capsys, monkeypatch):
    output = tmp_path / "old.nc"
    output.write_text("old")
    monkeypatch.setitem(sys.modules, "h5netcdf", None)
    assert main(["export", str(run.path), "-o", str(output)]) == 1
    assert "pip install h5netcdf" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [output] and output.read_text() == "old"
    assert main(["export", str(run.path), "-o", str(tmp_path / "samples.xls")]) == 2
    assert main(["export", str(store(tmp_path, searched(BOTH))), "-o", str(output)]) == 2
    assert "no posterior yet" in capsys.readouterr().err
