"""Both papers' models against values made by other code."""

import json
from pathlib import Path

import numpy as np
import pytest

from hpcmbh.job.resolve import resolve
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.fisher import fisher_matrix
from hpcmbh.likelihood.grid import Grid
from hpcmbh.physics.constants import DAY, YEAR
from hpcmbh.physics.cosmology import luminosity_distance, redshift
from hpcmbh.physics.noise import noise_psd
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.pn2 import PN2
from hpcmbh.physics.registry import WAVEFORMS, find_waveform

VALUES = json.loads((Path(__file__).parent / "paper_values.json").read_text())
SETTINGS = np.zeros(6)
NAMES = {
    "mc": "chirp_mass",
    "mu": "reduced_mass",
    "tc": "coalescence_time",
    "theta": "ecliptic_latitude",
    "phi": "ecliptic_longitude",
    "iota": "inclination",
    "psi": "psi",
    "dl": "luminosity_distance",
    "phic": "phase",
}


def paper_source(case):
    given = {NAMES[k]: v for k, v in VALUES["cornish_porter"][case]["parameters"].items()}
    eta = (given["reduced_mass"] / given["chirp_mass"]) ** 2.5
    given["mass_ratio"] = 4 * eta / (1 + np.sqrt(1 - 4 * eta)) ** 2
    given["ecliptic_latitude"] = np.pi / 2 - given["ecliptic_latitude"]
    given["luminosity_distance"] *= 1e3
    return Source.from_parameters(PN2, given)


def paper_product(duration, cadence=600.0, curve="lisa-2007", channels=2):
    """The reference's grid, which pads to a power of two."""
    size = int(np.ceil(duration / cadence))
    band = (1e-5, 0.5 / cadence)
    grid = Grid(0.0, cadence, size, channels, 3 * DAY, band, SETTINGS, 1 << size.bit_length())
    return InnerProduct(grid, lambda frequencies: noise_psd(curve, frequencies))


@pytest.mark.parametrize("case", "AB")
def test_strain_snr_and_errors_match_the_reference(case):
    expected, source = VALUES["cornish_porter"][case], paper_source(case)
    strain = np.array([expected["strain"]["I"], expected["strain"]["II"]])
    ours = source.analytic(SETTINGS, np.array(expected["strain"]["t"]), 2).real
    assert abs(ours - strain).max() < 1e-8 * abs(strain).max()

    product, alone = (paper_product(expected["duration"], channels=n) for n in (2, 1))
    assert product.snr(product.grid.spectrum(source)) == pytest.approx(expected["snr"], rel=1e-6)
    assert alone.snr(alone.grid.spectrum(source)) == pytest.approx(expected["snr_I"], rel=1e-6)
    errors = fisher_matrix(product, source.waveform, source.parameters()).errors
    errors["luminosity_distance"] /= 1e3
    for name, sigma in expected["fisher_sigma"].items():
        assert errors[NAMES[name]] == pytest.approx(sigma, rel=1e-3), name


def test_the_two_cases_hardly_overlap():
    product = paper_product(YEAR)
    assert abs(product.overlap(*(product.grid.spectrum(paper_source(c)) for c in "AB"))) < 0.03


def test_source_1_2_1_of_the_mock_lisa_data_challenge():
    mass_1, mass_2 = 2897164.79667, 727048.270035
    given = {
        "chirp_mass": (mass_1 * mass_2) ** 0.6 / (mass_1 + mass_2) ** 0.2,
        "mass_ratio": mass_2 / mass_1,
        "coalescence_time": 13374027.9811,
        "luminosity_distance": 8000.0,
        "ecliptic_latitude": -0.492288604192,
        "ecliptic_longitude": 0.865776910149,
        "inclination": 1.9443881493,
        "psi": 3.23421975172,
        "phase": 0.0,
    }
    source, product = Source.from_parameters(PN2, given), paper_product(0.5 * YEAR, 100.0, "mldc")
    assert product.snr(product.grid.spectrum(source)) == pytest.approx(667.7, rel=0.02)
    fisher = fisher_matrix(product, source.waveform, source.parameters())
    published = {
        "luminosity_distance": 139.5,
        "ecliptic_latitude": 0.001815,
        "ecliptic_longitude": 0.002125,
        "inclination": 0.00801,
        "psi": 0.00976,
    }
    assert {name: fisher.errors[name] for name in published} == pytest.approx(published, rel=0.05)
    assert (
        np.diag(fisher.correlations) == pytest.approx(1) and abs(fisher.correlations).max() < 1.001
    )


@pytest.mark.parametrize("kind", ["mbhb", "dwd"])
def test_the_shipped_joint_job_is_wickham_et_als_table(kind):
    job, expected = resolve("mbhb-dwd")[0], VALUES["wickham"]
    (given,) = (injection for injection in job.data.injections if injection.kind == kind)
    source = Source.from_parameters(
        find_waveform(kind, given.waveform, job.detector), given.parameters
    )
    ours = source.analytic(SETTINGS, np.array(expected["strain"]["t"]), 1).real[0]
    assert abs(ours - expected["strain"][kind]).max() < 1e-8 * abs(ours).max()
    grid = Grid(0.0, 100.0, 10_000, 1, 0.0, (0.0, 1.0), SETTINGS)
    white = InnerProduct(grid, lambda frequencies: np.full(frequencies.shape, 200.0))
    assert white.snr(grid.spectrum(source)) == pytest.approx(expected[f"snr_{kind}"], rel=1e-6)
    assert white.noise_power == pytest.approx(10_000)


def test_distances():
    redshifts, distances = np.array(list(VALUES["luminosity_distance_gpc"].items()), float).T
    assert luminosity_distance(redshifts) == pytest.approx(1e3 * distances, rel=1e-8)
    assert redshift(1e3 * distances) == pytest.approx(redshifts, rel=1e-6)


def test_the_f_statistic_recovers_the_extrinsic_parameters():
    source, product = paper_source("A"), paper_product(0.5 * YEAR)
    basis = [product.grid.spectrum(Source(PN2, source.shape, unit)) for unit in np.eye(4)]
    data = product.grid.spectrum(source)
    value, amplitudes = product.f_statistic(data, basis)
    assert value == pytest.approx(product.snr(data) ** 2 / 2)
    assert Source(PN2, source.shape, amplitudes).parameters() == pytest.approx(source.parameters())


@pytest.mark.parametrize("waveform", WAVEFORMS, ids=lambda waveform: waveform.name)
def test_amplitudes_survive_a_round_trip_through_their_names(waveform):
    rng = np.random.default_rng(0)
    shape = np.array([1e6, 0.2, 0.1, -0.3, 1e7, 1e-3, 1e-17, 1.0, 0.5])
    special = [[1, 0, 0, 0], [0, 0, 0, 1], [1, 0, 1, 0], [0, -1, -1, 0]]  # face-on and edge-on
    for amplitudes in np.vstack([special, rng.normal(size=(200, 4))]):
        named = Source(waveform, shape, amplitudes).parameters(rng)
        assert 0 <= named["psi"] <= np.pi and 0 <= named["phase"] <= 2 * np.pi
        again = Source.from_parameters(waveform, named)
        assert again.amplitudes == pytest.approx(amplitudes, abs=1e-12)
