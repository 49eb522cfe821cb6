"""Take a chain's best point to the maximum of the exact likelihood."""

import numpy as np

from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.model import Member, Model, source_at
from hpcmbh.likelihood.reduced_order import ReducedBasis
from hpcmbh.physics.parameters import Source
from hpcmbh.priors.prior import Prior
from hpcmbh.sampling.target import POSITION, SOURCE_SIZE, Amplitudes
from hpcmbh.search.annealer import CLIMBING, Annealer
from hpcmbh.search.modes import find_modes, raw_twins, training_set

LEAST_HEAT = 4.0
"""Nodes serve a region this much hotter than the posterior."""
LEAST_SLACK = 30.0
"""A mode that loses less ln L than this without noise may still matter with it."""
_ATTEMPTS, _TWIN_SHARE = 8, 0.02


def _climb(
    model: Model, prior: Prior, row: np.ndarray, heat: float, rng: np.random.Generator
) -> tuple[float, np.ndarray]:
    chain = Annealer(model, prior, rng, CLIMBING)
    chain.start(row[None, POSITION : POSITION + prior.dimension])
    return chain.freeze(heat)


def _climb_within(
    models: list[Model],
    prior: Prior,
    row: np.ndarray,
    heat: float,
    leeway: float,
    rng: np.random.Generator,
) -> tuple[float, np.ndarray]:
    """Climb with any scale, and then within its prior if need be. Leaving that costs ``leeway``."""
    gain, row = _climb(models[0], prior, row, heat, rng)
    if not np.isfinite(gain) or prior.allows_scale(source_at(prior, row)):
        return gain, row
    held = _climb(models[1], prior, row, heat, rng)
    return held if held[0] > gain - leeway else (gain - leeway, row)


def polish(
    product: InnerProduct,
    prior: Prior,
    data: np.ndarray,
    start: Source,
    rng: np.random.Generator,
    rough: bool = True,
    leeway: float = np.inf,
) -> Source:
    """Maximise ln L for the spectrum ``data``, among all the sky modes of ``start``.

    A ``rough`` start comes from the tiles, whose small errors matter when a source is loud. The
    nodes are rebuilt until the climb on them is short, and the exact likelihood agrees with it.
    The fit leaves the prior on the distance or amplitude only to gain more ln L than ``leeway``.
    """

    def merit(source: Source, spectrum: np.ndarray) -> float:
        return product.log_likelihood(data, spectrum) - (
            0 if prior.allows_scale(source) else leeway
        )

    grid, source, visited = product.grid, start, np.zeros((0, SOURCE_SIZE))
    spectrum = grid.spectrum(source)
    power = product(spectrum, spectrum)
    heat = max(LEAST_HEAT, 2e-5 * power * rough)
    for _ in range(_ATTEMPTS):
        slack = min(LEAST_SLACK, power / 8) + 2e-3 * power * rough
        modes, losses = find_modes(product, prior, source, slack, rng)
        modes, losses = modes[losses < slack], losses[losses < slack]
        if rough and not len(visited):
            # Without noise a twin can slide back to the start, though the data have a peak there.
            twins, distances = raw_twins(product, prior, source)
            near = distances < _TWIN_SHARE * power
            modes, losses = np.vstack([modes, twins[near]]), np.append(losses, distances[near])
        rows = training_set(product, prior, modes, heat, (0.0, 3 * float(source.scale)), rng)
        training = source_at(prior, np.vstack([rows, visited]))
        interpolant = ReducedBasis(product, prior, source, training, 0.01 * np.sqrt(heat))
        patch = interpolant.weights(data - spectrum)
        models = [
            Model([Member.reduced_order(product, prior, patch, amplitudes=form)])
            for form in (Amplitudes.MAXIMISE_ALL, Amplitudes.MAXIMISE_WITHIN)
        ]
        first_heat = min(heat / 2, power / 300)
        gains, peaks = zip(
            *(_climb_within(models, prior, mode, first_heat, leeway, rng) for mode in modes),
            strict=True,
        )
        best, visited = int(np.argmax(gains)), np.vstack([visited, *peaks])
        found = source_at(prior, peaks[best])
        found_spectrum = grid.spectrum(found)
        value = merit(found, found_spectrum)
        gain = value - product.log_likelihood(data, spectrum)
        if value > merit(source, spectrum):
            source, spectrum = found, found_spectrum
        if abs(gain - gains[best]) < 0.1 and abs(gain) < 5 * heat + losses[best]:
            break
        heat = max(LEAST_HEAT, min(gains[best] / 5, 4 * heat))
        rough = rough and gains[best] > 20 * LEAST_HEAT
    return source
