"""Scan segments with the template bank, and anneal where that gives a trigger."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpcmbh.likelihood.model import source_at
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.catalogue import Catalogue, Detection
from hpcmbh.pipeline.observation import Observation
from hpcmbh.pipeline.segments import Residual, Segment, multirate
from hpcmbh.pipeline.tasks import Task, Tasks
from hpcmbh.search.annealer import Peak
from hpcmbh.search.bank import Triggers, chirp_triggers, line_triggers, place_templates
from hpcmbh.search.schedules import SearchChain
from hpcmbh.seeds import generator

Trace = dict[str, np.ndarray]
_TRACE_LENGTH = 200
# Nine chains in ten reach a source's peak, and few stop on the same side peak. So three that agree
# are enough, as is a whole first batch, and four batches almost always hold one that is right.
_ENOUGH_AGREEING, _MOST_BATCHES = 3, 4
# Frozen chains on one peak differ by up to this much ln L, plus this share of it.
_SCATTER, _SCATTER_SHARE = 2.0, 3e-3
# The exact F may be this much above the multirate one, which is cautious.
_ALLOWANCE = 1.1
# A chain starts from one of the best few triggers, and so many of the rest. A line's cost little.
_BEST_TRIGGERS, _OTHER_SEEDS = 3, {"mbhb": 1, "dwd": 6}


class ChainEnd(NamedTuple):
    """The best fit of one annealing chain, its F-statistic, and its thinned steps."""

    source: Source
    log_likelihood: float
    trace: Trace


class Searched(NamedTuple):
    """What one segment gave: any ``candidate``, its highest ``peaks``, and its chains."""

    candidate: Detection | None
    peaks: np.ndarray
    traces: dict[str, Trace]


def scan(observation: Observation, segment: Segment, residual: Residual) -> Triggers:
    """Return a segment's triggers, from a bank that is placed for its span and noise."""
    data = multirate(observation, segment, residual)
    if segment.kind == "dwd":
        return line_triggers(data)
    return chirp_triggers(data, place_templates(data))


