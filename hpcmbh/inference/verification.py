"""Compare the fast likelihood with the exact one, on a run's own draws."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hpcmbh.inference.blocks import Block
from hpcmbh.inference.observation import Observation
from hpcmbh.likelihood.model import Member, Model, log_likelihoods, source_at
from hpcmbh.likelihood.nodes import Patch
from hpcmbh.physics.parameters import Source
from hpcmbh.sampling.target import COUNT, GROUP, LOG_LIKELIHOOD, SIGMA, sources_of

# Several draws share one evaluation of the references.
_BATCH_BYTES, _LEAST_BATCH = 1 << 24, 2
# Nodes are retrained if this share of the draws errs by this much in ln L.
_STRAY_SHARE, _STRAY_ERROR, _STRAYS_KEPT = 0.003, 0.4, 200


def _sources(observation: Observation, block: Block, state: np.ndarray) -> list[Source]:
    spaces = [observation.spaces[kind] for kind in block.kinds]
    return [source_at(spaces[int(row[GROUP])], row) for row in sources_of(state[None])[1]]


def likelihood_errors(
    observation: Observation, blocks: Sequence[Block], draws: Sequence[np.ndarray]
) -> dict[str, Any]:
    """Return exact minus fast ln L, by draw and block, for each block's table of draws.

    ``own`` is a block's error by itself. ``cross`` is that of sampling it apart from the others;
    each pair's term is in both blocks' entries.
    """
    grid, anchored = observation.grid, blocks[0].anchored
    residual, shared = observation.residual(anchored), observation.product(anchored)
    products = [block.product(observation) for block in blocks]
    own, cross = np.zeros((2, len(draws[0]), len(blocks)))
    # A block changes the model by its draw's sources, less the references that they stand for.
    references = [anchored[index] for block in blocks for index in block.members]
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
    return {"own": (own - fast) / sigma**2, "cross": cross}


def strays(
    observation: Observation, block: Block, nodes: Mapping[str, Any], draws: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the rows that have left what their nodes can represent, by anchored source.

    There the nodes can make a false peak, which holds too few draws for the exact check to meet.
    Both they and a sparse rule give a draw's distance from its reference. The rule is rough but
    holds anywhere, so where the two disagree, the exact likelihood is asked.
    """
    draws = draws[draws[:, COUNT] == len(block.members)]
    product, rows, found = block.product(observation), sources_of(draws)[1], {}
    for group, index in enumerate(block.members if len(draws) else ()):
        source, patch = block.anchored[index], Patch(**nodes["patches"][str(group)]["patch"])
        space, own = observation.spaces[source.waveform.kind], rows[rows[:, GROUP] == group]
        rough = log_likelihoods(Model([Member.mimic(product, space, source)]), own)
        no_data = Member.anchored(product, space, patch._replace(pull=0 * patch.pull))
        gaps = abs(rough - log_likelihoods(Model([no_data]), own))
        order = np.argsort(-gaps, kind="stable")
        suspect = order[int(_STRAY_SHARE * len(order))]
        if gaps[suspect] > _STRAY_ERROR:
            error = likelihood_errors(observation, [block], [draws[[suspect]]])["own"].item()
            if abs(error) > _STRAY_ERROR:
                beyond = order[gaps[order] > _STRAY_ERROR / 3]
                found[str(index)] = own[beyond[:: len(beyond) // _STRAYS_KEPT + 1]]
    return found


def resampled(log_weights: np.ndarray, ladders: int, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of equal-weight draws, in chain order, keeping each ladder's number."""
    chosen = []
    for own in np.split(np.arange(len(log_weights)), ladders):
        totals = np.cumsum(np.exp(log_weights[own] - log_weights[own].max()))
        places = (np.arange(len(own)) + rng.random()) / len(own) * totals[-1]
        chosen.append(own[np.searchsorted(totals, places)])
    return np.concatenate(chosen)
