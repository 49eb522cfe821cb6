"""What bilby, ligo.skymap and the Data Challenge's ldc make of our exports."""

import json
import subprocess
from pathlib import Path

import bilby
import numpy as np
import pytest
from astropy.coordinates import BarycentricMeanEcliptic, SkyCoord
from scipy import stats
from stored_runs import BLACK_HOLES, WHITE_DWARFS, sampled, searched, store, truth

import hpcmbh
from hpcmbh.job.schema import Job
from hpcmbh.noise.window import grid_of
from hpcmbh.physics.registry import find_waveform
from hpcmbh.priors.prior import Prior

PYTHON = Path(__file__).parents[1] / ".venv-consumers/bin/python"
needs_consumers = pytest.mark.skipif(
    not PYTHON.exists(), reason="ligo.skymap and ldc are missing; run tests/install-consumers.sh"
)
WARNING = {"kind": "poor-fit", "source": 0, "message": "The residual is not noise. " * 9}


def consume(script, *arguments):
    done = subprocess.run(
        [PYTHON, "-I", "-c", script, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def in_bilby(folder, seed=0, source=("mbhb", BLACK_HOLES), method="full", **more):
    record = sampled([source], np.random.default_rng(seed), method=method)
    record |= {"truth": {"0": truth(*source)}, **more}
    run = hpcmbh.load(store(folder, record, injections=[source[1]]))
    return run, bilby.read_in_result(str(hpcmbh.export(run, folder / "result.json")))


def revised(**ranges):
    priors = {name: np.array(edges) for name, edges in ranges.items()}
    return {"priors": {"mbhb": priors}, "sharp_edges": False}


def test_bilby_makes_a_pp_plot_and_combines(tmp_path):
    results = [in_bilby(tmp_path / str(seed), seed)[1] for seed in range(3)]
    _, found = bilby.core.result.make_pp_plot(results, filename=str(tmp_path / "pp.png"))
    assert len(found.names) == len(BLACK_HOLES) and np.isfinite(found.pvalues).all()
    # These posteriors are centred on the truth.
    levels = results[0].get_all_injection_credible_levels()
    assert levels == pytest.approx(dict.fromkeys(found.names, 0.5), abs=0.1)
    combined = bilby.core.result.ResultList(results).combine()
    assert len(combined.posterior) == 3 * len(results[0].posterior)
    wider = in_bilby(tmp_path / "wider", revision=revised(total_mass=(1e5, 4e8)))[1]
    with pytest.raises(bilby.core.result.ResultListError, match="priors"):
        bilby.core.result.ResultList([results[0], wider]).combine()


@pytest.mark.parametrize("extension", ["json", "hdf5"])
def test_bilby_saves_it_again(tmp_path, extension):
    result = in_bilby(tmp_path, warnings={"0": WARNING})[1]
    result.save_to_file(path := str(tmp_path / f"again.{extension}"))
    again = bilby.read_in_result(path)
    assert again.priors == result.priors and again.posterior[list(result.posterior)].equals(
        result.posterior
    )
    about = again.meta_data["hpcmbh"]
    assert not about["complete"] and about["warnings"]["0"] == WARNING


@pytest.mark.parametrize("source", [("mbhb", BLACK_HOLES), ("dwd", WHITE_DWARFS)])
def test_bilbys_priors_are_those_that_the_sampler_draws_from(tmp_path, source):
    widened = {"total_mass": (2.5e4, 1e8), "luminosity_distance": (1e2, 4e6)}
    run, result = in_bilby(tmp_path, source=source, revision=revised(**widened))
    keys = result.search_parameter_keys
    expected = result.priors.ln_prob({name: result.posterior[name].to_numpy() for name in keys}, 0)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(result.posterior["log_prior"], expected, rtol=1e-12)

    job, kind = Job.model_validate(run.job), source[0]
    population = job.sources.of(kind)
    prior = Prior(
        find_waveform(kind, population.waveform, "lisa"),
        population.prior | widened if kind == "mbhb" else population.prior,
        grid_of(job, hpcmbh.simulate(job)),
    )
    rng = np.random.default_rng(0)
    draws = [prior.draw_source(rng).parameters(rng) for _ in range(3000)]
    assert len(keys) == len(source[1]) + 1
    for name in set(keys) - {"sigma"}:
        assert stats.kstest([own[name] for own in draws], result.priors[name].cdf).pvalue > 1e-5


def test_a_longitude_stays_inside_a_prior_that_runs_through_zero(tmp_path):
    source = "mbhb", BLACK_HOLES | {"ecliptic_longitude": 6.0}
    _, result = in_bilby(tmp_path, source=source, revision=revised(ecliptic_longitude=(-1, 1)))
    assert (
        result.priors["ecliptic_longitude"]
        .is_in_prior_range(result.posterior["ecliptic_longitude"])
        .all()
    )
    assert result.injection_parameters["ecliptic_longitude"] == pytest.approx(6 - 2 * np.pi)
    assert result.priors["ecliptic_longitude"].boundary is None
    assert result.priors["psi"].boundary == "periodic"


def test_what_was_maximised_has_no_prior(tmp_path):
    result = in_bilby(tmp_path, method="maximised")[1]
    assert set(BLACK_HOLES) - set(result.priors) == {"chirp_mass", "luminosity_distance", "phase"}


SKYMAP = """
import json, sys
from astropy.coordinates import SkyCoord
from ligo.skymap.io import read_sky_map
from ligo.skymap.postprocess import crossmatch, posterior_mean

probability, _ = read_sky_map(sys.argv[1], nest=True)
mean = posterior_mean(probability, nest=True)
place = SkyCoord(*map(float, sys.argv[2:]), unit="deg")
match = crossmatch(read_sky_map(sys.argv[1], moc=True), place, contours=[0.9])
print(json.dumps([mean.separation(place).deg, match.searched_prob, match.contour_areas[0]]))
"""


@needs_consumers
def test_ligo_skymap_finds_a_source_where_it_is(tmp_path):
    centaurus_a = SkyCoord(201.365, -43.019, unit="deg")
    ecliptic = centaurus_a.transform_to(BarycentricMeanEcliptic())
    sky = {"ecliptic_longitude": ecliptic.lon.rad, "ecliptic_latitude": ecliptic.lat.rad}
    record = sampled([("mbhb", BLACK_HOLES | sky)], np.random.default_rng(0))
    path = hpcmbh.export(
        store(tmp_path, record | {"warnings": {"0": WARNING}}), tmp_path / "a.fits"
    )
    offset, searched_probability, area = consume(SKYMAP, path, 201.365, -43.019)
    assert offset < 0.3 and searched_probability < 0.9
    # The samples are Gaussian, with errors of 1% in each angle.
    gaussian = 2 * np.pi * np.log(10) * abs(ecliptic.lon.deg * ecliptic.lat.deg) * 1e-4
    assert area == pytest.approx(gaussian * np.cos(ecliptic.lat.rad), rel=0.5)


LDC = """
import json, sys
import numpy as np, pandas as pd
from ldc.lisa.orbits import Orbits
from ldc.lisa.projection import ProjectedStrain
from ldc.waveform.waveform import HpHc

orbits = dict(nominal_arm_length=2.5e9, initial_position=0, initial_rotation=0)
models = {"mbhb": ("MBHB", "IMRPhenomD"), "dwd": ("GB", "TD_fdot")}
channels = []
for _, row in pd.read_csv(sys.argv[1]).iterrows():
    wave = HpHc.type("source", *models[row["Kind"]])
    wave.set_param(row.to_dict())
    t = np.arange(float(sys.argv[2]), row["ObservationDuration"], row["Cadence"])
    strain = ProjectedStrain(Orbits.type(dict(orbits, orbit_type="analytic")))
    strain.arm_response(0, row["ObservationDuration"], row["Cadence"], [wave], tt_order=1)
    x, y, z = strain.compute_tdi_x(t), strain.compute_tdi_y(t), strain.compute_tdi_z(t)
    channels.append([list((z - x) / 2**0.5), list((x - 2 * y + z) / 6**0.5)])
print(json.dumps(channels))
"""


@needs_consumers
def test_ldc_makes_our_signals_from_the_catalogue(tmp_path):
    sources = [("mbhb", BLACK_HOLES | {"coalescence_time": 2.2e5}), ("dwd", WHITE_DWARFS)]
    data = {"start": 1.5e5, "duration": 1e5, "cadence": 5, "noise": "none"}
    folder = store(tmp_path, searched(sources), **data)
    path = hpcmbh.export(folder, tmp_path / "catalogue.csv", catalogue=True)
    for (_, values), theirs in zip(sources, consume(LDC, path, data["start"]), strict=True):
        job = {"detector": "lisa", "data": data | {"injections": [values]}}
        ours = hpcmbh.simulate(job).strain[:, 1000:-1000]
        assert np.linalg.norm(np.array(theirs)[:, 1000:-1000] - ours) < 0.01 * np.linalg.norm(ours)
