"""Angles that wrap: in priors, and in what is made of draws."""

import numpy as np
import pytest

import hpcmbh
from hpcmbh.job.parameters import prior_range
from hpcmbh.physics.angles import beside, gathered
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.phenomd import PHENOMD
from hpcmbh.physics.pn2 import PN2
from hpcmbh.results.tables import print_summary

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


def test_a_source_at_longitude_zero_has_one_narrow_interval(tmp_path, capsys):
    changes = {"data.injections.0.ecliptic_longitude": "359.9 deg", "sources.mbhb.count": 1}
    changes |= {"sources.mbhb.prior.ecliptic_longitude": ["330 deg", "30 deg"], "search.chains": 2}
    changes |= {"sample": {"effective_samples": 200, "ladders": 2, "rungs": 2, "r_hat": 1.05}}
    run = hpcmbh.load(hpcmbh.run("case-a", tmp_path, workers=1, overrides=changes))
    interval = run.sources[0].posterior["ecliptic_longitude"]
    assert run.converged and interval.low < interval.median < interval.high < interval.low + 0.5
    capsys.readouterr()
    print_summary(run)
    lines = capsys.readouterr().out.splitlines()
    (row,) = (line for line in lines if line.startswith("ecliptic_longitude"))
    assert np.ptp([float(cell) for cell in row.split()[2:]]) < 0.5
