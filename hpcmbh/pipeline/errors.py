"""Compare the fast likelihood with the exact one, on a run's own draws."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcmbh.likelihood.grid import PIECE
from hpcmbh.likelihood.model import Member, Model, source_at
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.blocks import Block, Roq
from hpcmbh.pipeline.fitting import clusters
from hpcmbh.pipeline.observation import Observation
from hpcmbh.pipeline.tasks import Task, Tasks
from hpcmbh.sampling.quadratic import log_likelihoods
from hpcmbh.sampling.target import COUNT, GROUP, LOG_LIKELIHOOD, SIGMA, sources_of

UNCOUPLED = 0.005
"""Sources that overlap less have terms in ln L that scatter by under a fifth of the tolerance."""
# Several draws share one evaluation of the references, and a task has about so many samples.
_BATCH_BYTES, _LEAST_BATCH, _TASK_SIZE = 1 << 26, 2, 1.2e8
# A basis is retrained if this share of the draws errs by this much in ln L. That moves a tail
# beyond three standard deviations by half of its weight.
_UNTRAINED_SHARE, _UNTRAINED_ERROR, _UNTRAINED_KEPT = 0.003, 0.4, 200


class Errors(NamedTuple):
    """The exact ln L less the fast one, by draw and block.

    ``own`` is a block's error by itself. ``cross`` is that of sampling it apart from the others,
    and has each pair's term in both blocks' entries.
    """

    own: np.ndarray
    cross: np.ndarray

    @property
    def total(self) -> np.ndarray:
        """Each draw's whole error, which is ln of its importance weight."""
        return np.asarray((self.own + self.cross / 2).sum(axis=1))


def _sources(observation: Observation, block: Block, state: np.ndarray) -> list[Source]:
    priors = [observation.priors[kind] for kind in block.kinds]
    return [source_at(priors[int(row[GROUP])], row) for row in sources_of(state[None])[1]]


