"""The exact inner products of the few signals from which a reduced basis is made."""

from collections.abc import Iterator

import numpy as np

from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.merged import MergedBins
from hpcmbh.physics.parameters import Source

_BLOCK = 4096


def _quadratures(source: Source) -> tuple[Source, Source]:
    """Return a source, and i times it. The window mixes in negative frequencies, which get -i."""
    return source, Source(source.waveform, source.shape, (1j * source.circular).view(float))


class Snapshots:
    """One channel of each of some sources, and the same turned by a quarter cycle, whitened."""

    def __init__(
        self, product: InnerProduct, reference: Source, sources: Source, channels: np.ndarray
    ) -> None:
        self._product, self._channels = product, channels
        pairs = zip(sources.shape, sources.amplitudes, strict=True)
        self._sources = [Source(sources.waveform, *pair) for pair in pairs]
        self._bins = MergedBins(product, reference)
        # Rounding is harmless here: it only makes G that of very slightly different signals.
        self._rows = np.empty((len(channels), 2, self._bins.size), np.complex64)
        for rows, source, channel in zip(self._rows, self._sources, channels, strict=True):
            rows[:] = self._whitened(source, channel)

    def _whitened(self, source: Source, channel: int) -> np.ndarray:
        if source.waveform.axis == "time":
            return self._bins.data(self._spectra(source, channel))
        one = slice(channel, channel + 1)
        return np.vstack([self._bins.signal(own, one) for own in _quadratures(source)])

    def _spectra(self, source: Source, channel: int) -> np.ndarray:
        grid = self._product.grid
        if source.waveform.axis == "frequency":
            return np.array([grid.spectrum(own)[channel] for own in _quadratures(source)])
        series = source.analytic(grid.settings, grid.times, channel + 1)[channel]
        return grid.transform([series.real, -series.imag])

    def spectra(self) -> Iterator[np.ndarray]:
        """Yield each snapshot's two whole spectra."""
        return map(self._spectra, self._sources, self._channels, strict=True)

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
        flat = self._bins.data(spectra).view(float)
        return np.asarray(sum(flat[:, columns] @ block.T for columns, block in self._blocks()))
