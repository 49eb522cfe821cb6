"""Random streams named by what they serve, so that no result depends on where it was computed."""

import numpy as np


def generator(seed: int, name: str) -> np.random.Generator:
    """Return the stream called ``name``, such as ``"search/pass-0/chain-3"``, of a job's seed."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(name.encode())))
