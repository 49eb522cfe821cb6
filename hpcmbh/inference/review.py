"""Ask whether the priors and the window suit what a run has found."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hpcmbh.inference.blocks import Block
from hpcmbh.inference.conventions import fades, merges_in_ramp
from hpcmbh.inference.edges import MEASURED, cutting_edges, shares, spread
from hpcmbh.inference.observation import Observation
from hpcmbh.inference.transients import edge_leakage, has_transient
from hpcmbh.job.parameters import DOMAINS
from hpcmbh.likelihood.model import source_at
from hpcmbh.physics.constants import AU_SECONDS, DAY
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import COALESCENCE_TIME
from hpcmbh.sampling.target import GROUP, sources_of

Edge = tuple[str, str, int]
"""A kind of source, a parameter, and 0 for its prior's low end or 1 for its high one."""

_LATER: Edge = ("mbhb", "coalescence_time", 1)
_WIDENING, _LEAST_EXTRA_TIME = 4.0, 30 * DAY
# An inspiral that merges after the data end passes for a heavier merger in their last days.
_LAST_DAYS = 3 * DAY
_TOLERABLE_LEAKAGE = 12.0
# Draws are cut off if this share of them is within this share of their spread from an edge.
_CUT_SHARE, _NEAR = 0.003, 0.05
# These often fill their prior. They are cut off only if loud, or measured to this share of it.
_LOOSE, _LOUD_SNR, _WELL_MEASURED = ("mass_ratio", "frequency_derivative"), 100.0, 0.05


def _movable(kind: str, edges: Iterable[tuple[str, int]]) -> set[Edge]:
    """Leave out the earliest time, since an earlier merger leaves no signal."""
    return {(kind, *edge) for edge in edges if edge != ("coalescence_time", 0)}


def _edges_of_fit(observation: Observation, sources: Sequence[Source], fit: Source) -> set[Edge]:
    names = observation.job.sources.of(fit.waveform.kind).widen or ()
    edges = _movable(fit.waveform.kind, cutting_edges(observation, sources, fit, names))
    # A fit that is held back in one parameter runs to the edges of the loose ones too.
    firm = {edge for edge in edges if edge[1] not in _LOOSE}
    if firm or not edges:
        return firm
    snr = observation.product(sources, [fit]).snr(observation.spectrum(fit))
    return edges if snr > _LOUD_SNR else set()


def _revision(observation: Observation, edges: Iterable[Edge], sharp: bool) -> dict[str, Any]:
    priors, end = observation.revision["priors"], observation.grid.end
    for kind, name, side in edges:
        edge = priors[kind][name][side]
        if name == "coalescence_time":
            edge = end + max(_WIDENING * (edge - end), _LEAST_EXTRA_TIME)
        else:
            edge *= _WIDENING if bool(side) == (edge > 0) else 1 / _WIDENING
        priors[kind][name][side] = np.clip(edge, *DOMAINS[name])
    return {"priors": priors, "sharp_edges": sharp}


def _burst_in_ramp(observation: Observation, sources: Sequence[Source], side: int) -> bool:
    grid = observation.grid
    first = grid.end - grid.ramp if side else grid.start
    return has_transient(observation, sources, first, first + grid.ramp)


def needs_sharp_window(
    observation: Observation,
    sources: Sequence[Source],
    known: Sequence[Source],
    bursts: bool = False,
) -> bool:
    """Return whether some sources, or any ``bursts`` in the ramps, call for short ramps.

    Runs and `likelihood_of` both choose their window by this. The noise, and the bursts, are what
    the ``known`` sources leave. Bright lines would leak through short ramps, and so forbid them.
    """
    grid = observation.grid
    if observation.sharp or not grid.ramp or "mbhb" not in observation.waveforms:
        return observation.sharp
    sharp = observation.keep("grid", None, lambda: observation.grid_for(observation.stream, True))
    faded = any(fades(grid, sharp, observation.product(known).psd, own) for own in sources)
    faded = faded or (bursts and any(_burst_in_ramp(observation, known, side) for side in (0, 1)))
    return faded and edge_leakage(observation, known) < _TOLERABLE_LEAKAGE


def review_fits(observation: Observation, sources: Sequence[Source], final: bool) -> dict[str, Any]:
    """Return the ``revision`` that some best fits call for, and those that it makes ``stale``.

    Once a search is ``final``, a burst left in a ramp is a signal that the window has hidden.
    """
    grid, mergers = observation.grid, observation.job.sources.mbhb
    confined = "mbhb" in observation.waveforms and "coalescence_time" in (mergers.widen or ())
    confined = confined and mergers.prior["coalescence_time"][1] <= grid.end + grid.cadence
    cut, stale = set[Edge](), []
    sharp = needs_sharp_window(observation, sources, sources, final)
    sharpened = sharp and not observation.sharp
    for source in sources:
        late = confined and needs_later_mergers([source], grid.end - _LAST_DAYS)
        faded = sharpened and merges_in_ramp(grid, source)
        # Such a fit may be far off, so it says nothing of the other edges.
        edges = (
            {_LATER} if late else set() if faded else _edges_of_fit(observation, sources, source)
        )
        cut |= edges
        # A fit may leave a prior on the scale that can widen, so that one has not held it back.
        stale.append(faded or any(name != source.waveform.scale_name for _, name, _ in edges))
    if final and sharpened and confined and _burst_in_ramp(observation, sources, 1):
        cut.add(_LATER)
    return {"revision": _revision(observation, cut, sharp), "stale": np.array(stale, bool)}


def review_draws(
    observation: Observation, blocks: Sequence[Block], draws: Sequence[np.ndarray]
) -> dict[str, Any]:
    """Return the revision that the anchored sources' draws call for.

    The distance is left out: a faint source's reaches any edge, where the universe ends anyway.
    """
    cut = set[Edge]()
    for block, states in zip(blocks, draws, strict=True):
        rows = sources_of(states)[1]
        for group, kind in enumerate(block.kinds[: len(block.members)]):
            space = observation.spaces[kind]
            places = shares(space, source_at(space, rows[rows[:, GROUP] == group]))
            widen = observation.job.sources.of(kind).widen or ()
            for name in set(widen) - {space.waveform.scale_name}:
                width, gaps = spread(places[name]), (places[name], 1 - places[name])
                if width < (_WELL_MEASURED if name in _LOOSE else MEASURED):
                    sides = [s for s in (0, 1) if np.mean(gaps[s] < _NEAR * width) > _CUT_SHARE]
                    cut |= _movable(kind, [(name, side) for side in sides])
    return _revision(observation, cut, observation.sharp)


def needs_later_mergers(sources: Sequence[Source], latest: float) -> bool:
    """Return whether a prior that ends at this time could cut off any of some sources."""
    times = [s.shape[COALESCENCE_TIME] for s in sources if s.waveform.kind == "mbhb"]
    return bool(max(times, default=-np.inf) > latest - 2 * AU_SECONDS)
