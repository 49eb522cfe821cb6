"""Recognising an even time grid, even when its times were printed with few digits."""

from collections.abc import Callable

import numpy as np

from hpcmbh.errors import InputError

_JITTER = 1e-6
"""The error, in cadences, that any time may have."""
_WORST_ROUNDING = 0.2
"""Past this many cadences, rounding could hide a missing sample."""


def even_grid(times: np.ndarray, place: Callable[[int], str]) -> tuple[float, float]:
    """Return the start and cadence of ``times``, or say where they stop being even."""
    if (bad := np.flatnonzero(~np.isfinite(times))).size:
        raise InputError(
            f"{place(bad[0])}: the time is missing or not a number; give seconds with a decimal "
            "point in every row, and start a line of text with #"
        )
    index = np.arange(len(times))
    start, cadence = float(times[0]), float(times[-1] - times[0]) / (len(times) - 1)
    error = np.abs(times - start - cadence * index).max()
    if cadence > 0 and error <= _JITTER * cadence:
        return start, _shortest(cadence, 2 * np.spacing(np.abs(times).max()) / len(times))
    rounding = _rounding(times)
    if cadence > 0 and error <= 2 * min(rounding, _WORST_ROUNDING * cadence):
        # Rounding errors average out in a fit through all the times.
        cadence, start = map(float, np.polyfit(index, times, 1))
        return _shortest(start, rounding), _shortest(cadence, 0.1 * rounding / len(times))
    raise InputError(_unevenness(times, rounding, place))


def _rounding(times: np.ndarray) -> float:
    """Return the most by which printing, or single precision, can have moved the largest time."""
    sample = times[np.argsort(np.abs(times))[-32:]]
    largest = float(np.abs(sample).max()) or 1.0
    digits = next(d for d in range(1, 18) if all(float(f"{t:.{d}g}") == t for t in sample))
    printed = 0.5 * 10.0 ** (np.floor(np.log10(largest)) + 1 - digits)
    single = largest < 1e30 and np.array_equal(sample.astype(np.float32), sample)
    return float(max(printed, np.spacing(largest) * (2.0**28 if single else 1.0)))


def _shortest(value: float, tolerance: float) -> float:
    """Return the number of fewest digits within ``tolerance`` of ``value``."""
    candidates = (0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 18)))
    return next(c for c in candidates if abs(c - value) <= tolerance)


def _unevenness(times: np.ndarray, rounding: float, place: Callable[[int], str]) -> str:
    steps = np.diff(times)
    usual = float(np.median(steps))
    if usual < 0:
        return "the times fall; sort the rows by rising time"
    odd = np.flatnonzero(np.abs(steps - usual) > min(4 * rounding, 0.5 * usual) + _JITTER * usual)
    if usual == 0 or (len(odd) > len(steps) // 20 and rounding > _WORST_ROUNDING * usual):
        return "the times are uneven, or have too few digits to tell; print them in full"
    if not odd.size:
        return "the times drift off an even grid; resample the data to one cadence"
    row = int(odd[0])
    span = f"t goes from {times[row]:.12g} to {times[row + 1]:.12g} s"
    more = f" (the first of {len(odd)} such places)" if len(odd) > 1 else ""
    where = f"{place(row + 1)}: {span}, but the cadence is {usual:.6g} s{more}"
    if steps[row] <= 0:
        return f"{where}; sort the rows by time, and remove repeats"
    if steps[row] > 1.5 * usual:
        return f"{where}. Samples are missing; cut the data to a stretch without gaps"
    return f"{where}. The times are uneven; resample the data to one cadence"
