"""The Galaxy's population, its fast sum against the plain one, and its place in a job."""

import numpy as np
import pytest

import hpcmbh
from hpcmbh.campaign.galaxy import prepare_galaxy
from hpcmbh.campaign.run import open_pool
from hpcmbh.campaign.runner import Runner
from hpcmbh.physics import galaxy as population
from hpcmbh.physics.constants import YEAR
from hpcmbh.physics.noise import noise_psd
from hpcmbh.physics.waveform import FREQUENCY, LATITUDE, LONGITUDE
from hpcmbh.physics.white_dwarf import MONOCHROMATIC
from hpcmbh.simulation import galaxy
from hpcmbh.simulation.simulate import sky_of


def job(detector="lisa-2007", **data):
    data = {"duration": 1e6, "cadence": 40, "galaxy": True} | data
    return hpcmbh.check({"detector": detector, "data": data}).job


@pytest.fixture
def small_galaxy(monkeypatch, tmp_path):
    monkeypatch.setattr(population, "BINARIES", 20_000)
    monkeypatch.setattr(galaxy, "CACHE", tmp_path)
    monkeypatch.setattr(galaxy, "_latest", {})


@pytest.mark.parametrize("quantiles", [(0, 1), (0.999, 1), (0.99999, 1)])
@pytest.mark.parametrize(
    "detector, start, duration",
    [
        ("lisa-2007", 0, YEAR),
        ("lisa-2007", 5e6, 4e4),
        ("lisa-2007", 0, 4 * YEAR),
        ("lisa", 1e7, YEAR),
    ],
)
def test_the_fast_sum_is_the_sum_of_the_waveforms(detector, start, duration, quantiles):
    sky = sky_of(job(detector, start=start, duration=duration))
    rng, size = np.random.default_rng(0), round(duration / 40)
    binaries = population.draw_binaries(sky.slice(0).waveform, 200, quantiles, rng)
    fast = galaxy.series(galaxy.joined([galaxy.lines(sky, binaries)]), size)
    picks = np.append(rng.integers(size, size=500), [0, size - 1])
    plain = binaries.analytic(sky.settings, start + 40.0 * picks, 2).real.sum(axis=0)
    assert np.std(fast[:, picks] - plain) < 1e-3 * np.std(plain)


def test_the_binaries_lie_along_the_milky_way():
    from astropy.coordinates import SkyCoord

    shapes = population.draw_binaries(MONOCHROMATIC, 20_000, (0, 1), np.random.default_rng(0)).shape
    angles = shapes[:, LONGITUDE], shapes[:, LATITUDE]
    galactic = SkyCoord(*angles, unit="rad", frame="barycentricmeanecliptic").galactic
    assert abs(np.median(galactic.b.deg)) < 0.1 and np.median(abs(galactic.b.deg)) < 1.5
    assert abs(np.median(galactic.l.wrap_at("180d").deg)) < 0.5
    assert np.mean(shapes[:, FREQUENCY] > 2e-4) == pytest.approx(2 ** (-8 / 3), abs=0.01)


def test_the_level_near_a_millihertz_is_that_of_the_confusion_curve():
    """Only the binaries of this band are drawn, at their full density."""
    sky, band = sky_of(job(duration=YEAR)), np.array([0.8e-3, 1e-3])
    quantiles = 1 - (band / population.BAND[0]) ** (-8 / 3)
    count = int(population.BINARIES * np.ptp(quantiles))
    binaries = population.draw_binaries(MONOCHROMATIC, count, quantiles, np.random.default_rng(0))
    strain = galaxy.series(galaxy.joined([galaxy.lines(sky, binaries)]), size := 2**17)
    frequencies = np.arange(*(band * YEAR).astype(int)) / YEAR
    power = (
        2 * YEAR * abs(np.fft.rfft(strain)[:, np.rint(frequencies * YEAR).astype(int)] / size) ** 2
    )
    curves = [noise_psd("lisa-2007", frequencies, confusion=on) for on in (True, False)]
    assert 0.5 < np.median(power / (curves[0] - curves[1])) / np.log(2) < 2


def test_workers_and_the_cache_give_the_same_data(small_galaxy, monkeypatch):
    quiet = job(noise="none")
    alone = hpcmbh.simulate(quiet).strain
    sky_of(quiet).file.write_bytes(b"damaged")
    galaxy._latest.clear()
    with open_pool(2) as pool:
        prepare_galaxy(quiet, Runner(pool))
    galaxy._latest.clear()
    monkeypatch.setattr(galaxy, "joined", None)  # nothing may be computed again
    assert alone.any() and np.array_equal(hpcmbh.simulate(quiet).strain, alone)


def test_the_binaries_replace_the_gaussian_confusion_noise(small_galaxy):
    both, binaries = (hpcmbh.simulate(job(noise=noise)).strain for noise in ("gaussian", "none"))
    instrument = hpcmbh.simulate(job(galaxy=False), overrides={"noise.confusion": False}).strain
    np.testing.assert_allclose(both - binaries, instrument, rtol=0, atol=1e-3 * binaries.std())


def test_the_analysis_expects_the_galaxy():
    assert job().noise.level == "estimated" and job(galaxy=False).noise.level == "fixed"
    assert job("lisa").noise.confusion and not job("lisa", galaxy=False).noise.confusion
