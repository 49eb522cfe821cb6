"""Interpolated spectra against the waveform at every bin."""

import numpy as np
import pytest

from hpcmbh.job.resolve import resolve
from hpcmbh.likelihood.multiband import fill_spectrum
from hpcmbh.physics.constants import DAY, YEAR
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import CHIRP_MASS, COALESCENCE_TIME
from hpcmbh.pipeline.observation import Observation
from hpcmbh.simulation.simulate import simulate_job


@pytest.fixture(scope="module")
def prior():
    job = resolve("ldc", overrides=["data={duration: 1 d, cadence: 15}", "noise=sangria"])[0]
    return Observation(job, simulate_job(job)[0]).priors["mbhb"]


@pytest.mark.parametrize("span", [3 * DAY, 30 * DAY, YEAR])
def test_any_binary_is_right_to_a_millionth_of_its_amplitude(prior, span, monkeypatch):
    rng, settings, evaluated = np.random.default_rng(1), prior.grid.settings, []
    frequencies = np.arange(int(1e-4 * span) + 1, int(1e-2 * span)) / span
    direct = Source.analytic
    monkeypatch.setattr(Source, "analytic", lambda *a: evaluated.append(len(a[2])) or direct(*a))
    for _ in range(25):
        source, out = prior.draw_source(rng), np.empty((2, len(frequencies)), complex)
        source.shape[CHIRP_MASS] = 10 ** rng.uniform(3.5, 7.3)
        source.shape[COALESCENCE_TIME] = span * rng.uniform(0, 1.1)
        fill_spectrum(source, settings, frequencies, 1e4, out)
        exact = direct(source, settings, frequencies, 2, 1e4)
        assert np.linalg.norm(out - exact) <= 1e-6 * np.linalg.norm(exact)
    assert span < YEAR or min(evaluated) < len(frequencies) / 5
