"""The sampler on problems with known answers. Tolerances are five Monte Carlo errors."""

import math

import numpy as np
import pytest
from analytic import analytic_target, rows_at, tempered
from scipy.special import logsumexp

from hpcmbh.physics.parameters import Source
from hpcmbh.physics.pn2 import PN2
from hpcmbh.sampling.chain import Chain
from hpcmbh.sampling.evidence import log_evidence, log_mean
from hpcmbh.sampling.importance import Effort, fit_by_importance
from hpcmbh.sampling.ladder import Ladder, Round, first_temperatures, run_here, swap
from hpcmbh.sampling.mixture import Mixture
from hpcmbh.sampling.moves import Move, set_covariance, set_mixture, set_weights
from hpcmbh.sampling.quadratic import fits
from hpcmbh.sampling.rung import around, blend, chain_with, first_proposals
from hpcmbh.sampling.target import AMPLITUDES, COUNT, POSITION, POWER, Amplitudes, sources_of

STEPS = [move for move in Move if move < Move.BIRTH]


def deviations(values, expected, batches=40):
    """Return how many standard errors each column's mean is from what is expected."""
    means = np.array([part.mean(axis=0) for part in np.array_split(values, batches)])
    return (means.mean(axis=0) - expected) / (means.std(axis=0, ddof=1) / math.sqrt(batches))


def lopsided_chain(target, move):
    """A chain whose proposals are all far from the prior, so that no Hastings factor is idle."""
    rng = np.random.default_rng(0)
    means = np.array([[0.2, 0.5, 0.1], [0.7, -0.6, 4.0]])
    covariances = np.array([np.diag([0.01, 0.1, 1.0]), np.diag([0.2, 0.02, 4.0]) + 0.01])
    proposals = first_proposals(target, [Mixture(np.array([0.8, 0.2]), means, covariances)], 1.0)
    proposals[0] = proposals[0]._replace(history=rng.uniform([0, -1, 0], [0.6, 0.2, 5], (50, 3)))
    chain = chain_with(target, proposals)
    chain.state[:] = target.state(
        rows_at([[0.5, 0, 1]] * target.groups[0].count[0] or np.zeros((0, 3)))
    )
    set_covariance(chain.proposals[0], np.diag([0.01, 0.03, 0.3]) + 0.005, np.array([1, 1, 0]))
    # Some moves keep to a line or to a few points, so a rare draw from the prior joins each.
    set_weights(chain.proposals[0], {Move.PRIOR: 0.02, move: 1.0})
    return chain, rng


def prior_deviations(states):
    rows = sources_of(states)[1]
    x, y, angle = rows[:, POSITION : POSITION + 3].T
    named = Source(PN2, np.full((len(rows), 9), 0.2), rows[:, AMPLITUDES:POWER]).parameters()
    moments = [x, x**2, y, y**2, np.cos(angle), np.sin(angle), np.cos(2 * angle), x * y]
    moments += [1 / named["luminosity_distance"], np.cos(named["inclination"]) ** 2]
    return deviations(np.column_stack(moments), [2 / 3, 1 / 2, 0, 1 / 3, 0, 0, 0, 0, 4.25, 1 / 3])


@pytest.mark.parametrize("move", STEPS, ids=lambda move: move.name)
def test_each_move_recovers_the_prior(move):
    chain, rng = lopsided_chain(analytic_target(), move)
    assert abs(prior_deviations(chain.advance(1.0, 20_000, rng))).max() < 5
    assert chain.tallies[move, 1] > 5000


@pytest.mark.parametrize("held", [0, 2])
def test_births_and_deaths_recover_the_prior_on_the_count(held):
    chain, rng = lopsided_chain(analytic_target(count=(0, 3), held=held), Move.FISHER)
    states = chain.advance(1.0, 30_000, rng)
    expected = np.array([math.comb(count + held, held) for count in range(4)])
    assert abs(deviations(states[:, [COUNT]] == np.arange(4), expected / expected.sum())).max() < 5
    assert abs(prior_deviations(states)).max() < 5


