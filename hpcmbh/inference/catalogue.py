"""Give a block's draws stable labels, and judge whether they have converged."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hpcmbh.inference.blocks import ANCHOR_SNR, Block, block_model
from hpcmbh.inference.observation import Observation
from hpcmbh.inference.verification import strays
from hpcmbh.likelihood.model import Model, quadratics, source_at
from hpcmbh.physics.angles import gathered
from hpcmbh.sampling.chain import Chain
from hpcmbh.sampling.evidence import group_counts
from hpcmbh.sampling.target import (
    AMPLITUDES,
    GROUP,
    LINEAR,
    LOG_LIKELIHOOD,
    POSITION,
    POWER,
    SIGMA,
    SQUARE,
    sources_of,
)

UNLABELLED = -1
SAME_SOURCE_OVERLAP = 0.4
COUNT_ERROR, WORST_COUNT_ERROR = 0.04, 0.15
"""The Monte Carlo error aimed for in the mean number of sources of a kind, and the most allowed.

Undetectable sources sit on any of thousands of noise peaks, which no chain can visit evenly. So the
job's targets apply to the parameters, and the aim for the count relaxes as a run grows longer.
"""
_FAINTEST_SNR = 3.0
_LEAST_PROBABILITY = 0.5
_TRIES = 6
# A poll of this many sources rules out most examples, at a fraction of the cost.
_POLLED = 150
_PEAK_WIDTH, _TRAPPED = 1e-3, 0.04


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
    positions = rows[:, POSITION:AMPLITUDES]
    lost = quadratics(model, group, positions) - quadratics(model, group, positions, other[None])
    products = np.einsum("ki,ki->k", lost[:, LINEAR:SQUARE], rows[:, AMPLITUDES:POWER])
    return np.asarray(products / np.sqrt(rows[:, POWER] * other[POWER]))


def _label_free(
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


def label(
    observation: Observation, block: Block, nodes: Mapping[str, Any], draws: np.ndarray
) -> np.ndarray:
    """Return a label for each of ``sources_of(draws)``.

    An anchored source's is its group. Free sources that most draws share have higher ones.
    """
    owners, rows = sources_of(draws)
    labels = np.where(rows[:, GROUP] < len(block.members), rows[:, GROUP], UNLABELLED).astype(int)
    for group in range(len(block.members), len(block.kinds)):
        _label_free(block_model(observation, block, nodes), group, draws, rows, owners, labels)
    return labels


def catalogued_only(
    observation: Observation,
    block: Block,
    nodes: Mapping[str, Any],
    draws: np.ndarray,
    labels: np.ndarray,
) -> dict[str, Any]:
    """Return the ``draws`` without their unlabelled sources, and with the ln L of what is left."""
    chain, (owners, rows) = Chain(block_model(observation, block, nodes)), sources_of(draws)
    owners, rows = owners[labels != UNLABELLED], rows[labels != UNLABELLED]
    states, parts = (
        np.zeros_like(draws),
        np.split(rows, np.searchsorted(owners, range(1, len(draws)))),
    )
    for state, draw, own in zip(states, draws, parts, strict=True):
        state[:] = chain.place(own)[: len(state)]
        state[SIGMA] = draw[SIGMA]
    return {"draws": states}


def _loudest(rows: np.ndarray, owners: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return the index of each draw's loudest source, ``among`` some, if it has any."""
    own = np.flatnonzero(among)
    own = own[np.argsort(-rows[own, POWER], kind="stable")]
    return own[np.unique(owners[own], return_index=True)[1]]


def _trap(
    model: Model, rows: np.ndarray, owners: np.ndarray, length: int, ladders: np.ndarray
) -> np.ndarray | None:
    """Return the best of the longest stay on one peak, if that is a fair part of a ladder's run.

    ``rows`` are the loudest unlabelled source of one group in some draws, and ``owners`` those.
    """
    if not len(rows):
        return None
    group = model.groups[int(rows[0, GROUP])]
    # On a peak, some coordinate other than the sky's hardly changes.
    steps = (
        abs(np.diff(rows[:, POSITION : POSITION + group.dimension - 2], axis=0)) / group.widths[:-2]
    )
    leaves = (
        (steps.min(axis=1) > _PEAK_WIDTH) | (np.diff(owners) > 2) | (np.diff(ladders[owners]) > 0)
    )
    stay = max(np.split(np.arange(len(rows)), np.flatnonzero(leaves) + 1), key=len)
    return rows[stay[np.argmax(rows[stay, POWER])]] if len(stay) > _TRAPPED * length else None


def assess(
    observation: Observation, block: Block, nodes: Mapping[str, Any], draws: np.ndarray
) -> dict[str, Any]:
    """Return the ``labels``, each one's ``scores``, the worst ``ess`` and ``r_hat``, and more.

    ``draws`` holds equally many states from each ladder in turn. ``loud`` are free sources that
    should be anchored, ``traps`` are faint peaks that a ladder has been stuck on, and `strays`
    call for more nodes.
    """
    count = observation.job.sample.ladders
    ladders, (owners, rows) = np.arange(len(draws)) * count // len(draws), sources_of(draws)
    labels, counts = label(observation, block, nodes, draws), group_counts(draws, len(block.kinds))
    scores = {"sigma": convergence(draws[:, [SIGMA]], ladders, count)}
    watched = {str(own): np.flatnonzero(labels == own) for own in np.unique(labels[labels >= 0])}
    loud, traps = {}, {}
    for group, kind in list(enumerate(block.kinds))[len(block.members) :]:
        own = _loudest(rows, owners, rows[:, GROUP] == group)
        if block.free[kind][0]:  # sources that must exist are watched even if they have no label
            watched[f"loudest-{kind}"] = own
        bright = own[rows[own, POWER] > (1.1 * ANCHOR_SNR * draws[owners[own], SIGMA]) ** 2]
        if len(bright) > 0.5 * len(draws) / count:
            best = bright[np.argmax(draws[owners[bright], LOG_LIKELIHOOD])]
            loud[kind] = source_at(observation.spaces[kind], rows[best]).record()
        own = _loudest(rows, owners, (rows[:, GROUP] == group) & (labels == UNLABELLED))
        own = own[rows[own, POWER] > _FAINTEST_SNR**2]
        model, length = block_model(observation, block, nodes), len(draws) // count
        if (row := _trap(model, rows[own], owners[own], length, ladders)) is not None:
            traps[kind] = source_at(observation.spaces[kind], row).record()
    for name, own in watched.items():
        space = observation.spaces[block.kinds[int(rows[own[0], GROUP])]]
        named = gathered(source_at(space, rows[own]).parameters(), space.waveform.phase_factor)
        scores[name] = convergence(np.column_stack([*named.values()]), ladders[owners[own]], count)
    return {
        "labels": labels,
        "count_error": _count_error(counts, ladders, count),
        "loud": loud,
        "traps": traps,
        "strays": strays(observation, block, nodes, draws),
        "scores": {name: np.array(score) for name, score in scores.items()},
        "ess": min(ess.min() for ess, _ in scores.values()),
        "r_hat": max(r_hat.max() for _, r_hat in scores.values()),
    }
