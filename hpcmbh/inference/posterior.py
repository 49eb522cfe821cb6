"""Join the blocks' draws into the tables and summaries that the store holds."""

from collections.abc import Mapping, Sequence
from math import lgamma, log
from typing import Any, NamedTuple

import numpy as np

from hpcmbh.inference.blocks import Block
from hpcmbh.inference.catalogue import SAME_SOURCE_OVERLAP, UNLABELLED
from hpcmbh.inference.observation import Observation
from hpcmbh.job.schema import KINDS
from hpcmbh.likelihood.model import source_at
from hpcmbh.likelihood.space import Space
from hpcmbh.physics.angles import beside
from hpcmbh.physics.parameters import Source
from hpcmbh.sampling.target import GROUP, LOG_LIKELIHOOD, SIGMA, Noise, sources_of
from hpcmbh.search.polish import polish
from hpcmbh.seeds import generator


class Sampled(NamedTuple):
    """A block's final draws, with the ``labels`` and ``scores`` that `assess` gave them."""

    block: Block
    draws: np.ndarray
    labels: np.ndarray
    scores: Mapping[str, np.ndarray]

    @property
    def free_labels(self) -> list[int]:
        """The labels of its free sources."""
        return np.unique(self.labels[self.labels >= len(self.block.kinds)]).tolist()


def free_detections(
    observation: Observation, sampled: Sampled, faint: Sequence[Source]
) -> dict[str, Any]:
    """Fit each labelled free source, and say which of the search's ``faint`` ones it is, or -1."""
    block, (owners, rows) = sampled.block, sources_of(sampled.draws)
    results: dict[str, Any] = {}
    for label in sampled.free_labels:
        own = np.flatnonzero(sampled.labels == label)
        row = rows[own[np.argmax(sampled.draws[owners[own], LOG_LIKELIHOOD])]]
        space, product = (
            observation.spaces[block.kinds[int(row[GROUP])]],
            block.product(observation),
        )
        source, residual = source_at(space, row), observation.residual(block.anchored)
        spectrum = observation.grid.spectrum(source)
        overlaps = [product.overlap(spectrum, observation.spectrum(other)) for other in faint]
        same = int(np.argmax(overlaps)) if max(overlaps, default=0) > SAME_SOURCE_OVERLAP else -1
        rng = generator(observation.job.seed, f"polish/free/{label}")
        source = faint[same] if same >= 0 else polish(product, space, residual, source, rng, False)
        results[str(label)] = source.record() | {"detection": same}
    return results


def _interval(values: np.ndarray, ess: float, r_hat: float) -> dict[str, float]:
    low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
    return {"median": median, "low": low, "high": high, "ess": ess, "r_hat": r_hat}


def _sky_modes(space: Space, source: Source, rows: np.ndarray) -> np.ndarray:
    """Return the weight of each of `Space.sky_modes`, counted from the best fit's."""
    modes = space.sky_mode_of(source_at(space, rows).shape, source.shape)
    return np.bincount(modes, minlength=8) / len(rows)


def reference_likelihood(observation: Observation, blocks: Sequence[Block]) -> tuple[float, float]:
    """Return the anchored best fits' ln L: with sigma at 1, and as the evidence has it."""
    anchored, free = blocks[0].anchored, blocks[-1].free
    product, residual = observation.product(anchored), observation.residual(anchored)
    power = product(observation.data, observation.data)
    # (d|h) - (h|h) / 2 is the sum of (d + r|h_i) / 2. Each term has its own block's noise, as the
    # changes from it that the block samples do.
    middle = (observation.data + residual) / 2
    gain = weight = sum(
        block.product(observation)(middle, observation.spectrum(anchored[index]))
        for block in blocks
        for index in block.members
    )
    if observation.samples_level:
        weight = float(Noise(product.noise_power, power).marginal(np.array(gain)))
    for kind in observation.waveforms:
        low, high = observation.job.sources.of(kind).count
        held = sum(source.waveform.kind == kind for source in anchored)
        if kind not in free:  # otherwise the free group's own prior on its count has this term
            weight += lgamma(held + 1)
        weight += log(np.ptp(free.get(kind, (0, 0))) + 1) - log(high - low + 1)
    return gain, weight


def _sigma_unit(observation: Observation) -> float:
    return observation.job.noise.sigma if observation.job.noise.curve == "white" else 1.0