@pytest.mark.parametrize(("move", "count"), [(Move.INDEPENDENT, (1, 1)), (Move.FISHER, (0, 3))])
def test_a_wrong_hastings_factor_is_caught(move, count):
    chain, rng = lopsided_chain(analytic_target(count), move)
    chain.proposals[0]["mixture"]["heights"] *= 0.2  # no longer the density that is drawn from
    assert abs(prior_deviations(chain.advance(1.0, 40_000, rng))).max() > 10


def test_swaps_conserve_the_states_and_have_the_right_odds():
    rng, temperatures = np.random.default_rng(1), np.array([1.0, 2.0, 4.0, 9.0])
    for _ in range(200):
        assert sorted(swap(temperatures, rng.normal(size=4) * 5, rng)[0]) == [0, 1, 2, 3]
    swapped = [swap(temperatures[:2], np.array([3.0, 1.0]), rng)[1] for _ in range(4000)]
    assert abs(deviations(np.array(swapped), math.exp(-1))) < 5


def amplitude_problem(name):
    """Return N and M for a source that is well measured, face-on, degenerate, faint or railing."""
    rng = np.random.default_rng(2)
    truth = {
        "face-on": [3.0, 1.0, 0.0, 0.0],
        "faint": [0.0] * 4,
        "railing": [7.0, 3.0, 2.0, 0.0],
    }.get(name, [1.5, 0.5, -0.3, 0.4])
    design = rng.normal(size=(2 if name == "degenerate" else 6, 4)) * (
        0.3 if name == "faint" else 1.3
    )
    square = design.T @ design
    return np.concatenate(
        [square @ truth + design.T @ rng.normal(size=len(design)), square.ravel()]
    )


@pytest.mark.parametrize("form", [Amplitudes.UNIFORM_SCALE, Amplitudes.UNIFORM_DISTANCE])
@pytest.mark.parametrize("name", ["measured", "face-on", "degenerate", "faint", "railing"])
def test_amplitudes_have_the_posterior_and_evidence_of_a_brute_force_sum(name, form):
    quadratic, rng, size = amplitude_problem(name), np.random.default_rng(3), 2_000_000
    scale = rng.uniform(0.5, 8, size) if form == 0 else 1 / rng.uniform(1 / 8, 2, size)
    sizes = scale[:, None] * (1 + rng.uniform(-1, 1, (size, 1)) * [1, -1]) ** 2 / 4
    a = (sizes * np.exp(2j * np.pi * rng.random((size, 2)))).view(float)
    logs = a @ quadratic[:4] - 0.5 * np.sum(a @ quadratic[4:].reshape(4, 4) * a, axis=1)
    weights = np.exp(logs - logsumexp(logs))
    mean, spread = weights @ a, np.sqrt(weights @ a**2 - (weights @ a) ** 2)

    chain, rng = lopsided_chain(analytic_target(quadratic=quadratic, form=form), Move.FISHER)
    drawn = sources_of(chain.advance(1.0, 4000, rng))[1][:, AMPLITUDES:POWER]
    error = spread * math.sqrt(weights @ weights + 2 / len(drawn))
    assert np.all(abs(drawn.mean(axis=0) - mean) < 5 * error)
    estimate, variance = log_mean(chain.grow(np.zeros(1, int), 1.0, 8000, rng)[1])
    assert abs(estimate - logsumexp(logs) + math.log(size)) < 5 * math.sqrt(
        variance + weights @ weights
    )


@pytest.mark.parametrize("name", ["measured", "faint"])
def test_a_floor_in_power_leaves_the_posterior_and_evidence_of_the_prior_above_it(name):
    quadratic, rng, size = amplitude_problem(name), np.random.default_rng(5), 1_000_000
    sizes = rng.uniform(0.5, 8, (size, 1)) * (1 + rng.uniform(-1, 1, (size, 1)) * [1, -1]) ** 2 / 4
    a = (sizes * np.exp(2j * np.pi * rng.random((size, 2)))).view(float)
    powers = np.sum(a @ quadratic[4:].reshape(4, 4) * a, axis=1)
    above = powers > (floor := np.quantile(powers, 0.25))
    logs = (a @ quadratic[:4] - powers / 2)[above]
    weights = np.exp(logs - logsumexp(logs))

    target = analytic_target(quadratic=quadratic, least_power=floor, log_share=math.log(0.75))
    chain, rng = lopsided_chain(target, Move.FISHER)
    drawn = sources_of(chain.advance(1.0, 8000, rng))[1][10:, [POWER]]
    assert drawn.min() >= floor and abs(deviations(drawn, weights @ powers[above])) < 5
    estimate, variance = log_mean(chain.grow(np.zeros(1, int), 1.0, 20_000, rng)[1])
    expected = logsumexp(logs) - math.log(above.sum())
    assert abs(estimate - expected) < 5 * math.sqrt(variance + weights @ weights)


