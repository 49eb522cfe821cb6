"""Noise whose level is not what the noise model says."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from hpcmbh.physics.constants import DAY
from hpcmbh.verdict.residual import Residual

GALAXY = 1e-4, 1e-2
"""The band in Hz where the Galaxy may be louder than the instrument, and so have seasons."""
TOLERANCE = 1.2
"""A noise power that is off by this factor moves an error bar by a tenth, which is let pass."""
SEASONS = 2.0
"""The most that the Galaxy's power may exceed a fixed curve by. docs/galaxy.md finds 1.7."""
# The Galaxy's power follows 1 + 0.6 cos(2 pi t / half a year), so its logarithm changes by at most
# 0.026 a day. One bright line can change half as fast again.
_SEASONAL_RATE = 0.04 / DAY
# Leaving out loud pixels makes a level's variance this much larger than a plain mean's.
_CLIPPED_SCATTER = 1.3
_DEAD = 1e-6  # the least level, which keeps ratios finite


class Change(NamedTuple):
    """The noise's power changes by a ``ratio`` at a ``time`` in s, within a ``band`` in Hz."""

    time: float
    ratio: float
    band: tuple[float, float]
    sigmas: float


def _in_galaxy(low: float) -> bool:
    return low < GALAXY[1] and 2 * low > GALAXY[0]


def _changes(residual: Residual, ignored: np.ndarray, chance: float) -> Iterator[Change]:
    """Compare the levels before and after each time, in each octave and over each length."""
    trials = sum(2 * len(own.edges) * np.log2(len(own.edges)) for own in residual.blocks)
    needed = -special.ndtri(chance / trials)
    for octave, blocks in zip(residual.plane.octaves, residual.blocks, strict=True):
        if blocks.levels.shape[1] < 2:
            continue
        spoilt = np.histogram(
            residual.plane.times[octave.pixels][ignored[octave.pixels]], blocks.edges
        )[0]
        usable = spoilt < blocks.degrees / 8
        sums, counts = (
            np.cumsum(np.r_[0, own])
            for own in (np.maximum(blocks.levels.mean(axis=0), _DEAD) * usable, usable)
        )
        degrees = blocks.degrees * residual.grid.channels / _CLIPPED_SCATTER
        for length in 2 ** np.arange(int(np.log2(len(usable))) + 1):
            at = np.arange(1, len(usable))
            first, stop = np.maximum(at - length, 0), np.minimum(at + length, len(usable))
            before, after = counts[at] - counts[first], counts[stop] - counts[at]
            apart = (blocks.edges[stop] - blocks.edges[first]) / 2
            allowed = np.log(TOLERANCE) / 2 + _SEASONAL_RATE * apart * _in_galaxy(octave.low)
            with np.errstate(divide="ignore", invalid="ignore"):
                ratio = (sums[stop] - sums[at]) / (sums[at] - sums[first]) * before / after
                error = np.sqrt(2 / degrees * (1 / before + 1 / after))
                sigmas = np.nan_to_num((abs(np.log(ratio)) - allowed) / error)
            if sigmas.max(initial=0) > needed:
                best = np.argmax(np.nan_to_num(abs(np.log(ratio)) / error) * (sigmas > needed))
                band = octave.low, min(2 * octave.low, residual.grid.band[1])
                yield Change(blocks.edges[at[best]], ratio[best], band, sigmas[best])


def level_change(residual: Residual, ignored: np.ndarray, chance: float) -> Change | None:
    """Return the clearest change of level, if there is one.

    Its band covers every octave that changes. The ``ignored`` pixels do not count. Steady noise
    has one with the given ``chance``.
    """
    changes = list(_changes(residual, ignored, chance))
    if not changes:
        return None
    band = min(own.band[0] for own in changes), max(own.band[1] for own in changes)
    return max(changes, key=lambda own: own.sigmas)._replace(band=band)


def channel_ratio(residual: Residual, chance: float) -> float | None:
    """Return the first channel's noise power over the second's, if they clearly differ.

    The noise model is the same for both. The Galaxy is not, so its band is left out.
    """
    pairs = zip(residual.plane.octaves, residual.blocks, strict=True)
    clear = [blocks for octave, blocks in pairs if not _in_galaxy(octave.low)]
    degrees = sum(blocks.degrees * blocks.levels.shape[1] for blocks in clear)
    if residual.grid.channels != 2 or not degrees:
        return None
    first, second = np.sum([own.degrees * own.levels.sum(axis=1) for own in clear], axis=0)
    error = np.sqrt(4 * _CLIPPED_SCATTER / degrees)
    allowed = TOLERANCE**2 * np.exp(-special.ndtri(chance / 2) * error)
    differ = max(first, second) > allowed * min(first, second)
    return float(max(first, _DEAD * second) / max(second, _DEAD * first)) if differ else None


def excess_over_curve(
    ratios: np.ndarray, frequencies: np.ndarray, whitened: np.ndarray, chance: float
) -> float | None:
    """Return the measured noise over a stated curve where a signal has its power, if too high.

    ``ratios`` has that quotient at each of the ``frequencies`` of the ``whitened`` signal, whose
    variances are too small by its mean.
    """
    # The signal was whitened by the higher of the two, and the run weights it by the curve.
    power = np.sum(abs(whitened) ** 2, axis=0) * np.maximum(ratios, 1)
    if not power.any():
        return None
    shares, inside = power / power.sum(), (frequencies > GALAXY[0]) & (frequencies < GALAXY[1])
    error = np.sqrt(shares @ shares / len(whitened))
    allowed = np.where(inside, SEASONS, TOLERANCE) * np.exp(-special.ndtri(chance) * error)
    return float(ratios @ shares) if (ratios / allowed) @ shares > 1 else None
