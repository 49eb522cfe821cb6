"""Give a block's draws stable labels, and judge whether they have converged."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcmbh.likelihood.model import Model, source_at
from hpcmbh.physics.angles import gathered
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.blocks import LOUD_SNR, Block, Roq, block_model
from hpcmbh.pipeline.edges import EARLIER, Edge, edges_of_draws
from hpcmbh.pipeline.errors import untrained
from hpcmbh.pipeline.observation import Observation
from hpcmbh.sampling.chain import Chain
from hpcmbh.sampling.evidence import group_counts
from hpcmbh.sampling.quadratic import log_likelihoods
from hpcmbh.sampling.target import GROUP, LOG_LIKELIHOOD, POWER, SIGMA, sources_of

UNLABELLED = -1
SAME_SOURCE_OVERLAP = 0.4
"""Draws of one source of SNR 5 overlap by more than this, and those of two seldom by half of it."""
COUNT_ERROR, WORST_COUNT_ERROR = 0.04, 0.15
"""The Monte Carlo error aimed for in the mean number of sources of a kind, and the most allowed.

Sources at the floor in SNR sit on any of many noise peaks, which no chain can visit evenly. So the
job's targets apply to the parameters, and the aim for the count relaxes as a run grows longer.
"""
_FAINTEST_SNR = 3.0  # fainter draws overlap nothing that could be called their source
_SURELY_LOUD = LOUD_SNR + 3  # a draw's SNR is within three of its best fit's
_LEAST_PROBABILITY, _TRIES = 0.5, 6
_POLLED = 150  # a poll of this many sources rules out most examples, at a fraction of the cost


class Assessment(NamedTuple):
    """The ``labels`` of ``sources_of(draws)``, and each label's ESS and R-hat as ``scores``.

    A member's label is its group, and faint sources that most draws share have higher ones. The
    last three object to the plan: ``loud`` sources that should be members, ``edges`` of the prior
    that cut a member off, and rows that are `untrained`.
    """

    labels: np.ndarray
    scores: dict[str, np.ndarray]
    ess: float
    r_hat: float
    count_error: float
    loud: list[Source]
    edges: list[Edge]
    untrained: dict[int, np.ndarray]


def stacked(ladders: Sequence[np.ndarray]) -> np.ndarray:
    """Join tables of states, whose unused slots may have been trimmed, one after another."""
    width = max(table.shape[1] for table in ladders)
    return np.vstack([np.pad(table, ((0, 0), (0, width - table.shape[1]))) for table in ladders])


def convergence(
    values: np.ndarray, ladders: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's bulk effective sample size and rank R-hat, across ``count`` ladders.

    ``ladders`` says whose each row is. A constant column has converged.
    """
    from arviz_stats.base.array import array_stats  # it takes most of a second to import

    length = np.bincount(ladders, minlength=count).min()
    if length < 8:
        return np.zeros(values.shape[1]), np.full(values.shape[1], np.inf)
    chains = np.array([values[ladders == ladder][:length] for ladder in range(count)])
    ess, r_hat = np.full(values.shape[1], float(len(values))), np.ones(values.shape[1])
    varying = np.ptp(chains, axis=(0, 1)) > 0
    if varying.any():
        with np.errstate(divide="ignore", invalid="ignore"):
            ess[varying] = array_stats.ess(chains[..., varying], chain_axis=0, draw_axis=1)
            r_hat[varying] = array_stats.rhat(chains[..., varying], chain_axis=0, draw_axis=1)
    return np.nan_to_num(ess), np.nan_to_num(r_hat, nan=1.0, posinf=np.inf)


def _count_error(counts: np.ndarray, ladders: np.ndarray, count: int) -> float:
    """Return the worst Monte Carlo error of a mean count, over its spread if that is above 1."""
    spreads, ess = counts.std(axis=0), convergence(counts, ladders, count)[0]
    means = [counts[ladders == ladder].mean(axis=0) for ladder in range(count)]
    variances = np.maximum(spreads**2 / np.maximum(ess, 1), np.var(means, axis=0, ddof=1) / count)
    return float(np.max(np.sqrt(variances) / np.maximum(spreads, 1), initial=0))


def _overlaps(model: Model, group: int, rows: np.ndarray, other: np.ndarray) -> np.ndarray:
    products = log_likelihoods(model, rows, group) - log_likelihoods(
        model, rows, group, other[None]
    )
    return np.asarray(products / np.sqrt(rows[:, POWER] * other[POWER]))


