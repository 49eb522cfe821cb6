"""Join the blocks' draws into the tables and summaries that the store holds."""

from collections.abc import Mapping, Sequence
from math import lgamma, log
from typing import Any, NamedTuple

import numpy as np

from hpcmbh.job.schema import KINDS
from hpcmbh.likelihood.model import source_at
from hpcmbh.noise.model import Noise
from hpcmbh.physics.angles import beside
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.assessment import SAME_SOURCE_OVERLAP, UNLABELLED
from hpcmbh.pipeline.blocks import Block
from hpcmbh.pipeline.fitting import overlaps
from hpcmbh.pipeline.observation import Observation
from hpcmbh.priors.prior import Prior
from hpcmbh.sampling.target import GROUP, LOG_LIKELIHOOD, POWER, SIGMA, UnknownLevel, sources_of
from hpcmbh.search.polish import polish
from hpcmbh.seeds import generator


class Draws(NamedTuple):
    """A block's final draws, with the ``labels`` and ``scores`` that `assess` gave them."""

    block: Block
    draws: np.ndarray
    labels: np.ndarray
    scores: Mapping[str, np.ndarray]

    @property
    def faint_labels(self) -> list[int]:
        """The labels of its faint sources."""
        return np.unique(self.labels[self.labels >= len(self.block.kinds)]).tolist()


class Labelled(NamedTuple):
    """A faint source's best fit, and which of the search's it is, if that was ``known``."""

    source: Source
    known: int | None = None


class Tables(NamedTuple):
    """The store's ``posterior`` tables, each source's summary, and what the evidence is over."""

    posterior: dict[str, Any]
    sources: list[dict[str, Any]]
    log_reference: float


def faint_detections(
    observation: Observation, sampled: Draws, faint: Sequence[Source]
) -> list[Labelled]:
    """Match each labelled faint source with one that the search found, or else polish it."""
    block, (owners, rows), results = sampled.block, sources_of(sampled.draws), []
    for label in sampled.faint_labels:
        own = np.flatnonzero(sampled.labels == label)
        row = rows[own[np.argmax(sampled.draws[owners[own], LOG_LIKELIHOOD])]]
        source = source_at(prior := observation.priors[block.kinds[int(row[GROUP])]], row)
        alike = overlaps(observation, [*faint, source], block.noise, len(faint))[:-1, 0]
        if alike.max(initial=0) > SAME_SOURCE_OVERLAP:
            results.append(Labelled(source, int(alike.argmax())))
            continue
        rng = generator(observation.job.seed, f"polish/faint/{label}")
        product, residual = block.product(observation), observation.residual(block.loud)
        results.append(Labelled(polish(product, prior, residual, source, rng, False)))
    return results


def _interval(values: np.ndarray, ess: float, r_hat: float) -> dict[str, float]:
    low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
    return {"median": median, "low": low, "high": high, "ess": ess, "r_hat": r_hat}


def _sky_modes(prior: Prior, source: Source, rows: np.ndarray) -> np.ndarray:
    """Return the weight of each of `Prior.sky_modes`, counted from the best fit's."""
    modes = prior.sky_mode_of(source_at(prior, rows).shape, source.shape)
    return np.bincount(modes, minlength=8) / len(rows)


def reference_likelihood(
    observation: Observation, blocks: Sequence[Block], log_shares: Mapping[str, float]
) -> tuple[float, float]:
    """Return the loud best fits' ln L: with sigma at 1, and as the evidence has it."""
    loud, jumps = blocks[0].loud, blocks[-1].jumps
    product, residual = observation.product(blocks[0].noise), observation.residual(loud)
    power = product(observation.data, observation.data)
    # (d|h) - (h|h) / 2 is the sum of (d + r|h_i) / 2. Each term has its own block's noise, as the
    # changes from it that the block samples do.
    middle = (observation.data + residual) / 2
    gain = weight = sum(
        block.product(observation)(middle, observation.spectrum(loud[index]))
        for block in blocks
        for index in block.members
    )
    if observation.samples_level:
        weight = float(UnknownLevel(product.noise_power, power).marginal(np.array(gain)))
    for kind, log_share in log_shares.items():
        low, high = observation.job.sources.of(kind).count
        held = sum(source.waveform.kind == kind for source in loud)
        if kind not in jumps:  # otherwise that group's own prior on its count has this term
            weight += lgamma(held + 1)
        choices = np.ptp(jumps[kind].counts) + 1 if kind in jumps else 1
        weight += log(choices / (high - low + 1)) - held * log_share
    return gain, weight


