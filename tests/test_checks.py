"""Each check of the verdict alone: its rate of false alarms, and the flaw that it is there for."""

import dataclasses

import numpy as np
import pytest
from flaws import FLAWS, blind_job, noisy_stream, spoilt
from scipy import stats

from hpcmbh.data.stream import Stream
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.grid import Grid
from hpcmbh.noise.model import Noise
from hpcmbh.noise.window import grid_of
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.phenomd import PHENOMD
from hpcmbh.pipeline.judging import judge, vet
from hpcmbh.pipeline.observation import Observation
from hpcmbh.pipeline.segments import noise_here
from hpcmbh.verdict.bursts import loud_pixels
from hpcmbh.verdict.diagnosis import diagnose, rival_burst
from hpcmbh.verdict.fills import find_fills
from hpcmbh.verdict.fits import Fit
from hpcmbh.verdict.judge import Suspicions
from hpcmbh.verdict.levels import channel_ratio, level_change
from hpcmbh.verdict.residual import Residual, gated

DAY, AT = 86400, 3e5
GRID = Grid(0.0, 10.0, 8192, 2, 0.0, (0.0, 0.1), np.zeros(6))
WHITE = InnerProduct(GRID, lambda f: np.full(f.shape, 2 * GRID.cadence))
BINARY = {"chirp_mass": 1e6, "mass_ratio": 0.3, "coalescence_time": 2e5, "psi": 0.4, "phase": 1.0}
BINARY |= {"ecliptic_longitude": 1.0, "ecliptic_latitude": 0.3, "luminosity_distance": 5e4}
BINARY |= {"chi_1": 0.2, "chi_2": 0.0, "inclination": 1.0}
SOURCE = Source.from_parameters(PHENOMD, BINARY)


def white(rng):
    return Residual(WHITE, GRID.transform(rng.standard_normal((2, GRID.size))))


def chirp(snr):
    t = GRID.times - 6e4
    phase = 2 * np.pi * (0.02 * t + 1.5e-7 * t**2)
    spectrum = GRID.transform(np.exp(-((t / 1e4) ** 2)) * [np.cos(phase), np.sin(phase)])
    return spectrum * snr / WHITE.snr(spectrum)


def test_pixels_of_noise_are_independent_with_unit_variance():
    rng = np.random.default_rng(1)
    plane = white(rng).plane
    whole = plane.spread([octave.share for octave in plane.octaves]) > 1 - 1e-9
    pixels = np.vstack([white(rng).pixels[:, whole][:, :120] for _ in range(500)])
    covariance = pixels.T @ pixels / len(pixels)
    errors = (covariance - np.eye(120)) / np.sqrt((1 + np.eye(120)) / len(pixels))
    assert abs(errors).max() < 5.5  # of 7,260 entries, once in 3,000 seeds


def test_a_signal_keeps_its_energy_and_its_place_and_a_box_removes_it():
    signal = Residual(WHITE, spectrum := chirp(50))
    plane, power = signal.plane, np.sum(signal.pixels**2, axis=0)
    assert power.sum() == pytest.approx(2500, rel=1e-7)
    assert power @ plane.times / power.sum() == pytest.approx(6e4, abs=1)
    assert WHITE.snr(gated(WHITE, spectrum, plane.boxes(power > 1e-9))) < 0.01
    elsewhere = np.array([[0, 1e4, 0, 1]])
    assert WHITE.snr(gated(WHITE, spectrum, elsewhere) - spectrum) < 0.01


CHECKS = {
    "burst": lambda own, chance: loud_pixels(own.plane, own.energy, chance).any(),
    "level": lambda own, chance: level_change(own, own.plane.times < 0, chance),
    "channels": channel_ratio,
    "leftover": lambda own, chance: Fit(own, chirp(30), chance).leftover(),
    "spread": lambda own, chance: Fit(own, chirp(30), chance).spread(),
    "harmonics": lambda own, chance: np.any([*Fit(own, chirp(30), chance).harmonics().values()]),
}


@pytest.mark.parametrize("name", CHECKS)
def test_no_check_fails_more_often_than_it_says(name):
    rng, chance, count = np.random.default_rng(2), 0.05, 200
    alarms = sum(bool(CHECKS[name](white(rng), chance)) for _ in range(count))
    assert alarms <= stats.binom.isf(1e-4, count, chance)


def test_a_wrong_spread_along_the_chirp_is_seen_at_its_snr():
    signal = chirp(200)
    error = signal * np.tanh((GRID.frequencies - 0.02) / 1e-3)
    noise = GRID.transform(np.random.default_rng(3).standard_normal((2, GRID.size)))
    fit = Fit(Residual(WHITE, noise + error * 15 / WHITE.snr(error)), signal, 1e-4)
    assert diagnose(fit).cause == "unknown" and fit.spread() ** 0.5 == pytest.approx(15, abs=4)


