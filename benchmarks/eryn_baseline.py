"""Eryn's parallel-tempered stretch move, driving hpcmbh's own likelihood. Needs `eryn`."""

import time

import numpy as np

from hpcmbh.likelihood.model import source_at
from hpcmbh.sampling.quadratic import log_likelihoods
from hpcmbh.sampling.target import AMPLITUDES, POSITION, POWER, SOURCE_SIZE, sources_of

WALKERS, TEMPERATURES = 48, 3


def ess_per_second(measured, steps=3000):
    """Return the worst parameter's ESS a CPU-second, starting from our own posterior's draws.

    Eryn samples our coordinates, and keeps to the best fit's sky, which can only help it.
    """
    from eryn.ensemble import EnsembleSampler
    from eryn.prior import ProbDistContainer, uniform_dist
    from eryn.utils.utility import get_acf

    prior, rows = measured.observation.priors["mbhb"], sources_of(measured.ladders.draws(500))[1]
    size = prior.dimension
    rows = rows[rows[:, POSITION + size - 1] * np.median(rows[:, POSITION + size - 1]) > 0]
    named = source_at(prior, rows).parameters()
    extrinsic = named["luminosity_distance"], np.cos(named["inclination"]), named["psi"]
    points = np.column_stack([rows[:, POSITION : POSITION + size], *extrinsic, named["phase"]])

    def log_likelihood(x):
        distance, cosine, psi, phase = x[:, size:, None].transpose(1, 0, 2)
        hands = np.array([1, -1])
        a = (
            (1 + hands * cosine) ** 2 / 4 / distance * np.exp(1j * (phase + 2 * psi * hands))
        ).view(float)
        rows = np.zeros((len(x), SOURCE_SIZE))
        rows[:, POSITION : POSITION + size], rows[:, AMPLITUDES:POWER] = x[:, :size], a
        values = log_likelihoods(measured.model, rows) + prior.inspect(x[:, :size])[1]
        return np.where(np.isfinite(values), values, -1e300)

    spans = np.ptp(points[:, :size], axis=0)
    bounds = [*zip(points.min(0)[:size] - spans, points.max(0)[:size] + spans, strict=True)]
    bounds += [(100, 1e6), (-1, 1), (0, np.pi), (0, 2 * np.pi)]
    np.random.seed(0)  # noqa: NPY002 - Eryn takes its state from here
    sampler = EnsembleSampler(
        WALKERS,
        size + 4,
        log_likelihood,
        {"mbhb": ProbDistContainer({i: uniform_dist(*pair) for i, pair in enumerate(bounds)})},
        branch_names=["mbhb"],
        tempering_kwargs={"ntemps": TEMPERATURES},
        periodic={"mbhb": {size + 2: np.pi, size + 3: 2 * np.pi}},
        vectorize=True,
    )
    start = np.random.default_rng(0).permutation(points)[: TEMPERATURES * WALKERS]
    state = sampler.run_mcmc(
        {"mbhb": start.reshape(TEMPERATURES, WALKERS, 1, -1)}, 300, store=False
    )
    started = time.process_time()
    sampler.run_mcmc(state, steps)
    seconds, chain = time.process_time() - started, sampler.get_chain()["mbhb"][:, 0, :, 0]
    # Swaps shuffle the walkers, so only the ensemble's mean has an honest autocorrelation.
    correlation = get_acf(mean := chain.mean(axis=1))
    lags = 2 * np.sum(correlation * np.cumprod(correlation > 0, axis=0), axis=0) - 1
    return np.min(steps * chain.var(axis=(0, 1)) / (mean.var(axis=0) * lags)) / seconds
