"""Fit a block's first proposals with a pilot chain on each known peak, and start its ladders."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hpcmbh.digest import digest
from hpcmbh.likelihood.model import Model, row_of
from hpcmbh.pipeline.blocks import Block, Roq, block_model
from hpcmbh.pipeline.observation import Observation
from hpcmbh.sampling.importance import Effort, fit_by_importance
from hpcmbh.sampling.ladder import Ladder, first_temperatures
from hpcmbh.sampling.mixture import Mixture
from hpcmbh.sampling.pilot import joined, pilot_chain
from hpcmbh.sampling.quadratic import fits
from hpcmbh.sampling.rung import MAX_GUESSED, around, blend, first_proposals, fitted, heaviest
from hpcmbh.sampling.target import GROUP, POSITION, SOURCE_SIZE
from hpcmbh.search.modes import any_sky
from hpcmbh.search.side_peaks import best_of, ridge_draws
from hpcmbh.seeds import generator

_MOST_PILOTS, _MOST_PEAKS, _SKIES, _ENVELOPE_COMPONENTS = 12, 36, 12, 16
# A peak whose F is this far below the floor's holds under 0.1% of a source, and needs no pilot.
_BELOW_FLOOR = 4.0
# In ln of the odds that a peak holds a source. Below the first, it cannot move the count by its
# error. Above the last, it has all the proposals that it can use.
_WORTH_FITTING, _LIKELY, _SURELY_THERE = -4.0, -2.5, 2.0
# A noise peak gets the first, a source with compact modes the second, and a comb the third. With
# none, half of the runs on a month's merger stuck in a tail, and took five times the steps.
_BRIEF, _USUAL, _THOROUGH = Effort(1500, 4), Effort(3000, 5), Effort(6000, 12)
_RIDGE_DRAWS, _RIDGE_PEAKS = 3000, 24
# The share of a group's proposals that goes to all its peaks alike, in case their weights err.
_EVENLY = 0.4


class Peaks(NamedTuple):
    """The rows of a group's peaks: those that are ``piloted``, and the ``lesser`` ones."""

    piloted: np.ndarray
    lesser: np.ndarray


class Pilot(NamedTuple):
    """The ln of the evidence for a source on one peak, and a mixture that covers the peak."""

    log_evidence: float
    mixture: Mixture


def list_peaks(
    observation: Observation, block: Block, roqs: Sequence[Roq], shapes: Mapping[str, np.ndarray]
) -> list[Peaks]:
    """Return each member's modes, and the best of each kind's ``shapes``, on their best skies."""
    found, rng = [Peaks(roq.modes, roq.modes[:0]) for roq in roqs], generator(0, "skies")
    for group, kind in enumerate(block.jumps, len(roqs)):
        model, prior = block_model(observation, block, roqs), observation.priors[kind]
        skies = [any_sky(prior, prior.position(shape), _SKIES, rng) for shape in shapes[kind]]
        positions = [
            np.zeros((0, prior.dimension)),
            *(best_of(model, prior, s, 1, group) for s in skies),
        ]
        values, rows = fits(model, np.vstack(positions), group)
        rows = rows[np.argsort(-values, kind="stable")[:_MOST_PEAKS]]
        count = min(
            np.sum(values > model.groups[group].least_power / 2 - _BELOW_FLOOR), _MOST_PILOTS
        )
        found.append(Peaks(rows[:count], rows[count:]))
    return found


def pilot(
    observation: Observation, block: Block, roqs: Sequence[Roq], group: int, row: np.ndarray
) -> Pilot:
    """Map one peak. A faint one that may hold a source is mapped with all its side peaks."""
    model, prior = block_model(observation, block, roqs), observation.priors[block.kinds[group]]
    rng = generator(observation.job.seed, f"pilot/{digest(row)}")
    evidence, mixture = pilot_chain(model, group, row, rng)
    odds = evidence + np.log1p(model.groups[group].held)
    if group >= len(roqs) and odds > _WORTH_FITTING:
        seeds = row[None]
        if prior.waveform.axis == "frequency":
            draws = ridge_draws(prior, row[POSITION:][: prior.dimension], _RIDGE_DRAWS, rng)
            best = best_of(model, prior, draws, _RIDGE_PEAKS, group)
            seeds = np.vstack([row, fits(model, best, group)[1]])
        effort = _THOROUGH if odds > _SURELY_THERE else _USUAL if odds > _LIKELY else _BRIEF
        evidence, mixture = fit_by_importance(model, group, mixture, seeds, effort, rng)
        evidence = float(np.clip(evidence, _WORTH_FITTING, _SURELY_THERE))
    return Pilot(evidence, mixture)


def _widened(model: Model, group: int, roq: Roq, mixture: Mixture, seed: int) -> Mixture:
    """Make a member's mixture cover its whole posterior, tails and fringes included."""
    rng = generator(seed, f"importance/{digest(roq.modes)}")
    seeds, effort = (roq.seeds, _THOROUGH) if len(roq.seeds) else (roq.modes, _USUAL)
    mixture = fit_by_importance(model, group, mixture, seeds, effort, rng)[1]
    if len(rows := roq.envelope):
        # Leaps from the envelope land on every fringe in proportion to its weight, found or not.
        start = around(model.groups[group], rows[:_ENVELOPE_COMPONENTS], 1.0)
        scatter = np.cov(rows[:, POSITION : POSITION + model.groups[group].dimension].T)
        start = start._replace(covariances=start.covariances + scatter / _ENVELOPE_COMPONENTS)
        known = heaviest(mixture, MAX_GUESSED - _ENVELOPE_COMPONENTS, 0)
        mixture = blend((0.5, known), (0.5, fitted(model, group, blend((0.999, start)), rows)))
    return mixture


def first_ladders(
    observation: Observation,
    block: Block,
    roqs: Sequence[Roq],
    peaks: Sequence[Peaks],
    pilots: Sequence[Sequence[Pilot]],
) -> list[Ladder]:
    """Return a block's ladders, with states spread over the modes, wider than the posterior."""
    model, job, mixtures = block_model(observation, block, roqs), observation.job, []
    for group, (own, mapped) in enumerate(zip(peaks, pilots, strict=True)):
        lesser = around(model.groups[group], own.lesser, 1.0)
        mixture = joined(
            [p.log_evidence for p in mapped], [p.mixture for p in mapped], lesser, _EVENLY
        )
        is_member = group < len(roqs)
        mixtures.append(
            _widened(model, group, roqs[group], mixture, job.seed) if is_member else mixture
        )
    rng, temperatures = (
        generator(job.seed, f"start/{block.members}"),
        first_temperatures(job.sample.rungs),
    )

    def state() -> np.ndarray:
        rows = [rng.choice(roq.starts, 1) for roq in roqs]
        for own, (kind, jumps) in zip(peaks[len(roqs) :], block.jumps.items(), strict=True):
            prior = observation.priors[kind]
            drawn = [row_of(prior, prior.draw_source(rng)) for _ in range(jumps.counts[0])]
            rows.append(np.vstack([*own, *drawn])[: len(drawn)])
        for group, own_rows in enumerate(rows):
            own_rows[:, GROUP] = group
        return model.state(np.vstack([np.zeros((0, SOURCE_SIZE)), *rows]))

    proposals = [first_proposals(model, mixtures, 1 / heat) for heat in temperatures]
    return [
        Ladder(temperatures, np.array([state() for _ in temperatures]), proposals)
        for _ in range(job.sample.ladders)
    ]
