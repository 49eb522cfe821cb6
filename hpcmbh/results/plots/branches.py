"""Angles and modes put on the branch of the best fit, so that one peak is drawn as one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hpcmbh.errors import InputError
from hpcmbh.physics.angles import folded, middle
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


def enough_draws(run: Run, source: int) -> bool:
    """Tell whether a source has a posterior that can be drawn."""
    return run.sampled and len(run.draws(source)["draw"]) >= _FEWEST_DRAWS


def on_one_branch(run: Run, source: int) -> tuple[Columns, dict[str, float], dict[str, float]]:
    """Return a source's draws, its best fit, and its injected values, which may be empty."""
    draws, found = run.draws(source), run.source(source)
    if len(draws["draw"]) < _FEWEST_DRAWS:
        raise InputError(f"{run.path}: too few draws hold source {source}; sample for longer")
    truth, factor = run.truth_of(found), found.store.get("phase_factor", 1)
    factor = None if len(found.harmonic_snrs) > 1 else factor
    centres = found.mle | {"ecliptic_longitude": middle(draws["ecliptic_longitude"], 2 * np.pi)}
    injected = folded(truth.parameters, centres, factor) if truth else {}
    return folded(draws, centres, factor), folded(found.mle, centres, factor), injected


def in_best_mode(draws: Columns, source: Source) -> np.ndarray:
    """Mark the draws near the best fit on the sky; or all, if that would be too few."""
    errors, across = source.fisher_errors, np.cos(source.mle["ecliptic_latitude"])
    radius = _MODE_RADIUS * np.hypot(
        errors["ecliptic_longitude"] * across, errors["ecliptic_latitude"]
    )
    near = directions(draws) @ directions(source.mle) >= np.cos(min(radius, np.pi))
    return np.asarray(near | (near.sum() < _FEWEST_DRAWS))
