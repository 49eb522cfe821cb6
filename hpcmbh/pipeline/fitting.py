"""Polish best fits on the exact likelihood, and measure how alike their signals are."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from hpcmbh.noise.model import Noise
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.catalogue import Catalogue
from hpcmbh.pipeline.observation import Observation
from hpcmbh.pipeline.tasks import Task, Tasks
from hpcmbh.search.polish import polish
from hpcmbh.seeds import generator
from hpcmbh.verdict import findings

# Two mergers an hour apart settle to this gain in ln L in three to six cycles.
_MOST_CYCLES, _SETTLED_GAIN = 12, 0.05
# A fit leaves a prior on the scale that may widen, and so widens it, only to gain this much ln L.
# Nearly degenerate amplitudes can fit noise with too large a scale, for less.
_LEEWAY = 3.0
# It leaves any other only if that is ten standard deviations from the data. Held to such a prior,
# a loud source could fit worse than none, and be lost without a word.
_CONTRADICTED = 50.0


class BestFit(NamedTuple):
    """A source, its ln L given the others, and by how many standard deviations it ``moved``.

    If the fit reached its cap of cycles, it was still ``moving`` by so many in the last.
    """

    source: Source
    log_likelihood: float
    moved: float
    moving: float = 0.0


def fit(
    observation: Observation,
    sources: Sequence[Source],
    chosen: Sequence[int],
    noise: Noise,
    rough: bool,
    within_prior: bool,
) -> list[BestFit]:
    """Polish the chosen sources in turn, each given all the others, until none gains any more.

    If they are ``within_prior``, no gain takes them outside the prior on the distance or amplitude.
    """
    residual, rises = observation.residual(sources).copy(), np.zeros(len(chosen))
    fits = [BestFit(sources[index], 0.0, 0.0) for index in chosen]
    for cycle in range(_MOST_CYCLES):
        gains = np.zeros(len(chosen))
        for place, (start, *_) in enumerate(fits):
            rng = generator(observation.job.seed, f"polish/{chosen[place]}/{cycle}")
            product, kind = observation.product(noise, [start]), start.waveform.kind
            residual += observation.spectrum(start)
            before = product.log_likelihood(residual, observation.spectrum(start))
            widens = observation.scale_widens(kind)
            leeway = np.inf if within_prior else _LEEWAY if widens else _CONTRADICTED
            source = polish(
                product, observation.prior_of(start), residual, start, rng, rough, leeway
            )
            after = product.log_likelihood(residual, observation.spectrum(source))
            residual -= observation.spectrum(source)
            gains[place] = max(after - before, 0)
            fits[place] = BestFit(source, after, float(np.sqrt(2 * (rises + gains)[place])))
        rises += gains
        if len(chosen) == 1 or gains.max() < _SETTLED_GAIN:
            return fits
    return [own._replace(moving=(2 * gain) ** 0.5) for own, gain in zip(fits, gains, strict=True)]


def refitted(
    tasks: Tasks,
    catalogue: Catalogue,
    groups: Sequence[Sequence[int]],
    rough: bool = False,
    within_prior: bool = False,
) -> Catalogue:
    """Polish each group of detections on a worker, and note how far that shifts the others."""
    work = [
        Task(fit, catalogue.sources, group, catalogue.noise, rough, within_prior)
        for group in groups
    ]
    moves, overlaps = np.zeros(len(catalogue.detections)), catalogue.overlaps.copy()
    for group, fits in zip(groups, tasks.all("polishing", work), strict=True):
        overlaps[np.ix_(group, group)] = 0  # `fit` has settled these among themselves
        for index, (source, value, moves[index], moving) in zip(group, fits, strict=True):
            catalogue = catalogue.changing(index, source=source, log_likelihood=value, shift=0.0)
            catalogue = catalogue.warning(findings.unsettled(moving)) if moving > 1 else catalogue
    return shifted(catalogue, overlaps * moves)


def shifted(catalogue: Catalogue, pushes: np.ndarray) -> Catalogue:
    """Add to each detection's shift a row of ``pushes``, which are in standard deviations."""
    detections = tuple(
        replace(own, shift=float(np.hypot(own.shift, np.linalg.norm(row))))
        for own, row in zip(catalogue.detections, pushes, strict=True)
    )
    return replace(catalogue, detections=detections)


def overlaps(
    observation: Observation, sources: Sequence[Source], noise: Noise, first_new: int
) -> np.ndarray:
    """Return how much each source's signal, or its error, can overlap each new source's.

    This is the one measure of how alike two sources are. A small error in a source multiplies its
    spectrum by a smooth function, for which a constant, a time shift and a change of chirp mass
    stand in.
    """
    product, frequencies = observation.product(noise), observation.grid.frequencies
    count, roots = len(sources), np.sqrt(product.weights)
    gram, norms = np.zeros((3 * count, 3 * (count - first_new)), complex), np.zeros(3 * count)
    for band, spectra in observation.grid.pieces(sources):
        scaled = np.maximum(frequencies[band], 5e-5) / 1e-3
        shapes = np.array([scaled**0, scaled, scaled ** (-5 / 3)]) * roots[band]
        probes = (spectra[:, None] * shapes[:, None]).astype(np.complex64).reshape(3 * count, -1)
        gram += probes @ probes[3 * first_new :].conj().T
        norms += np.einsum("ij,ij->i", probes.view("f4"), probes.view("f4"), dtype=float)
    norms = np.sqrt(np.maximum(norms, 1e-300))
    cosines = abs(gram) / np.outer(norms, norms[3 * first_new :])
    return np.asarray(cosines.reshape(count, 3, -1, 3).max(axis=(1, 3)))


def with_overlaps(tasks: Tasks, catalogue: Catalogue, first_new: int) -> Catalogue:
    """Measure the overlaps of the detections from ``first_new`` on. Each has none with itself."""
    matrix = catalogue.overlaps.copy()
    if len(matrix) > max(first_new, 1):
        task = Task(overlaps, catalogue.sources, catalogue.noise, first_new)
        matrix[:, first_new:] = tasks.one("overlaps", task)
        matrix[first_new:] = matrix[:, first_new:].T.copy()
        np.fill_diagonal(matrix, 0)
    return replace(catalogue, overlaps=matrix)


def clusters(linked: np.ndarray) -> list[list[int]]:
    """Return the sets of indices that a boolean matrix connects."""
    count, labels = connected_components(linked)
    return [np.flatnonzero(labels == label).tolist() for label in range(count)]
