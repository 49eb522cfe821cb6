"""The benchmark source, and an Eryn run on it, for the scripts that the peers' interpreter runs.

Its priors are those of the job `ldc`, cut to a box that holds the whole posterior.
"""

import time

import numpy as np
from bbhx.utils.transform import LISA_to_SSB, SSB_to_LISA
from eryn.ensemble import EnsembleSampler
from eryn.moves import StretchMove
from eryn.prior import ProbDistContainer, uniform_dist
from eryn.utils.utility import get_acf
from lisatools.sampling.moves.skymodehop import SkyMove

YEAR = 365.25 * 86400
BAND = 1e-4, 2e-2
SOURCE = {
    "mass_1": 2e6,
    "mass_2": 1e6,
    "chi_1": 0.5,
    "chi_2": 0.3,
    "luminosity_distance": 1e5,
    "phase": 0.7,
    "inclination": np.pi / 3,
    "ecliptic_longitude": 1.0,
    "ecliptic_latitude": 0.6,
    "psi": 1.2,
    "coalescence_time": 0.8 * YEAR,
}
TEMPERATURES, WALKERS = 3, 48


def coordinates(p):
    """Return what is sampled, in SkyMove's order. Angles and time are in LISA's frame.

    The longitude and psi are turned by half their periods. The posterior would otherwise straddle
    their ends, which the walkers do not cross.
    """
    m_1, m_2 = p["mass_1"], p["mass_2"]
    sky = p["ecliptic_longitude"], p["ecliptic_latitude"]
    arrival, longitude, latitude, psi = SSB_to_LISA(p["coalescence_time"], *sky, p["psi"])
    return np.array([
        np.log((m_1 * m_2) ** 0.6 / (m_1 + m_2) ** 0.2), m_2 / m_1, p["chi_1"], p["chi_2"],
        p["luminosity_distance"], p["phase"], np.cos(p["inclination"]),
        (longitude + np.pi) % (2 * np.pi), np.sin(latitude), (psi + np.pi / 2) % np.pi, arrival,
    ])  # fmt: skip


def parameters(points):
    """Turn rows of coordinates into arrays under hpcmbh's names."""
    x = points.T
    mass_1 = np.exp(x[0]) * (1 + x[1]) ** 0.2 / x[1] ** 0.6
    angles = x[7] - np.pi, np.arcsin(x[8]), x[9] - np.pi / 2
    merger, longitude, latitude, psi = LISA_to_SSB(x[10], *angles)
    values = mass_1, mass_1 * x[1], *x[2:6], np.arccos(x[6]), longitude, latitude, psi, merger
    return dict(zip(SOURCE, values, strict=True))


def near_truth(count, seed=0):
    """Return points in a ball well inside the posterior."""
    widths = np.array([1e-5, 1e-4, 1e-4, 1e-4, 100, 1e-3, 1e-3, 1e-3, 1e-3, 1e-3, 0.1])
    return coordinates(SOURCE) + widths * np.random.default_rng(seed).normal(size=(count, 11))


def sample(log_likelihood, steps, seed, harmonics=False):
    """Burn in for ``steps``, then take as many. Return the cold chain and figures about it."""
    np.random.seed(seed)  # noqa: NPY002 - Eryn takes its state from here
    truth, period = coordinates(SOURCE), np.pi * (1 + harmonics)  # the period is the phase's
    bounds = [
        (truth[0] - 0.1, truth[0] + 0.1), (0.05, 1), (-0.99, 0.99), (-0.99, 0.99), (1e2, 1e6),
        (0, period), (-1, 1), (0, 2 * np.pi), (-1, 1), (0, np.pi),
        (truth[10] - 3e3, truth[10] + 3e3),
    ]  # fmt: skip
    sampler = EnsembleSampler(
        WALKERS,
        len(truth),
        lambda points: log_likelihood(parameters(points)),
        {"mbhb": ProbDistContainer({i: uniform_dist(*pair) for i, pair in enumerate(bounds)})},
        branch_names=["mbhb"],
        tempering_kwargs={"ntemps": TEMPERATURES},
        moves=[(StretchMove(), 0.9), (SkyMove(which="both"), 0.05), (SkyMove(which="lat"), 0.05)],
        periodic={"mbhb": {5: period, 7: 2 * np.pi, 9: np.pi}},
        vectorize=True,
    )
    start = near_truth(TEMPERATURES * WALKERS, seed).reshape(TEMPERATURES, WALKERS, 1, -1)
    state = sampler.run_mcmc({"mbhb": start}, steps, store=False)
    began = time.process_time()
    sampler.run_mcmc(state, steps)
    seconds = time.process_time() - began
    chain = sampler.get_chain()["mbhb"][:, 0, :, 0]

    # Swaps shuffle the walkers, so only the ensemble's mean has an honest autocorrelation.
    mean = chain.mean(axis=1)
    correlation = get_acf(mean)
    lags = 2 * np.sum(correlation * np.cumprod(correlation > 0, axis=0), axis=0) - 1
    ess = steps * chain.var(axis=(0, 1)) / (mean.var(axis=0) * lags)
    return chain, {
        "cpu_seconds": seconds,
        "worst_ess": ess.min(),
        "worst_ess_per_second": ess.min() / seconds,
        "longest_autocorrelation_steps": lags.max(),
        "reflected_sky_weight": np.mean(chain[..., 8] * truth[8] < 0),
    }
