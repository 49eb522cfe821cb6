"""A Metropolis chain on the F-statistic whose heat is set from outside."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hpcmbh.likelihood.model import Model
from hpcmbh.physics.waveform import CHIRP_MASS, COALESCENCE_TIME, ETA
from hpcmbh.priors.prior import Prior
from hpcmbh.sampling.chain import STEPS_A_VISIT, Chain
from hpcmbh.sampling.moves import Move, set_covariance, set_weights
from hpcmbh.sampling.quadratic import fits
from hpcmbh.sampling.target import LOG_LIKELIHOOD, POSITION, POWER, SOURCE_SIZE, SOURCES

ROAMING = {Move.FISHER: 0.6, Move.WIDE: 0.08, Move.ISLAND: 0.15, Move.PRIOR: 0.05}
ROAMING[Move.SYMMETRY] = 0.12
CLIMBING = {Move.FISHER: 1.0}
FROZEN = 0.01
"""The heat at which the paper's final freeze ends."""
# A block of a freeze has this many steps for each dimension beyond four, which lets a chain settle
# at its heat. Few freezes take over twenty blocks.
_FREEZE_STEPS, _MOST_BLOCKS = 128, 200


class Peak(NamedTuple):
    """A point's F-statistic, and the sampler's ``row`` for it."""

    log_likelihood: float
    row: np.ndarray

    def depth(self) -> float:
        """Return a key that sorts the highest peak first."""
        return -self.log_likelihood


class Annealer:
    """One source on a model whose amplitudes are maximised, and the ``best`` peak since its start.

    ``trace`` gains a row for each call of `run`: its steps, the heat, F and the source.
    """

    def __init__(
        self,
        model: Model,
        prior: Prior,
        rng: np.random.Generator,
        moves: Mapping[Move, float] = ROAMING,
    ) -> None:
        self.model, self.prior, self.rng = model, prior, rng
        self._chain = Chain(model, model.state(np.zeros((1, SOURCE_SIZE))))
        self._on_island = np.isin(prior.slots, (CHIRP_MASS, ETA, COALESCENCE_TIME))
        set_weights(self._chain.proposals[0], moves)
        self._row, self._log_likelihood = self._chain.sources[0], -np.inf
        self.best = Peak(-np.inf, self._row.copy())
        self.trace: list[np.ndarray] = []

    @property
    def position(self) -> np.ndarray:
        """Where the chain is."""
        return self._row[POSITION : POSITION + self.prior.dimension].copy()

    def start(self, positions: np.ndarray) -> bool:
        """Start afresh from the best of some positions. Return whether the prior allows any."""
        self._log_likelihood = -np.inf
        self.offer(positions, 0.0)
        self.best = Peak(self._log_likelihood, self._row.copy())
        return bool(np.isfinite(self._log_likelihood))

    def resume(self, peak: Peak) -> None:
        """Start afresh from a peak of this model."""
        self.best = peak
        self._log_likelihood, self._row[:] = peak

    def offer(self, positions: np.ndarray, heat: float) -> None:
        """Move to the best of some positions, if Metropolis's rule at this heat allows it."""
        positions = positions[np.isfinite(self.prior.inspect(positions)[1])]
        if len(positions):
            values, rows = fits(self.model, positions)
            best = int(np.argmax(values))
            if values[best] > self._log_likelihood - heat * self.rng.standard_exponential():
                self._row[:], self._log_likelihood = rows[best], float(values[best])

    def thermostat(self, effective_snr: float) -> float:
        """Return the heat at which the source seems no louder than this (Eq. 56)."""
        return max(1.0, float(self._row[POWER]) / effective_snr**2)

    def reshape(self, heat: float, hold_sky: bool = False) -> np.ndarray:
        """Fit the moves to the Fisher matrix where the chain is, and return its covariance."""
        group = self.model.groups[0]
        curvature = group.curvature(self._row)
        curvature[[-2, -1], [-2, -1]] += hold_sky * 1e6 * heat
        covariance = group.covariance(curvature, 1 / heat)
        set_covariance(self._chain.proposals[0], covariance, self._on_island)
        return covariance

    def run(self, steps: int, heat: float) -> None:
        """Take steps with ln L divided by ``heat``."""
        states = self._chain.advance(1 / heat, steps // STEPS_A_VISIT, self.rng)
        best = states[np.argmax(states[:, LOG_LIKELIHOOD])]
        if best[LOG_LIKELIHOOD] > self.best.log_likelihood:
            self.best = Peak(float(best[LOG_LIKELIHOOD]), best[SOURCES:])
        self._log_likelihood = float(states[-1, LOG_LIKELIHOOD])
        self.trace.append(np.concatenate([[steps, heat, self._log_likelihood], self._row]))

    def freeze(self, heat: float, coldest: float = FROZEN, hopeless: float = -np.inf) -> Peak:
        """Cool from the best point so far, holding the heat for as long as the chain still climbs.

        Give up early if the pace of the climb shows that ln L will stay below ``hopeless``.
        """
        self.resume(self.best)
        for block in range(_MOST_BLOCKS if np.isfinite(self.best.log_likelihood) else 0):
            before = self.best.log_likelihood
            self.reshape(heat)
            self.run(_FREEZE_STEPS * max(self.prior.dimension - 4, 1), heat)
            gain = self.best.log_likelihood - before
            if block > 1 and self.best.log_likelihood + 10 * (gain + heat) < hopeless:
                break
            # A chain that has settled lies about half a heat a dimension below its peak.
            if gain > 4 * heat:
                heat = max(heat, gain / 12)
            elif heat <= coldest:
                break
            else:
                heat = max(heat / 3, coldest)
        self.resume(self.best)
        return self.best
