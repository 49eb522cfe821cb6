"""Compare the fast likelihood with the exact one, on a run's own draws."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcmbh.inference.blocks import Block
from hpcmbh.inference.observation import Observation
from hpcmbh.likelihood.model import source_at
from hpcmbh.physics.parameters import Source
from hpcmbh.sampling.target import GROUP, LOG_LIKELIHOOD, SIGMA, sources_of

# Several draws share one evaluation of the references.
_BATCH_BYTES, _LEAST_BATCH = 1 << 24, 2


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


def resampled(log_weights: np.ndarray, ladders: int, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of equal-weight draws, in chain order, keeping each ladder's number."""
    chosen = []
    for own in np.split(np.arange(len(log_weights)), ladders):
        totals = np.cumsum(np.exp(log_weights[own] - log_weights[own].max()))
        places = (np.arange(len(own)) + rng.random()) / len(own) * totals[-1]
        chosen.append(own[np.searchsorted(totals, places)])
    return np.concatenate(chosen)
