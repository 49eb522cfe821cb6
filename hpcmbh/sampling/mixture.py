"""Learned proposals: a mixture of Student-t distributions, fitted to a chain's own burn-in."""

import math
from typing import NamedTuple

import numpy as np

from hpcmbh.compiled import Pointer, Struct, inline, internal
from hpcmbh.sampling.target import MAX_DIMENSION

MAX_COMPONENTS = 200
# The density falls as (1 + r^2 / nu)^-8, which costs three multiplications, so nu = 16 - dimension.
_EXPONENT = 8
# A component keeps its first covariance with the weight of this many points.
_SHRINKAGE = 12.0

MIXTURE = np.dtype(
    [
        ("size", "i8"),
        ("dimension", "i8"),
        ("periods", "f8", MAX_DIMENSION),
        ("weights", "f8", MAX_COMPONENTS),
        ("heights", "f8", MAX_COMPONENTS),
        ("means", "f8", (MAX_DIMENSION, MAX_COMPONENTS)),
        ("factors", "f8", (MAX_COMPONENTS, MAX_DIMENSION, MAX_DIMENSION)),
        ("whiteners", "f8", (MAX_DIMENSION, MAX_DIMENSION, MAX_COMPONENTS)),
        ("offsets", "f8", (MAX_DIMENSION, MAX_COMPONENTS)),
        ("whitened", "f8", MAX_COMPONENTS),
        ("shares", "f8", MAX_COMPONENTS),
    ]
)


class Mixture(NamedTuple):
    """Components' weights, means and scale matrices. What the weights leave goes to the prior."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    def _whiten(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the Cholesky factors, their inverses, and each component's weighted peak."""
        dimension = self.means.shape[1]
        freedom = 2 * _EXPONENT - dimension
        scales = np.sqrt(np.einsum("kii->ki", self.covariances))
        correlations = self.covariances / (scales[:, :, None] * scales[:, None])
        unit = np.linalg.cholesky(correlations + 1e-12 * np.eye(dimension))
        factors = unit * scales[:, :, None]
        peak = math.gamma(_EXPONENT) / math.gamma(freedom / 2)
        peak /= (freedom * math.pi) ** (dimension / 2)
        heights = self.weights * peak / np.einsum("kii->ki", factors).prod(axis=1)
        return factors, np.linalg.inv(unit) / scales[:, None], heights

    def pack(self, record: Struct, periods: np.ndarray) -> None:
        """Write the mixture into a MIXTURE record."""
        size, dimension = self.means.shape
        factors, whiteners, heights = self._whiten()
        record["size"], record["dimension"] = size, dimension
        record["periods"][:dimension] = periods
        record["weights"][:size], record["heights"][:size] = self.weights, heights
        record["means"][:dimension, :size] = self.means.T
        record["factors"][:size, :dimension, :dimension] = factors
        record["whiteners"][:dimension, :dimension, :size] = whiteners.transpose(1, 2, 0)

    def fitted(self, points: np.ndarray, prior: np.ndarray, periods: np.ndarray) -> Mixture:
        """Improve the mixture by expectation-maximisation. ``prior`` is each point's density."""
        mixture, dimension = self, points.shape[1]
        freedom = 2 * _EXPONENT - dimension
        for _ in range(6):
            offsets = points - mixture.means[:, None]
            for i in np.flatnonzero(periods):
                offsets[..., i] -= periods[i] * np.round(offsets[..., i] / periods[i])
            _, whiteners, heights = mixture._whiten()
            whitened = offsets @ whiteners.transpose(0, 2, 1)
            closeness = 1 / (1 + np.einsum("kni,kni->kn", whitened, whitened) / freedom)
            shares = heights[:, None] * closeness**_EXPONENT
            shares /= shares.sum(axis=0) + max(1 - mixture.weights.sum(), 1e-3) * prior
            members = shares.sum(axis=1)
            pull = shares * closeness * (2 * _EXPONENT / freedom)
            shift = (pull[:, None] @ offsets)[:, 0] / (pull.sum(axis=1) + 1)[:, None]
            offsets -= shift[:, None]
            scatter = (offsets * pull[..., None]).transpose(0, 2, 1) @ offsets
            scatter += _SHRINKAGE * self.covariances
            covariances = scatter / (members + _SHRINKAGE)[:, None, None]
            mixture = Mixture(members / len(points), mixture.means + shift, covariances)
        return mixture


@inline
def wrapped(offset: float, period: float) -> float:
    """Return the shortest offset round a periodic coordinate."""
    return offset - period * math.floor(offset / period + 0.5) if period > 0 else offset


@internal
def density(mixture: Struct, position: Pointer) -> float:
    """Return the components' summed density, and leave each one's in ``shares``."""
    size, dimension = mixture.size, mixture.dimension
    for k in range(size):
        mixture.shares[k] = 0.0
    for i in range(dimension):
        coordinate, period = position[i], mixture.periods[i]
        for k in range(size):
            mixture.offsets[i, k] = wrapped(coordinate - mixture.means[i, k], period)
            mixture.whitened[k] = 0.0
        for j in range(i + 1):
            for k in range(size):
                mixture.whitened[k] += mixture.whiteners[i, j, k] * mixture.offsets[j, k]
        for k in range(size):
            mixture.shares[k] += mixture.whitened[k] ** 2
    total, freedom = 0.0, 2 * _EXPONENT - dimension
    for k in range(size):
        mixture.shares[k] = mixture.heights[k] * (freedom / (freedom + mixture.shares[k])) ** 8
        total += mixture.shares[k]
    return total


@inline
def choose(weights: Pointer, size: int, pick: float) -> int:
    """Return the index at which the weights' running sum passes ``pick``, or else ``size``."""
    for k in range(size):
        pick -= weights[k]
        if pick < 0:
            return k
    return size


@internal
def add_gaussian(
    factor: np.ndarray, dimension: int, scale: float, position: Pointer, rng: np.random.Generator
) -> None:
    """Add ``scale * factor @ (a standard normal vector)`` to a position."""
    for j in range(dimension):
        step = scale * rng.standard_normal()
        for i in range(dimension):
            position[i] += factor[i, j] * step


@internal
def draw_component(mixture: Struct, k: int, position: Pointer, rng: np.random.Generator) -> bool:
    """Draw from one component. A draw half a period out fails, as `density` cannot see it."""
    freedom = 2 * _EXPONENT - mixture.dimension
    for i in range(mixture.dimension):
        position[i] = mixture.means[i, k]
    scale = math.sqrt(freedom / (2 * rng.standard_gamma(freedom / 2)))
    add_gaussian(mixture.factors[k], mixture.dimension, scale, position, rng)
    for i in range(mixture.dimension):
        if 0 < mixture.periods[i] < 2 * abs(position[i] - mixture.means[i, k]):
            return False
    return True
