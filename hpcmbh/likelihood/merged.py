"""Whitened spectra with few bins, for comparing the signals that are near one reference."""

import itertools
from collections.abc import Sequence

import numpy as np

from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.physics.parameters import Source

_BIN_WIDTH = 5e-4
_BLOCK = 4096  # so many columns at a time are taken to double precision


class MergedBins:
    """Vectors of ``size`` bins a channel, whose plain dot products are one harmonic's.

    Frequency-domain signals are kept bin by bin only where the window touches them. Above that,
    similar signals differ by a slowly varying factor, so bins are merged, at a cost of about
    1e-4 of their *difference*. Time-domain signals keep every bin.
    """

    def __init__(self, product: InnerProduct, reference: Source) -> None:
        self._product, self._harmonics, grid = product, reference.harmonics, product.grid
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
            counts = np.diff(self._starts, append=len(frequencies))
            # This is the width of the even spread that has the variance of a bin's frequencies.
            self._widths = np.sqrt(counts**2 - 1) / (grid.length * grid.cadence)
        self.size = self._kept + len(self._starts)
        self._carriers: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def _merged(self, harmonic: Source) -> np.ndarray:
        grid = self._product.grid
        if not len(self._starts):
            return np.zeros((grid.channels, 0))
        values = harmonic.analytic(grid.settings, self._centres, grid.channels, grid.start)
        return np.asarray(values * self._roots)

    def signal(self, harmonic: Source, mixing: np.ndarray) -> np.ndarray:
        """Return combinations of the channels of a spectral harmonic like the reference's."""
        low = self._product.grid.low_spectrum(harmonic, self._split, self._kept, mixing)
        return np.hstack([low * self._root_weights, mixing @ self._merged(harmonic)])

    def _carrier(self, harmonic: int) -> tuple[np.ndarray, np.ndarray]:
        if harmonic not in self._carriers:
            grid, own, high = self._product.grid, self._harmonics[harmonic], slice(self._kept, None)
            fine = self._product.weights[high] * grid.carrier(own, grid.frequencies[high]).conj()
            self._carriers[harmonic] = fine, grid.carrier(own, self._centres) / self._roots
        return self._carriers[harmonic]

    def data(self, spectra: np.ndarray, harmonic: int = 0) -> np.ndarray:
        """Return any whole spectra, as one harmonic of such sources sees them."""
        rows = spectra[:, : self._kept] * self._root_weights
        if len(self._starts):
            heterodyne, restore = self._carrier(harmonic)
            sums = np.add.reduceat(spectra[:, self._kept :] * heterodyne, self._starts, axis=1)
            rows = np.hstack([rows, sums * restore])
        return np.asarray(rows)

    def _coherences(self) -> np.ndarray:
        """Return what is left of two harmonics' product in each bin, across which they beat."""
        settings, count = self._product.grid.settings, len(self._harmonics)
        shares = np.ones((count, count, self.size))
        if len(self._starts) and count > 1:
            rows = [s.waveform.rows(s.shape, settings, self._centres, 2) for s in self._harmonics]
            times = np.array(rows)[:, 1]
            shares[..., self._kept :] = np.sinc(self._widths * (times - times[:, None]))
        return shares

    def gram(self, signals: Sequence[np.ndarray]) -> np.ndarray:
        """Return the inner products of some rows of `signal`, which are listed by harmonic."""
        edges, shares = np.cumsum([0, *map(len, signals)]), self._coherences()
        gram, spans = (
            np.zeros((edges[-1], edges[-1])),
            [slice(*own) for own in itertools.pairwise(edges)],
        )
        for first in range(0, self.size, _BLOCK):
            columns = slice(first, first + _BLOCK)
            rows = np.vstack([own[:, columns] for own in signals], dtype=complex)
            if columns.stop <= self._kept or len(signals) == 1:
                gram += rows.view(float) @ rows.view(float).T
                continue
            for j, k in itertools.combinations_with_replacement(range(len(signals)), 2):
                faded = rows[spans[k]] * shares[j, k, columns]
                gram[spans[j], spans[k]] += rows[spans[j]].view(float) @ faded.view(float).T
        return np.triu(gram) + np.triu(gram, 1).T

    def harmonics(self, source: Source) -> np.ndarray:
        """Return a source like the reference, by harmonic. The first has all the kept bins."""
        grid, parts = self._product.grid, source.harmonics
        rows = np.zeros((len(parts), grid.channels, self.size), complex)
        if source.waveform.axis == "time":
            rows[0] = grid.spectrum(source)
        else:
            rows[0, :, : self._kept] = grid.low_spectrum(source, self._split, self._kept)
            rows[..., self._kept :] = [*map(self._merged, parts)]
        rows[0, :, : self._kept] *= self._root_weights
        return rows

    def products(self, sources: np.ndarray) -> np.ndarray:
        """Return the inner products of some sources' `harmonics`."""
        count, harmonics, channels = sources.shape[:3]
        grams = sum(self.gram(list(sources[:, :, c].swapaxes(0, 1))) for c in range(channels))
        return np.asarray(np.reshape(grams, (harmonics, count, harmonics, count)).sum(axis=(0, 2)))
