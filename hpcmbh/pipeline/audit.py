"""The audit: hold the draws to the exact likelihood, and revise the plan where they fail.

Each draw's importance weight is the exact likelihood over the fast one. If the weights scatter,
a basis is retrained, or two blocks are joined. Failing those, the weights themselves are applied.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from hpcmbh.pipeline.assessment import UNLABELLED, catalogued_only
from hpcmbh.pipeline.blocks import LOUD_SNR
from hpcmbh.pipeline.catalogue import Detection
from hpcmbh.pipeline.errors import UNCOUPLED, Errors, exact_errors, pareto_k, resampled
from hpcmbh.pipeline.fitting import refitted, with_overlaps
from hpcmbh.pipeline.plan import Plan, first_plan
from hpcmbh.pipeline.review import revised, widened
from hpcmbh.pipeline.sampler import Sampled, Sampler
from hpcmbh.pipeline.segments import fit_noise
from hpcmbh.pipeline.tasks import Task, Tasks
from hpcmbh.sampling.target import COUNT, GROUP, sources_of
from hpcmbh.seeds import generator

# The terms between blocks have zero mean and alter each source only at second order, so they may be
# this many times `sample.tolerance`.
_CROSS_LIMIT = 3.0
# The audit takes as many draws as cost about this many samples of signal. These give the scatter of
# the weights to between 18 and 10%.
_COST, _AUDITED_DRAWS = 1e7, (16, 48)
_TRAINING_DRAWS, _MOST_MARGIN = 400, 8.0


class Audit(NamedTuple):
    """The ``errors`` in ln L at some draws, and by how much they would move the mean count."""

    errors: Errors
    count_shift: float


def _picked(draws: np.ndarray, count: int) -> np.ndarray:
    return draws[np.linspace(0, len(draws) - 1, count).round().astype(int)]


def _catalogued(tasks: Tasks, sampled: Sampled) -> np.ndarray:
    """Return a block's draws of the catalogued sources alone. All the others give only a count."""
    ladders, labels = sampled.ladders, sampled.assessment.labels
    if UNLABELLED not in labels:
        return sampled.draws
    task = Task(catalogued_only, ladders.block, ladders.roqs, sampled.draws, labels)
    return tasks.one("labelling", task)


def revised_early(tasks: Tasks, plan: Plan, sampled: Sequence[Sampled]) -> Plan:
    """Meet the objections that stopped the sampling, or else stop for no more of them."""
    catalogue, assessments = plan.catalogue, [own.assessment for own in sampled]
    edges = [edge for own in assessments for edge in own.edges]
    domain = widened(tasks.observation, edges, catalogue.domain.sharp)
    catalogue = revised(tasks, catalogue, domain, "sampling")
    if catalogue.domain != plan.catalogue.domain:
        cut = [
            [plan.loud[i]]
            for own in sampled
            if own.assessment.edges
            for i in own.ladders.block.members
        ]
        return first_plan(tasks, refitted(tasks, catalogue, cut), plan.samples_count)
    if missed := [Detection(source, 0.0) for own in assessments for source in plan.missed(own)]:
        faint = set(range(len(catalogue.detections))) - set(plan.loud)
        trial = catalogue.without(faint).adding(missed)
        trial = refitted(tasks, trial, [range(len(trial.detections))[::-1]], rough=True)
        if all(own.snr >= LOUD_SNR for own in trial.detections):
            tasks.workers.say("the sampler found a loud source that the search had not")
            trial = replace(trial, noise=fit_noise(tasks, trial.sources))
            return first_plan(tasks, with_overlaps(tasks, trial, 0), plan.samples_count)
    untrained = {member: rows for own in assessments for member, rows in own.untrained.items()}
    return _retrained(tasks, plan, untrained) or replace(
        plan, catalogue=catalogue, stops_early=False
    )


def _retrained(tasks: Tasks, plan: Plan, rows: Mapping[int, np.ndarray]) -> Plan | None:
    more = {i: (*plan.training.get(i, ()), own) for i, own in rows.items() if plan.may_retrain(i)}
    if not more:
        return None
    tasks.workers.say("the fast likelihood is not accurate enough; refining it")
    return replace(plan, training={**plan.training, **more})


