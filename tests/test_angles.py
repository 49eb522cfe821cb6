"""Angles that wrap: in priors, and in what is made of draws."""

import numpy as np
import pytest

from hpcmbh.job.parameters import prior_range
from hpcmbh.physics.angles import beside, gathered
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.phenomd import PHENOMD
from hpcmbh.physics.pn2 import PN2

TAU = 2 * np.pi


@pytest.mark.parametrize(
    ("given", "meant"),
    [((350, 10), (-10, 10)), ((-30, 30), (-30, 30)), ((170, -170), (170, 190)), ((0, 360),) * 2],
)
def test_a_prior_on_the_longitude_runs_eastwards(given, meant):
    edges = prior_range("ecliptic_longitude", [f"{end} deg" for end in given])
    assert np.degrees(edges) == pytest.approx(meant)
    assert prior_range("ecliptic_longitude", edges) == edges


@pytest.mark.parametrize(("name", "period"), [("ecliptic_longitude", TAU), ("psi", np.pi)])
@pytest.mark.parametrize("centre", [-0.01, 0.0, 0.02, 1.5])
def test_a_peak_keeps_its_shape_wherever_it_is(name, period, centre):
    offsets = 0.05 * np.random.default_rng(0).standard_normal(500)
    draws = (centre + offsets) % period
    laid = beside(name, draws, draws)
    assert laid - laid[0] == pytest.approx(offsets - offsets[0])
    assert 0 <= np.median(laid) < period
    assert beside(name, centre + 3 * period, draws) == pytest.approx(laid[0] - offsets[0])


def test_two_peaks_are_cut_between_them_and_a_full_circle_at_zero():
    rng = np.random.default_rng(0)
    draws = (0.05 * rng.standard_normal(500) + np.pi * rng.integers(2, size=500)) % TAU
    assert np.ptp(beside("phase", draws, draws)) < np.pi + 0.5
    draws = rng.uniform(0, TAU, 500)
    assert np.array_equal(beside("phase", draws, draws), draws)


@pytest.mark.parametrize("waveform", [PN2, PHENOMD], ids=lambda waveform: waveform.name)
def test_draws_of_one_signal_are_gathered_into_one_peak(waveform):
    names = "ecliptic_longitude", "psi", "phase"
    rest = {"chirp_mass": 1e6, "luminosity_distance": 1e4, "inclination": 1.0}
    offsets = 0.03 * np.random.default_rng(0).standard_normal((200, 3))
    sources = [
        Source.from_parameters(waveform, rest | dict(zip(names, own, strict=True)))
        for own in offsets
    ]
    shapes, amplitudes = np.array([s.shape for s in sources]), [s.amplitudes for s in sources]
    draws = Source(waveform, shapes, np.array(amplitudes)).parameters(np.random.default_rng(1))
    together = gathered(draws, waveform.phase_factor)
    assert [together[name].std() for name in names] == pytest.approx(offsets.std(axis=0))
