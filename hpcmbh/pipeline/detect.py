"""Scan segments with the template bank, and anneal where that gives a trigger."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hpcmbh.likelihood.model import source_at
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.catalogue import Catalogue, Detection
from hpcmbh.pipeline.observation import Observation
from hpcmbh.pipeline.segments import Residual, Segment, multirate
from hpcmbh.pipeline.tasks import Task, Tasks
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


def anneal(
    observation: Observation,
    name: str,
    segment: Segment,
    residual: Residual,
    triggers: np.ndarray,
    index: int,
) -> ChainEnd:
    """Run a segment's chain number ``index``. The paper's schedule starts anywhere instead."""
    search, rng = observation.job.search, generator(observation.job.seed, name)
    chain = SearchChain(multirate(observation, segment, residual), rng)
    if search.schedule == "paper":
        peak = chain.paper(search.annealing)
    else:
        best = index % min(_BEST_TRIGGERS, len(triggers))
        others = rng.permutation(np.delete(triggers, best, axis=0))[: _OTHER_SEEDS[segment.kind]]
        peak = chain.adaptive(np.vstack([triggers[best], others]), search.annealing)
    if chain.prior.waveform.scale_name not in (
        observation.job.sources.of(segment.kind).widen or ()
    ):
        peak = chain.within_prior(peak)
    rows = np.array(chain.trace)
    rows[:, 0] = np.cumsum(rows[:, 0])
    rows = rows[:: len(rows) // -_TRACE_LENGTH][::-1]
    trace = dict(zip(("step", "heat", "log_likelihood"), rows.T, strict=False))
    with np.errstate(divide="ignore"):  # a template cut to nothing is infinitely far away
        trace |= source_at(chain.prior, rows[:, 3:]).parameters()
    return ChainEnd(source_at(chain.prior, peak.row), peak.log_likelihood, trace)


def _best(ends: Mapping[str, ChainEnd]) -> Detection:
    best = max(ends.values(), key=lambda end: end.log_likelihood)
    least = best.log_likelihood * (1 - _SCATTER_SHARE) - _SCATTER
    agreeing = sum(end.log_likelihood > least for end in ends.values())
    return Detection(best.source, best.log_likelihood, agreeing, len(ends))


def detect(
    tasks: Tasks,
    catalogue: Catalogue,
    segments: Sequence[Segment],
    name: str,
    thorough: bool = False,
) -> dict[Segment, Searched]:
    """Search some segments of a catalogue's residual, in the pass of this name.

    Batches of chains run until enough agree. A ``thorough`` search takes no first batch's word.
    """
    search, residual, label = (
        tasks.observation.job.search,
        catalogue.residual,
        f"search pass {name}",
    )
    scans = tasks.all(f"scan {name}", [Task(scan, segment, residual) for segment in segments])
    triggers = dict(zip(segments, scans, strict=True))
    ends: dict[Segment, dict[str, ChainEnd]] = {segment: {} for segment in segments}
    loud: dict[Segment, Detection] = {}
    unsure = [s for s in segments if triggers[s].triggered or search.schedule == "paper"]
    for batch in range(_MOST_BATCHES):
        chains = [
            (f"{s.kind}-{name}-{f'{s.number}.' * bool(s.number)}{chain}", s, chain)
            for s in unsure
            for chain in range(batch * search.chains, (batch + 1) * search.chains)
        ]
        results = tasks.all(
            label,
            [Task(anneal, own, s, residual, triggers[s].positions, i) for own, s, i in chains],
        )
        for (own, segment, _), end in zip(chains, results, strict=True):
            ends[segment][own] = end
        best = {s: _best(ends[s]) for s in unsure}
        loud |= {
            s: own
            for s, own in best.items()
            if _ALLOWANCE * own.log_likelihood > catalogue.thresholds[s.kind]
        }
        enough = _ENOUGH_AGREEING if thorough or batch else min(_ENOUGH_AGREEING, search.chains)
        unsure = [s for s in unsure if s in loud and loud[s].chains_agreeing < enough]
    return {
        s: Searched(
            loud.get(s),
            np.vstack([*(end.source.shape for end in ends[s].values()), triggers[s].shapes]),
            {own: end.trace for own, end in ends[s].items()},
        )
        for s in segments
    }