@pytest.mark.parametrize("digits", [17, 6, 3])
@pytest.mark.parametrize("channels", [("I",), ("I", "II")])
def test_rounded_noise_has_no_fills_and_a_line_is_one(digits, channels):
    def stream(strain):
        rounded = np.array([[float(f"{x:.{digits}g}") for x in row] for row in strain])
        return Stream(100.0, 5.0, channels, rounded)

    strain = np.random.default_rng(4).standard_normal((len(channels), 50_000))
    assert not len(find_fills(stream(strain), 1e-4))
    strain[:, 1000:1010] = np.linspace(strain[:, 1000], strain[:, 1000] + 0.9 * (digits > 3), 10).T
    np.testing.assert_allclose(find_fills(stream(strain), 1e-4), [[5100, 5145]], atol=5)


def observed(stream, noise=None):
    return Observation(blind_job(noise=noise), stream)


def verdict(stream, sources=(), noise=None):
    known = Suspicions(find_fills(stream, 1e-4), [], [0.0] * len(sources), 8.0)
    observation = observed(stream, noise)
    record = judge(observation, sources, noise_here(observation, sources), known)
    return list(record["sources"].values()), list(record["warnings"].values())


def with_signal(stream, *sources):
    grid = grid_of(blind_job(), stream)
    return dataclasses.replace(stream, strain=stream.strain + grid.series(list(sources)))


@pytest.mark.parametrize("flaw", FLAWS)
def test_each_flaw_is_named_with_its_time(flaw):
    warnings = verdict(spoilt(noisy_stream(5), flaw))[1]
    assert warnings[0]["kind"] == FLAWS[flaw][1]
    if flaw not in ("storm", "drift", "gain"):  # these have no one time
        # At its lowest frequencies, the level is measured over a day and a half.
        assert abs(warnings[0]["time"] - AT) < (1.5 * DAY if flaw == "redder" else 2e4)


def test_only_a_glitch_that_shows_in_t_is_called_certain():
    (spike,), (kick,) = (verdict(spoilt(noisy_stream(6), flaw))[1] for flaw in ("spike", "kick"))
    assert "loud in T" in spike["message"] and "loud in T" not in kick["message"]


def test_the_truth_is_a_good_fit_and_a_glitch_on_its_merger_spoils_it():
    clean = with_signal(noisy_stream(7), SOURCE)
    (fit,), warnings = verdict(clean, [SOURCE])
    assert fit["fit"] == "good" and not warnings
    for flaw, cause in [("kick", "a glitch"), ("zeros", "filled in")]:
        (fit,), warnings = verdict(spoilt(clean, flaw, 199_700), [SOURCE])
        assert fit["fit"] == "poor" and cause in warnings[0]["message"]


def test_a_glitch_elsewhere_leaves_a_fit_good():
    (fit,), (warning,) = verdict(
        spoilt(with_signal(noisy_stream(8), SOURCE), "loud kick"), [SOURCE]
    )
    assert fit["fit"] == "good" and warning["kind"] == "burst"


def test_data_without_noise_pass_under_a_stated_curve():
    silence = Stream(0.0, 5.0, ("A", "E"), np.zeros((2, 6 * DAY // 5)))
    assert verdict(silence, noise="sangria") == ([], [])
    (fit,), warnings = verdict(with_signal(silence, SOURCE), [SOURCE], "sangria")
    assert fit == {"fit": "good", "residual_snr": 0} and not warnings


def test_a_stated_curve_that_lacks_the_galaxy_is_named():
    stream = with_signal(noisy_stream(9, confusion=True), SOURCE)
    (warning,) = verdict(stream, [SOURCE], "sangria")[1]
    assert warning["kind"] == "noise-level" and "noise: estimate" in warning["message"]
    assert not verdict(stream, [SOURCE], "{curve: sangria, confusion: true}")[1]


@pytest.mark.parametrize("mass", [3e6, 1e7, 2e7])
def test_a_faint_heavy_merger_is_not_taken_for_a_burst(mass):
    """It has only two or three cycles. The chirp is the truth here, and a best fit does better."""
    observation = observed(noisy_stream(10), "sangria")
    product = observation.product(Noise())
    signal = observation.spectrum(Source.from_parameters(PHENOMD, BINARY | {"chirp_mass": mass}))
    signal = signal * 15 / product.snr(signal)
    noises = (observed(noisy_stream(seed), "sangria").data for seed in range(10, 16))
    assert not any(rival_burst(Fit(Residual(product, n), signal, 2e-4), 66) for n in noises)


def test_louder_noise_discounts_a_candidate():
    late = Source.from_parameters(PHENOMD, BINARY | {"coalescence_time": 4.5e5})
    quiet, loud = (
        vet(own, [late], 0, noise_here(own, [late]), 33.0).log_likelihood
        for noise in (noisy_stream(11), spoilt(noisy_stream(11), "louder"))
        for own in [observed(with_signal(noise, late))]
    )
    assert quiet / loud == pytest.approx(4, rel=0.2)  # each level is measured to about 6%
