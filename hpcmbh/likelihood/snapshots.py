"""The exact inner products of the few signals from which a reduced basis is made."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.merged import MergedBins
from hpcmbh.physics.parameters import Source

_BLOCK = 4096


def _quadratures(source: Source) -> tuple[Source, Source]:
    """Return a source, and i times it. The window mixes in negative frequencies, which get -i."""
    return source, Source(source.waveform, source.shape, (1j * source.circular).view(float))


class Snapshots:
    """One channel of each of some signals, and the same turned by a quarter cycle, whitened.

    ``picks`` has those signals and their channels, for each of the reference's harmonics.
    """

    def __init__(
        self, product: InnerProduct, reference: Source, picks: Sequence[list[tuple[Source, int]]]
    ) -> None:
        self._product, self._picks, self._bins = product, picks, MergedBins(product, reference)
        # Rounding is harmless here: it only makes G that of very slightly different signals.
        self._rows = [np.empty((2 * len(own), self._bins.size), np.complex64) for own in picks]
        for rows, own in zip(self._rows, picks, strict=True):
            for index, pick in enumerate(own):
                rows[2 * index : 2 * index + 2] = self._whitened(*pick)

    def _whitened(self, source: Source, channel: int) -> np.ndarray:
        if source.waveform.axis == "time":
            return self._bins.data(self._spectra(source, channel))
        return self._bins.signal(
            source, np.outer([1, 1j], np.eye(self._product.grid.channels)[channel])
        )

    def _spectra(self, source: Source, channel: int) -> np.ndarray:
        grid = self._product.grid
        if source.waveform.axis == "frequency":
            return np.array([grid.spectrum(own)[channel] for own in _quadratures(source)])
        series = source.analytic(grid.settings, grid.times, channel + 1)[channel]
        return grid.transform([series.real, -series.imag])

    def spectra(self) -> Iterator[np.ndarray]:
        """Yield each snapshot's two whole spectra."""
        return itertools.starmap(self._spectra, itertools.chain(*self._picks))

    def gram(self) -> np.ndarray:
        """Return the inner products of all the rows with each other."""
        return self._bins.gram(self._rows)

    def correlate(self, spectra: np.ndarray) -> np.ndarray:
        """Return the inner product of each of ``spectra`` with each row."""
        products = [np.zeros((len(spectra), len(rows))) for rows in self._rows]
        for harmonic, rows in enumerate(self._rows):
            seen = self._bins.data(spectra, harmonic).view(float)
            for first in range(0, seen.shape[1], _BLOCK):
                columns = slice(first, first + _BLOCK)
                products[harmonic] += seen[:, columns] @ rows.view("f4")[:, columns].astype(float).T
        return np.hstack(products)