def _label_faint(
    model: Model,
    group: int,
    draws: np.ndarray,
    rows: np.ndarray,
    owners: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Label each signal that most draws share, picking it out by its overlap with one of them."""
    loud = (rows[:, GROUP] == group) & (
        rows[:, POWER] > (_FAINTEST_SNR * draws[owners, SIGMA]) ** 2
    )
    failures = 0
    while failures < _TRIES:
        left = np.flatnonzero(loud & (labels == UNLABELLED))
        if len(np.unique(owners[left])) < _LEAST_PROBABILITY * len(draws):
            return
        # The louder draws of a source are its more typical ones.
        by_power = left[np.argsort(-rows[left, POWER], kind="stable")]
        example = rows[by_power[int(len(draws) * (0.1 + 0.07 * failures))]]
        some = rows[left[:: len(left) // _POLLED + 1]]
        share = np.mean(_overlaps(model, group, some, example) > SAME_SOURCE_OVERLAP)
        if share * len(left) < _LEAST_PROBABILITY * len(draws) / 2:
            failures += 1
            continue
        overlaps = _overlaps(model, group, rows[left], example)
        close = left[np.argsort(-overlaps, kind="stable")][: np.sum(overlaps > SAME_SOURCE_OVERLAP)]
        close = close[np.unique(owners[close], return_index=True)[1]]
        if len(close) >= _LEAST_PROBABILITY * len(draws):
            labels[close] = max(labels.max() + 1, len(model.groups))
        else:
            failures += 1


def catalogued_only(
    observation: Observation,
    block: Block,
    roqs: Sequence[Roq],
    draws: np.ndarray,
    labels: np.ndarray,
) -> np.ndarray:
    """Return the draws without their unlabelled sources, and with the ln L of what is left."""
    chain, (owners, rows) = Chain(block_model(observation, block, roqs)), sources_of(draws)
    owners, rows = owners[labels != UNLABELLED], rows[labels != UNLABELLED]
    states, parts = (
        np.zeros_like(draws),
        np.split(rows, np.searchsorted(owners, range(1, len(draws)))),
    )
    for state, draw, own in zip(states, draws, parts, strict=True):
        state[:] = chain.place(own)[: len(state)]
        state[SIGMA] = draw[SIGMA]
    return states


def assess(
    observation: Observation, block: Block, roqs: Sequence[Roq], draws: np.ndarray
) -> Assessment:
    """Label and judge a table that holds equally many states from each ladder in turn."""
    job, count, (owners, rows) = observation.job, observation.job.sample.ladders, sources_of(draws)
    ladders, groups = np.arange(len(draws)) * count // len(draws), rows[:, GROUP].astype(int)
    labels, watched, loud, edges = np.where(groups < len(roqs), groups, UNLABELLED), {}, [], []
    for group, kind in enumerate(block.kinds):
        prior, own = observation.priors[kind], np.flatnonzero(groups == group)
        if group < len(roqs):
            edges += edges_of_draws(prior, rows[own], job.sources.of(kind).widen or ())
            continue
        _label_faint(block_model(observation, block, roqs), group, draws, rows, owners, labels)
        own = own[np.argsort(-rows[own, POWER], kind="stable")]
        own = own[np.unique(owners[own], return_index=True)[1]]  # each draw's loudest
        if block.jumps[kind].counts[0]:  # sources that must exist are watched even with no label
            watched[f"loudest-{kind}"] = own
        bright = own[rows[own, POWER] > (_SURELY_LOUD * draws[owners[own], SIGMA]) ** 2]
        if len(bright) > 0.5 * len(draws) / count:
            best = bright[np.argmax(draws[owners[bright], LOG_LIKELIHOOD])]
            loud.append(source_at(prior, rows[best]))
    watched |= {str(own): np.flatnonzero(labels == own) for own in np.unique(labels[labels >= 0])}
    scores = {"sigma": convergence(draws[:, [SIGMA]], ladders, count)}
    for name, own in watched.items():
        prior = observation.priors[block.kinds[groups[own[0]]]]
        waveform, named = prior.waveform, source_at(prior, rows[own]).parameters()
        named = gathered(named, None if waveform.harmonics else waveform.phase_factor)
        scores[name] = convergence(np.column_stack([*named.values()]), ladders[owners[own]], count)
    return Assessment(
        labels,
        {name: np.array(score) for name, score in scores.items()},
        float(min(ess.min() for ess, _ in scores.values())),
        float(max(r_hat.max() for _, r_hat in scores.values())),
        _count_error(group_counts(draws, len(block.kinds)), ladders, count),
        loud,
        [edge for edge in edges if edge != EARLIER],
        untrained(observation, block, roqs, draws),
    )
