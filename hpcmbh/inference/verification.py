"""Compare the fast likelihood with the exact one, on a run's own draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcmbh.inference.blocks import Block
from hpcmbh.inference.observation import Observation
from hpcmbh.likelihood.model import source_at
from hpcmbh.sampling.target import GROUP, LOG_LIKELIHOOD, SIGMA, sources_of


def _change(observation: Observation, block: Block, state: np.ndarray) -> np.ndarray:
    """Return the spectrum of a state's sources, less the references that they stand for."""
    change = np.zeros_like(observation.data)
    for row in sources_of(state[None])[1]:
        space = observation.spaces[block.kinds[int(row[GROUP])]]
        change += observation.grid.spectrum(source_at(space, row))
    for index in block.members:
        change -= observation.spectrum(block.anchored[index])
    return change


def likelihood_errors(
    observation: Observation, blocks: Sequence[Block], draws: Sequence[np.ndarray]
) -> dict[str, Any]:
    """Return exact minus fast ln L, by draw and block, for each block's table of draws.

    ``own`` is a block's error by itself. ``cross`` is that of sampling it apart from the others;
    each pair's term is in both blocks' entries.
    """
    residual = observation.residual(blocks[0].anchored)
    shared = observation.product(blocks[0].anchored)
    products = [block.product(observation) for block in blocks]
    own, cross = np.zeros((2, len(draws[0]), len(blocks)))
    for row, states in enumerate(zip(*draws, strict=True)):
        changes = [_change(observation, *pair) for pair in zip(blocks, states, strict=True)]
        total = sum(changes) * shared.weights if len(blocks) > 1 else None
        for i, (product, state, change) in enumerate(zip(products, states, changes, strict=True)):
            error = product.log_likelihood(residual, change) - state[LOG_LIKELIHOOD]
            own[row, i] = error / state[SIGMA] ** 2
            if total is not None:
                cross[row, i] = shared(change, change) - np.vdot(total, change).real
    return {"own": own, "cross": cross}


def resampled(log_weights: np.ndarray, ladders: int, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of equal-weight draws, in chain order, keeping each ladder's number."""
    chosen = []
    for own in np.split(np.arange(len(log_weights)), ladders):
        totals = np.cumsum(np.exp(log_weights[own] - log_weights[own].max()))
        places = (np.arange(len(own)) + rng.random()) / len(own) * totals[-1]
        chosen.append(own[np.searchsorted(totals, places)])
    return np.concatenate(chosen)
