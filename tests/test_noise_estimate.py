import dataclasses
import functools

import numpy as np
import pytest

from hpcmbh.data.noise_estimate import estimate_noise, tdi_generation_of
from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError
from hpcmbh.physics.constants import DAY
from hpcmbh.physics.noise import noise_psd
from hpcmbh.physics.phenomd import PHENOMD

SANGRIA = functools.partial(noise_psd, "sangria")
# Over each of these bands, a month of two channels fixes the level to the error beside it.
EDGES = np.array([5e-5, 5e-4, 2e-3, 2e-2])
ERRORS = 1 / np.sqrt(2 * 30 * DAY * np.diff(EDGES))


def simulate(psd, days=30, cadence=20.0, channels=("A", "E"), mass=None, seed=0):
    """Noise that is red to 2e-6 Hz and not periodic; with ``mass``, also a merger of SNR 3,000."""
    size = int(days * DAY / cadence)
    f = np.fft.rfftfreq(2 * size, cadence)
    sigma = np.sqrt(psd(np.maximum(f, 2e-6)) / (4 * f[1]))
    real, imaginary = np.random.default_rng(seed).normal(size=(2, len(channels), len(f)))
    spectrum = sigma * (real + 1j * imaginary)
    if mass:
        shape = np.array([0.4 * mass, 0.22, 0.5, 0.3, 0.7 * days * DAY, 0, 0, 1, 0.6])
        rows = PHENOMD.rows(shape, np.array([0, 1, 0, 0, 2.5e9]), f)
        fade_in = np.clip(2 + 3 * rows[1] / (days * DAY), 0, 1) ** 2
        signal = (rows[2::4] + 1j * rows[3::4]) * fade_in
        spectrum += 3000 * signal / np.linalg.norm(signal / sigma)
    return Stream(1e6, cadence, channels, np.fft.irfft(spectrum / cadence)[:, :size])


def level_errors(estimate, psd):
    bands = np.linspace(EDGES[:-1], EDGES[1:], 200)
    return np.mean(estimate.at(bands) / psd(bands), axis=0) - 1


@pytest.mark.parametrize("mass", [None, 2e5, 3e6, 4e7])
@pytest.mark.parametrize("confusion", [False, True])
def test_the_level_is_right_under_a_loud_merger(mass, confusion):
    psd = functools.partial(noise_psd, "scird-v1", confusion=confusion)
    errors = level_errors(estimate_noise(simulate(psd, mass=mass)), psd)
    assert np.all(abs(errors) < 0.01 + 5 * ERRORS)


@pytest.mark.parametrize("psd", [functools.partial(noise_psd, "mldc"), np.ones_like])
def test_other_detectors(psd):
    errors = level_errors(estimate_noise(simulate(psd, channels=("I",))), psd)
    assert np.all(abs(errors) < 0.01 + 5 * np.sqrt(2) * ERRORS)


def test_a_week_reaches_down_to_2e_5_hz():
    f = np.array([2e-5])
    ratios = [
        estimate_noise(simulate(SANGRIA, 7, 100.0, seed=n)).at(f) / SANGRIA(f) for n in range(30)
    ]
    assert np.std(ratios) < 0.4
    assert abs(np.mean(ratios) - 1) < 0.02 + 4 * np.std(ratios) / np.sqrt(30)


def test_a_line_is_down_weighted_only_on_request():
    stream, f = simulate(SANGRIA), np.array([3.0123e-3, 3.3e-3])
    amplitude = 300 * np.sqrt(SANGRIA(f)[0] / stream.duration)
    line = amplitude * np.sin(2 * np.pi * f[0] * stream.times)
    stream = dataclasses.replace(stream, strain=stream.strain + line)
    on, beside = estimate_noise(stream).at(f) / SANGRIA(f)
    assert on > 300
    assert beside == pytest.approx(1, abs=0.1)
    np.testing.assert_allclose(estimate_noise(stream, lines=False).at(f), SANGRIA(f), rtol=0.1)


@pytest.mark.parametrize(("generation", "null"), [(1, 0.05996), (2, 0.02998)])
def test_nulls_are_raised_above_their_sides(generation, null):
    psd = functools.partial(SANGRIA, tdi_generation=generation)
    estimate, sides = estimate_noise(simulate(psd, 7, 5.0)), null + np.array([-6e-3, 6e-3])
    assert estimate.at(null) > psd(sides).min()
    np.testing.assert_allclose(estimate.at(sides), psd(sides), rtol=0.05)


def test_a_stretch_has_its_own_level():
    stream = simulate(SANGRIA, 60)
    stream.strain[:, stream.size // 2 :] *= 2
    early, late = (estimate_noise(stream, around=t, span=25 * DAY) for t in stream.times[[0, -1]])
    assert np.all(abs(level_errors(early, SANGRIA)) < 0.01 + 5 * ERRORS)
    assert np.all(abs(level_errors(late, lambda f: 4 * SANGRIA(f))) < 0.01 + 5 * ERRORS)


@pytest.mark.parametrize("generation", [1, 2])
@pytest.mark.parametrize("cadence", [10.0, 200.0])
def test_the_generation_shows_at_any_level(generation, cadence):
    def psd(f):
        return 7 * noise_psd("scird-v1", f, tdi_generation=generation, confusion=True)

    assert tdi_generation_of(estimate_noise(simulate(psd, 14, cadence))) == generation


def test_white_noise_is_of_neither_generation():
    assert tdi_generation_of(estimate_noise(simulate(np.ones_like))) is None


@pytest.mark.parametrize(("size", "cause"), [(100, "too few"), (5000, "no noise")])
def test_data_without_an_estimate_are_refused(size, cause):
    with pytest.raises(InputError, match=cause):
        estimate_noise(Stream(0.0, 5.0, ("A", "E"), np.zeros((2, size))))