def likelihood_errors(
    observation: Observation, blocks: Sequence[Block], draws: Sequence[np.ndarray]
) -> Errors:
    """Return the errors of each block's table of draws."""
    grid, loud = observation.grid, blocks[0].loud
    residual, shared = observation.residual(loud), observation.product(blocks[0].noise)
    products = [block.product(observation) for block in blocks]
    own, cross = np.zeros((2, len(draws[0]), len(blocks)))
    # A block changes the model by its draw's sources, less the references that they stand for.
    references = [[loud[index] for index in block.members] for block in blocks]
    whole = any(waveform.axis == "time" for waveform in observation.waveforms.values())
    held = (residual if whole else residual[:, :PIECE]).nbytes * max(sum(map(len, references)), 1)
    together = max(_BATCH_BYTES // held, _LEAST_BATCH)
    for rows in np.array_split(np.arange(len(own)), -(-len(own) // together)):
        places = list(itertools.product(rows, range(len(blocks))))
        sets = references + [_sources(observation, blocks[i], draws[i][row]) for row, i in places]
        edges = np.cumsum([len(sources) for sources in sets])[:-1]
        for band, spectra in grid.pieces(list(itertools.chain(*sets))):
            data = np.ascontiguousarray(residual[:, band])
            sums = [s[0] if len(s) == 1 else s.sum(axis=0) for s in np.split(spectra, edges)]
            for row, drawn in zip(
                rows, itertools.batched(sums[len(blocks) :], len(blocks), strict=True), strict=True
            ):
                changes = [np.subtract(a, b, out=a) for a, b in zip(drawn, sums, strict=False)]
                total = sum(changes[1:], changes[0])
                for i, (product, change) in enumerate(zip(products, changes, strict=True)):
                    own[row, i] += product(data, change, band) - product(change, change, band) / 2
                    if len(blocks) > 1:
                        cross[row, i] += shared(change, change, band) - shared(total, change, band)
    fast, sigma = (
        np.transpose([d[:, column] for d in draws]) for column in (LOG_LIKELIHOOD, SIGMA)
    )
    return Errors((own - fast) / sigma**2, cross)


def exact_errors(
    tasks: Tasks, blocks: Sequence[Block], draws: Sequence[np.ndarray], overlaps: np.ndarray
) -> Errors:
    """Return `likelihood_errors`, given the loud sources' ``overlaps``.

    Each set of blocks that can affect each other has its own tasks, which a later audit reuses.
    """
    members = np.array([np.isin(range(len(overlaps)), block.members) for block in blocks])
    linked = members @ (overlaps > UNCOUPLED) @ members.T
    # A faint source may lie anywhere.
    linked[[own[:, COUNT].max() > len(b.members) for b, own in zip(blocks, draws, strict=True)]] = 1
    work, places = [], []
    for columns in (sets := clusters(linked)):
        size = tasks.observation.stream.size * sum(draws[i][:, COUNT].sum() for i in columns)
        count = min(max(int(size / _TASK_SIZE), 2 // len(sets), 1), len(draws[0]))
        for rows in np.array_split(np.arange(len(draws[0])), count):
            tables = [draws[i][rows] for i in columns]
            work.append(Task(likelihood_errors, [blocks[i] for i in columns], tables))
            places.append(np.ix_(rows, columns))
    errors = Errors(*np.zeros((2, len(draws[0]), len(blocks))))
    for place, part in zip(places, tasks.all("exact likelihoods", work), strict=True):
        errors.own[place], errors.cross[place] = part
    return errors


def untrained(
    observation: Observation, block: Block, roqs: Sequence[Roq], draws: np.ndarray
) -> dict[int, np.ndarray]:
    """Return each member's rows that have left what its basis can represent, if it has any.

    There a basis can make a false peak, which holds too few draws for evenly spaced ones to meet.
    Both it and a coarse quadrature give a draw's distance from its reference. The quadrature is
    rough but holds anywhere, so where the two disagree, the exact likelihood is asked.
    """
    draws = draws[draws[:, COUNT] == len(block.members)]
    product, rows, found = block.product(observation), sources_of(draws)[1], {}
    for group, index in enumerate(block.members if len(draws) else ()):
        source, weights = block.loud[index], roqs[group].weights
        prior, own = observation.priors[source.waveform.kind], rows[rows[:, GROUP] == group]
        rough = log_likelihoods(Model([Member.zero_noise(product, prior, source)]), own)
        no_data = Member.reduced_order(product, prior, weights._replace(pull=0 * weights.pull))
        gaps = abs(rough - log_likelihoods(Model([no_data]), own))
        order = np.argsort(-gaps, kind="stable")
        suspect = order[int(_UNTRAINED_SHARE * len(order))]
        if gaps[suspect] > _UNTRAINED_ERROR:
            error = likelihood_errors(observation, [block], [draws[[suspect]]]).own.item()
            if abs(error) > _UNTRAINED_ERROR:
                beyond = order[gaps[order] > _UNTRAINED_ERROR / 3]
                found[index] = own[beyond[:: len(beyond) // _UNTRAINED_KEPT + 1]]
    return found


def pareto_k(log_weights: np.ndarray) -> float:
    """Return the shape of the generalised Pareto law that the largest weights follow.

    The tail's length is that of Vehtari et al. (2024). One of under five weights has no shape.
    """
    from scipy.stats import genpareto  # slow to import

    weights = np.sort(np.exp(log_weights - log_weights.max()))
    edge = weights[-int(min(len(weights) / 5, 3 * np.sqrt(len(weights)))) - 1]
    tail = weights[weights > edge] - edge
    return float(genpareto.fit(tail / np.median(tail), floc=0)[0]) if len(tail) >= 5 else 0.0


def resampled(log_weights: np.ndarray, ladders: int, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of equal-weight draws, in chain order, keeping each ladder's number."""
    chosen = []
    for own in np.split(np.arange(len(log_weights)), ladders):
        totals = np.cumsum(np.exp(log_weights[own] - log_weights[own].max()))
        places = (np.arange(len(own)) + rng.random()) / len(own) * totals[-1]
        chosen.append(own[np.searchsorted(totals, places)])
    return np.concatenate(chosen)
