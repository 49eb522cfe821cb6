"""Angles that wrap, and how to lay them on a line so that one peak stays one. All are in rad."""

from collections.abc import Mapping
from typing import Any

import numpy as np

PERIODS = {"ecliptic_longitude": 2 * np.pi, "psi": np.pi, "phase": 2 * np.pi}
# The circle is cut away from zero only if that leaves under this share of the variance. A few
# hundred draws that fill the circle give about 0.9 by chance, and a peak on zero 0.5 or less.
_WORTH_MOVING = 0.75


def nearest(angles: Any, centre: Any, period: float) -> Any:
    """Return the angles moved by whole periods to lie within half of one from ``centre``."""
    return angles - period * np.round((angles - centre) / period)


def middle(angles: np.ndarray, period: float) -> float:
    """Return the middle of the period in which some angles are least scattered.

    Laid out in that period, their median is between 0 and ``period``.
    """
    ordered, count = np.sort(angles % period), len(angles)
    # Cutting the circle before the k-th angle moves those below it up by a period.
    moved, offsets = np.arange(count) / count, ordered - ordered.mean()
    below = (np.cumsum(offsets) - offsets) / count
    variances = offsets.var() + 2 * period * below + period**2 * moved * (1 - moved)
    cut = int(np.argmin(variances))
    if not variances[cut] < _WORTH_MOVING * variances[0]:
        return period / 2
    centre = (ordered[cut - 1] + ordered[cut] + period) / 2
    return float(centre - period * (np.median(nearest(ordered, centre, period)) // period))


def beside(name: str, values: Any, draws: np.ndarray) -> Any:
    """Return values of any parameter on the branch on which its ``draws`` are least scattered."""
    if name not in PERIODS:
        return values
    return nearest(values, middle(draws, PERIODS[name]), PERIODS[name])


def _phase_period(phase_factor: int | None) -> float:
    return 2 * np.pi / abs(phase_factor or 1)


def folded(
    values: Mapping[str, Any], centres: Mapping[str, float], phase_factor: int | None
) -> dict[str, Any]:
    """Return a source's parameters with the angles, of all that give its signal, nearest some.

    With (2, 2) alone, a quarter turn of psi is undone by the phase, which enters times
    ``phase_factor``. That is None for a source with higher harmonics, which has no such symmetry.
    """
    psi = nearest(values["psi"], centres["psi"], np.pi / 2 if phase_factor else np.pi)
    phase = values["phase"] + 2 * (values["psi"] - psi) / (phase_factor or np.inf)
    longitude = nearest(values["ecliptic_longitude"], centres["ecliptic_longitude"], 2 * np.pi)
    phase = nearest(phase, centres["phase"], _phase_period(phase_factor))
    return {**values, "ecliptic_longitude": longitude, "psi": psi, "phase": phase}


def gathered(draws: Mapping[str, np.ndarray], phase_factor: int | None) -> dict[str, np.ndarray]:
    """Return a source's draws `folded` about the middles of their own angles."""
    centres = {"psi": middle(draws["psi"], np.pi / 2 if phase_factor else np.pi), "phase": 0.0}
    centres["ecliptic_longitude"] = middle(draws["ecliptic_longitude"], 2 * np.pi)
    # Folding psi shifts the phase, so the phase's middle is known only afterwards.
    phases = folded(draws, centres, phase_factor)["phase"]
    centres["phase"] = middle(phases, _phase_period(phase_factor))
    return folded(draws, centres, phase_factor)