def _sigma_unit(observation: Observation) -> float:
    return observation.job.noise.sigma if observation.job.noise.curve == "white" else 1.0


def empty_posterior(observation: Observation, noise: Noise) -> dict[str, Any]:
    """Return the posterior of a model with no sources, whose draws are exact and independent."""
    sample = observation.job.sample
    each = -(-sample.effective_samples // sample.ladders)
    chain, draw = np.divmod(np.arange(each * sample.ladders), each)
    sigma = np.full(len(draw), noise.level * _sigma_unit(observation))
    posterior: dict[str, Any] = {
        "method": sample.method,
        "converged": True,
        "ess": float(len(draw)),
        "r_hat": 1.0,
    }
    if observation.samples_level:
        samples = observation.product(noise).noise_power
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
    blocks: Sequence[Draws],
    sources: Sequence[Source],
    order: np.ndarray,
    log_shares: Mapping[str, float],
) -> Tables:
    """Join the blocks. ``sources`` are the loud and then the faint ones, which ``order`` ranks."""
    job, loud, count = observation.job, blocks[0].block.loud, len(blocks[0].draws)
    rng, each = generator(job.seed, "angles"), count // job.sample.ladders
    ranks, summaries = np.append(np.argsort(order), UNLABELLED), {}
    parts: dict[str, list[dict[str, np.ndarray]]] = {kind: [] for kind in observation.waveforms}
    counted = {kind: np.zeros(count, int) for kind in parts}
    for sampled in blocks:
        block, (owners, rows) = sampled.block, sources_of(sampled.draws)
        indices = dict(enumerate(block.members))
        indices |= {label: len(loud) + i for i, label in enumerate(sampled.faint_labels)}
        groups = rows[:, GROUP].astype(int)
        floors = np.array([job.sources.of(kind).min_snr for kind in block.kinds])
        above = rows[:, POWER] >= floors[groups] ** 2
        for group, label in np.unique(np.column_stack([groups, sampled.labels]), axis=0):
            own, kind = (groups == group) & (sampled.labels == label), block.kinds[group]
            prior, index = observation.priors[kind], indices.get(label, UNLABELLED)
            values = source_at(prior, rows[own]).parameters(rng)
            counted[kind] += np.bincount(owners[own & above], minlength=count)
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
                    "sky_modes": _sky_modes(prior, sources[index], rows[own]),
                }

    tables = {}
    counts: dict[str, np.ndarray] = {kind: np.ones(1) for kind in KINDS}
    for kind, own_parts in parts.items():
        owners = np.concatenate([np.zeros(0, int), *(part["owner"] for part in own_parts)])
        most = job.sources.of(kind).count[1]
        counts[kind] = np.bincount(counted[kind], minlength=most + 1) / count
        if own_parts:
            table = {name: np.concatenate([p[name] for p in own_parts]) for name in own_parts[0]}
            by_draw = np.lexsort((table["source"], table.pop("owner")))
            table = {"chain": owners // each, "draw": owners % each} | table
            tables[kind] = {name: column[by_draw] for name, column in table.items()}

    gain, log_reference = reference_likelihood(
        observation, [sampled.block for sampled in blocks], log_shares
    )
    sigma = blocks[-1].draws[:, SIGMA]
    gains = gain + sum(sampled.draws[:, LOG_LIKELIHOOD] for sampled in blocks)
    chain, draw = np.divmod(np.arange(count), each)
    draws = {"chain": chain, "draw": draw, "log_likelihood": gains / sigma**2}
    posterior: dict[str, Any] = {"source_count": counts, "draws": draws, "rows": tables}
    draws["sigma"] = sigma * blocks[0].block.noise.level * _sigma_unit(observation)
    if observation.samples_level:
        posterior["sigma"] = _interval(draws["sigma"], *blocks[-1].scores["sigma"][:, 0])
    return Tables(posterior, [summaries[index] for index in range(len(sources))], log_reference)
