"""Choose the signals that a loud source's reduced basis must hold."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcmbh.likelihood.coarse import coarse_power
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.model import Member, Model, source_at
from hpcmbh.likelihood.reduced_order import rank
from hpcmbh.noise.model import Noise
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import CHI_1, COALESCENCE_TIME
from hpcmbh.pipeline.observation import Observation
from hpcmbh.priors.prior import Prior
from hpcmbh.sampling.quadratic import fits, log_likelihoods
from hpcmbh.sampling.target import AMPLITUDES, GROUP, POSITION, POWER, SOURCE_SIZE
from hpcmbh.search.modes import envelope, find_modes, other_fringes, plateau, training_set
from hpcmbh.search.polish import LEAST_HEAT, LEAST_SLACK
from hpcmbh.search.side_peaks import far_side_peaks
from hpcmbh.seeds import generator

BASIS_TOLERANCE = 0.01
"""In SNR. The error in ln L is about the same, a tenth of the default `sample.tolerance`."""
_STARTS, _SEEDS, _ENVELOPE_DRAWS = 64, 24, 1000
# Below this SNR, slipping by a cycle may cost little, so a source has a `plateau`.
_PLATEAU_SNR = 100.0
# Below this SNR a chain reaches side peaks that no walk crosses to, and a basis that has not seen
# them makes them too high. They hold little weight, so they are trained on as if this much fainter.
_SIDE_PEAK_SNR, _FAR_WEIGHT = 25.0, 0.1
# One draw in 20,000 from a posterior in 11 dimensions loses more ln L than the first. Each step of
# the second beyond it allows e times the error, which stays far below the loss.
_FREE_LOSS, _DISCOUNT = 20.0, 10.0
# With more nodes a step is slower than on the multirate likelihood, and false peaks are common.
_MOST_NODES = 110


def _discounted(
    product: InnerProduct, prior: Prior, source: Source, rows: np.ndarray, fineness: float
) -> np.ndarray:
    """Make each training row fainter, and so its tolerance wider, the worse it fits a source."""
    rows = rows.copy()
    rows[:, GROUP] = 0
    losses = -log_likelihoods(Model([Member.zero_noise(product, prior, source)]), rows)
    rows[:, AMPLITUDES:POWER] *= np.exp(-np.maximum(losses - _FREE_LOSS * fineness, 0) / _DISCOUNT)[
        :, None
    ]
    return rows


class Training(NamedTuple):
    """The ``rows`` that a basis is trained on, and what `Roq` keeps of them.

    A source ``is_fringed`` if its harmonics part its posterior into several peaks on each sky.
    """

    rows: np.ndarray
    modes: np.ndarray
    starts: np.ndarray
    seeds: np.ndarray
    envelope: np.ndarray
    is_fringed: bool


def _has_side_peaks(product: InnerProduct, prior: Prior, source: Source) -> bool:
    along_frequency = prior.waveform.axis == "frequency"
    return along_frequency and coarse_power(product, source, 128) < _SIDE_PEAK_SNR**2


def is_curved(prior: Prior, source: Source) -> bool:
    """With no merger in the data, the spins and the mass ratio trade off along a curved ridge."""
    return bool(CHI_1 in prior.slots and source.shape[COALESCENCE_TIME] > prior.grid.end)


def _on_every_sky(
    product: InnerProduct, prior: Prior, skies: np.ndarray, fringes: np.ndarray
) -> np.ndarray:
    """Return the first sky's peak and fringes on each of the skies, best first, if it has any."""
    if not len(fringes):
        return fringes
    offsets = np.vstack([skies[:1], fringes]) - skies[0]
    offsets[:, POSITION + prior.dimension - 2 :] = 0
    positions = (skies[:, None] + offsets).reshape(-1, SOURCE_SIZE)[:, POSITION:][
        :, : prior.dimension
    ]
    first = source_at(prior, skies[0])
    values, rows = fits(
        Model([Member.zero_noise(product, prior, first)]), prior.confined(positions)
    )
    return np.asarray(rows[np.argsort(-values, kind="stable")[:_SEEDS]])


def train(
    product: InnerProduct,
    prior: Prior,
    source: Source,
    lessons: Sequence[np.ndarray],
    fineness: float,
    rng: np.random.Generator,
) -> Training:
    """Walk around a source without noise. The ``lessons`` are rows that an audit has added."""
    modes, losses = find_modes(product, prior, source, LEAST_SLACK, rng)
    modes = modes[losses < LEAST_SLACK]
    skies, fringes = modes, other_fringes(product, prior, source, rng)
    modes = np.vstack([skies, fringes])
    rows = training_set(product, prior, modes, LEAST_HEAT, None, rng)
    starts = rows[len(modes) :][prior.allows_scale(source_at(prior, rows[len(modes) :]))]
    fringed = envelope(product, prior, source, modes, rng)
    sure, seeds = np.vstack([fringed, *lessons]), _on_every_sky(product, prior, skies, fringes)
    if is_curved(prior, source) or modes[0, POWER] < _PLATEAU_SNR**2 or fineness > 1:
        spread = plateau(product, prior, source, np.vstack([rows, sure]), rng)
        rows = np.vstack([rows, spread])
        seeds = np.vstack([seeds if len(seeds) else modes, rng.permutation(spread)[:_STARTS]])
    rows = np.vstack([sure, _discounted(product, prior, source, rows, fineness)])
    if _has_side_peaks(product, prior, source):
        far = _discounted(
            product, prior, source, far_side_peaks(product, prior, source, rng), fineness
        )
        far[:, AMPLITUDES:POWER] *= _FAR_WEIGHT / fineness
        rows = np.vstack([rows, far])
    starts = rng.permutation(starts)[:_STARTS]
    return Training(rows, modes, starts, seeds, fringed[:_ENVELOPE_DRAWS], bool(len(fringes)))


def outgrows_basis(observation: Observation, source: Source, noise: Noise) -> bool:
    """Return whether a source has so many side peaks that the multirate likelihood serves best."""
    product, prior = observation.product(noise, [source]), observation.priors[source.waveform.kind]
    if not _has_side_peaks(product, prior, source):
        return False
    prior, source = prior.dominant, source.harmonics[0]
    rows = train(product, prior, source, (), 1.0, generator(0, "trial basis")).rows
    return rank(product, source, source_at(prior, rows), BASIS_TOLERANCE) > _MOST_NODES
