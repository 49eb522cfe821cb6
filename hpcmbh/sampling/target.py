"""What the sampler knows of a model: groups of sources, four functions, and a state vector.

Each source has a *position* of up to nine coordinates, and four amplitudes for each harmonic. The
log-likelihood is quadratic in those: ``offset + a.N - a.M.a / 2``. These numbers are a *quadratic*.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from math import lgamma, log
from typing import NamedTuple

import numpy as np
from numba import types

from hpcmbh.compiled import POINTER, Pointer, caller, inline, pointer
from hpcmbh.harmonics import MAX_HARMONICS, ROW_SIZE, weight_table

MAX_DIMENSION = 9

# One harmonic's own quadratic. A source has one for each harmonic, of which the first holds the
# offset, and then a 4 x 4 block of M for each pair.
LINEAR, SQUARE, OFFSET, _OWN_SIZE = 0, 4, 20, 21

# A state: a header, and then its sources in no particular order.
COUNT, LOG_LIKELIHOOD, SIGMA, SOURCES = range(4)

# A source. Its AMPLITUDES are those of (2, 2), which with its AZIMUTH give any others. POWER is
# a.M.a, its squared signal-to-noise ratio when sigma is 1.
GROUP, POSITION, AMPLITUDES, POWER, AZIMUTH, SOURCE_SIZE = 0, 1, 10, 14, 15, 16

LAW = np.dtype(
    [
        *((name, "i8") for name in ("form", "harmonics", "orient")),
        *((name, "f8") for name in ("low", "high", "least_power", "log_share")),
        ("table", "f8", MAX_HARMONICS * ROW_SIZE),
    ]
)
"""All that a `Group` says of its amplitudes, as compiled code reads it. With several
harmonics, ``orient`` is the address of `hpcmbh.sampling.orientations.orient`."""

LOG_PRIOR = types.float64(types.int64, types.int64, POINTER)
DRAW = types.int64(types.int64, types.int64, POINTER)
FOCUS = types.int64(types.int64, types.int64, POINTER, types.int64, types.int64)
EVALUATE = types.int64(types.int64, types.int64, POINTER, POINTER)
call_log_prior, call_draw = caller(LOG_PRIOR), caller(DRAW)
call_focus, call_evaluate = caller(FOCUS), caller(EVALUATE)


def quadratic_size(harmonics: int) -> int:
    """Return how many numbers a quadratic has."""
    return _OWN_SIZE * harmonics + 8 * harmonics * (harmonics - 1)


@inline
def own_quadratic(quadratic: Pointer, harmonic: int) -> Pointer:
    """Return one harmonic's part of a quadratic."""
    return pointer(quadratic, _OWN_SIZE * harmonic)


@inline
def cross_block(quadratic: Pointer, harmonics: int, earlier: int, later: int) -> Pointer:
    """Return the block of M whose rows are an earlier harmonic's, and columns a later one's."""
    return pointer(quadratic, _OWN_SIZE * harmonics + 8 * later * (later - 1) + 16 * earlier)


class Functions(NamedTuple):
    """The addresses of a model's compiled functions, and of the ``context`` that they read.

    - ``log_prior(context, group, position)`` is normalised, and -inf outside the prior.
    - ``draw(context, group, position)`` turns a point of the unit cube into a prior draw, in place.
    - ``focus(context, group, sources, count, skip)`` makes later evaluations conditional on the
      first ``count`` sources, leaving out number ``skip``.
    - ``evaluate(context, group, position, quadratic)`` gives what one more source adds to ln L.
    """

    log_prior: int
    draw: int
    focus: int
    evaluate: int
    context: int


class Amplitudes(IntEnum):
    """How a group's amplitudes are treated. Orientations are always isotropic."""

    UNIFORM_SCALE = 0
    UNIFORM_DISTANCE = 1
    """The prior is uniform in 1 / scale."""
    MAXIMISE_TWO = 2
    """Scale and phase are maximised: Cornish & Porter's mini F-statistic (Eq. 60)."""
    MAXIMISE_ALL = 3
    """The F-statistic (their Eq. 38), with amplitudes far above the prior's held back."""
    MAXIMISE_WITHIN = 4
    """The best amplitudes whose scale the prior allows."""


