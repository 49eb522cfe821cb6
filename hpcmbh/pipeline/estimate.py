"""The second loop: sample and audit until the audit passes."""

from typing import Any, NamedTuple

import numpy as np

from hpcmbh.pipeline.audit import Audit, audited, mended, revised_early, reweighted
from hpcmbh.pipeline.catalogue import Catalogue, Detection
from hpcmbh.pipeline.ladders import evidence, tempering
from hpcmbh.pipeline.plan import Plan, first_plan
from hpcmbh.pipeline.posterior import Draws, faint_detections, tabulate
from hpcmbh.pipeline.sampler import Sampled, Sampler
from hpcmbh.pipeline.tasks import Task, Tasks
from hpcmbh.sampling.evidence import log_mean
from hpcmbh.verdict import findings

_WORST_PARETO_K = 0.7  # above this, importance weights cannot be trusted (Vehtari et al. 2024)


class Estimate(NamedTuple):
    """The draws that passed the ``audit`` of a ``plan``. Any weights have this ``pareto_k``."""

    plan: Plan
    sampled: list[Sampled]
    audit: Audit
    converged: bool
    pareto_k: float


def estimate(tasks: Tasks, catalogue: Catalogue, samples_count: bool) -> Estimate:
    """Sample a catalogue's posterior. Reweighting is the last resort, and its Pareto k the test.

    This ends, since each revision uses something up: a widening, a place in the count, a
    retraining, a pair of blocks, the right to stop early, or a doubling of the margin.
    """
    plan, sampler = first_plan(tasks, catalogue, samples_count), Sampler(tasks)
    while True:
        sampled, pareto_k = sampler.sample(plan), 0.0
        if any(plan.needs_revision(own.assessment) for own in sampled):
            plan = revised_early(tasks, plan, sampled)
            continue
        audit = audited(tasks, plan, sampled)
        if plan.reweighted:
            sampled, pareto_k, revision = reweighted(tasks, sampler, plan, sampled)
        else:
            revision = mended(tasks, plan, sampled, audit.errors)
        if revision is None:
            converged = all(sampler.converged(own.assessment) for own in sampled)
            return Estimate(plan, sampled, audit, converged, pareto_k)
        plan = revision


def _draws(sampled: Sampled) -> Draws:
    labels, scores = sampled.assessment.labels, sampled.assessment.scores
    return Draws(sampled.ladders.block, sampled.draws, labels, scores)


def final_catalogue(tasks: Tasks, result: Estimate) -> Catalogue:
    """Return the loud sources, and then each faint one that most draws share."""
    plan, faint = result.plan, result.plan.faint
    task = Task(faint_detections, _draws(result.sampled[-1]), [own.source for own in faint])
    labelled = [
        Detection(own.source, 0.0) if own.known is None else faint[own.known]
        for own in tasks.one("faint sources", task)
    ]
    others = set(range(len(plan.catalogue.detections))) - set(plan.loud)
    catalogue = plan.catalogue.without(others).adding(labelled)
    if result.pareto_k > _WORST_PARETO_K:
        catalogue = catalogue.warning(findings.heavy_weights(result.pareto_k))
    return catalogue


def posterior_record(
    tasks: Tasks, result: Estimate, catalogue: Catalogue, order: np.ndarray
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the store's ``posterior``, and what it adds to each source of the `final_catalogue`.

    ``order`` lists those sources as the store will.
    """
    plan, sampled, errors = result.plan, result.sampled, result.audit.errors.total
    targets, assessments = tasks.observation.job.sample, [own.assessment for own in sampled]
    task = Task(tabulate, list(map(_draws, sampled)), catalogue.sources, order, plan.log_shares)
    tables = tasks.one("tables", task)
    count_error = max(own.count_error for own in assessments)
    posterior = tables.posterior | {
        "method": targets.method,
        "converged": result.converged,
        "ess": min(own.ess for own in assessments),
        "r_hat": max(own.r_hat for own in assessments),
        "source_count_error": np.hypot(count_error, result.audit.count_shift),
        "steps": sum(own.ladders.steps for own in sampled),
        **tempering([own.ladders for own in sampled]),
        "fast_likelihood": {
            "errors": errors,
            "rms": np.sqrt(np.mean(errors**2)),
            "worst": abs(errors).max(),
            "refinements": max(map(len, plan.training.values()), default=0),
            "reweighted": bool(plan.reweighted),
        },
    }
    if targets.method == "full":
        work = [
            Task(evidence, own.block, own.roqs, own.ladders[i].proposals[0], part, i)
            for own, draws, _ in sampled
            for i, part in enumerate(np.split(draws, targets.ladders))
        ]
        # Each block's evidence is a mean over its ladders; so is the exact likelihood's correction.
        factors = [*np.reshape(tasks.all("evidence", work), (-1, targets.ladders)), errors]
        mean, variance = np.sum([log_mean(factor) for factor in factors], axis=0)
        posterior["log_bayes_factor"] = tables.log_reference + mean
        posterior["log_bayes_factor_error"] = np.sqrt(variance)
    return posterior, tables.sources
