"""Whether the residual is noise where one source lives, and along its chirp."""

import functools

import numpy as np

from hpcmbh.verdict.residual import Residual, threshold

# The chirp is cut into so many pieces of equal power. Allen (2005) suggests 8 to 16; fewer see a
# smooth error at a lower SNR.
_PIECES = (1, 4, 16)
_OTHER_HARMONICS = (1, 3, 4)
# A source lives in the pixels that hold these shares of its power: its merger, and nearly all.
_SHARES = (0.8, 0.99)
_LOUD_PIXEL = 36.0  # in energy; a year of noise has such a pixel one time in twenty
_NEGLIGIBLE = 1e-6  # of a source's power


class Fit:
    """One source's ``spectrum`` against the residual that the whole catalogue leaves.

    Each check fails on noise with at most the given ``chance``, and returns the squared SNR that
    it sees if it fails, or else 0.
    """

    def __init__(
        self, residual: Residual, spectrum: np.ndarray, chance: float, is_chirp: bool = True
    ) -> None:
        self.residual, self.chance, self.is_chirp = residual, chance, is_chirp
        self.whitened = spectrum * residual.whitening
        self.pixels = residual.plane.analyse(self.whitened)
        self.power = np.sum(self.pixels**2, axis=0)
        self.energy = float(np.vdot(self.whitened, self.whitened).real)
        self._spectrum = spectrum

    def holding(self, share: float) -> np.ndarray:
        """Return the fewest pixels that hold a share of the source's power."""
        ranked = np.sort(self.power[self.power > _NEGLIGIBLE * self.power.mean()])[::-1]
        last = np.searchsorted(np.cumsum(ranked), share * ranked.sum())
        return np.asarray(
            self.power >= (ranked[min(last, len(ranked) - 1)] if len(ranked) else np.inf)
        )

    @functools.cached_property
    def zones(self) -> list[np.ndarray]:
        """Where the source lives, with the pixels next to those: narrowly, and then widely."""
        return [self.residual.plane.grown(self.holding(share), 1, 1) for share in _SHARES]

    @functools.cached_property
    def level(self) -> float:
        """The noise level where the source lives, over the model's."""
        total = np.sum(self.pixels**2 * self.residual.levels)
        return float(total / self.power.sum()) if total else 1.0

    @functools.cached_property
    def peak(self) -> int:
        """The pixel that says best when the source is loudest."""
        return int(np.argmax(self.power / np.sqrt(self.residual.plane.widths)))

    @property
    def time(self) -> float:
        """The time of that pixel, in s."""
        return float(self.residual.plane.times[self.peak])

    @property
    def log_likelihood(self) -> float:
        """The source's ln L in the noise that is measured where it lives."""
        overlap = np.vdot(self.whitened, self.residual.whitened).real
        return float(overlap + self.energy / 2) / self.level

    @functools.cached_property
    def gains(self) -> np.ndarray:
        """Twice the ln L that the source gains in each pixel."""
        gains = self.pixels * (self.pixels + 2 * self.residual.pixels)
        return np.asarray(np.sum(gains, axis=0) / self.level)

    def leftover(self) -> float:
        """Check that the residual is noise where the source lives."""
        chance, residual = self.chance / len(self.zones), self.residual
        loud = [residual.excess(zone) for zone in self.zones if residual.is_loud(zone, chance)]
        return max(loud, default=0.0)

    def spread(self) -> float:
        """Check that the SNR is spread along the chirp as the model says.

        This is the chi-squared of Allen (2005, Phys. Rev. D 71, 062001), for each channel apart.
        """
        return float(self._along(self.whitened, self.chance).max())

    def harmonics(self) -> dict[int, np.ndarray]:
        """Check that nothing follows the chirp at m / 2 times its frequency, for each other m.

        Each has a result for each number of pieces. The first is for the track as a whole.
        """
        chance = self.chance / len(_OTHER_HARMONICS)
        return {m: self._along(self._harmonic(m), chance) for m in _OTHER_HARMONICS}

    @functools.cached_property
    def _polar(self) -> tuple[np.ndarray, np.ndarray]:
        """The amplitude and the unwrapped phase of the stronger channel, up to the source's end."""
        powers = self.whitened.real**2 + self.whitened.imag**2
        channel = np.argmax(powers.sum(axis=1))
        stop = np.searchsorted(
            np.cumsum(powers[channel]), (1 - _NEGLIGIBLE) * powers[channel].sum()
        )
        row = self._spectrum[channel, : stop + 2]
        # The phase turns by less than a cycle a bin, and by how much says when the signal is there.
        turns = row[1:] * row[:-1].conj()
        mean = np.angle(turns @ self.residual.whitening[: len(turns)] ** 2) % -(2 * np.pi)
        return abs(row), np.cumsum(np.r_[0, mean + np.angle(turns * np.exp(-1j * mean))])

    def _harmonic(self, m: int) -> np.ndarray:
        """Return the whitened chirp with m / 2 times the frequency and phase at each time."""
        (amplitude, phase), frequencies = self._polar, self.residual.grid.frequencies
        own = frequencies[: len(phase)]
        stop = np.searchsorted(frequencies, m / 2 * own[-1])
        scaled = 2 / m * frequencies[:stop]
        size = np.interp(scaled, own, amplitude, left=0) * self.residual.whitening[:stop]
        return np.asarray(size * np.exp(0.5j * m * np.interp(scaled, own, phase)))[None]

    @functools.cached_property
    def _nearby(self) -> np.ndarray:
        """The whitened residual without its loud pixels far from the source.

        A piece of a track has sharp edges in frequency, so it would ring at any loud glitch.
        """
        residual = self.residual
        far = residual.energy > _LOUD_PIXEL
        if self.is_chirp and far.any():
            far &= ~residual.plane.grown(self.zones[-1], 2)
            return np.asarray(residual.whitened - residual.plane.synthesise(residual.pixels * far))
        return residual.whitened

    def _along(self, track: np.ndarray, chance: float) -> np.ndarray:
        """Fit the residual with an amplitude and a phase for each channel and piece of a track."""
        powers, seen = track.real**2 + track.imag**2, np.zeros(len(_PIECES))
        rising = np.cumsum(powers.sum(axis=0))
        if not rising.size or not rising[-1] > 0:
            return seen
        finest = _PIECES[-1]
        edges = np.unique(np.searchsorted(rising, rising[-1] * np.arange(finest) / finest))
        overlaps = np.add.reduceat(self._nearby[:, : len(rising)] * track.conj(), edges, axis=1)
        norms = np.add.reduceat(powers, edges, axis=1) * self.level + 1e-300
        for index, count in enumerate(_PIECES):
            joined = np.arange(0, len(edges), finest // count)
            terms = abs(np.add.reduceat(overlaps, joined, axis=1)) ** 2
            total = np.sum(terms / np.add.reduceat(norms, joined, axis=1))
            if total > threshold(2 * terms.size, chance / len(_PIECES)):
                seen[index] = total - 2 * terms.size
        return seen
