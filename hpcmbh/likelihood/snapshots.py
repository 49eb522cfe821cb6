"""The exact inner products of the few signals from which a source's nodes are made."""

from collections.abc import Iterator

import numpy as np

from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.physics.parameters import Source

_BIN_WIDTH = 5e-4
_BLOCK = 4096


class Snapshots:
    """One channel of each of some sources, and the same turned by a quarter cycle, whitened.

    Frequency-domain signals are kept bin by bin only where the window touches them. Above that,
    similar signals differ by a slowly varying factor, so bins are merged, at a cost of about
    1e-4 of their *difference*.
    """

    def __init__(
        self,
        product: InnerProduct,
        reference: Source,
        sources: Source,
        channels: np.ndarray,
    ) -> None:
        self._product, self._channels = product, channels
        pairs = zip(sources.shape, sources.amplitudes, strict=True)
        self._sources = [Source(sources.waveform, *pair) for pair in pairs]
        self._kept = len(product.weights)
        self._starts = np.zeros(0, int)
        if reference.waveform.axis == "frequency":
            self._merge_bins(reference)
        self._root_weights = np.sqrt(product.weights[: self._kept])
        # Rounding is harmless here: it only makes G that of very slightly different signals.
        self._rows = np.empty((len(channels), 2, self._kept + len(self._starts)), np.complex64)
        for rows, source, channel in zip(self._rows, self._sources, channels, strict=True):
            rows[:] = self._whitened(source, channel)

    def _merge_bins(self, reference: Source) -> None:
        grid, weights = self._product.grid, self._product.weights
        self._split = grid.edge_frequency(reference)
        frequencies = grid.frequencies
        self._kept = int(np.searchsorted(frequencies, grid.edge_reach(self._split)))
        if self._kept == len(frequencies):
            return
        count = int(np.log(frequencies[-1] / frequencies[self._kept]) / _BIN_WIDTH) + 2
        edges = np.geomspace(frequencies[self._kept], frequencies[-1], count)[:-1]
        self._starts = np.unique(np.searchsorted(frequencies[self._kept :], edges * (1 - 1e-12)))
        frequencies, weights = frequencies[self._kept :], weights[self._kept :]
        totals = np.add.reduceat(weights, self._starts)
        self._centres = np.add.reduceat(weights * frequencies, self._starts) / totals
        self._roots = np.sqrt(totals)
        fine, coarse = (grid.carrier(reference, f) for f in (frequencies, self._centres))
        self._heterodyne, self._restore = weights * fine.conj(), coarse / self._roots

    def _whitened(self, source: Source, channel: int) -> np.ndarray:
        grid = self._product.grid
        if source.waveform.axis == "time":
            return self._spectra(source, channel) * self._root_weights
        row = grid.low_spectrum(source, self._split, self._kept)[channel] * self._root_weights
        if len(self._starts):
            row = np.append(row, grid.unwindowed(source, self._centres)[channel] * self._roots)
        return np.array([row, 1j * row])

    def _spectra(self, source: Source, channel: int) -> np.ndarray:
        grid = self._product.grid
        if source.waveform.axis == "frequency":
            return np.outer([1, 1j], grid.spectrum(source)[channel])
        series = source.analytic(grid.settings, grid.times, channel + 1)[channel]
        return grid.transform([series.real, -series.imag])

    def spectra(self) -> Iterator[np.ndarray]:
        """Yield each snapshot's two whole spectra."""
        return map(self._spectra, self._sources, self._channels)

    def _blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the whitened rows as real numbers in double precision, some columns at a time."""
        rows = self._rows.reshape(-1, self._rows.shape[-1]).view(np.float32)
        for first in range(0, rows.shape[1], _BLOCK):
            columns = slice(first, first + _BLOCK)
            yield columns, rows[:, columns].astype(float)

    def gram(self) -> np.ndarray:
        """Return the inner products of all the rows with each other."""
        return np.asarray(sum(block @ block.T for _, block in self._blocks()))

    def correlate(self, spectra: np.ndarray) -> np.ndarray:
        """Return the inner product of each of ``spectra`` with each row."""
        whitened = spectra[:, : self._kept] * self._root_weights
        if len(self._starts):
            sums = np.add.reduceat(
                spectra[:, self._kept :] * self._heterodyne, self._starts, axis=1
            )
            whitened = np.hstack([whitened, sums * self._restore])
        flat = whitened.view(float)
        return np.asarray(sum(flat[:, columns] @ block.T for columns, block in self._blocks()))