@dataclass(frozen=True, eq=False)
class Group:
    """Exchangeable sources with one prior, whose number has a uniform prior over ``count``.

    ``held`` more sources of the same population are sampled in other groups; they enter the
    prior on the count. ``widths`` are the prior's extents, ``periods`` are 0 where a coordinate
    has none, and each of ``symmetries`` is a (sign, shift) pair of vectors that maps a position
    to a likely twin. They must include each one's inverse. ``curvature(source)`` is the Fisher
    matrix of the position. The prior holds only sources whose power is at least ``least_power``,
    and ``log_share`` is ln of the share of all sources that those are. ``weights`` is the
    `weight_table` of their harmonics.
    """

    count: tuple[int, int]
    widths: np.ndarray
    periods: np.ndarray
    amplitudes: Amplitudes
    scale: tuple[float, float]
    curvature: Callable[[np.ndarray], np.ndarray]
    symmetries: np.ndarray
    held: int = 0
    least_power: float = 0.0
    log_share: float = 0.0
    weights: np.ndarray = field(default_factory=lambda: weight_table([(2, 2)]))

    @property
    def dimension(self) -> int:
        """The number of coordinates of a position."""
        return len(self.widths)

    def log_count_prior(self, count: int) -> float:
        """Return ln of the prior on a count, times the ways of picking the held sources."""
        low, high = self.count
        return lgamma(count + self.held + 1) - lgamma(count + 1) - log(high - low + 1)

    def covariance(self, curvature: np.ndarray, beta: float) -> np.ndarray:
        """Invert Fisher matrices at an inverse temperature, to no wider than the prior."""
        precision = beta * curvature + np.diag(12 / self.widths**2)
        roots = np.sqrt(np.diagonal(precision, axis1=-2, axis2=-1))
        scales = roots[..., None] * roots[..., None, :]
        values, vectors = np.linalg.eigh(precision / scales)
        inverse = vectors / np.maximum(values, 1e-13)[..., None, :] @ vectors.swapaxes(-2, -1)
        return np.asarray(inverse / scales)


class UnknownLevel(NamedTuple):
    """An unknown noise level sigma, with a 1 / sigma prior. With no ``samples``, sigma is 1.

    ``misfit`` is the residual's squared norm when the state's log-likelihood is zero.
    """

    samples: float = 0.0
    misfit: float = 0.0

    def energy(self, states: np.ndarray) -> np.ndarray:
        """Return the whole log-likelihood of states, which is what a temperature divides."""
        sigma = states[..., SIGMA]
        fit = (states[..., LOG_LIKELIHOOD] - self.misfit / 2) / sigma**2
        return np.asarray(fit - self.samples * np.log(sigma))

    def marginal(self, log_likelihood: np.ndarray) -> np.ndarray:
        """Return ln L integrated over sigma, relative to a state whose own is zero."""
        if not self.samples:
            return log_likelihood
        return np.asarray(-self.samples / 2 * np.log1p(-2 * log_likelihood / self.misfit))


@dataclass(frozen=True, eq=False)
class Target:
    """A posterior to sample. ``owner`` keeps alive whatever the functions' context points to."""

    functions: Functions
    groups: tuple[Group, ...]
    noise: UnknownLevel = field(default_factory=UnknownLevel)
    owner: object = None

    def state(self, sources: np.ndarray) -> np.ndarray:
        """Return a state that holds these rows of sources, with room for the most allowed."""
        room = sum(group.count[1] for group in self.groups)
        state = np.zeros(SOURCES + SOURCE_SIZE * room)
        state[COUNT] = len(sources)
        samples, misfit = self.noise
        state[SIGMA] = np.sqrt(misfit / samples) if samples else 1.0
        state[SOURCES : SOURCES + np.size(sources)] = np.ravel(sources)
        return state


def sources_of(states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every source in a table of states, one a row, after the index of each one's state."""
    room = (states.shape[1] - SOURCES) // SOURCE_SIZE
    slots = states[:, SOURCES:].reshape(len(states), room, SOURCE_SIZE)
    present = np.arange(room) < states[:, [COUNT]]
    return np.nonzero(present)[0], slots[present]
