"""Compare the fast likelihood with the exact one, on a run's own draws."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcmbh.likelihood.model import Member, Model, log_likelihoods, source_at
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.blocks import Block, Roq
from hpcmbh.pipeline.observation import Observation
from hpcmbh.pipeline.tasks import Task, Tasks
from hpcmbh.sampling.target import COUNT, GROUP, LOG_LIKELIHOOD, SIGMA, sources_of

# Several draws share one evaluation of the references, and a task has about so many samples.
_BATCH_BYTES, _LEAST_BATCH, _TASK_SIZE = 1 << 24, 2, 3e7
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
    references = [loud[index] for block in blocks for index in block.members]
    owners = [i for i, block in enumerate(blocks) for _ in block.members]
    together = max(_BATCH_BYTES // (residual.nbytes * max(len(references), 1)), _LEAST_BATCH)
    for rows in np.array_split(np.arange(len(own)), -(-len(own) // together)):
        sources, places = list(references), list[tuple[int, int]]()
        for row, (i, block) in itertools.product(rows, enumerate(blocks)):
            drawn = _sources(observation, block, draws[i][row])
            sources, places = sources + drawn, places + [(row - rows[0], i)] * len(drawn)
        for band, spectra in grid.pieces(sources):
            changes = np.zeros((len(rows), len(blocks), *spectra.shape[1:]), complex)
            for i, spectrum in zip(owners, spectra, strict=False):
                changes[:, i] -= spectrum
            for place, spectrum in zip(places, spectra[len(owners) :], strict=True):
                changes[place] += spectrum
            data = np.ascontiguousarray(residual[:, band])
            for row, parts, total in zip(rows, changes, changes.sum(axis=1), strict=True):
                for i, (product, change) in enumerate(zip(products, parts, strict=True)):
                    own[row, i] += product(data - change / 2, change, band)
                    cross[row, i] += shared(change - total, change, band)
    fast, sigma = (
        np.transpose([d[:, column] for d in draws]) for column in (LOG_LIKELIHOOD, SIGMA)
    )
    return Errors((own - fast) / sigma**2, cross)


def exact_errors(tasks: Tasks, blocks: Sequence[Block], draws: Sequence[np.ndarray]) -> Errors:
    """Return `likelihood_errors`, shared among the workers."""
    size = tasks.observation.stream.size * sum(own[:, COUNT].sum() for own in draws)
    parts = np.array_split(np.arange(len(draws[0])), min(int(size / _TASK_SIZE) + 2, len(draws[0])))
    work = [Task(likelihood_errors, blocks, [own[part] for own in draws]) for part in parts]
    return Errors(*map(np.vstack, zip(*tasks.all("exact likelihoods", work), strict=True)))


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
