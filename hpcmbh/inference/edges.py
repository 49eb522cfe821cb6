"""Which edges of a prior cut a source off."""

from collections.abc import Sequence

import numpy as np

from hpcmbh.inference.observation import Observation
from hpcmbh.job.parameters import DOMAINS
from hpcmbh.likelihood.model import source_at
from hpcmbh.likelihood.space import Space
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import SHAPE_NAMES
from hpcmbh.sampling.target import AMPLITUDES, POSITION, POWER, SOURCE_SIZE
from hpcmbh.search.modes import training_set
from hpcmbh.search.polish import polish
from hpcmbh.seeds import generator

Edge = tuple[str, int]
"""A parameter, and 0 for its prior's low end or 1 for its high one."""

MEASURED = 0.5
"""The data measure a parameter if 98% of its draws lie within this share of its prior."""
# A fit is on an edge if within this share of that spread from it, which is a quarter of a sigma.
_ON_EDGE = 0.1
# A fit that gains this much ln L beyond an edge is held back by four standard deviations.
_HELD_BACK = 8.0
_EXTREME_SPIN = 0.98


def shares(space: Space, sources: Source) -> dict[str, np.ndarray]:
    """Return the prior's probability below one source, or many, in each of its parameters."""
    names = {"symmetric_mass_ratio": "mass_ratio"}
    names |= {"chirp_mass": "total_mass"} if "total_mass" in space.prior else {}
    unit = space.to_unit(np.atleast_2d(sources.shape)).T
    found = {
        names.get(SHAPE_NAMES[slot], SHAPE_NAMES[slot]): column
        for slot, column in zip(space.slots, unit, strict=True)
    }
    scale = space.waveform.scale_name
    low, high = space.prior[scale]
    return found | {scale: (np.atleast_1d(sources.parameters()[scale]) - low) / (high - low)}


def spread(values: np.ndarray) -> float:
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
    observation: Observation, sources: Sequence[Source], fit: Source, names: Sequence[str]
) -> list[Edge]:
    """Return the edges, of some parameters' priors, that cut off the ``fit`` of one of the sources.

    The fit of a parameter that the data do not measure is on an edge more often than not. So an
    edge counts only if the parameter is measured, or if the fit would be far better beyond it.
    """
    space, product = observation.spaces[fit.waveform.kind], observation.product(sources, [fit])
    rng, spectrum = generator(observation.job.seed, "edges"), observation.spectrum(fit)
    row = np.zeros((1, SOURCE_SIZE))
    row[0, POSITION : POSITION + space.dimension] = space.position(fit.shape)
    row[0, AMPLITUDES:POWER], row[0, POWER] = fit.amplitudes, product(spectrum, spectrum)
    draws = shares(space, source_at(space, training_set(product, space, row, 1.0, None, rng)))
    place, edges = shares(space, fit), []

    def gain(name: str, wider: tuple[float, float]) -> float:
        data = observation.residual(sources) + spectrum
        freed = Space(space.waveform, {**space.prior, name: wider}, space.grid)
        better = product.grid.spectrum(polish(product, freed, data, fit, rng, rough=False))
        return product.log_likelihood(data, better) - product.log_likelihood(data, spectrum)

    for name in names:
        width, side = spread(draws[name]), int(place[name].item() > 0.5)
        inside = min(place[name].item(), 1 - place[name].item())
        wider = _beyond(name, space.prior[name], side)
        if wider is None or inside > _ON_EDGE * width:
            continue
        # A fit leaves the prior on the scale only for a fair gain, but rests on its edge for any.
        evident = inside < 0 if name == space.waveform.scale_name else width < MEASURED
        if evident or gain(name, wider) > _HELD_BACK:
            edges.append((name, side))
    return edges