def audited(tasks: Tasks, plan: Plan, sampled: Sequence[Sampled]) -> Audit:
    """Measure the errors at evenly spaced draws, less the sources that are not catalogued."""
    blocks, draws = [own.ladders.block for own in sampled], [own.draws for own in sampled]
    cost = tasks.observation.stream.size * max(sum(own[:, COUNT].mean() for own in draws), 1)
    count = int(np.clip(_COST / cost, *_AUDITED_DRAWS))
    picked = [_picked(own, count) for own in draws]
    kept = [_picked(_catalogued(tasks, own), count) for own in sampled]
    errors, shift = exact_errors(tasks, blocks, kept, plan.overlaps), 0.0
    if (counts := picked[-1][:, COUNT]).sum() > kept[-1][:, COUNT].sum():
        weights = softmax(exact_errors(tasks, blocks[-1:], picked[-1:], plan.overlaps).own[:, 0])
        shift = abs(weights @ counts - counts.mean()) / max(counts.std(), 1)
    return Audit(errors, float(shift))


def mended(tasks: Tasks, plan: Plan, sampled: Sequence[Sampled], errors: Errors) -> Plan | None:
    """Return a plan that mends the errors, or None if they are tolerable."""
    tolerance, blocks = tasks.observation.job.sample.tolerance, [s.ladders.block for s in sampled]
    # A constant error changes no posterior, and the evidence is corrected for it.
    own = errors.own.std(axis=0) / tolerance
    # This is a standard deviation that one rare draw cannot move, for each source of a block.
    cross = np.quantile(abs(errors.cross - np.median(errors.cross, axis=0)), 0.9, axis=0) / 1.645
    cross /= tolerance * np.sqrt([max(len(block.members), 1) for block in blocks])
    pairs, visited = [], {}
    for block, result, error, coupling in zip(blocks, sampled, own, cross, strict=True):
        overlaps, rows = plan.overlaps[list(block.members)], sources_of(result.draws)[1]
        overlaps[:, list(block.members)] = 0
        if coupling > _CROSS_LIMIT and overlaps.max(initial=0) > UNCOUPLED:
            place, other = np.unravel_index(overlaps.argmax(), overlaps.shape)
            pairs.append((block.members[int(place)], int(other)))
        only_members = result.assessment.labels.max(initial=0) < len(block.members)
        for group, member in enumerate(block.members if only_members and error > 1 else ()):
            visited[member] = _picked(rows[rows[:, GROUP] == group], _TRAINING_DRAWS)
    if pairs:
        tasks.workers.say("some sources affect each other; sampling them together")
        return replace(plan, joined=(*plan.joined, *pairs))
    if finer := _retrained(tasks, plan, visited):
        return finer
    coupled = (cross > _CROSS_LIMIT / 2) & (cross > _CROSS_LIMIT).any()
    if not (erring := (own > 1) | coupled).any():
        return None
    spread = tolerance * float(np.maximum(own, cross)[erring].max())
    tasks.workers.say(f"the fast ln L errs by {spread:.2g}; reweighting by the exact one")
    # Log-normal weights of this spread cost a factor exp(spread^2) in effective samples.
    margin = min(1.2 * np.exp(min(spread, 2) ** 2), _MOST_MARGIN / 2)
    return replace(plan, reweighted=tuple(np.flatnonzero(erring).tolist()), margin=float(margin))


def reweighted(
    tasks: Tasks, sampler: Sampler, plan: Plan, sampled: Sequence[Sampled]
) -> tuple[list[Sampled], float, Plan | None]:
    """Resample the plan's erring blocks by the weight of every draw.

    Return all the blocks, the weights' Pareto k, and a longer plan if too few draws now count.
    """
    job, erring, sampled = (
        tasks.observation.job,
        [sampled[i] for i in plan.reweighted],
        list(sampled),
    )
    draws = [_catalogued(tasks, own) for own in erring]
    weights = exact_errors(tasks, [own.ladders.block for own in erring], draws, plan.overlaps).total
    picks = resampled(weights, job.sample.ladders, generator(job.seed, "reweighting"))
    again = sampler.assessed([own.ladders for own in erring], [own.draws[picks] for own in erring])
    for index, own in zip(plan.reweighted, again, strict=True):
        sampled[index] = own
    short = any(not (sampler.converged(s.assessment) or sampler.is_spent(s.ladders)) for s in again)
    longer = (
        replace(plan, margin=2 * plan.margin) if short and plan.margin <= _MOST_MARGIN / 2 else None
    )
    return sampled, pareto_k(weights), longer
