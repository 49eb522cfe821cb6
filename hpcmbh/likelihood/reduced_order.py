"""Reduced-order quadrature (ROQ): a loud source's likelihood from its values at a few nodes.

Signals near a reference span few dimensions. A greedy search through a training set picks a basis
of real signals, and as many nodes, at which any such signal's values fix its coefficients
(empirical interpolation). With v the values' real and imaginary parts, and u the interpolating
functions, ln L = w.v - v.G.v / 2, where w = (d|u) and G = (u|u) use the exact inner product.
This is the true likelihood of the interpolated signal, so it can never exceed the best fit by much.
Each harmonic has a basis and nodes of its own, and G holds the products between them too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, lu

from hpcmbh.likelihood.coarse import rule_for
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.snapshots import Snapshots
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import AXIS_END
from hpcmbh.priors.prior import Prior

MAX_NODES = 256
# With fewer candidate points for each node, signals that differ between the points look alike.
_CANDIDATE_POINTS, _POINTS_A_NODE = (400, 1200, 3000), 10
# How far a position may stray beyond the training set, in units of that set's extent.
_ROOM = 8.0


class RoqWeights(NamedTuple):
    """A source's likelihood near a reference, with all else in the data already subtracted.

    Each harmonic in turn has one of the ``counts`` of ``nodes``. ``gram`` is G, ``centre`` is the
    reference's v in each channel, and ``pull`` is (residual|u). So ln L gains
    ``pull.dv - dv.G.dv / 2`` as v moves from there by dv.
    Positions must stay within ``bounds``: far away, some other signal may have the same v.
    """

    nodes: np.ndarray
    counts: np.ndarray
    gram: np.ndarray
    centre: np.ndarray
    pull: np.ndarray
    bounds: np.ndarray


def _real_pairs(matrix: np.ndarray) -> np.ndarray:
    """Return the real matrix that acts on interleaved (Re, Im) pairs as a complex one does."""
    return np.kron(matrix.real, np.eye(2)) + np.kron(matrix.imag, [[0, -1], [1, 0]])


def _greedy(signals: np.ndarray, tolerance: float, fewest: int) -> tuple[list[int], np.ndarray]:
    """Pick rows until all are within ``tolerance`` of their span. Also return a basis of it."""
    left = np.einsum("ij,ij->i", signals.view(float), signals.view(float))
    chosen: list[int] = []
    basis = np.zeros((MAX_NODES, signals.shape[1]), complex)
    while len(chosen) < MAX_NODES and (len(chosen) < fewest or left.max() > tolerance**2):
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
    points, ((weights,),) = rule_for(product, reference, count, margin)
    signals = training.analytic(product.grid.settings, points, product.grid.channels)
    # An error leaks out of its place in the band, so even the least weighty points matter.
    roots = np.sqrt(np.maximum(weights, 1e-6 * weights.max()))
    return points, signals.reshape(-1, len(points)), roots


def rank(product: InnerProduct, reference: Source, training: Source, tolerance: float) -> int:
    """Return about how many nodes a `ReducedBasis` would have, for a fraction of its cost."""
    _, signals, roots = _at_candidates(product, reference, training, _CANDIDATE_POINTS[0])
    return len(_greedy(signals * roots, tolerance, 0)[0])


class _Interpolant(NamedTuple):
    """One harmonic's ``nodes``, and the ``mixing`` that turns values there into its snapshots'."""

    nodes: np.ndarray
    mixing: np.ndarray
    snapshots: list[tuple[Source, int]]


def _interpolant(
    product: InnerProduct, reference: Source, training: Source, tolerance: float, fewest: int
) -> _Interpolant:
    grid, waveform, margin = product.grid, reference.waveform, 0
    if waveform.axis == "time":
        ends = [waveform.coefficients(s, grid.settings)[AXIS_END] for s in training.shape]
        margin = int(min(np.ptp(np.minimum(ends, grid.end)) / grid.cadence, 300)) + 8
    for count in _CANDIDATE_POINTS:
        points, signals, roots = _at_candidates(product, reference, training, count, margin)
        chosen, basis = _greedy(signals * roots, tolerance, fewest)
        if len(chosen) * _POINTS_A_NODE <= count:
            break
    # Partial pivoting picks each node where the next basis function is interpolated worst.
    picked = np.sort(np.argsort(lu(basis.T, p_indices=True)[0])[: len(chosen)]).astype(int)
    mixing = _real_pairs(np.linalg.inv(signals[chosen][:, picked].T))
    spare = len(chosen) % 2  # the kernel takes two nodes at a time
    snapshots = [
        (Source(waveform, training.shape[index], training.amplitudes[index]), channel)
        for index, channel in (divmod(row, grid.channels) for row in chosen)
    ]
    nodes = points[np.append(picked, picked[:spare])]
    return _Interpolant(nodes, np.pad(mixing, ((0, 0), (0, 2 * spare))), snapshots)


class ReducedBasis:
    """Bases and nodes for signals like ``training``, each harmonic within ``tolerance`` in SNR."""

    def __init__(
        self,
        product: InnerProduct,
        prior: Prior,
        reference: Source,
        training: Source,
        tolerance: float,
    ) -> None:
        self._grid, self._reference, interpolants = product.grid, reference, list[_Interpolant]()
        # Every ln L is relative to the reference's, so its error would enter them all.
        shapes = np.vstack([reference.shape, training.shape])
        positions = np.array([prior.position(shape) for shape in shapes])
        room = _ROOM * np.ptp(positions, axis=0)
        room[-2:] = np.inf  # any sky
        self._bounds = np.array([positions.min(axis=0) - room, positions.max(axis=0) + room])
        for centre, others in zip(reference.harmonics, training.harmonics, strict=True):
            own = Source(centre.waveform, shapes, np.vstack([centre.amplitudes, others.amplitudes]))
            # A higher harmonic that is nowhere above the tolerance needs no nodes at all.
            fewest = 0 if interpolants else 2
            interpolants.append(_interpolant(product, centre, own, tolerance, fewest))
        self.nodes, mixings, snapshots = zip(*interpolants, strict=True)
        self._mixing, self.snapshots = (
            block_diag(*mixings),
            Snapshots(product, reference, snapshots),
        )

    def weights(self, residual: np.ndarray) -> RoqWeights:
        """Return the likelihood, given the spectrum of the data less all references."""
        grid = self._grid
        # The snapshots' own G is factorised first: its small eigenvalues are lost once mixed.
        gram = self.snapshots.gram()
        norms = np.sqrt(np.maximum(np.diag(gram), 1e-300))
        values, vectors = np.linalg.eigh(gram / norms / norms[:, None])
        root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * norms @ self._mixing
        parts = zip(self._reference.harmonics, self.nodes, strict=True)
        centre = np.hstack([own.analytic(grid.settings, at, grid.channels) for own, at in parts])
        pull, counts = self.snapshots.correlate(residual) @ self._mixing, [*map(len, self.nodes)]
        nodes = np.concatenate(self.nodes), np.array(counts)
        return RoqWeights(*nodes, root.T @ root, centre.view(float), pull, self._bounds)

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
