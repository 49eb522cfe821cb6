"""Compare a finished run with the sources that its data were made from."""

import math
from typing import NamedTuple

import numpy as np

from hpcmbh.physics.angles import PERIODS
from hpcmbh.results.sources import match

TAIL = 5e-4
"""A truth is *inside* if each parameter is in the central 99.9% of the source's draws."""
# Without harmonics a signal has several values of these two, and a catalogue's may be any.
_UNTESTED = "psi", "phase"


class Score(NamedTuple):
    """``ranks`` has each found source's SNR, and its most extreme parameter and rank."""

    ranks: list
    missed: list
    spurious: int
    converged: bool

    @property
    def inside(self):
        return sum(TAIL < rank < 1 - TAIL for *_, rank in self.ranks)

    def __str__(self):
        words = [f"{len(self.ranks)} of {len(self.ranks) + len(self.missed)} found"]
        words += [f"{self.inside} inside", f"{self.spurious} spurious"]
        return ", ".join(words + ["NOT CONVERGED"] * (not self.converged))


def _on_boundary(truth, prior):
    """Name the parameters whose truth no draw can lie beyond."""
    names = []
    if math.sin(truth["inclination"]) < 1e-3:
        names += ["inclination", "luminosity_distance"]
    if math.cos(truth["ecliptic_latitude"]) < 1e-3:
        names += ["ecliptic_latitude", "ecliptic_longitude"]
    ratio = truth.get("mass_ratio", math.nan)
    if np.isclose(ratio, prior.get("mass_ratio", []), 1e-4).any():
        names += ["mass_ratio", "mass_1", "mass_2", "total_mass", "reduced_mass"]
    return names


def score(run, truths):
    """Score a sampled run against a list of `hpcmbh.results.sources.Truth`."""
    pairs, ranks = match(run.sources, truths), []
    for index, own in sorted(pairs.items()):
        draws, truth = run.draws(index), truths[own].parameters
        prior = run.job["sources"][truths[own].kind]["prior"]
        untested = _UNTESTED * (len(run.sources[index].harmonic_snrs) == 1)
        names = (truth.keys() & draws.keys()) - {*untested, *_on_boundary(truth, prior)}
        truth = truth | {name: truth[name] % PERIODS[name] for name in _UNTESTED}
        shares = {name: np.mean(draws[name] < truth[name]) for name in sorted(names)}
        worst = max(shares, key=lambda name: abs(shares[name] - 0.5))
        ranks.append((run.sources[index].snr, worst, shares[worst]))
    missed = [truth for own, truth in enumerate(truths) if own not in pairs.values()]
    return Score(ranks, missed, len(run.sources) - len(pairs), run.converged)
