"""Map the posterior around a signal without the data: its twins on the sky, and their extents."""

import dataclasses

import numpy as np

from hpcmbh.likelihood.coarse import fringe_step
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.model import Member, Model, source_at
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import AXIS_END, CHI_1, CHI_2, END_BANDWIDTH, LATITUDE, LONGITUDE
from hpcmbh.priors.prior import Prior
from hpcmbh.sampling.chain import Chain
from hpcmbh.sampling.moves import Move, set_covariance, set_history, set_weights
from hpcmbh.sampling.quadratic import fits
from hpcmbh.sampling.target import (
    GROUP,
    LOG_LIKELIHOOD,
    POSITION,
    POWER,
    SOURCE_SIZE,
    SOURCES,
    Amplitudes,
)
from hpcmbh.search.annealer import CLIMBING, Annealer

_ANTIPODE = 6  # of the sky modes
# A twin is looked for this far from the antipode in longitude and latitude, in rad. Case A's is
# within a degree of it. Where there is no peak, a free climb would slide back to the best fit.
_TWIN_REACH = np.radians(5)
_TRAINING_SIZE, _WALKS = 360, 6
# However hot, a walk keeps this squared SNR, so that it stays on its peak.
_FAINTEST_POWER = 80.0
# An envelope is drawn a little wider than the posterior, which noise displaces. Some tens of climbs
# from it reach the fringes that hold most of the weight.
_ENVELOPE_HEAT, _FRINGE_STARTS = 1.5, 32
# Noise lifts a fringe that is lower than the slack, in ln L, to within 5 of the best one time in a
# hundred. Where there are more fringes than these, hops between them are often accepted.
_MOST_FRINGES, _FRINGE_SLACK, _SHALLOW = 4, 20.0, 2.0
_WALKING = {Move.FISHER: 0.85, Move.WIDE: 0.05, Move.SYMMETRY: 0.1}
_SPREADING = {Move.DIFFERENTIAL: 0.5, Move.FISHER: 0.3, Move.WIDE: 0.1, Move.SYMMETRY: 0.1}
_PLATEAU_HEAT, _WALKERS, _GENERATIONS, _SWEEPS = 2.5, 24, 10, 32


def sky_twins(prior: Prior, position: np.ndarray) -> np.ndarray:
    """Return a position and its seven twins on the sky, or the nearest that the prior allows."""
    twins = prior.twins(prior.inspect(position[None])[0][0])[1:]
    return prior.confined(np.vstack([position, *map(prior.position, twins)]))


