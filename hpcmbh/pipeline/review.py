"""Ask whether the priors and the window suit what a run has found, and revise them if not."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpcmbh.job.parameters import DOMAINS
from hpcmbh.noise.model import Noise
from hpcmbh.noise.window import fades, merges_in_ramp
from hpcmbh.physics.constants import AU_SECONDS, DAY
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import COALESCENCE_TIME
from hpcmbh.pipeline.catalogue import Catalogue
from hpcmbh.pipeline.edges import EARLIER, LATER, LOOSE, Edge, cutting_edges
from hpcmbh.pipeline.observation import MONTH, Domain, Observation
from hpcmbh.pipeline.segments import ALWAYS, segments_of
from hpcmbh.pipeline.tasks import Task, Tasks
from hpcmbh.pipeline.transients import edge_leakage, has_transient
from hpcmbh.verdict import findings

# Five widenings by this factor take an edge out by three orders of magnitude.
_WIDENING, _MOST_REVISIONS = 4.0, 5
_TOLERABLE_LEAKAGE = 12.0  # in chi-squared, a third of the least that a detection needs
_LOUD_SNR = 100.0  # above this, the data measure even the `LOOSE` parameters


class Objection(NamedTuple):
    """The ``edges`` that cut a source off, and whether its fit is ``stale`` once they move."""

    edges: list[Edge]
    stale: bool


def widened(observation: Observation, edges: Iterable[Edge], sharp: bool) -> Domain:
    """Return the domain with some edges moved out."""
    ranges, end = copy.deepcopy(observation.domain.ranges), observation.grid.end
    for kind, name, side in set(edges):
        ends = list(ranges[kind][name])
        if name == "coalescence_time":
            ends[side] = end + max(_WIDENING * (ends[side] - end), MONTH)
        else:
            ends[side] *= _WIDENING if bool(side) == (ends[side] > 0) else 1 / _WIDENING
        low, high = np.clip(ends, *DOMAINS[name]).tolist()
        ranges[kind][name] = low, high
    return observation.domain._replace(ranges=ranges, sharp=sharp)


def revised(tasks: Tasks, catalogue: Catalogue, domain: Domain, redone: str) -> Catalogue:
    """Move to another domain and say what is ``redone``, unless there have been too many."""
    changes = [
        f"the prior on {name} from {edges[0]:.4g} to {edges[1]:.4g}"
        for kind, ranges in domain.ranges.items()
        for name, edges in ranges.items()
        if edges != catalogue.domain.ranges[kind][name]
    ] + ["a sharper window"] * (domain.sharp != catalogue.domain.sharp)
    if not changes:
        return catalogue
    if catalogue.revisions == _MOST_REVISIONS:
        return catalogue.warning(findings.revisions_spent(" and ".join(changes)))
    tasks.workers.say(f"{redone} again, with {' and '.join(changes)}")
    tasks.observe(domain)
    return replace(catalogue, domain=domain, revisions=catalogue.revisions + 1)


def needs_sharp_window(
    observation: Observation,
    sources: Sequence[Source],
    noise: Noise,
    known: Sequence[Source] | None,
) -> bool:
    """Return whether some sources call for short ramps, or a burst that ``known`` ones leave.

    Runs and `likelihood_of` both choose their window by this. Bright lines would leak through short
    ramps, and so forbid them.
    """
    grid = observation.grid
    if observation.domain.sharp or not grid.ramp or "mbhb" not in observation.waveforms:
        return observation.domain.sharp
    sharp, curve = observation.part(*ALWAYS, sharp=True).grid, observation.product(noise).psd
    faded = any(fades(grid, sharp, curve, source) for source in sources)
    if known is not None:
        ramps = (grid.start, grid.start + grid.ramp), (grid.end - grid.ramp, grid.end)
        faded = faded or any(has_transient(observation, known, noise, *ramp) for ramp in ramps)
    return faded and edge_leakage(observation, curve) < _TOLERABLE_LEAKAGE


def with_later_mergers(observation: Observation) -> Domain:
    """Return the job's domain, and the month after the data if its prior ends with them.

    An inspiral that merges then would otherwise be missed, or pass for a heavier merger.
    """
    domain, grid = observation.domain, observation.grid
    if "mbhb" in domain.ranges and "coalescence_time" in (observation.job.sources.mbhb.widen or ()):
        latest = domain.ranges["mbhb"]["coalescence_time"][1]
        if abs(latest - grid.end) < DAY:
            return widened(observation, [LATER], domain.sharp)
    return domain


def objection(
    observation: Observation, sources: Sequence[Source], index: int, noise: Noise, sharpened: bool
) -> Objection:
    """Review one best fit. If the old window faded its merger, it is simply searched for again."""
    fit, grid = sources[index], observation.grid
    if sharpened and merges_in_ramp(grid, fit):
        return Objection([], True)
    names = observation.job.sources.of(fit.waveform.kind).widen or ()
    edges = [
        own for own in cutting_edges(observation, sources, fit, noise, names) if own != EARLIER
    ]
    # A fit that is held back in one parameter runs to the edges of the loose ones too.
    if firm := [edge for edge in edges if edge.name not in LOOSE]:
        edges = firm
    elif edges and observation.product(noise, [fit]).snr(observation.spectrum(fit)) < _LOUD_SNR:
        edges = []
    # A fit may leave a prior on the scale that can widen, so that one has not held it back.
    return Objection(edges, any(edge.name != fit.waveform.scale_name for edge in edges))


def reviewed(tasks: Tasks, catalogue: Catalogue, finished: bool) -> Catalogue:
    """Revise the domain if it cuts off or fades an unvetted source, and reopen what that affects.

    Once the search has ``finished``, a burst left in a ramp is a signal that the window has hidden.
    """
    observation, sources, noise = tasks.observation, catalogue.sources, catalogue.noise
    task = Task(needs_sharp_window, sources, noise, sources if finished else None)
    sharp = tasks.one("reviewing", task)
    sharpened = sharp and not catalogue.domain.sharp
    asked = [i for i, own in enumerate(catalogue.detections) if sharpened or not own.vetted]
    found = tasks.all("reviewing", [Task(objection, sources, i, noise, sharpened) for i in asked])
    edges = [edge for own in found for edge in own.edges]
    new = revised(tasks, catalogue, widened(observation, edges, sharp), "searching")
    if new.domain == catalogue.domain:
        return new
    for index, own in zip(asked, found, strict=True):
        new = new.changing(index, shift=np.inf) if sharpened or own.edges else new
    stale = [index for index, own in zip(asked, found, strict=True) if own.stale]
    # A month that was quiet stays so, whatever is revised, unless it is at an edge.
    inner = [own for own in segments_of(tasks.observation) if own.mergers != ALWAYS][1:-1]
    quiet = [own for own in inner if not any(own.holds(sources[index]) for index in stale)]
    kept = {segment: own for segment, own in new.finished.items() if segment in quiet}
    return replace(new.without(stale), finished=kept)


def without_later_mergers(tasks: Tasks, catalogue: Catalogue) -> Catalogue:
    """Go back to the job's prior on the merger time, unless a source needs the longer one."""
    ranges, given = copy.deepcopy(catalogue.domain.ranges), tasks.observation.job.sources.mbhb.prior
    times = [s.shape[COALESCENCE_TIME] for s in catalogue.sources if s.waveform.kind == "mbhb"]
    if (
        "mbhb" in ranges
        and max(times, default=-np.inf) < given["coalescence_time"][1] - 2 * AU_SECONDS
    ):
        ranges["mbhb"]["coalescence_time"] = given["coalescence_time"]
    tasks.observe(domain := catalogue.domain._replace(ranges=ranges))
    return replace(catalogue, domain=domain)
