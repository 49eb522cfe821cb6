"""Take a chain's best point to the maximum of the exact likelihood."""

import numpy as np

from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.model import Member, Model, source_at
from hpcmbh.likelihood.nodes import Interpolant, Patch
from hpcmbh.likelihood.space import Space
from hpcmbh.physics.parameters import Source
from hpcmbh.sampling.target import POSITION, SOURCE_SIZE, Amplitudes
from hpcmbh.search.annealer import CLIMBING, Annealer
from hpcmbh.search.modes import find_modes, raw_twins, training_set

LEAST_HEAT = 4.0
"""Nodes serve a region this much hotter than the posterior."""
LEAST_SLACK = 30.0
"""A mode that loses less ln L than this without noise may still matter with it."""
_ATTEMPTS, _TWIN_SHARE = 8, 0.02
# A best fit outside the prior on the scale is kept only if that prior would cost more ln L.
_PRIOR_LOSS = 3.0


def _climb(
    model: Model, space: Space, row: np.ndarray, heat: float, rng: np.random.Generator
) -> tuple[float, np.ndarray]:
    chain = Annealer(model, space, rng, CLIMBING)
    chain.start(row[None, POSITION : POSITION + space.dimension])
    if not np.isfinite(chain.log_likelihood):
        return -np.inf, row
    chain.freeze(heat)
    return chain.best_log_likelihood, chain.best


def _within_scale_prior(
    product: InnerProduct, space: Space, patch: Patch, row: np.ndarray, rng: np.random.Generator
) -> Source:
    """Hold a row's amplitudes back ever harder, until its best fit is one that the prior allows."""
    for restraint in 2.0 ** np.arange(1, 6):
        facts = {"amplitudes": Amplitudes.MAXIMISE_ALL, "scale": (0, space.scale[1] / restraint)}
        row = _climb(
            Model([Member.anchored(product, space, patch, **facts)]), space, row, 0.3, rng
        )[1]
        if source_at(space, row).scale <= space.scale[1]:
            break
    return source_at(space, row)


def polish(
    product: InnerProduct,
    space: Space,
    data: np.ndarray,
    start: Source,
    rng: np.random.Generator,
    rough: bool = True,
) -> Source:
    """Maximise ln L for the spectrum ``data``, among all the sky modes of ``start``.

    A ``rough`` start comes from the tiles, whose small errors matter when a source is loud. The
    nodes are rebuilt until the climb on them is short, and the exact likelihood agrees with it.
    """
    grid, source, visited = product.grid, start, np.zeros((0, SOURCE_SIZE))
    spectrum = grid.spectrum(source)
    value, power = product.log_likelihood(data, spectrum), product(spectrum, spectrum)
    heat = max(LEAST_HEAT, 2e-5 * power * rough)
    for _ in range(_ATTEMPTS):
        slack = min(LEAST_SLACK, power / 8) + 2e-3 * power * rough
        modes, losses = find_modes(product, space, source, slack, rng)
        modes, losses = modes[losses < slack], losses[losses < slack]
        if rough and not len(visited):
            # Without noise a twin can slide back to the start, though the data have a peak there.
            twins, distances = raw_twins(product, space, source)
            near = distances < _TWIN_SHARE * power
            modes, losses = np.vstack([modes, twins[near]]), np.append(losses, distances[near])
        rows = training_set(product, space, modes, heat, (0.0, 3 * float(source.scale)), rng)
        training = source_at(space, np.vstack([rows, visited]))
        interpolant = Interpolant(product, space, source, training, 0.01 * np.sqrt(heat))
        patch = interpolant.patch(data - spectrum)
        model = Model([Member.anchored(product, space, patch, amplitudes=Amplitudes.MAXIMISE_ALL)])
        gains, peaks = zip(
            *(_climb(model, space, mode, min(heat / 2, power / 300), rng) for mode in modes),
            strict=True,
        )
        best, visited = int(np.argmax(gains)), np.vstack([visited, *peaks])
        found = source_at(space, peaks[best])
        found_spectrum = grid.spectrum(found)
        gain = product.log_likelihood(data, found_spectrum) - value
        if gain > 0:
            source, spectrum, value = found, found_spectrum, value + gain
        if abs(gain - gains[best]) < 0.1 and gain < 5 * heat + losses[best]:
            break
        heat = max(LEAST_HEAT, min(gains[best] / 5, 4 * heat))
        rough = rough and gains[best] > 20 * LEAST_HEAT
    if source.scale > space.scale[1]:
        # Nearly degenerate amplitudes can fit noise with too large a scale, for little gain.
        allowed = _within_scale_prior(product, space, patch, peaks[best], rng)
        if value - product.log_likelihood(data, grid.spectrum(allowed)) < _PRIOR_LOSS:
            return allowed
    return source
