"""Reduced-order quadrature (ROQ): a loud source's likelihood from its values at a few nodes.

Signals near a reference span few dimensions. A greedy search through a training set picks a basis
of real signals, and as many nodes, at which any such signal's values fix its coefficients
(empirical interpolation). With v the values' real and imaginary parts, and u the interpolating
functions, ln L = w.v - v.G.v / 2, where w = (d|u) and G = (u|u) use the exact inner product.
This is the true likelihood of the interpolated signal, so it can never exceed the best fit by much.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lu

from hpcmbh.compiled import Pointer, Struct, doubles, internal, pointer, sum_outer
from hpcmbh.likelihood.coarse import coarse_quadrature
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.snapshots import Snapshots
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import AXIS_END, BASIS, CHUNK, evaluate_chunk
from hpcmbh.priors.prior import Prior

MAX_NODES = 256
# With fewer candidate points for each node, signals that differ between the points look alike.
_CANDIDATE_POINTS, _POINTS_A_NODE = (400, 1200, 3000), 10
# How far a position may stray beyond the training set, in units of that set's extent.
_ROOM = 8.0


class RoqWeights(NamedTuple):
    """A source's likelihood near a reference, with all else in the data already subtracted.

    ``factor.T @ factor`` is G. ``centre`` is the reference's v in each channel, and ``pull`` is
    (residual|u), so ln L gains ``pull.dv - |factor @ dv|^2 / 2`` as v moves from there by dv.
    Positions must stay within ``bounds``: far away, some other signal may have the same v.
    """

    nodes: np.ndarray
    factor: np.ndarray
    centre: np.ndarray
    pull: np.ndarray
    bounds: np.ndarray


def _real_pairs(matrix: np.ndarray) -> np.ndarray:
    """Return the real matrix that acts on interleaved (Re, Im) pairs as a complex one does."""
    return np.kron(matrix.real, np.eye(2)) + np.kron(matrix.imag, [[0, -1], [1, 0]])


def _greedy(signals: np.ndarray, tolerance: float) -> tuple[list[int], np.ndarray]:
    """Pick rows until all are within ``tolerance`` of their span. Also return a basis of it."""
    left = np.einsum("ij,ij->i", signals.view(float), signals.view(float))
    chosen: list[int] = []
    basis = np.zeros((MAX_NODES, signals.shape[1]), complex)
    while len(chosen) < MAX_NODES and (len(chosen) < 2 or left.max() > tolerance**2):
        pick, known = int(np.argmax(left)), basis[: len(chosen)]
        vector = signals[pick]
        for _ in range(2):  # once leaves rounding errors as large as what is new
            vector = vector - (known.conj() @ vector) @ known
        left[pick] = 0
        if np.linalg.norm(vector) < 1e-3 * tolerance and chosen:
            break
        basis[len(chosen)] = vector / np.linalg.norm(vector)
        left -= abs(signals @ basis[len(chosen)].conj()) ** 2
        chosen.append(pick)
    return chosen, basis[: len(chosen)]


def _at_candidates(
    product: InnerProduct, reference: Source, training: Source, count: int, margin: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return about ``count`` points, each signal's channels there, and the weights' roots."""
    points, weights = coarse_quadrature(product, reference, count, margin)
    signals = training.analytic(product.grid.settings, points, product.grid.channels)
    # An error leaks out of its place in the band, so even the least weighty points matter.
    roots = np.sqrt(np.maximum(weights, 1e-6 * weights.max()))
    return points, signals.reshape(-1, len(points)), roots


def rank(product: InnerProduct, reference: Source, training: Source, tolerance: float) -> int:
    """Return about how many nodes a `ReducedBasis` would have, for a fraction of its cost."""
    _, signals, roots = _at_candidates(product, reference, training, _CANDIDATE_POINTS[0])
    return len(_greedy(signals * roots, tolerance)[0])


