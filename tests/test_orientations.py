"""The distance and orientation of a source with harmonics, against a brute-force sum."""

import itertools
import math

import numpy as np
import pytest
from analytic import analytic_target
from scipy.special import logsumexp

from hpcmbh.harmonics import amplitude_slopes, weight_table
from hpcmbh.sampling.chain import Chain
from hpcmbh.sampling.evidence import log_mean
from hpcmbh.sampling.quadratic import fits
from hpcmbh.sampling.target import AMPLITUDES, AZIMUTH, POWER, Amplitudes, sources_of

WEIGHTS = weight_table([(2, 2), (2, 1), (3, 3), (4, 4)])
# The truth's scale and cos(inclination), the size of the design, and of its higher harmonics' part.
PROBLEMS = {
    "one peak": (3.0, 0.4, 1.3, 0.6),
    "four peaks": (3.0, 0.2, 1.3, 0.05),
    "face-on": (3.0, -0.99, 1.3, 0.4),
    "edge-on": (4.0, 0.0, 1.3, 0.4),
    "one polarisation": (3.0, 0.5, 1.5, 0.3),
    "faint": (0.1, 0.5, 0.3, 0.5),
    "railing": (9.0, 0.7, 1.0, 0.4),
}


def linear(dominant, azimuth):
    return np.hstack(amplitude_slopes(WEIGHTS, dominant, azimuth)[:, 0])


def oriented(scales, cosines, rng):
    psi, azimuth = 2 * np.pi * rng.random((2, len(scales), 1))
    sizes = scales[:, None] * (1 + cosines[:, None] * [1, -1]) ** 2 / 4
    return linear((sizes * np.exp(2j * (azimuth + psi * [1, -1]))).view(float), azimuth[:, 0])


def problem(name, rng, loudness=1.0):
    """Return N, M, the quadratic that holds them, and the true amplitudes."""
    scale, cosine, size, higher = PROBLEMS[name]
    rows = 1 if name == "one polarisation" else 2
    design = np.zeros((4 * rows, 8), complex)
    for k in range(4):  # each harmonic has rows of its own, and a little of the one before's
        own = rng.normal(size=(rows, 2, 2)) @ [1, 1j] * (higher if k else 1)
        design[rows * k : rows * (k + 1), 2 * k : 2 * k + 2] = own
        design[rows * (k - 1) : rows * k, 2 * k : 2 * k + 2] = 0.3 * own[: rows * bool(k)]
    design = np.kron(design.real, np.eye(2)) + np.kron(design.imag, [[0, -1], [1, 0]])
    design *= size * loudness
    truth = oriented(np.array([scale]), np.array([cosine]), rng)[0]
    square = design.T @ design
    pull = square @ truth + design.T @ rng.normal(size=len(design))
    blocks = square.reshape(4, 4, 4, 4)
    own = [[*pull[4 * k : 4 * k + 4], *blocks[k, :, k].ravel(), 0] for k in range(4)]
    pairs = sorted(itertools.combinations(range(4), 2), key=lambda pair: pair[1])
    return pull, square, np.hstack([*own, *(blocks[j, :, k].ravel() for j, k in pairs)]), truth


def values(a, pull, square):
    return a @ pull - 0.5 * np.sum(a @ square * a, axis=-1)


@pytest.mark.parametrize("scale", [(0.5, 8.0), (2.9, 3.1)])
@pytest.mark.parametrize("name", PROBLEMS)
def test_orientations_have_the_posterior_and_evidence_of_a_brute_force_sum(name, scale):
    rng, size, form = np.random.default_rng(3), 600_000, Amplitudes.UNIFORM_DISTANCE
    pull, square, quadratic, _ = problem(name, rng)
    a = oriented(1 / rng.uniform(1 / scale[1], 1 / scale[0], size), rng.uniform(-1, 1, size), rng)
    logs = values(a, pull, square)
    weights = np.exp(logs - logsumexp(logs))
    mean, spread = weights @ a, np.sqrt(weights @ a**2 - (weights @ a) ** 2)

    facts = {"quadratic": quadratic, "scale": scale, "weights": WEIGHTS}
    chain = Chain(analytic_target(form=form, **facts))
    states, draws = chain.grow(np.zeros(1, int), 1.0, 8000, rng)
    estimate, variance = log_mean(draws)
    error = math.sqrt(variance + weights @ weights)
    assert abs(estimate - logsumexp(logs) + math.log(size)) < 5 * error
    chain.place(sources_of(states[[np.argmax(draws)]])[1])
    rows = sources_of(chain.advance(1.0, 4000, rng))[1][10:]
    drawn = linear(rows[:, AMPLITUDES:POWER], rows[:, AZIMUTH])
    assert np.all(abs(drawn.mean(axis=0) - mean) < 5 * spread * math.sqrt(error**2 + 2 / len(rows)))

    held = analytic_target(form=Amplitudes.MAXIMISE_WITHIN, **facts)
    (best,), (row,) = fits(held, np.full((1, 3), 0.5))
    assert scale[0] <= np.sqrt(abs(row[AMPLITUDES:POWER].view(complex))).sum() ** 2 <= scale[1]
    assert best > logs.max() - 0.1


@pytest.mark.parametrize("name", [name for name in PROBLEMS if name not in ("faint", "railing")])
@pytest.mark.parametrize("loudness", [10, 300])
def test_a_loud_source_s_best_orientation_is_found_and_its_integral_is_steady(name, loudness):
    rng, shortfalls, scatters = np.random.default_rng(4), [], []
    for _ in range(50):
        pull, square, quadratic, truth = problem(name, rng, loudness)
        target = analytic_target(quadratic=quadratic, scale=(0.01, 1e3), weights=WEIGHTS, form=1)
        shortfalls.append(values(truth, pull, square) - fits(target, np.full((1, 3), 0.5))[0][0])
        weights = Chain(target).grow(np.zeros(1, int), 1.0, 200, rng)[1]
        scatters.append(200 * log_mean(weights)[1])
    assert max(shortfalls) < 0.1
    assert np.quantile(scatters, 0.9) < 2
