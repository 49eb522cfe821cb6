"""FFTW plans, kept for reuse. They are estimated, never measured, so that results repeat."""

import numpy as np
import pyfftw
from cachetools import LRUCache, cached

# Plans hold their buffers, so their cache is limited in bytes. A longer plan is made afresh.
_PLANS: LRUCache[object, pyfftw.FFTW] = LRUCache(1e8, lambda own: 2 * own.input_array.nbytes)


@cached(_PLANS)
def plan(kind: str, shape: tuple[int, ...], dtype: type) -> pyfftw.FFTW:
    """Return a plan along the last axis. Fill its ``input_array``, and call it for the result.

    ``kind`` is a function of ``numpy.fft``. Both arrays are the plan's own, and are overwritten.
    """
    buffer = pyfftw.zeros_aligned(shape, dtype)
    return getattr(pyfftw.builders, kind)(buffer, planner_effort="FFTW_ESTIMATE", avoid_copy=True)


def padded_rfft(series: np.ndarray, length: int) -> np.ndarray:
    """Return the transform of one real series padded with zeros, in a buffer that is reused."""
    transform = plan("rfft", (length,), np.float64)
    transform.input_array[: len(series)] = series
    transform.input_array[len(series) :] = 0
    return np.asarray(transform())


def padded_irfft(spectrum: np.ndarray, first: int, length: int) -> np.ndarray:
    """Invert `padded_rfft` for an even length, given the bins from ``first``; the rest are zero."""
    transform = pyfftw.builders.irfft(
        np.zeros(length // 2 + 1, complex), planner_effort="FFTW_ESTIMATE"
    )
    transform.input_array[first : first + len(spectrum)] = spectrum
    return np.asarray(transform())


def fast_length(least: int) -> int:
    """Return an even length, no shorter than ``least``, that FFTW handles well."""
    return 2 * int(pyfftw.next_fast_len((least + 1) // 2))
