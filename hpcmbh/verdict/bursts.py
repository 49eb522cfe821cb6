"""Bursts of any shape: boxes of time and frequency that hold more energy than noise can."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hpcmbh.verdict.plane import Plane
from hpcmbh.verdict.residual import BLOCK, Residual, threshold

# Anything longer raises the measured level, and is found as a change of level.
_MOST_PIXELS = 4 * BLOCK
# Below this frequency in Hz, a wave's squared SNR in T is under this share of that in A and E.
_NULL_TOP, _NULL_LEAKAGE = 1e-2, 0.05


class Burst(NamedTuple):
    """Loud ``pixels`` that overlap in time, and their squared SNR.

    That ``energy`` has its ``peak`` in one pixel, at a ``time`` in s. The pixels that hold its
    middle 90% cover the ``span``.
    """

    pixels: np.ndarray
    energy: float
    peak: int
    time: float
    span: tuple[float, float]


def _boxes(octaves: int) -> Iterator[tuple[int, int, int, int]]:
    """Yield each shape of box: its pixels, the octave that sets its length, and its own octaves.

    A box is as long as two pixels of the first, and starts at any of them.
    """
    for ruler in range(octaves):
        for low in range(ruler, octaves):
            for high in range(low, octaves):
                pixels = 2 * (2 ** (high + 1 - ruler) - 2 ** (low - ruler))
                if pixels <= _MOST_PIXELS:
                    yield pixels, ruler, low, high


def loud_pixels(plane: Plane, energy: np.ndarray, chance: float) -> np.ndarray:
    """Return the pixels of every box with too much ``energy``. Noise has any with this ``chance``.

    Small boxes go first, and are then left out of larger ones, so that a loud burst stays compact.
    """
    octaves, channels = plane.octaves, plane.grid.channels
    shapes = sorted(_boxes(len(octaves)))
    each = chance / sum(octaves[ruler].size for _, ruler, _, _ in shapes)
    energy, loud = energy.copy(), np.zeros(len(energy), bool)
    pooled: dict[tuple[int, int], np.ndarray] = {}

    def cells(index: int, ruler: int) -> np.ndarray:
        """Return an octave's energy in each pixel-length of a lower one."""
        if index == ruler:
            return energy[octaves[index].pixels]
        if (index, ruler) not in pooled:
            finer = cells(index, ruler + 1)
            pooled[index, ruler] = finer[::2] + finer[1::2]
        return pooled[index, ruler]

    for pixels, ruler, low, high in shapes:
        total = np.sum([cells(index, ruler) for index in range(low, high + 1)], axis=0)
        hits = total[1:] + total[:-1] > threshold(channels * pixels, each)
        if hits.any():
            covered = np.r_[hits, False] | np.r_[False, hits]
            for index in range(low, high + 1):
                loud[octaves[index].pixels] |= np.repeat(covered, 2 ** (index - ruler))
            energy[loud] = np.minimum(energy[loud], channels)
            pooled.clear()
    return loud


def bursts_in(residual: Residual, chosen: np.ndarray) -> list[Burst]:
    """Return the bursts that some `loud_pixels` make up, in order of time."""
    plane, loud = residual.plane, np.flatnonzero(chosen)
    starts, ends = (plane.times[loud] + side * plane.widths[loud] for side in (-1, 1))
    order = np.argsort(starts, kind="stable")
    breaks = np.flatnonzero(starts[order][1:] > np.maximum.accumulate(ends[order])[:-1]) + 1
    return [burst_in(residual, own) for own in np.split(loud[order], breaks) if len(own)]


def burst_in(residual: Residual, pixels: np.ndarray) -> Burst:
    """Describe the excess energy at the indices of some pixels."""
    plane = residual.plane
    pixels = pixels[np.argsort(plane.times[pixels], kind="stable")]
    excess, times = residual.energy[pixels] - residual.grid.channels, plane.times[pixels]
    rising = np.cumsum(np.maximum(excess, 0))
    first, last = np.searchsorted(rising, np.array([0.05, 0.95]) * rising[-1])
    # Of the loudest pixels, the shortest says best when it happened.
    peak = np.argmax(excess / np.sqrt(plane.widths[pixels]))
    widths = plane.widths[pixels]
    span = float(times[first] - widths[first]), float(times[last] + widths[last])
    return Burst(pixels, max(float(excess.sum()), 0.0), pixels[peak], float(times[peak]), span)


def energy_in_null(residual: Residual, chosen: np.ndarray, waves: float, chance: float) -> float:
    """Return the squared SNR that T has in some pixels, if no wave can explain it, or else 0.

    ``waves`` is the squared SNR of all that A and E hold there.
    """
    null, below = residual.null, chosen & (2 * residual.plane.lows <= _NULL_TOP)
    if null is None or not null.is_loud(below, chance):
        return 0.0
    energy = null.excess(below)
    return energy if energy > _NULL_LEAKAGE * waves else 0.0
