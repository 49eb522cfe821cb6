"""A stretch of residual as the checks see it: whitened, in pixels, with its local noise level."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.verdict.plane import Octave, plane_of

BLOCK = 128
"""The pixels in which one noise level is measured, to 13% in each channel."""
# A pixel beyond 3 standard deviations is left out of a level, which lowers a Gaussian's to this.
_CLIP, _CLIPPED_VARIANCE = 9.0, 0.9733
_MEDIAN_SQUARE = 0.4549  # of a unit Gaussian
# Four blocks give a level to 6%, and the highest of those nearby is seldom below the truth.
_POOLED = 4


def threshold(degrees: float, chance: float) -> float:
    """Return the chi-squared that noise exceeds with this chance."""
    return float(special.chdtri(degrees, chance))


class Blocks(NamedTuple):
    """An octave's noise ``levels`` by channel and block, and the ``edges`` of the blocks in s.

    ``degrees`` is the number of independent pixels in each block of each channel.
    """

    levels: np.ndarray
    edges: np.ndarray
    degrees: float


class Residual:
    """The data less a catalogue, as a ``spectrum`` on the grid of an inner ``product``.

    ``null`` returns the same stretch of the channel T, with its own noise, if there is one.
    """

    def __init__(
        self,
        product: InnerProduct,
        spectrum: np.ndarray,
        null: Callable[[], Residual | None] | None = None,
    ) -> None:
        self.grid, self.plane, self._null = product.grid, plane_of(product.grid), null
        self.whitening = np.sqrt(product.weights)
        self.whitened = spectrum * self.whitening
        self.pixels = self.plane.analyse(self.whitened)

    @functools.cached_property
    def null(self) -> Residual | None:
        """The same stretch of T."""
        return self._null() if self._null else None

    @functools.cached_property
    def blocks(self) -> list[Blocks]:
        """Each octave's noise level over the model's, measured so that transients do not count."""
        return [self._measure(octave) for octave in self.plane.octaves]

    def _measure(self, octave: Octave) -> Blocks:
        grid = self.grid
        first = int(np.ceil(grid.ramp / octave.width))
        usable = int((grid.end - grid.ramp - grid.start) / octave.width) - first
        if usable < BLOCK / 8:
            return Blocks(np.ones((grid.channels, 1)), np.array([grid.start, grid.end]), 0.0)
        size = min(usable // (1 + (usable >= BLOCK / 2)), BLOCK)
        count = usable // size
        starts = first + np.linspace(0, usable - size, count).astype(int)
        power = self.pixels[:, octave.pixels][:, starts[:, None] + np.arange(size)] ** 2
        rough = np.partition(power, size // 2)[..., [size // 2]] / _MEDIAN_SQUARE
        kept = power <= _CLIP * rough
        levels = np.sum(power, axis=-1, where=kept) / np.sum(kept, axis=-1)
        edges = grid.start + octave.width * np.append(starts, starts[-1] + size)
        return Blocks(levels / _CLIPPED_VARIANCE / octave.share, edges, size * octave.share)

    @functools.cached_property
    def levels(self) -> np.ndarray:
        """The noise level at each channel's pixels: the model's, or more where that is measured."""
        levels = np.empty_like(self.pixels)
        for octave, blocks in zip(self.plane.octaves, self.blocks, strict=True):
            pooled = ndimage.uniform_filter1d(blocks.levels, _POOLED)
            highest = np.maximum(ndimage.maximum_filter1d(pooled, _POOLED + 1), 1)
            places = np.searchsorted(blocks.edges[1:-1], self.plane.times[octave.pixels])
            levels[:, octave.pixels] = highest[:, places]
        return levels

    @functools.cached_property
    def energy(self) -> np.ndarray:
        """Each pixel's energy over the local level, summed over the channels."""
        return np.asarray(np.sum(self.pixels**2 / self.levels, axis=0))

    def excess(self, chosen: np.ndarray) -> float:
        """Return the squared SNR in some pixels: their energy, less what noise would give."""
        return max(float(self.energy[chosen].sum()) - self.grid.channels * int(chosen.sum()), 0.0)

    def is_loud(self, chosen: np.ndarray, chance: float) -> bool:
        """Return whether some pixels, picked in advance, hold more than noise would by chance."""
        degrees = self.grid.channels * int(chosen.sum())
        return bool(degrees and self.energy[chosen].sum() > threshold(degrees, chance))


def gated(product: InnerProduct, spectrum: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return a spectrum with nothing left in some `Plane.boxes`."""
    if not len(boxes):
        return spectrum
    plane, whitening = plane_of(product.grid), np.sqrt(product.weights)
    removed = plane.synthesise(plane.analyse(spectrum * whitening) * plane.touching(boxes))
    return np.asarray(spectrum - removed / np.where(whitening > 0, whitening, np.inf))
