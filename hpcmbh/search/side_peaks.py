"""Leave the side peaks on which a chain can stop: other skies, and slips by whole cycles."""

import numpy as np

from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.model import Member, Model
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import COALESCENCE_TIME, END_BANDWIDTH, ETA
from hpcmbh.priors.prior import Prior
from hpcmbh.sampling.quadratic import fits
from hpcmbh.sampling.target import POSITION, POWER, Amplitudes
from hpcmbh.search.annealer import CLIMBING, Annealer, Peak

# These sizes are about the least at which one chain found nine in ten random sources
# (benchmarks/detection.py with one chain). The master runs more where chains disagree.
_RIDGE_DRAWS, _POPULATION, _GENERATIONS = 800, 36, 70
_SCATTERED_DRAWS, _MOST_SLIP = 6000, 10.0  # the slip is in rad of phase, rms
_FAR_DRAWS, _FAR_KEPT = 12_000, 800  # more add no vectors to a basis
_RACE_SNR, _RACE_STEPS = 14.0, 64
_MASS_SCATTER, _TIME_SCATTER = 0.25, 0.3  # in ln M, and in the merger's duration


def _scores(model: Model, prior: Prior, positions: np.ndarray, group: int = 0) -> np.ndarray:
    allowed, values = np.isfinite(prior.inspect(positions)[1]), np.full(len(positions), -np.inf)
    values[allowed] = fits(model, positions[allowed], group)[0]
    return values


def best_of(
    model: Model, prior: Prior, positions: np.ndarray, count: int, group: int = 0
) -> np.ndarray:
    """Return the ``count`` positions of highest F-statistic, among those that the prior allows."""
    values = _scores(model, prior, positions, group)
    return np.asarray(positions[np.argsort(-values)[: min(count, np.isfinite(values).sum())]])


def ridge_draws(
    prior: Prior, position: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return positions with any mass ratio and spins, and about this total mass and time.

    A merger fixes those two. Along the ridge that keeps them, the inspiral slips by whole cycles.
    """
    shape, time = prior.inspect(position[None])[0][0], prior.index(COALESCENCE_TIME)
    duration = prior.waveform.coefficients(shape, prior.grid.settings)[END_BANDWIDTH]
    within, scatter = prior.draw(rng, count), rng.standard_normal((2, count))
    draws, etas = within.copy(), prior.inspect(within)[0][:, ETA]
    draws[:, 0] = position[0] + 0.6 * np.log(etas / shape[ETA]) + _MASS_SCATTER * scatter[0]
    draws[:, time] = position[time] + _TIME_SCATTER * duration * scatter[1]
    draws[:, -2:] = position[-2:]
    # Where a prior is narrower than that scatter, its own draw stands.
    for index in (0, time):
        if prior.widths[index] < np.std(draws[:, index]):
            draws[:, index] = within[:, index]
    return draws


def far_side_peaks(
    product: InnerProduct, prior: Prior, signal: Source, rng: np.random.Generator
) -> np.ndarray:
    """Return rows from all along a merger's ridge that fit at least half of its signal's power."""
    model = Model([Member.zero_noise(product, prior, signal, amplitudes=Amplitudes.MAXIMISE_ALL)])
    draws = ridge_draws(prior, prior.position(signal.shape), _FAR_DRAWS, rng)
    values, rows = fits(model, draws[np.isfinite(prior.inspect(draws)[1])])
    return np.asarray(rows[rows[:, POWER] > -2 * values][:_FAR_KEPT])


def along_ridge(model: Model, prior: Prior, peak: Peak, rng: np.random.Generator) -> np.ndarray:
    """Return the best position that differential evolution finds on a merger's ridge.

    An unequal binary's narrow peak lies many side peaks beyond the broad ones of nearly equal
    masses. SciPy's version would spend as long on its bookkeeping as on the likelihood.
    """
    position = peak.row[POSITION : POSITION + prior.dimension]
    draws = np.vstack([position, ridge_draws(prior, position, _RIDGE_DRAWS, rng)])
    members = best_of(model, prior, draws, _POPULATION)
    values = _scores(model, prior, members)
    for _ in range(_GENERATIONS):  # Storn & Price's rand/1/bin
        base, one, other = members[rng.integers(len(members), size=(3, len(members)))]
        mutants = base + rng.uniform(0.3, 0.9, (len(members), 1)) * (one - other)
        trials = np.where(rng.random(members.shape) < 0.9, mutants, members)
        better = (tried := _scores(model, prior, trials)) > values
        members[better], values[better] = trials[better], tried[better]
    return np.asarray(members[np.argmax(values)])


def slipped(
    model: Model, prior: Prior, peak: Peak, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the best of many positions on any sky, whose phases are some cycles from a peak's.

    LISA's motion splits a long signal into sidebands, and a wrong sky fits one of those.
    """
    (group,) = model.groups
    metric = group.curvature(peak.row) / max(peak.row[POWER], 1e-9)
    metric[[-2, -1], [-2, -1]] += 1e6  # so that the rest vary as they would at a fixed sky
    factor = np.linalg.cholesky(group.covariance(metric, _MOST_SLIP**-2))
    steps = rng.standard_normal((_SCATTERED_DRAWS, prior.dimension)) @ factor.T
    steps *= _MOST_SLIP ** -rng.random((_SCATTERED_DRAWS, 1))
    positions = peak.row[POSITION : POSITION + prior.dimension] + steps
    positions[:, -2:] = prior.draw(rng, _SCATTERED_DRAWS)[:, -2:]
    return best_of(model, prior, positions, count)


def race(model: Model, prior: Prior, starts: np.ndarray, rng: np.random.Generator) -> Peak:
    """Climb from each start, dropping the lowest two thirds after each lap. Return the last one."""
    chain, steps, field = Annealer(model, prior, rng, CLIMBING), _RACE_STEPS, []
    chain.start(starts)
    heat = chain.thermostat(_RACE_SNR)
    # Until the masses and time suit a new sky, every step would lead back to the old one.
    chain.reshape(4 * heat, hold_sky=True)
    for start in starts:
        if chain.start(start[None]):
            chain.run(steps, heat / 2)
            field.append(chain.best)
    while len(field) > 1:
        for place, peak in enumerate(field):
            chain.resume(peak)
            chain.reshape(4 * heat)
            chain.run(steps, heat / 2)
            field[place] = chain.best
        field, steps = sorted(field, key=Peak.depth)[: -(-len(field) // 3)], steps * 3 // 2
    return field[0]
