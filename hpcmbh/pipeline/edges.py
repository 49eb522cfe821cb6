"""Which edges of a prior cut a source off."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcmbh.job.parameters import DOMAINS
from hpcmbh.likelihood.model import row_of, source_at
from hpcmbh.noise.model import Noise
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import SHAPE_NAMES
from hpcmbh.pipeline.observation import Observation
from hpcmbh.priors.prior import Prior
from hpcmbh.sampling.target import POWER
from hpcmbh.search.modes import training_set
from hpcmbh.search.polish import polish
from hpcmbh.seeds import generator

LOOSE = "mass_ratio", "frequency_derivative"
"""These often fill their prior, so that a fit on its edge says little."""
# The data measure a parameter if 98% of its draws lie within this share of its prior.
_MEASURED, _LOOSE_MEASURED = 0.5, 0.05
# Draws are cut off if this share of them is within this share of their spread from an edge, as
# those of a Gaussian are whose centre is 2.5 standard deviations inside.
_CUT_SHARE, _NEAR = 0.003, 0.05
# A fit is on an edge if within this share of that spread from it, which is a quarter of a sigma.
_ON_EDGE = 0.1
# A fit that gains this much ln L beyond an edge is held back by four standard deviations.
_HELD_BACK = 8.0
_EXTREME_SPIN = 0.98
_DRAWS = 120  # these give a spread to a fifth, and the limits above are rounder than that


class Edge(NamedTuple):
    """One end of the prior on a ``kind`` of source's parameter: ``side`` 0 is low, 1 is high."""

    kind: str
    name: str
    side: int


LATER, EARLIER = Edge("mbhb", "coalescence_time", 1), Edge("mbhb", "coalescence_time", 0)
"""The second never moves, since an earlier merger would leave no signal."""


def _shares(prior: Prior, sources: Source) -> dict[str, np.ndarray]:
    """Return the prior's probability below one source, or many, in each of its parameters."""
    names = {"symmetric_mass_ratio": "mass_ratio"}
    names |= {"chirp_mass": "total_mass"} if "total_mass" in prior.ranges else {}
    unit = prior.to_unit(np.atleast_2d(sources.shape)).T
    found = {
        names.get(SHAPE_NAMES[slot], SHAPE_NAMES[slot]): column
        for slot, column in zip(prior.slots, unit, strict=True)
    }
    scale = prior.waveform.scale_name
    low, high = prior.ranges[scale]
    return found | {scale: (np.atleast_1d(sources.parameters()[scale]) - low) / (high - low)}


def _spread(values: np.ndarray) -> float:
    """Return the width of the central 98% of some draws."""
    return float(np.ptp(np.quantile(values, [0.01, 0.99])))


def _beyond(name: str, edges: tuple[float, float], side: int) -> tuple[float, float] | None:
    """Return a range that runs on past one edge, or None if nothing could lie beyond that."""
    ends, limit = list(edges), DOMAINS[name][side]
    if name == "ecliptic_longitude":
        limit = sum(edges) / 2 + (2 * side - 1) * np.pi
    extreme = name.startswith("chi_") and (2 * side - 1) * edges[side] >= _EXTREME_SPIN
    if extreme or np.isclose(edges[side], limit, rtol=1e-9, atol=0) or np.ptp(edges) == 2 * np.pi:
        return None
    ends[side] = limit
    return ends[0], ends[1]


def cutting_edges(
    observation: Observation,
    sources: Sequence[Source],
    fit: Source,
    noise: Noise,
    names: Sequence[str],
) -> list[Edge]:
    """Return the edges, of some parameters' priors, that cut off the ``fit`` of one of the sources.

    The fit of a parameter that the data do not measure is on an edge more often than not. So an
    edge counts only if the parameter is measured, or if the fit would be far better beyond it.
    """
    prior, product = observation.prior_of(fit), observation.product(noise, [fit])
    rng, spectrum = generator(observation.job.seed, "edges"), observation.spectrum(fit)
    row = row_of(prior, fit)[None]
    row[0, POWER] = product(spectrum, spectrum)
    draws = _shares(
        prior, source_at(prior, training_set(product, prior, row, 1.0, None, rng, _DRAWS))
    )
    place, edges = _shares(prior, fit), []

    def gain(name: str, wider: tuple[float, float]) -> float:
        data = observation.residual(sources) + spectrum
        freed = Prior(prior.waveform, {**prior.ranges, name: wider}, prior.grid)
        better = product.grid.spectrum(polish(product, freed, data, fit, rng, rough=False))
        return product.log_likelihood(data, better) - product.log_likelihood(data, spectrum)

    for name in names:
        width, side = _spread(draws[name]), int(place[name].item() > 0.5)
        inside = min(place[name].item(), 1 - place[name].item())
        wider = _beyond(name, prior.ranges[name], side)
        if wider is None or inside > _ON_EDGE * width:
            continue
        # A fit leaves the prior on the scale only for a fair gain, but rests on its edge for any.
        evident = inside < 0 if name == prior.waveform.scale_name else width < _MEASURED
        if evident or gain(name, wider) > _HELD_BACK:
            edges.append(Edge(fit.waveform.kind, name, side))
    return edges


def edges_of_draws(prior: Prior, rows: np.ndarray, names: Sequence[str]) -> list[Edge]:
    """Return the edges, of some parameters' priors, that cut off one loud source's draws.

    The distance is left out: a faint source's reaches any edge, where the universe ends anyway.
    """
    places, edges = _shares(prior, source_at(prior, rows)), []
    for name in (name for name in names if name != prior.waveform.scale_name):
        width, gaps = _spread(places[name]), (places[name], 1 - places[name])
        if width < (_LOOSE_MEASURED if name in LOOSE else _MEASURED):
            sides = [side for side in (0, 1) if np.mean(gaps[side] < _NEAR * width) > _CUT_SHARE]
            sides = [side for side in sides if _beyond(name, prior.ranges[name], side)]
            edges += [Edge(prior.waveform.kind, name, side) for side in sides]
    return edges
