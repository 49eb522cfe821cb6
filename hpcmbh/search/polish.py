"""Take a chain's best point to the maximum of the exact likelihood."""

import numpy as np

from hpcmbh.likelihood.coarse import fringe_step
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.model import Member, Model, source_at
from hpcmbh.likelihood.reduced_order import ReducedBasis, RoqWeights
from hpcmbh.physics.parameters import Source
from hpcmbh.priors.prior import Prior
from hpcmbh.sampling.target import POSITION, SOURCE_SIZE, Amplitudes
from hpcmbh.search.annealer import CLIMBING, FROZEN, Annealer, Peak
from hpcmbh.search.modes import find_modes, raw_twins, training_set

LEAST_HEAT = 4.0
"""A reduced basis serves a region this much hotter than the posterior."""
LEAST_SLACK = 30.0
"""A mode that loses less ln L than this without noise may still matter with it."""
_MOST_FRINGES, _WORTH_MOVING = 20, 0.05  # the second is in ln L, above a frozen climb's error
_ATTEMPTS = 8  # nine fits in ten take one
# These are shares of a source's power. A rough fit's ln L is within the first of its peak, and a
# twin that is further than the second from it has no peak of its own nearby.
_ROUGHNESS, _TWIN_SHARE = 2e-3, 0.02


class _Climber:
    """Climbs on a reduced-order likelihood. Leaving the prior on the scale costs ``leeway``."""

    def __init__(
        self,
        product: InnerProduct,
        prior: Prior,
        weights: RoqWeights,
        leeway: float,
        rng: np.random.Generator,
    ) -> None:
        self._product, self._prior, self._leeway = product, prior, leeway
        self._free, self._held = (
            Annealer(
                Model([Member.reduced_order(product, prior, weights, amplitudes=form)]),
                prior,
                rng,
                CLIMBING,
            )
            for form in (Amplitudes.MAXIMISE_ALL, Amplitudes.MAXIMISE_WITHIN)
        )

    def climb(self, row: np.ndarray, heat: float, hopeless: float) -> Peak:
        """Climb with any scale, and then within its prior if need be."""
        start = row[None, POSITION : POSITION + self._prior.dimension]
        self._free.start(start)
        peak = self._free.freeze(heat, FROZEN, hopeless)
        if peak.log_likelihood <= hopeless or self._prior.allows_scale(
            source_at(self._prior, peak.row)
        ):
            return peak
        self._held.start(peak.row[None, POSITION : POSITION + self._prior.dimension])
        outside = peak._replace(log_likelihood=peak.log_likelihood - self._leeway)
        return min(self._held.freeze(heat), outside, key=Peak.depth)

    def best_fringe(self, peak: Peak, heat: float) -> Peak:
        """Go from fringe to fringe of a source with harmonics, for as long as they rise."""
        prior, own = self._prior, slice(POSITION, POSITION + self._prior.dimension)
        for _ in range(_MOST_FRINGES if prior.waveform.harmonics else 0):
            step = fringe_step(self._product, prior, source_at(prior, peak.row))
            rows = np.tile(peak.row, (2, 1))
            rows[:, own] = prior.confined(rows[:, own] + [step, -step])
            best = min((self.climb(row, heat, peak.log_likelihood) for row in rows), key=Peak.depth)
            if best.log_likelihood < peak.log_likelihood + _WORTH_MOVING:
                break
            peak = best
        return peak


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

    A ``rough`` start comes from the search, whose small errors matter when a source is loud. The
    basis is rebuilt until the climb on it is short, and the exact likelihood agrees with it. The
    fit leaves the prior on the distance or amplitude only to gain more ln L than ``leeway``.
    """

    def merit(source: Source, spectrum: np.ndarray) -> float:
        cost = 0 if prior.allows_scale(source) else leeway
        return product.log_likelihood(data, spectrum) - cost

    grid, source, visited = product.grid, start, np.zeros((0, SOURCE_SIZE))
    spectrum = grid.spectrum(source)
    power = product(spectrum, spectrum)
    heat = max(LEAST_HEAT, _ROUGHNESS / 100 * power * rough)
    for _ in range(_ATTEMPTS):
        slack = min(LEAST_SLACK, power / 8) + _ROUGHNESS * power * rough
        modes, losses = find_modes(product, prior, source, slack, rng)
        modes, losses = modes[losses < slack], losses[losses < slack]
        if rough and not len(visited):
            # Without noise a twin can slide back to the start, though the data have a peak there.
            twins, distances = raw_twins(product, prior, source)
            near = distances < _TWIN_SHARE * power
            modes, losses = np.vstack([modes, twins[near]]), np.append(losses, distances[near])
        rows = training_set(product, prior, modes, heat, (0.0, 3 * float(source.scale)), rng)
        training = source_at(prior, np.vstack([rows, visited]))
        basis = ReducedBasis(product, prior, source, training, 0.01 * np.sqrt(heat))
        climber, peaks = (
            _Climber(product, prior, basis.weights(data - spectrum), leeway, rng),
            list[Peak](),
        )
        for mode in modes:
            highest = max((own.log_likelihood for own in peaks), default=-np.inf)
            peaks.append(climber.climb(mode, min(heat / 2, power / 300), highest))
        best = int(np.argmax([own.log_likelihood for own in peaks]))
        peaks[best] = climber.best_fringe(peaks[best], min(heat / 2, power / 300))
        expected, visited = (
            peaks[best].log_likelihood,
            np.vstack([visited, *(p.row for p in peaks)]),
        )
        found = source_at(prior, peaks[best].row)
        found_spectrum = grid.spectrum(found)
        value = merit(found, found_spectrum)
        gain = value - product.log_likelihood(data, spectrum)
        if value > merit(source, spectrum):
            source, spectrum = found, found_spectrum
        if abs(gain - expected) < 0.1 and abs(gain) < 5 * heat + losses[best]:
            break
        heat = max(LEAST_HEAT, min(expected / 5, 4 * heat))
        rough = rough and expected > 20 * LEAST_HEAT
    return source
