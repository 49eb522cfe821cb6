"""A Newtonian chirp that coalesces in the data, where its last sample makes fringes."""

import numpy as np
import pytest
from analysed import Analysed

from hpcmbh.physics.newtonian import NEWTONIAN
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import CHIRP_MASS, COALESCENCE_TIME

LAST_SAMPLE, EFFECTIVE = 950_000.0, 400
CHIRP = {"chirp_mass": 1.9344e6, "amplitude": 7.0, "inclination": 1.28, "psi": 0.43, "phase": 1.4}
CHIRP |= {"ecliptic_longitude": 0.89, "ecliptic_latitude": 0.65}
PRIOR = {"chirp_mass": [1e6, 4e6], "coalescence_time": [9e5, 1.1e6]}
PRIOR |= {"ecliptic_longitude": [0.88999, 0.89001], "ecliptic_latitude": [0.64999, 0.65001]}


def log_marginal(observation, best, delay):
    """Integrate ln L over the amplitudes and the chirp mass, in which it is nearly quadratic."""
    grid, shape = observation.grid, best.shape.copy()
    shape[COALESCENCE_TIME] = LAST_SAMPLE + delay
    rows = NEWTONIAN.rows(shape, grid.settings, grid.times, 6)
    shape[CHIRP_MASS] *= 1 + 1e-7
    slope = (NEWTONIAN.rows(shape, grid.settings, grid.times, 1)[0] - rows[0]) / 1e-7
    signal = best.circular @ (rows[2::2] + 1j * rows[3::2])
    basis = np.array([signal.real, signal.imag, rows[2], rows[3], slope * signal.imag])
    # One channel hardly measures the second polarisation, so a unit prior holds it.
    square = basis @ basis.T + np.diag([0, 0, 1, 1, 0])
    linear = basis @ observation.stream.strain[0]
    return (linear @ np.linalg.solve(square, linear) - np.linalg.slogdet(square)[1]) / 2


@pytest.mark.parametrize("delay", [3.0, 8.0])
def test_every_fringe_has_its_weight(delay):
    injection = CHIRP | {"coalescence_time": LAST_SAMPLE + delay}
    job = {
        "detector": "michelson",
        "noise": {"curve": "white", "level": "fixed"},
        "data": {"duration": 1e6, "cadence": 100, "injections": [injection]},
        "sources": {"mbhb": {"count": 1, "prior": PRIOR}},
        "search": {"chains": 2},
        "sample": {"effective_samples": EFFECTIVE, "ladders": 2, "rungs": 2, "r_hat": 1.05},
    }
    run = Analysed(job)
    best = Source.from_parameters(NEWTONIAN, run.sources[0]["mle"])
    delays, edges = np.geomspace(0.02, 12, 1200), [0, 0.8, 1.3, 2.2, 5, 7.3, 12]
    logs = np.array([log_marginal(run.observation, best, own) for own in delays])
    expected = np.histogram(delays, edges, weights=np.exp(logs - logs.max()) * delays)[0]
    expected /= expected.sum()
    drawn = run.posterior["rows"]["mbhb"]["coalescence_time"] - LAST_SAMPLE
    shares = np.histogram(drawn, edges)[0] / len(drawn)
    assert run.posterior["converged"] and np.sum(expected > 0.02) > 2
    assert np.all(abs(shares - expected) < 5 * np.sqrt((expected + 1 / EFFECTIVE) / EFFECTIVE))
    assert np.all(shares[expected > 0.02] > 0)
