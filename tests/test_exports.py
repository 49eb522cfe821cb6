"""Each export, opened with the tool that it is for."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from stored_runs import BLACK_HOLES, CHAINS, DRAWS, WHITE_DWARFS, sampled, searched, store, truth

import hpcmbh
from hpcmbh.cli import main
from hpcmbh.results.sky import sky_map

BOTH = [("mbhb", BLACK_HOLES), ("dwd", WHITE_DWARFS)]
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:arviz")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    record = sampled(BOTH, np.random.default_rng(0)) | {"truth": {"0": truth(*BOTH[0])}}
    return hpcmbh.load(store(tmp_path_factory.mktemp("run"), record))


def test_csv_has_a_row_for_each_source_in_each_draw(run, tmp_path):
    table = pd.read_csv(hpcmbh.export(run, tmp_path / "samples.csv"))
    assert list(table)[:4] == ["chain", "draw", "source", "kind"]
    assert list(table)[-4:] == ["log_likelihood", "fit", "complete", "warnings"]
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
    assert set(result.search_parameter_keys) == {*BLACK_HOLES, "total_mass", "sigma"} - {
        "chirp_mass"
    }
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
    assert dict(header)["COORDSYS"] == "C" and sky.sum() == pytest.approx(1)

    def mean_position(sky, nest):
        vectors = healpy.pix2vec(healpy.get_nside(sky), np.arange(len(sky)), nest=nest)
        return np.array(vectors) @ sky

    ecliptic = healpy.ang2vec(np.pi / 2 + 0.4, 4)
    assert mean_position(sky_map(run, 0), True) == pytest.approx(ecliptic, abs=0.01)
    equatorial = healpy.Rotator(coord="EC")(ecliptic)
    assert mean_position(sky, False) == pytest.approx(equatorial, abs=0.01)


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


POOR_FIT = {"kind": "poor-fit", "source": 1, "message": "χ² is 'large'; " + "look again " * 30}


def verdict_in(path):
    """Return whether an export says complete, its warnings, and the fit of its one source."""
    import arviz
    import bilby
    from astropy.io import fits

    if path.suffix == ".nc":
        about = arviz.from_netcdf(path).posterior.attrs
        return about["complete"], json.loads(about["warnings"]), about["fit"]
    if path.suffix == ".json":
        about = bilby.read_in_result(str(path)).meta_data["hpcmbh"]
        return about["complete"], list(dict(about["warnings"]).values()), about["fit"]
    header = fits.getheader(path, 1)
    return header["COMPLETE"], json.loads(header["WARNINGS"]), header["FIT"]


@pytest.fixture(scope="module")
def doubtful(tmp_path_factory):
    record = sampled(BOTH, np.random.default_rng(0), converged=False)
    record["sources"]["0"]["fit"], record["sources"]["1"]["fit"] = "good", "poor"
    return store(tmp_path_factory.mktemp("doubtful"), record | {"warnings": {"0": POOR_FIT}})


@pytest.mark.parametrize("suffix", [".nc", ".json", ".fits"])
def test_metadata_carry_the_verdict(run, doubtful, tmp_path, suffix):
    path = tmp_path / f"doubtful{suffix}"
    assert main(["export", str(doubtful), "-o", str(path), "--source", "1"]) == 0
    complete, (poor, unconverged), fit = verdict_in(path)
    assert (complete, poor, unconverged["kind"], fit) == (False, POOR_FIT, "not-converged", "poor")
    path = hpcmbh.export(run, tmp_path / f"sound{suffix}", source=0)
    assert verdict_in(path) == (True, [], "untested")


@pytest.mark.parametrize(("options", "source"), [([], "source"), (["--catalogue"], "index")])
def test_tables_carry_it_in_every_row(run, doubtful, tmp_path, options, source):
    assert main(["export", str(doubtful), "-o", str(tmp_path / "a.csv"), *options]) == 0
    table = pd.read_csv(tmp_path / "a.csv")
    assert not table["complete"].any() and set(table["warnings"]) == {"poor-fit not-converged"}
    assert table.groupby(source)["fit"].agg(set).to_dict() == {0: {"good"}, 1: {"poor"}}
    table = pd.read_csv(hpcmbh.export(run, tmp_path / "b.csv", source=0, catalogue=bool(options)))
    assert table["complete"].all() and set(table["warnings"]) == {"none"}
    assert table[["fit", "complete", "warnings"]].notna().all(axis=None)


@pytest.mark.parametrize(
    "name", ["data.h5", "data.csv", "a.csv", "a.nc", "a.json", "a.fits", "catalogue.csv", "a.html"]
)
def test_no_command_replaces_a_file_unasked(run, tmp_path, capsys, name):
    if name.startswith("data"):
        command = ["simulate", "case-a", "--set", "data.cadence=600"]
    elif name.endswith(".html"):
        command = ["report", str(store(tmp_path / "run", searched([])))]
    else:
        command = ["export", str(run.path), "--source", "0"]
        command += ["--catalogue"] * name.startswith("catalogue")
    (path := tmp_path / "out" / name).parent.mkdir()
    path.write_text("a year's work")
    command += ["-o", str(path)]
    assert main(command) == 2 and "--overwrite" in capsys.readouterr().err
    assert path.read_text() == "a year's work"
    assert main([*command, "--overwrite"]) == 0 and path.read_bytes() != b"a year's work"
    # A script can be run twice, since the same bytes replace nothing.
    assert main(command) == 0 and list(path.parent.iterdir()) == [path]
