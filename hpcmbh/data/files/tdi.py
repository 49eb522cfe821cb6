"""The TDI channels: X, Y and Z, and the A, E and T that are made of them."""

import numpy as np

from hpcmbh.data.files.rounding import rounding_of

XYZ_TO_AET = np.array([[-1, 0, 1], [1, -2, 1], [1, 1, 1]]) / np.sqrt([[2], [6], [3]])
_LEAST_NULL = 1e-6
"""T is no fainter beside the other channels unless it is the error of single-precision sums,
which is 1e-7. An instrument's own T is 1e-3 of A or more, even at a cadence of ten minutes."""
_SAMPLES_JUDGED = 4096


def real_null(null: np.ndarray, channels: np.ndarray) -> np.ndarray | None:
    """Return T, unless most of it is only the rounding error of the file's other ``channels``."""
    if not np.isfinite(null).all():
        return None
    step = len(null) // _SAMPLES_JUDGED + 1
    judged = channels[:, ::step]
    error = _LEAST_NULL * np.abs(judged).max(axis=0)
    if len(channels) == 3:
        error += XYZ_TO_AET[2] @ [rounding_of(row, np.sort(row)[[0, -1]]) for row in judged]
    return null if np.mean(np.abs(null[::step]) > error) > 0.5 else None