def empty_posterior(observation: Observation) -> dict[str, Any]:
    """Return the posterior of a model with no sources, whose draws are exact and independent."""
    sample = observation.job.sample
    each = -(-sample.effective_samples // sample.ladders)
    chain, draw = np.divmod(np.arange(each * sample.ladders), each)
    sigma = np.full(len(draw), observation.level([]) * _sigma_unit(observation))
    posterior: dict[str, Any] = {
        "method": sample.method,
        "converged": True,
        "ess": float(len(draw)),
        "r_hat": 1.0,
    }
    if observation.samples_level:
        samples = observation.product([]).noise_power
        sigma *= np.sqrt(
            samples / generator(observation.job.seed, "sigma").chisquare(samples, len(draw))
        )
        posterior["sigma"] = _interval(sigma, len(draw), 1.0)
    return posterior | {
        "source_count": {kind: np.ones(1) for kind in KINDS},
        "draws": {"chain": chain, "draw": draw, "log_likelihood": 0 * sigma, "sigma": sigma},
        "rows": {},
    }


def tabulate(
    observation: Observation,
    blocks: Sequence[Sampled],
    sources: Sequence[Source],
    order: np.ndarray,
) -> dict[str, Any]:
    """Return the ``posterior``'s tables, each source's summary, and ``log_reference``.

    ``sources`` are the anchored and then the labelled free ones, and ``order`` ranks them. The
    last is what the blocks' evidences are relative to.
    """
    job, anchored, count = observation.job, blocks[0].block.anchored, len(blocks[0].draws)
    rng, each = generator(job.seed, "angles"), count // job.sample.ladders
    ranks, summaries = np.append(np.argsort(order), UNLABELLED), {}
    parts: dict[str, list[dict[str, np.ndarray]]] = {kind: [] for kind in observation.waveforms}
    for sampled in blocks:
        block, (owners, rows) = sampled.block, sources_of(sampled.draws)
        indices = dict(enumerate(block.members))
        indices |= {label: len(anchored) + i for i, label in enumerate(sampled.free_labels)}
        groups = rows[:, GROUP].astype(int)
        for group, label in np.unique(np.column_stack([groups, sampled.labels]), axis=0):
            own, kind = (groups == group) & (sampled.labels == label), block.kinds[group]
            space, index = observation.spaces[kind], indices.get(label, UNLABELLED)
            values = source_at(space, rows[own]).parameters(rng)
            parts[kind].append(
                {"owner": owners[own], "source": np.full(own.sum(), ranks[index])} | values
            )
            if label != UNLABELLED:
                scores = zip(values.items(), *sampled.scores[str(label)], strict=True)
                summaries[index] = {
                    "probability": own.sum() / count,
                    "posterior": {
                        name: _interval(beside(name, v, v), ess, r_hat)
                        for (name, v), ess, r_hat in scores
                    },
                    "sky_modes": _sky_modes(space, sources[index], rows[own]),
                }

    tables = {}
    counts: dict[str, np.ndarray] = {kind: np.ones(1) for kind in KINDS}
    for kind, own_parts in parts.items():
        owners = np.concatenate([np.zeros(0, int), *(part["owner"] for part in own_parts)])
        most = job.sources.of(kind).count[1]
        counts[kind] = np.bincount(np.bincount(owners, minlength=count), minlength=most + 1) / count
        if own_parts:
            table = {name: np.concatenate([p[name] for p in own_parts]) for name in own_parts[0]}
            by_draw = np.lexsort((table["source"], table.pop("owner")))
            table = {"chain": owners // each, "draw": owners % each} | table
            tables[kind] = {name: column[by_draw] for name, column in table.items()}

    gain, log_reference = reference_likelihood(observation, [sampled.block for sampled in blocks])
    sigma = blocks[-1].draws[:, SIGMA]
    gains = gain + sum(sampled.draws[:, LOG_LIKELIHOOD] for sampled in blocks)
    chain, draw = np.divmod(np.arange(count), each)
    draws = {"chain": chain, "draw": draw, "log_likelihood": gains / sigma**2}
    posterior: dict[str, Any] = {"source_count": counts, "draws": draws, "rows": tables}
    draws["sigma"] = sigma * observation.level(anchored) * _sigma_unit(observation)
    if observation.samples_level:
        posterior["sigma"] = _interval(draws["sigma"], *blocks[-1].scores["sigma"][:, 0])
    return {
        "posterior": posterior,
        "sources": {str(index): summaries[index] for index in range(len(sources))},
        "log_reference": log_reference,
    }