def loud_problem(name):
    """Return N and M of a source of scale 2 and SNR 15 or so, whose angles are all measured."""
    rng, cosine = np.random.default_rng(4), 0.97 if name == "face-on" else 0.3
    truth = (2 * (1 + cosine * np.array([1, -1])) ** 2 / 4 * np.exp([1j, -2j])).view(float)
    design = 5 * rng.normal(size=(2 if name == "degenerate" else 6, 4))
    square = design.T @ design
    return np.append(square @ truth + design.T @ rng.normal(size=len(design)), square)


@pytest.mark.parametrize(
    ("scale", "form"), [((2.0, 2.00001), 1), ((1.9, 2.3), 0), ((0.1, 1.3), 1), ((3.5, 30.0), 0)]
)
@pytest.mark.parametrize("name", ["measured", "face-on", "degenerate"])
def test_a_narrow_or_distant_prior_on_the_scale_is_sampled_exactly_and_well(name, scale, form):
    quadratic, rng, size = loud_problem(name), np.random.default_rng(3), 1_000_000
    low, high = scale if form == 0 else (1 / scale[1], 1 / scale[0])
    scales = rng.uniform(low, high, size) ** (1 if form == 0 else -1)
    sizes = scales[:, None] * (1 + rng.uniform(-1, 1, (size, 1)) * [1, -1]) ** 2 / 4
    a = (sizes * np.exp(2j * np.pi * rng.random((size, 2)))).view(float)
    logs = a @ quadratic[:4] - 0.5 * np.sum(a @ quadratic[4:].reshape(4, 4) * a, axis=1)
    weights = np.exp(logs - logsumexp(logs))
    mean, spread = weights @ a, np.sqrt(weights @ a**2 - (weights @ a) ** 2)

    target = analytic_target(quadratic=quadratic, form=form, scale=scale)
    chain, rng = lopsided_chain(target, Move.FISHER)
    estimate, variance = log_mean(chain.grow(np.zeros(1, int), 1.0, 8000, rng)[1])
    drawn = sources_of(chain.advance(1.0, 4000, rng))[1][10:, AMPLITUDES:POWER]
    error = spread * math.sqrt(weights @ weights + 2 / len(drawn) + variance)
    assert np.all(abs(drawn.mean(axis=0) - mean) < 5 * error)
    # The weights' relative variance is 1 to 8. A degenerate source's curved valley gives more.
    assert 8000 * variance < 20 or name == "degenerate"
    assert abs(estimate - logsumexp(logs) + math.log(size)) < 5 * math.sqrt(
        variance + weights @ weights
    )

    held = analytic_target(quadratic=quadratic, form=Amplitudes.MAXIMISE_WITHIN, scale=scale)
    best = fits(held, np.full((1, 3), 0.5))[1][:, AMPLITUDES:POWER].copy()
    assert scale[0] <= np.sqrt(abs(best.view(complex))).sum() ** 2 <= scale[1]
    value = best[0] @ (quadratic[:4] - quadratic[4:].reshape(4, 4) @ best[0] / 2)
    assert value > logs.max() - 0.1


def test_the_extra_visits_of_a_prominent_source_leave_its_power_as_it_was():
    quadratic, shares = 0.55 * amplitude_problem("measured"), []
    for count in ((1, 1), (0, 1)):
        chain, rng = lopsided_chain(analytic_target(count, quadratic=quadratic), Move.FISHER)
        powers = sources_of(chain.advance(1.0, 20_000, rng))[1][:, [POWER]]
        shares.append(powers[:19_000] > [12, 16, 20, 30])
    assert 0.1 < shares[0][:, 1].mean() < 0.9
    assert abs(deviations(shares[1].astype(float) - shares[0], 0)).max() < 5


