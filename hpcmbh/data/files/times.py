"""Recognising an even time grid, even when its times were printed with few digits."""

from collections.abc import Callable

import numpy as np

from hpcmbh.data.files.rounding import rounding_of
from hpcmbh.errors import InputError

_JITTER = 1e-4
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
    errors = np.abs(times - start - cadence * index)
    if cadence > 0 and errors.max() <= _JITTER * cadence:
        return start, _shortest(cadence, 2 * np.spacing(np.abs(times).max()) / len(times))
    rounding = rounding_of(times, times[np.argsort(errors)[-32:]])
    if cadence > 0:
        # Rounding errors average out in a fit through all the times.
        allowed = 1.8 * np.minimum(rounding, _WORST_ROUNDING * cadence) + _JITTER * cadence
        cadence, start = map(float, np.polyfit(index, times, 1, w=1 / allowed))
        if (np.abs(times - start - cadence * index) <= allowed).all():
            drift = 0.1 * rounding.max() / len(times)
            return _shortest(start, 0.1 * allowed[0]), _shortest(cadence, drift)
    raise InputError(_unevenness(times, rounding, place))


def _shortest(value: float, tolerance: float) -> float:
    """Return the number of fewest digits within ``tolerance`` of ``value``."""
    candidates = (0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 18)))
    return next(c for c in candidates if abs(c - value) <= tolerance)


def _unevenness(times: np.ndarray, rounding: np.ndarray, place: Callable[[int], str]) -> str:
    steps = np.diff(times)
    usual = float(np.median(steps))
    if usual < 0:
        return "the times fall; sort the rows by rising time"
    slack = np.minimum(4 * (rounding[1:] + np.median(rounding)), 0.4 * usual) + _JITTER * usual
    odd = np.flatnonzero(np.abs(steps - usual) > slack)
    if usual == 0 or (len(odd) > len(steps) // 20 and rounding.max() > _WORST_ROUNDING * usual):
        return "the times are uneven, or have too few digits to tell; print them in full"
    if not odd.size:
        return "the times are uneven: they drift off their grid; resample the data to one cadence"
    row = int(odd[0])
    span = f"t goes from {times[row]:.12g} to {times[row + 1]:.12g} s"
    more = f" (the first of {len(odd)} such places)" if len(odd) > 1 else ""
    where = f"{place(row + 1)}: {span}, but the cadence is {usual:.6g} s{more}"
    if steps[row] <= 0:
        return f"{where}; sort the rows by time, and remove repeats"
    if steps[row] > 1.5 * usual:
        return f"{where}. Samples are missing; cut the data to a stretch without gaps"
    return f"{where}. The times are uneven; resample the data to one cadence"
