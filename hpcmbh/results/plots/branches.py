"""Angles and modes put on the branch of the best fit, so that one peak is drawn as one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hpcmbh.errors import InputError
from hpcmbh.results.run import Run
from hpcmbh.results.sources import Source

Columns = dict[str, np.ndarray]
_FEWEST_DRAWS = 30
_MODE_RADIUS = 8.0
"""In the Fisher matrix's standard deviations."""


def directions(values: Mapping[str, Any]) -> np.ndarray:
    """Return unit vectors to the sky positions, along the last axis."""
    longitude, latitude = values["ecliptic_longitude"], values["ecliptic_latitude"]
    flat = np.cos(latitude)
    return np.stack([flat * np.cos(longitude), flat * np.sin(longitude), np.sin(latitude)], -1)


def _near(angles: Any, centre: float, period: float) -> Any:
    return angles - period * np.round((angles - centre) / period)


def _folded(values: Mapping[str, Any], source: Source, longitude: float) -> dict[str, Any]:
    """Choose, of the values of psi and phase that give one signal, those nearest the best fit."""
    best, factor = source.mle, source.store.get("phase_factor", 1)
    psi = _near(values["psi"], best["psi"], np.pi / 2)
    phase = values["phase"] + 2 * (values["psi"] - psi) / factor
    return {
        **values,
        "psi": psi,
        "phase": _near(phase, best["phase"], 2 * np.pi / abs(factor)),
        "ecliptic_longitude": _near(values["ecliptic_longitude"], longitude, 2 * np.pi),
    }


def _middle(longitudes: np.ndarray) -> float:
    """Return the longitude opposite the widest gap, or pi if there is no clear gap."""
    ordered = np.sort(longitudes % (2 * np.pi))
    gaps = np.diff(ordered, append=ordered[0] + 2 * np.pi)
    if gaps.max() < 1 or gaps[-1] > 0.3:
        return np.pi
    return float(ordered[np.argmax(gaps)] + gaps.max() / 2 + np.pi) % (2 * np.pi)


def enough_draws(run: Run, source: int) -> bool:
    """Tell whether a source has a posterior that can be drawn."""
    return run.sampled and len(run.draws(source)["draw"]) >= _FEWEST_DRAWS


def on_one_branch(run: Run, source: int) -> tuple[Columns, dict[str, float], dict[str, float]]:
    """Return a source's draws, its best fit, and its injected values, which may be empty."""
    draws, found = run.draws(source), run.source(source)
    if len(draws["draw"]) < _FEWEST_DRAWS:
        raise InputError(f"{run.path}: too few draws hold source {source}; sample for longer")
    truth, longitude = run.truth_of(found), _middle(draws["ecliptic_longitude"])
    injected = _folded(truth.parameters, found, longitude) if truth else {}
    return _folded(draws, found, longitude), _folded(found.mle, found, longitude), injected


def in_best_mode(draws: Columns, source: Source) -> np.ndarray:
    """Mark the draws near the best fit on the sky; or all, if that would be too few."""
    errors, across = source.fisher_errors, np.cos(source.mle["ecliptic_latitude"])
    radius = _MODE_RADIUS * np.hypot(
        errors["ecliptic_longitude"] * across, errors["ecliptic_latitude"]
    )
    near = directions(draws) @ directions(source.mle) >= np.cos(min(radius, np.pi))
    return np.asarray(near | (near.sum() < _FEWEST_DRAWS))
