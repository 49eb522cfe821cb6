"""Prepare a block's ladders: list each group's peaks, scout each peak, and start on them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hpcmbh.digest import digest
from hpcmbh.inference.blocks import Block, block_model
from hpcmbh.inference.observation import Observation
from hpcmbh.likelihood.model import Model, quadratics
from hpcmbh.likelihood.space import Space
from hpcmbh.physics.parameters import Source
from hpcmbh.sampling.charting import charted
from hpcmbh.sampling.ladder import first_temperatures
from hpcmbh.sampling.mixture import Mixture
from hpcmbh.sampling.rung import MAX_GUESSED, around, blend, first_lessons, fitted, heaviest
from hpcmbh.sampling.scouting import joined, scouted
from hpcmbh.sampling.target import AMPLITUDES, GROUP, OFFSET, POSITION, POWER, SOURCE_SIZE, SQUARE
from hpcmbh.search.annealer import fits
from hpcmbh.search.modes import any_sky
from hpcmbh.search.ridge import broad_peaks
from hpcmbh.search.seeding import broad_noise_peaks
from hpcmbh.seeds import generator

_SCOUTED_GUESSES, _SKIES, _ENVELOPE_COMPONENTS = 12, 16, 16
# In ln evidence. A short walk can see a hundredth of a free peak's.
_WORTH_CHARTING, _SURELY_THERE = -7.0, 2.0
# The share of a group's proposals that goes to all its peaks alike.
_EVENLY_ANCHORED, _EVENLY_FREE = 0.5, 0.3


def _rows(space: Space, sources: Sequence[Source]) -> np.ndarray:
    rows = np.zeros((len(sources), SOURCE_SIZE))
    for row, source in zip(rows, sources, strict=True):
        row[POSITION : POSITION + space.dimension] = space.position(source.shape)
        row[AMPLITUDES:POWER] = source.amplitudes
    return rows


def _guesses(observation: Observation, block: Block, model: Model, group: int) -> np.ndarray:
    """Return the rows of a free group's guesses, with their power filled in."""
    space = observation.spaces[block.kinds[group]]
    rows = _rows(space, [s for s in block.guesses if s.waveform == space.waveform])
    rows = rows[np.isfinite(space.inspect(rows[:, POSITION:AMPLITUDES])[1])]
    squares = quadratics(model, group, rows[:, POSITION:AMPLITUDES])[:, SQUARE:OFFSET]
    amplitudes = rows[:, AMPLITUDES:POWER]
    rows[:, POWER] = np.einsum("ki,kij,kj->k", amplitudes, squares.reshape(-1, 4, 4), amplitudes)
    return rows


def list_peaks(
    observation: Observation, block: Block, nodes: Mapping[str, Any], group: int
) -> dict[str, Any]:
    """Return the ``rows`` to scout: an anchored source's modes, or where free ones may be."""
    if own := nodes["patches"].get(str(group)):
        return {"rows": own["modes"]}
    model, kind = block_model(observation, block, nodes), block.kinds[group]
    peaks = _guesses(observation, block, model, group)[:_SCOUTED_GUESSES]
    if kind == "mbhb" and np.ptp(block.free[kind]):
        space, rng = observation.spaces[kind], generator(observation.job.seed, "broad peaks")
        for position in broad_noise_peaks(block.tiles(observation, kind), rng):
            values, rows = fits(model, any_sky(space, position, _SKIES, rng), group)
            peaks = np.vstack([peaks, rows[np.argmax(values)]])
    return {"rows": peaks}


def scout(
    observation: Observation, block: Block, nodes: Mapping[str, Any], group: int, row: np.ndarray
) -> dict[str, Any]:
    """Return one peak's ``mixture`` and ln ``mass``. A free peak that may be real is charted."""
    model = block_model(observation, block, nodes)
    rng = generator(observation.job.seed, f"scout/{digest(row)}")
    mass, mixture = scouted(model, group, row, rng)
    if group >= len(block.members) and mass > _WORTH_CHARTING:
        kin = broad_peaks(model, observation.spaces[block.kinds[group]], group, row, rng)
        mass, mixture = charted(model, group, mass, mixture, np.vstack([row, kin]), rng)
        mass = float(np.clip(mass, _WORTH_CHARTING, _SURELY_THERE))
    return {"mass": mass, "mixture": mixture._asdict()}


def _over_envelope(model: Model, group: int, rows: np.ndarray) -> Mixture:
    """Fit a mixture to rows that are spread far wider than their Fisher matrices say."""
    start = around(model.groups[group], rows[:_ENVELOPE_COMPONENTS], 1.0)
    scatter = np.cov(rows[:, POSITION : POSITION + model.groups[group].dimension].T)
    start = start._replace(covariances=start.covariances + scatter / _ENVELOPE_COMPONENTS)
    return fitted(model, group, blend((0.999, start)), rows)


def cover(
    observation: Observation,
    block: Block,
    nodes: Mapping[str, Any],
    group: int,
    peaks: Sequence[Mapping[str, Any]],
) -> dict[str, Any]:
    """Return a group's first mixture, given what `scout` made of its peaks."""
    model, own = block_model(observation, block, nodes), nodes["patches"].get(str(group))
    rest = np.zeros((0, SOURCE_SIZE)) if own else _guesses(observation, block, model, group)
    mixture = joined(
        [peak["mass"] for peak in peaks],
        [Mixture(**peak["mixture"]) for peak in peaks],
        around(model.groups[group], rest[_SCOUTED_GUESSES:], 1.0),
        _EVENLY_ANCHORED if own else _EVENLY_FREE,
    )
    if own and len(own["seeds"]):
        rng = generator(observation.job.seed, f"chart/{block.members[group]}")
        mixture = charted(model, group, None, mixture, own["seeds"], rng)[1]
    if own and len(own["envelope"]):
        # Leaps from the envelope land on every fringe in proportion to its weight, found or not.
        known = heaviest(mixture, MAX_GUESSED - _ENVELOPE_COMPONENTS, 0)
        mixture = blend((0.5, known), (0.5, _over_envelope(model, group, own["envelope"])))
    return mixture._asdict()


def first_ladder(
    observation: Observation,
    block: Block,
    nodes: Mapping[str, Any],
    guessed: Sequence[Mapping[str, np.ndarray]],
    ladder: int,
) -> dict[str, Any]:
    """Return a ladder's start. Its states are spread over the modes, wider than the posterior."""
    model, states = block_model(observation, block, nodes), []
    rng = generator(observation.job.seed, f"start/{list(block.members)}/{ladder}")
    for _ in range(observation.job.sample.rungs):
        rows = [rng.choice(own["starts"], 1) for own in nodes["patches"].values()]
        for group, kind in enumerate(block.free, len(rows)):
            space, least = observation.spaces[kind], block.free[kind][0]
            drawn = _rows(space, [space.draw_source(rng) for _ in range(least)])
            rows.append(
                np.vstack([_guesses(observation, block, model, group)[:least], drawn])[:least]
            )
        for index, own in enumerate(rows):
            own[:, GROUP] = index
        states.append(model.state(np.vstack([np.zeros((0, SOURCE_SIZE)), *rows])))
    temperatures, mixtures = first_temperatures(len(states)), [Mixture(**own) for own in guessed]
    lessons = {str(i): first_lessons(model, mixtures, 1 / t) for i, t in enumerate(temperatures)}
    return {"states": np.array(states), "temperatures": temperatures, "lessons": lessons}
