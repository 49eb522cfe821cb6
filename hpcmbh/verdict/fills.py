"""Stretches that hold no measurements: zeros, a held value or a straight line."""

import numpy as np

from hpcmbh.data.stream import Stream

# A line that was printed with six digits, or in single precision, is straight to this share of the
# noise's curvature.
_FLAT = 1e-4
_SAMPLED = 100_000  # enough to know the typical curvature to under a percent


def find_fills(stream: Stream, chance: float) -> np.ndarray:
    """Return the first and last time of each stretch that is straight in every channel, in s.

    Noise has one with the given ``chance``. The data must hold noise.
    """
    flat, likely = np.ones(stream.size - 2, bool), 1.0
    for row in stream.strain:
        bends = np.abs(np.diff(row, 2))
        own = bends <= _FLAT * np.quantile(bends[:: len(bends) // _SAMPLED + 1], 0.9)
        flat &= own
        # Rounded data are flat by chance more often than Gaussian ones, so this is measured.
        likely *= max(np.count_nonzero(own[1:] > own[:-1]) / len(own), 1.3 * _FLAT)
    runs = np.flatnonzero(np.diff(flat, prepend=False, append=False)).reshape(-1, 2)
    shortest = np.log(chance / len(flat)) / np.log(likely)
    return np.asarray(
        stream.start + stream.cadence * (runs[np.ptp(runs, axis=1) > shortest] + [0, 1])
    )