PEAKS = [(0.3, 0.5, 0.01, 0.03, 60.0), (0.8, -0.4, 2.0, 0.05, 30.0), (0.6, 0.0, 4.5, 0.04, 10.0)]


def test_tempering_finds_every_mode_with_its_weight_and_the_evidence():
    target, shares, logs = analytic_target(floor=1e-12, peaks=PEAKS), [], []
    for seed in range(8):
        outcome, proposals = tempered(target, PEAKS[2][:3], seed)
        heights = sources_of(outcome.draws)[1][:, POSITION + 1]
        shares.append([np.mean(abs(heights - peak[1]) < 0.2) for peak in PEAKS])
        logs.append(log_evidence(target, proposals, outcome.draws, np.random.default_rng(seed)))
    # Eight ladders give the errors only roughly, so allow for Student's t.
    assert abs(deviations(np.array(shares), [0.6, 0.3, 0.1], 8)).max() < 8
    assert np.std(shares, axis=0).max() < 0.03
    estimate, variance = log_mean(np.array(logs))
    assert abs(estimate - math.log(100)) < 8 * math.sqrt(variance) < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_importance_sampling_grows_from_the_least_tooth_of_a_comb_to_all_of_it(seed):
    comb = [(0.2 + 0.12 * i, 0.1 * i, 1.0, 0.02 + 0.003 * i, 2.0**i) for i in range(5)]
    quadratic, rng = amplitude_problem("measured"), np.random.default_rng(seed)
    target, start = (
        analytic_target(floor=1e-12, peaks=comb, quadratic=quadratic),
        rows_at([comb[0][:3]]),
    )
    chain, one = Chain(target), np.zeros(1, int)
    mixture = fit_by_importance(
        target, 0, around(target.groups[0], start, 1.0), start, Effort(6000, 12), rng
    )[1]
    set_mixture(chain.proposals[0], blend((0.99, mixture)))
    weights = chain.grow(one, 1.0, 5000, rng)[1]
    flat = Chain(analytic_target(quadratic=quadratic)).grow(one, 1.0, 5000, rng)[1]
    (estimate, variance), (unit, unit_variance) = log_mean(weights), log_mean(flat)
    assert abs(estimate - unit - math.log(31)) < 5 * math.sqrt(variance + unit_variance) < 0.15


@pytest.mark.parametrize("thinning", [1, 8, 80])
def test_rungs_that_take_few_sweeps_still_adapt_their_temperatures(thinning):
    target, temperatures = analytic_target(floor=1e-12, peaks=PEAKS), first_temperatures(6)
    start = rows_at([PEAKS[0][:3]])
    proposals = [first_proposals(target, [around(target.groups[0], start, 1.0)], 1.0)] * 6
    states = np.array([target.state(start)] * 6)
    outcome = run_here(
        target, Round(1, "", Ladder(temperatures, states, proposals), 400, thinning, True)
    )
    assert len(outcome.draws) == 400 // thinning and np.all(
        np.diff(outcome.ladder.temperatures) > 0
    )


def test_jumps_give_the_odds_and_the_evidence_of_a_trans_dimensional_problem():
    target, shares, logs = analytic_target((0, 3), 0.2, [(*PEAKS[0][:4], 1.3)]), [], []
    for seed in range(8):
        outcome, proposals = tempered(target, (0.9, 0.9, 3.0), seed, rungs=3)
        shares.append(np.mean(outcome.draws[:, [COUNT]] == np.arange(4), axis=0))
        logs.append(log_evidence(target, proposals, outcome.draws, np.random.default_rng(seed)))
    odds = 1.5 ** np.arange(4)
    assert abs(deviations(np.array(shares), odds / odds.sum(), 8)).max() < 8
    estimate, variance = log_mean(np.array(logs))
    assert abs(estimate - math.log(odds.mean())) < 8 * math.sqrt(variance) < 0.2
