"""Cross the comb of side peaks on which a chain that has fitted a merger can stop.

A merger fixes the total mass and the time. Along the ridge that keeps those, the inspiral slips by
whole cycles, and an unequal binary's narrow peak lies many teeth beyond the broad ones of nearly
equal masses. A population that is spread along the ridge takes steps of just that kind.
"""

import numpy as np

from hpcmbh.likelihood.model import Model
from hpcmbh.likelihood.space import Space
from hpcmbh.physics.waveform import COALESCENCE_TIME, END_BANDWIDTH, ETA
from hpcmbh.sampling.target import POSITION
from hpcmbh.search.annealer import fits

_DRAWS, _POPULATION, _GENERATIONS = 1000, 36, 100
_SURVEY_DRAWS, _BROAD_PEAKS = 8000, 24
_MASS_SCATTER, _TIME_SCATTER = 0.25, 0.3  # in ln M, and in the merger's duration


def _ridge_draws(
    space: Space, position: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return positions with any mass ratio and spins, and about this total mass and time."""
    shape, time = space.inspect(position[None])[0][0], space.index(COALESCENCE_TIME)
    duration = space.waveform.coefficients(shape, space.grid.settings)[END_BANDWIDTH]
    within, scatter = space.draw(rng, count), rng.standard_normal((2, count))
    draws, etas = within.copy(), space.inspect(within)[0][:, ETA]
    draws[:, 0] = position[0] + 0.6 * np.log(etas / shape[ETA]) + _MASS_SCATTER * scatter[0]
    draws[:, time] = position[time] + _TIME_SCATTER * duration * scatter[1]
    draws[:, -2:] = position[-2:]
    # Where a prior is narrower than that scatter, its own draw stands.
    for index in (0, time):
        if space.widths[index] < np.std(draws[:, index]):
            draws[:, index] = within[:, index]
    return draws


def broad_peaks(
    model: Model, space: Space, group: int, row: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the best few of many draws along a source's ridge, if it has one: its broad teeth."""
    if space.waveform.axis == "time":
        return np.zeros((0, len(row)))
    draws = _ridge_draws(space, row[POSITION : POSITION + space.dimension], _SURVEY_DRAWS, rng)
    values, rows = fits(model, draws[np.isfinite(space.inspect(draws)[1])], group)
    return rows[np.argsort(-values)[:_BROAD_PEAKS]]


def along_ridge(
    model: Model, space: Space, position: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the best masses, spins and time that differential evolution finds, at the same sky."""
    from scipy.optimize import differential_evolution  # slow to import

    draws = _ridge_draws(space, position, _DRAWS, rng)[:, :-2]

    def loss(columns: np.ndarray) -> np.ndarray:
        positions = np.column_stack([columns.T, np.tile(position[-2:], (columns.shape[1], 1))])
        allowed, values = np.isfinite(space.inspect(positions)[1]), np.zeros(len(positions))
        values[allowed] = -fits(model, positions[allowed])[0]
        return values

    result = differential_evolution(
        loss,
        list(zip(draws.min(axis=0), draws.max(axis=0), strict=True)),
        init=draws[np.argsort(loss(draws.T))[:_POPULATION]],
        strategy="rand1bin",
        mutation=(0.3, 0.9),
        recombination=0.9,
        maxiter=_GENERATIONS,
        tol=0,
        polish=False,
        vectorized=True,
        updating="deferred",
        rng=rng,
    )
    return np.append(result.x, position[-2:])
