"""The search's tasks: run a chain, screen what chains find, and fit sources together.

Each takes the observation first, and returns plain values that can be stored.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcmbh.inference.observation import Observation, Stretch
from hpcmbh.likelihood.model import Member, Model, source_at
from hpcmbh.physics.parameters import Source
from hpcmbh.sampling.target import Amplitudes
from hpcmbh.search.annealer import fits
from hpcmbh.search.polish import polish
from hpcmbh.search.schedules import run_chain
from hpcmbh.search.threshold import detection_threshold
from hpcmbh.seeds import generator

_TRACE_LENGTH = 200
# A candidate is a source of its own if louder ones, once subtracted, leave this much of its ln L.
_KEPT_SHARE = 0.7
_REFIT_CYCLES, _SETTLED_GAIN = 12, 0.05
# A fit leaves a prior on the scale that may widen, and so widens it, only to gain this much ln L.
# Nearly degenerate amplitudes can fit noise with too large a scale, for less.
_LEEWAY = 3.0
# It leaves any other only if that is ten standard deviations from the data, and would cost a quarter
# of its ln L. Held to such a prior, a loud source could fit worse than none, and be lost.
_CONTRADICTED = 50.0


def threshold(observation: Observation) -> dict[str, Any]:
    """Return each kind's threshold in ln L. The kinds share the job's false-alarm rate."""
    product, share = observation.product([]), 1 / len(observation.spaces)
    rate = observation.job.search.false_alarm * share
    return {
        kind: detection_threshold(product, space, rate)
        for kind, space in observation.spaces.items()
    }


def search_chain(
    observation: Observation,
    name: str,
    stretch: Stretch,
    found: Sequence[Source],
    known: Sequence[Source],
) -> dict[str, Any]:
    """Run one chain on the data less what is already found. Return its peaks and its trace."""
    tiles, search = observation.tiles(stretch, found, known), observation.job.search
    rng = generator(observation.job.seed, name)
    peaks, values, trace = run_chain(tiles, search.annealing, search.schedule, rng)
    trace = trace[:: -(-len(trace) // _TRACE_LENGTH)]
    columns = dict(zip(("step", "heat", "log_likelihood"), trace.T, strict=False))
    with np.errstate(divide="ignore"):  # a template cut to nothing is infinitely far away
        columns |= source_at(tiles.space, trace[:, 3:]).parameters()
    return {**source_at(tiles.space, peaks).record(), "log_likelihoods": values, "trace": columns}


def agreement(observation: Observation, source: Source, shapes: np.ndarray) -> dict[str, Any]:
    """Count the chains' shapes that give all but about 2% of a source's signal."""
    space, product = observation.spaces[source.waveform.kind], observation.product([], [source])
    model = Model([Member.mimic(product, space, source, amplitudes=Amplitudes.MAXIMISE_ALL)])
    values, rows = fits(model, np.array([space.position(s) for s in (source.shape, *shapes)]))
    return {"agreeing": int(np.sum(-values[1:] < 0.01 * rows[0, -1] + 5))}


def screen(
    observation: Observation, found: Sequence[Source], candidates: Sequence[Source]
) -> dict[str, Any]:
    """Mark the candidates, loudest first, that are not louder ones seen again."""
    before = observation.residual(found)
    after, kept = before.copy(), []
    for candidate in candidates:
        product, spectrum = observation.product(found, [candidate]), observation.spectrum(candidate)
        alone, beside = (max(product(data, spectrum), 0) ** 2 for data in (before, after))
        kept.append(beside >= _KEPT_SHARE * alone)
        if kept[-1]:
            after -= spectrum
    return {"kept": np.array(kept)}


def fit(
    observation: Observation,
    sources: Sequence[Source],
    chosen: Sequence[int],
    known: Sequence[Source],
    rough: bool,
) -> dict[str, Any]:
    """Polish the chosen sources in turn, each given all the others, until none gains any more.

    The noise is what the ``known`` sources leave. Each result has its exact ``gain`` in ln L, and
    how far it ``moved``, in standard deviations.
    """
    sources, results, rises = list(sources), {}, dict.fromkeys(chosen, 0.0)
    residual = observation.residual(sources).copy()
    for cycle in range(_REFIT_CYCLES):
        improvement = 0.0
        for i in chosen:
            start, rng = sources[i], generator(observation.job.seed, f"polish/{i}/{cycle}")
            product = observation.product(known, [start])
            residual += observation.spectrum(start)
            before = product.log_likelihood(residual, observation.spectrum(start))
            kind, scale = start.waveform.kind, start.waveform.scale_name
            widens = scale in (observation.job.sources.of(kind).widen or ())
            space = observation.spaces[kind]
            leeway = _LEEWAY if widens else max(_CONTRADICTED, before / 4)
            sources[i] = polish(product, space, residual, start, rng, rough, leeway)
            gain = product.log_likelihood(residual, observation.spectrum(sources[i]))
            residual -= observation.spectrum(sources[i])
            rises[i] += max(gain - before, 0)
            results[str(i)] = sources[i].record() | {"gain": gain, "moved": np.sqrt(2 * rises[i])}
            improvement = max(improvement, gain - before)
        if len(chosen) == 1 or improvement < _SETTLED_GAIN:
            break
    return results


def advantage(
    observation: Observation, rival: Sequence[Source], sources: Sequence[Source]
) -> dict[str, Any]:
    """Return how much higher the ln L of one set of sources is than another's."""
    product = observation.product(sources, rival[-1:])
    ours, theirs = observation.residual(rival), observation.residual(sources)
    return {"gain": (product(theirs, theirs) - product(ours, ours)) / 2}


def overlaps(
    observation: Observation, sources: Sequence[Source], first_new: int = 0
) -> dict[str, Any]:
    """Return the sources' ``snrs``, and how much their signals or their errors can overlap.

    A small error in a source multiplies its spectrum by a smooth function, for which a constant, a
    time shift and a change of chirp mass stand in. Only pairs with a new source are measured.
    """
    product, frequencies = observation.product(sources), observation.grid.frequencies
    count, roots = len(sources), np.sqrt(product.weights)
    gram, norms = np.zeros((3 * count, 3 * (count - first_new)), complex), np.zeros(3 * count)
    for band, spectra in observation.grid.pieces(sources):
        scaled = np.maximum(frequencies[band], 5e-5) / 1e-3
        shapes = np.array([scaled**0, scaled, scaled ** (-5 / 3)]) * roots[band]
        probes = (spectra[:, None] * shapes[:, None]).astype(np.complex64)
        probes = probes.reshape(3 * count, -1)
        gram += probes @ probes[3 * first_new :].conj().T
        norms += np.einsum("ij,ij->i", probes.view("f4"), probes.view("f4"), dtype=float)
    norms = np.sqrt(np.maximum(norms, 1e-300))
    cosines = abs(gram) / np.outer(norms, norms[3 * first_new :])
    matrix = np.zeros((count, count))
    matrix[:, first_new:] = cosines.reshape(count, 3, -1, 3).max(axis=(1, 3))
    return {"overlaps": np.maximum(matrix, matrix.T), "snrs": norms[::3]}


def clusters(linked: np.ndarray) -> list[list[int]]:
    """Return the sets of indices that a boolean matrix connects."""
    from scipy.sparse.csgraph import connected_components

    count, labels = connected_components(linked)
    return [np.flatnonzero(labels == label).tolist() for label in range(count)]