def _ended(observation: Observation, chain: SearchChain, peak: Peak) -> ChainEnd:
    if not observation.scale_widens(chain.prior.waveform.kind):
        peak = chain.within_prior(peak)
    rows = np.array(chain.trace)
    rows[:, 0] = np.cumsum(rows[:, 0])
    rows = rows[:: len(rows) // -_TRACE_LENGTH][::-1]
    trace = dict(zip(("step", "heat", "log_likelihood"), rows.T, strict=False))
    with np.errstate(divide="ignore"):  # a template cut to nothing is infinitely far away
        trace |= source_at(chain.prior, rows[:, 3:]).parameters()
    return ChainEnd(source_at(chain.prior, peak.row), chain.verified(peak), trace)


def anneal(
    observation: Observation,
    name: str,
    segment: Segment,
    residual: Residual,
    triggers: np.ndarray,
    index: int,
) -> ChainEnd:
    """Run a segment's chain number ``index``, on (2, 2). The paper's schedule starts anywhere."""
    search, rng = observation.job.search, generator(observation.job.seed, name)
    data = multirate(observation, segment, residual)
    chain = SearchChain(data, data.prior.dominant, rng)
    if search.schedule == "paper":
        return _ended(observation, chain, chain.paper(search.annealing))
    best = index % min(_BEST_TRIGGERS, len(triggers))
    others = rng.permutation(np.delete(triggers, best, axis=0))[: _OTHER_SEEDS[segment.kind]]
    peak = chain.adaptive(np.vstack([triggers[best], others]), search.annealing)
    return _ended(observation, chain, peak)


def second_look(
    observation: Observation, name: str, segment: Segment, residual: Residual, shape: np.ndarray
) -> ChainEnd:
    """Run a chain with all the harmonics, from the shape that fitted best with (2, 2) alone.

    That fit can be far off in the mass ratio and spins, so the chain tries their whole ridge again.
    """
    data = multirate(observation, segment, residual)
    chain = SearchChain(data, data.prior, generator(observation.job.seed, name))
    start = data.prior.confined(data.prior.position(shape)[None])
    return _ended(observation, chain, chain.adaptive(start, "simulated"))


def scatter(log_likelihood: float) -> float:
    """Return by how much ln L frozen chains may differ on a peak of this height."""
    return _SCATTER + _SCATTER_SHARE * log_likelihood


def _best(ends: Mapping[str, ChainEnd]) -> Detection:
    best = max(ends.values(), key=lambda end: end.log_likelihood)
    least = best.log_likelihood - scatter(best.log_likelihood)
    agreeing = sum(end.log_likelihood > least for end in ends.values())
    return Detection(best.source, best.log_likelihood, agreeing, len(ends))


def _until_agreed(
    tasks: Tasks,
    catalogue: Catalogue,
    segments: Sequence[Segment],
    name: str,
    chain: Callable[[str, Segment, int], Task[ChainEnd]],
    thorough: bool,
    batches: int = _MOST_BATCHES,
) -> dict[Segment, Searched]:
    """Run batches of chains on some segments, until enough agree or none is near the threshold."""
    size, unsure = tasks.observation.job.search.chains, list(segments)
    ends: dict[Segment, dict[str, ChainEnd]] = {segment: {} for segment in segments}
    loud: dict[Segment, Detection] = {}
    for batch in range(batches):
        chains = [
            (f"{s.kind}-{name}-{f'{s.number}.' * bool(s.number)}{index}", s, index)
            for s in unsure
            for index in range(batch * size, (batch + 1) * size)
        ]
        results = tasks.all(f"search pass {name}", itertools.starmap(chain, chains))
        for (own, segment, _), end in zip(chains, results, strict=True):
            ends[segment][own] = end
        for segment in unsure:
            best = _best(ends[segment])
            if _ALLOWANCE * best.log_likelihood > catalogue.thresholds[segment.kind]:
                loud[segment] = best
        enough = _ENOUGH_AGREEING if thorough or batch else min(_ENOUGH_AGREEING, size)
        unsure = [s for s in unsure if s in loud and loud[s].chains_agreeing < enough]
    return {
        segment: Searched(
            loud.get(segment),
            np.array([end.source.shape for end in own.values()]),
            {key: end.trace for key, end in own.items()},
        )
        for segment, own in ends.items()
    }


def detect(
    tasks: Tasks,
    catalogue: Catalogue,
    segments: Sequence[Segment],
    name: str,
    thorough: bool = False,
) -> dict[Segment, Searched]:
    """Search some segments of a catalogue's residual with (2, 2), in the pass of this name.

    A ``thorough`` search takes no first batch's word.
    """
    residual, everywhere = catalogue.residual, tasks.observation.job.search.schedule == "paper"
    scans = tasks.all(f"scan {name}", [Task(scan, segment, residual) for segment in segments])
    triggers = dict(zip(segments, scans, strict=True))

    def chain(own: str, segment: Segment, index: int) -> Task[ChainEnd]:
        return Task(anneal, own, segment, residual, triggers[segment].positions, index)

    triggered = [segment for segment in segments if triggers[segment].triggered or everywhere]
    found = _until_agreed(tasks, catalogue, triggered, name, chain, thorough)
    quiet = {segment: Searched(None, own.shapes, {}) for segment, own in triggers.items()}
    return quiet | {
        segment: own._replace(peaks=np.vstack([own.peaks, triggers[segment].shapes]))
        for segment, own in found.items()
    }


def with_harmonics(
    tasks: Tasks,
    catalogue: Catalogue,
    searched: Mapping[Segment, Searched],
    name: str,
    thorough: bool = False,
    batches: int = _MOST_BATCHES,
) -> dict[Segment, Searched]:
    """Give each of `detect`'s candidates the run's waveform, and fit any higher harmonics too."""
    results, shapes = dict(searched), {}
    for segment, (candidate, *_) in searched.items():
        if candidate and (waveform := tasks.observation.waveforms[segment.kind]).harmonics:
            shapes[segment] = candidate.source.shape
        elif candidate:
            candidate = replace(candidate, source=replace(candidate.source, waveform=waveform))
            results[segment] = searched[segment]._replace(candidate=candidate)

    def chain(own: str, segment: Segment, _index: int) -> Task[ChainEnd]:
        return Task(second_look, own, segment, catalogue.residual, shapes[segment])

    again = _until_agreed(tasks, catalogue, list(shapes), f"{name}h", chain, thorough, batches)
    for segment, (candidate, peaks, traces) in again.items():
        _, earlier, first_traces = searched[segment]
        results[segment] = Searched(candidate, np.vstack([peaks, earlier]), first_traces | traces)
    return results