class ReducedBasis:
    """A basis and nodes for signals like ``training``, each within ``tolerance`` in SNR."""

    def __init__(
        self,
        product: InnerProduct,
        prior: Prior,
        reference: Source,
        training: Source,
        tolerance: float,
    ) -> None:
        grid, waveform = product.grid, reference.waveform
        self._grid, self._reference = grid, reference
        # Every ln L is relative to the reference's, so its error would enter them all.
        shapes = np.vstack([reference.shape, training.shape])
        training = Source(waveform, shapes, np.vstack([reference.amplitudes, training.amplitudes]))
        positions = np.array([prior.position(shape) for shape in training.shape])
        room = _ROOM * np.ptp(positions, axis=0)
        room[-2:] = np.inf  # any sky
        self._bounds = np.array([positions.min(axis=0) - room, positions.max(axis=0) + room])
        margin = 0
        if waveform.axis == "time":
            ends = [waveform.coefficients(s, grid.settings)[AXIS_END] for s in training.shape]
            margin = int(min(np.ptp(np.minimum(ends, grid.end)) / grid.cadence, 300)) + 8
        for count in _CANDIDATE_POINTS:
            points, signals, roots = _at_candidates(product, reference, training, count, margin)
            chosen, basis = _greedy(signals * roots, tolerance)
            if len(chosen) * _POINTS_A_NODE <= count:
                break
        # Partial pivoting picks each node where the next basis function is interpolated worst.
        order = np.argsort(lu(basis.T, p_indices=True)[0])
        picked = np.sort(order[: len(chosen)])
        self.nodes = points[picked]
        self._mixing = _real_pairs(np.linalg.inv(signals[chosen][:, picked].T))
        sources, channels = np.divmod(chosen, grid.channels)
        picks = Source(waveform, training.shape[sources], training.amplitudes[sources])
        self.snapshots = Snapshots(product, reference, picks, channels)

    def weights(self, residual: np.ndarray) -> RoqWeights:
        """Return the likelihood, given the spectrum of the data less all references."""
        grid = self._grid
        # The snapshots' own G is factorised first: its small eigenvalues are lost once mixed.
        values, vectors = np.linalg.eigh(self.snapshots.gram())
        root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T
        factor = np.asarray(np.linalg.qr(root @ self._mixing, mode="r"))
        centre = self._reference.analytic(grid.settings, self.nodes, grid.channels).view(float)
        pull = self.snapshots.correlate(residual) @ self._mixing
        return RoqWeights(self.nodes, factor, centre, pull, self._bounds)

    def couplings(self, others: Sequence[ReducedBasis]) -> list[np.ndarray]:
        """Return the inner products of each other source's interpolating functions with ours."""
        if not others:
            return []
        rows = [
            [own.snapshots.correlate(pair) for own in others] for pair in self.snapshots.spectra()
        ]
        return [
            own._mixing.T @ np.vstack(products).T @ self._mixing
            for own, products in zip(others, zip(*rows, strict=True), strict=True)
        ]


NODES = np.dtype(
    [
        *((name, "i8") for name in ("count", "size", "points", "factor", "linear")),
        *((name, "i8") for name in ("values", "mapped")),
    ]
)
"""``size`` is twice the node count, rounded up to a multiple of four. ``factor`` is stored as
[block of four rows][column][row], and ``linear`` as [column][channel, padded to four]."""


@internal
def fill_values(prior: Struct, coefficients: Pointer, nodes: Struct, work: Pointer) -> None:
    """Fill ``nodes.values``: v for each of the four unit amplitudes, in each of two channels."""
    for first in range(0, nodes.count, CHUNK):
        count = min(CHUNK, nodes.count - first)
        points = pointer(doubles(nodes.points), first)
        evaluate_chunk(prior.evaluate, coefficients, points, count, work)
        for j in range(count):
            target = pointer(doubles(nodes.values), 16 * (first + j))
            for k in range(4):
                real, imag = (
                    work[BASIS + 2 * k * CHUNK + j],
                    work[BASIS + (2 * k + 1) * CHUNK + j],
                )
                target[2 * k], target[2 * k + 1] = real, -imag
                target[8 + 2 * k], target[9 + 2 * k] = imag, real


@internal
def sum_nodes(
    prior: Struct, coefficients: Pointer, nodes: Struct, work: Pointer, out: Pointer
) -> None:
    """Add a signal's N and M on the nodes to a zeroed quadratic."""
    fill_values(prior, coefficients, nodes, work)
    size, values, mapped = nodes.size, doubles(nodes.values), doubles(nodes.mapped)
    for row in range(0, size, 4):  # the factor is upper triangular
        block = pointer(doubles(nodes.factor), row * size + 4 * row)
        sum_outer(block, 4, pointer(values, 8 * row), size - row, pointer(mapped, 8 * row))
    linear, square = pointer(work, 0), pointer(work, 32)
    sum_outer(doubles(nodes.linear), 4, values, size, linear)
    for channel in range(prior.channels):
        sum_outer(pointer(mapped, 4 * channel), 8, mapped, size, square)
        for i in range(4):
            out[i] += linear[12 * channel + i]
            for j in range(4):
                out[4 + 4 * i + j] += square[8 * i + 4 * channel + j]
