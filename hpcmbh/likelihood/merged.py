"""Whitened spectra with few bins, for comparing the signals that are near one reference."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.physics.parameters import Source

_BIN_WIDTH = 5e-4


class MergedBins:
    """Vectors of ``size`` bins a channel, whose plain dot products are the inner product.

    Frequency-domain signals are kept bin by bin only where the window touches them. Above that,
    similar signals differ by a slowly varying factor, so bins are merged, at a cost of about
    1e-4 of their *difference*. Time-domain signals keep every bin.
    """

    def __init__(self, product: InnerProduct, reference: Source) -> None:
        self._product, self._reference, grid = product, reference, product.grid
        self._kept, self._starts = len(grid.frequencies), np.zeros(0, int)
        if reference.waveform.axis == "frequency":
            self._split = grid.edge_frequency(reference)
            self._kept = int(np.searchsorted(grid.frequencies, grid.edge_reach(self._split)))
        self._root_weights = np.sqrt(product.weights[: self._kept])
        frequencies, weights = grid.frequencies[self._kept :], product.weights[self._kept :]
        if len(frequencies):
            count = int(np.log(frequencies[-1] / frequencies[0]) / _BIN_WIDTH) + 2
            edges = np.geomspace(frequencies[0], frequencies[-1], count)[:-1]
            self._starts = np.unique(np.searchsorted(frequencies, edges * (1 - 1e-12)))
            totals = np.add.reduceat(weights, self._starts)
            self._centres = np.add.reduceat(weights * frequencies, self._starts) / totals
            self._roots = np.sqrt(totals)
        self.size = self._kept + len(self._starts)

    def signal(self, source: Source, channels: slice = slice(None)) -> np.ndarray:
        """Return a source that is like the reference, in some channels."""
        grid = self._product.grid
        if source.waveform.axis == "time":
            return np.asarray(grid.spectrum(source)[channels] * self._root_weights)
        rows = grid.low_spectrum(source, self._split, self._kept, channels) * self._root_weights
        if len(self._starts):
            high = source.analytic(grid.settings, self._centres, grid.channels, grid.start)
            rows = np.hstack([rows, high[channels] * self._roots])
        return np.asarray(rows)

    @functools.cached_property
    def _carriers(self) -> tuple[np.ndarray, np.ndarray]:
        grid, high = self._product.grid, slice(self._kept, None)
        fine = grid.carrier(self._reference, grid.frequencies[high])
        coarse = grid.carrier(self._reference, self._centres)
        return self._product.weights[high] * fine.conj(), coarse / self._roots

    def data(self, spectra: np.ndarray) -> np.ndarray:
        """Return any whole spectra, as such sources see them."""
        rows = spectra[:, : self._kept] * self._root_weights
        if len(self._starts):
            heterodyne, restore = self._carriers
            sums = np.add.reduceat(spectra[:, self._kept :] * heterodyne, self._starts, axis=1)
            rows = np.hstack([rows, sums * restore])
        return np.asarray(rows)


def whitener(product: InnerProduct, harmonics: Sequence[Source]) -> Callable[..., np.ndarray]:
    """Return what turns the harmonics of any source like this one into their whitened sum."""
    if len(harmonics) == 1:
        bins = MergedBins(product, harmonics[0])
        return lambda own: bins.signal(own[0])
    # Harmonics beat against each other, so no bins can be merged.
    return lambda own: sum(map(product.grid.spectrum, own)) * np.sqrt(product.weights)