def any_sky(prior: Prior, position: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return a position and copies of it with other skies, or the nearest that the prior allows."""
    positions = np.tile(position, (count, 1))
    positions[1:, -2:] = prior.draw(rng, count - 1)[:, -2:]
    return prior.confined(positions)


def _zero_noise(product: InnerProduct, prior: Prior, signal: Source) -> tuple[Model, np.ndarray]:
    model = Model([Member.zero_noise(product, prior, signal, amplitudes=Amplitudes.MAXIMISE_ALL)])
    return model, sky_twins(prior, prior.position(signal.shape))


def raw_twins(product: InnerProduct, prior: Prior, signal: Source) -> tuple[np.ndarray, np.ndarray]:
    """Return the row of each of a signal's seven twins as it is, and the ln L that it loses."""
    model, positions = _zero_noise(product, prior, signal)
    values, rows = fits(model, positions[1:])
    return rows, -values


def find_modes(
    product: InnerProduct, prior: Prior, signal: Source, slack: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Climb from a signal's twins, and into any fringes. Return rows, and the ln L each loses.

    A twin that is sure to lose more than ``slack`` is not followed to its peak.
    """
    model, starts = _zero_noise(product, prior, signal)
    values, rows = fits(model, starts)
    near = np.ones(len(starts), bool)
    if signal.azimuth is not None:  # (2, 2) alone, which is cheap, rules most twins out
        near = find_modes(product, prior.dominant, signal.harmonics[0], slack, rng)[1] < slack
    for i in np.flatnonzero(near[1:]) + 1:
        values[i], rows[i] = _climb(model, prior, starts[i], rng, slack / 1000, -slack)
    spread = envelope(product, prior, signal, rows[values > -slack], rng)
    for start in spread[:_FRINGE_STARTS, POSITION : POSITION + prior.dimension]:
        value, row = _climb(model, prior, start, rng, slack / 1000, -slack)
        rows, values = np.vstack([rows, row]), np.append(values, value)
    return rows, -values


def other_fringes(
    product: InnerProduct, prior: Prior, signal: Source, rng: np.random.Generator
) -> np.ndarray:
    """Return the peaks of the nearest fringes that matter, if a signal has harmonics."""
    found = [np.zeros((0, SOURCE_SIZE))]
    if signal.azimuth is None:
        return found[0]
    model, own = _zero_noise(product, prior, signal)[0], slice(POSITION, POSITION + prior.dimension)
    for sign in (-1, 1):
        position, source = prior.position(signal.shape), signal
        for _ in range(_MOST_FRINGES):
            step = sign * fringe_step(product, prior, source)
            middle, start = prior.confined(position + np.outer([0.5, 1], step))
            value, row = _climb(model, prior, start, rng, 0.1, -_FRINGE_SLACK)
            # A chain walks across a shallow trough unaided.
            trough = value - fits(model, middle[None])[0][0]
            if value < -_FRINGE_SLACK or trough < _SHALLOW:
                break
            position, source = row[own], source_at(prior, row)
            found.append(row[None])
    # Through equal masses, the posterior goes on with the two bodies' spins exchanged.
    exchanged = signal.shape.copy()
    exchanged[[CHI_1, CHI_2]] = exchanged[[CHI_2, CHI_1]]
    start = prior.confined(prior.position(exchanged)[None])[0]
    value, row = _climb(model, prior, start, rng, 0.1, -_FRINGE_SLACK)
    spins = source_at(prior, row).shape[[CHI_1, CHI_2]]
    if value > -_FRINGE_SLACK and np.diff(spins) * np.diff(exchanged[[CHI_1, CHI_2]]) > 0:
        found.append(row[None])
    return np.vstack(found)


def envelope(
    product: InnerProduct, prior: Prior, signal: Source, modes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return shuffled rows that fit all of a signal but its last sample, if it diverges there.

    That sample is loud, and its phase turns many times while the others' hardly change. So it cuts
    the smooth posterior that they give into thin fringes. Any other signal gets no rows.
    """
    grid = product.grid
    coefficients = prior.waveform.coefficients(signal.shape, grid.settings)
    last = np.ceil((coefficients[AXIS_END] - grid.start) / grid.cadence) - 1
    if np.isfinite(coefficients[END_BANDWIDTH]) or not 1 < last < grid.size:
        return modes[:0]
    earlier = InnerProduct(dataclasses.replace(grid, size=int(last), ramp=0.0), product.psd)
    return rng.permutation(training_set(earlier, prior, modes, _ENVELOPE_HEAT, None, rng))


def _climb(
    model: Model,
    prior: Prior,
    start: np.ndarray,
    rng: np.random.Generator,
    coldest: float = 0.0,
    hopeless: float = -np.inf,
) -> tuple[float, np.ndarray]:
    chain = Annealer(model, prior, rng, CLIMBING)
    chain.start(start[None])
    return chain.freeze(max(chain.best.depth() / 200, 0.3), max(0.05, coldest), hopeless)


def antipodal_twin(
    product: InnerProduct, prior: Prior, signal: Source, rng: np.random.Generator
) -> Source:
    """Return the best fit to a signal from the opposite side of the sky, whatever its prior."""
    shape = prior.twins(signal.shape)[_ANTIPODE]
    ranges = shape[[LONGITUDE, LATITUDE], None] + [-_TWIN_REACH, _TWIN_REACH]
    sky = {
        "ecliptic_longitude": tuple(ranges[0]),
        "ecliptic_latitude": tuple(np.clip(ranges[1], -np.pi / 2, np.pi / 2)),
    }
    prior = Prior(prior.waveform, {**prior.ranges, **sky}, prior.grid)
    form = Amplitudes.MAXIMISE_WITHIN if prior.allows_scale(signal) else Amplitudes.MAXIMISE_ALL
    model = Model([Member.zero_noise(product, prior, signal, amplitudes=form)])
    start = prior.confined(prior.position(shape)[None])[0]
    return source_at(prior, _climb(model, prior, start, rng)[1])


def training_set(
    product: InnerProduct,
    prior: Prior,
    modes: np.ndarray,
    heat: float,
    scale: tuple[float, float] | None,
    rng: np.random.Generator,
    size: int = _TRAINING_SIZE,
) -> np.ndarray:
    """Return about ``size`` rows drawn from each mode's zero-noise posterior at a ``heat``.

    With a ``scale``, the prior on the amplitude is uniform over that range instead.
    """
    facts = {"amplitudes": Amplitudes.UNIFORM_SCALE, "scale": scale} if scale else {}
    drawn, each = [modes], max(size // len(modes), 60) // _WALKS
    for row in modes:
        model = Model([Member.zero_noise(product, prior, source_at(prior, row), **facts)])
        chain, (group,) = Chain(model, model.state(row[None])), model.groups
        own_heat = min(heat, max(row[POWER], 1e-6) / _FAINTEST_POWER)
        set_weights(chain.proposals[0], _WALKING)
        for _ in range(_WALKS):
            covariance = group.covariance(group.curvature(chain.sources[0]), 1 / own_heat)
            set_covariance(chain.proposals[0], covariance)
            states = chain.advance(1 / own_heat, 3 * each, rng)[2::3]
            # A walk that loses most of the signal has left for the rest of the prior.
            near = states[:, LOG_LIKELIHOOD] > -0.3 * row[POWER]
            drawn.append(states[near, SOURCES:])
            if not near[-1]:
                chain.sources[0] = row
    return np.vstack(drawn)


def plateau(
    product: InnerProduct, prior: Prior, signal: Source, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return rows from all of a signal's warm noise-free posterior, given some from its peaks.

    If the inspiral is faint, slipping it by whole cycles costs little, and the peaks stand on a
    plateau that only the merger bounds. Differences between walkers cross it in ever longer steps.
    """
    model = Model([Member.zero_noise(product, prior, signal)])
    chain, (group,), power = Chain(model), model.groups, rows[0, POWER]
    heat, proposals = min(_PLATEAU_HEAT, max(power / _FAINTEST_POWER, 1)), chain.proposals[0]
    set_covariance(proposals, group.covariance(group.curvature(rows[0]), 1 / heat))
    walkers, visited = rng.choice(rows, _WALKERS), [rows]
    walkers[:, GROUP] = 0  # a block's draws carry their group there, and this model has only one
    for _ in range(_GENERATIONS):
        set_history(proposals, rng.permutation(visited[-1])[:, POSITION:][:, : prior.dimension])
        set_weights(proposals, _SPREADING)
        drawn = []
        for walker in walkers:
            chain.state[:] = model.state(walker[None])
            states = chain.advance(1 / heat, _SWEEPS, rng)[_SWEEPS // 4 - 1 :: _SWEEPS // 4]
            drawn.append(states[states[:, LOG_LIKELIHOOD] > -0.3 * power, SOURCES:])
            walker[:] = drawn[-1][-1] if len(drawn[-1]) else walker
        visited.append(np.vstack([*drawn, walkers]))
    return np.vstack(visited[-_GENERATIONS // 2 :])
