"""Run the checks on one source, and say why a fit that fails them is poor."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpcmbh.verdict.bursts import burst_in, energy_in_null, loud_pixels
from hpcmbh.verdict.fits import Fit
from hpcmbh.verdict.glitches import burst_energies
from hpcmbh.verdict.residual import threshold

_MOST = 0.5
# The share of a residual that a cause must explain to be named. Whole tracks took up 0.5 to 0.9 of
# what IMRPhenomHM left below 5e6 solar masses, and up to 0.3 of a cut prior's or a second merger's
# residual. A burst took up 1.1 of a glitch on a merger, and up to 0.7 of those others.
_HARMONIC_SHARE, _GLITCH_SHARE = 0.4, 0.8
# The loudest source is found first, so one that has a neighbour, or whose other harmonics are
# missing, still explains half of the energy there. This allows for two fifths.
_MOST_LEFT = 1.5
# A source's own residual is set aside until under this squared SNR of it is left, which no search
# can find.
_HARMLESS = 9.0


class Cause(enum.StrEnum):
    """What best explains a poor fit's residual."""

    NONE = ""
    GLITCH = "glitch"
    HARMONICS = "harmonics"
    LIKE_HARMONICS = "like harmonics"
    """It follows their tracks only piece by piece, as a heavy binary's does, or a neighbour's."""
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Diagnosis:
    """The SNR that a source leaves where it lives, when that peaks in s, and its ``cause``.

    ``order`` is the m of the harmonic that the residual follows best. Most of it lies
    within the two times of ``span``.
    """

    residual_snr: float
    time: float
    cause: Cause = Cause.NONE
    order: int = 2
    span: tuple[float, float] = (np.inf, -np.inf)


def diagnose(fit: Fit) -> Diagnosis:
    """Judge a source's fit."""
    if not fit.is_chirp:  # a line lives in a few bins at all times, which no pixels single out
        energy = fit.spread()
        return Diagnosis(energy**0.5, fit.time, Cause.UNKNOWN if energy else Cause.NONE)
    residual, harmonics = fit.residual, fit.harmonics()
    energy = max(fit.leftover(), fit.spread(), *(own.max() for own in harmonics.values()))
    if not energy:
        return Diagnosis(residual.excess(fit.zones[0]) ** 0.5, fit.time)
    burst = burst_in(residual, np.flatnonzero(fit.zones[-1]))
    around = residual.plane.grown(residual.plane.single(burst.peak), 2, 4)
    waves = float(fit.power[around].sum()) + residual.excess(around)
    whole, in_quarters, _ = sum(harmonics.values()) > np.full(3, _HARMONIC_SHARE * energy)
    glitch = max(burst_energies(residual, residual.whitened, burst.peak, _GLITCH_SHARE * energy))
    if energy_in_null(residual, around, waves, fit.chance) or glitch > _GLITCH_SHARE * energy:
        cause = Cause.GLITCH
    else:
        cause = Cause.HARMONICS if whole else Cause.LIKE_HARMONICS if in_quarters else Cause.UNKNOWN
    order = max(harmonics, key=lambda m: harmonics[m].max())
    return Diagnosis((energy * fit.level) ** 0.5, burst.time, cause, order, burst.span)


class Rival(NamedTuple):
    """A burst that fits the data better than a chirp does.

    It is surely a ``glitch`` if T shows all of it, or if it is one pulse. Otherwise it may still be
    a merger that the prior or the window has cut off. It is ``in_null`` if T shows any.
    """

    snr: float
    glitch: bool
    in_null: bool = False


def rival_burst(fit: Fit, detectable: float) -> Rival | None:
    """Return the burst that fits the data better than this chirp, if any does.

    ``detectable`` is the squared SNR that a source must have.
    """
    residual, zone = fit.residual, fit.zones[-1]
    left = residual.excess(zone) if residual.is_loud(zone, fit.chance) else 0.0
    explained = max(2 * fit.log_likelihood, 0)
    in_null = bool(energy_in_null(residual, zone, explained + left, fit.chance))
    if in_null and residual.null:
        tainted = residual.null.energy > threshold(1, 0.01)
        if fit.gains[~residual.plane.grown(tainted & zone, 1, 2)].sum() < detectable:
            return Rival((explained + left) ** 0.5, True, in_null)
    whole = residual.whitened + fit.whitened
    pulse, ring = np.array(burst_energies(residual, whole, fit.peak, explained)) / fit.level
    # However alike two shapes are, noise favours the wrong one by x no more often than a
    # chi-squared of one degree exceeds x. If neither fits, as with harmonics, the chirp stands.
    if max(pulse, ring) > explained + max(threshold(1, 2 * fit.chance), _MOST * left):
        return Rival(float(max(pulse, ring)) ** 0.5, bool(pulse > ring), in_null)
    # A search takes about a detectable amount from any excess of noise, so that does not count.
    outshone = left > _MOST_LEFT * max(explained - detectable, 0)
    return Rival((explained + left) ** 0.5, False, in_null) if outshone else None


def residual_pixels(fit: Fit, residual_snr: float) -> np.ndarray:
    """Return the pixels in which a poor fit's residual lies."""
    share = 1 - _HARMLESS / max(residual_snr**2, 100 * _HARMLESS)
    track = fit.residual.plane.grown(fit.holding(share), 1, 1)
    return _with_loud_runs(fit, track, fit.residual.energy)


def burst_pixels(fit: Fit) -> np.ndarray:
    """Return the pixels of the burst that a false chirp was fitted to."""
    energy = np.sum((fit.residual.pixels + fit.pixels) ** 2 / fit.residual.levels, axis=0)
    return _with_loud_runs(fit, fit.residual.plane.grown(fit.holding(_MOST), 1, 1), energy)


def _with_loud_runs(fit: Fit, chosen: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """Add the loud pixels that join on to some, or to the fit's peak, in their own octave.

    Low octaves last for hours, so joining across octaves would take in other mergers.
    """
    plane = fit.residual.plane
    loud = plane.grown(loud_pixels(plane, energy, fit.chance), 2)
    return chosen | plane.runs_through(loud, chosen | (abs(plane.times - fit.time) < plane.widths))
