"""Keep out of the catalogue what only passes for a source: a burst, or a poor fit's residual.

Where the search meets either, it closes that part of time and frequency, and goes on elsewhere.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from hpcmbh.physics.constants import AU_SECONDS, SOLAR_MASS_SECONDS
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.catalogue import Catalogue, Detection
from hpcmbh.pipeline.judging import Vetted, vet
from hpcmbh.pipeline.segments import segments_of
from hpcmbh.pipeline.tasks import Task, Tasks
from hpcmbh.verdict.diagnosis import Cause
from hpcmbh.verdict.levels import TOLERANCE

ALIKE = 0.15
"""Sources that overlap this much may be one. Real mergers an hour apart seldom reach 0.1."""
# A merger and its ringdown last about this many total masses, in geometric units.
_MERGER_LENGTH = 50.0


def merge_together(first: Source, second: Source) -> bool:
    """Return whether two fits may be of one merger, which a wrong sky moves by up to 2 AU."""
    a, b = first.parameters(), second.parameters()
    if "coalescence_time" not in a.keys() & b.keys():
        return False
    mass = min(own.get("total_mass", own["chirp_mass"]) for own in (a, b))
    apart = abs(a["coalescence_time"] - b["coalescence_time"])
    return bool(apart < 2 * AU_SECONDS + _MERGER_LENGTH * mass * SOLAR_MASS_SECONDS)


def duplicate_signs(catalogue: Catalogue, earlier: int, later: int) -> int:
    """Count the signs that an unvetted detection is part of an earlier one.

    They are that the two merge together, and that their signals are alike.
    """
    first, second = catalogue.detections[earlier], catalogue.detections[later]
    alike = bool(catalogue.overlaps[earlier, later] > ALIKE)
    return 0 if second.vetted else alike + merge_together(first.source, second.source)


def _vet(tasks: Tasks, catalogue: Catalogue, indices: Sequence[int]) -> list[Vetted]:
    sources, noise = catalogue.sources, catalogue.noise
    work = [Task(vet, sources, i, noise, catalogue.threshold(sources[i])) for i in indices]
    return tasks.all("checking fits", work)


def rejecting(tasks: Tasks, catalogue: Catalogue, indices: Collection[int]) -> Catalogue:
    """Return the catalogue less some false sources, each of which counts against its segment."""
    false, segments = [catalogue.sources[i] for i in indices], segments_of(tasks.observation)
    where = [segment for source in false for segment in segments if segment.holds(source)]
    return replace(catalogue.without(indices), rejections=(*catalogue.rejections, *where))


def _with_burst(tasks: Tasks, catalogue: Catalogue, result: Vetted) -> Catalogue:
    assert result.burst is not None
    tasks.workers.say(f"the candidate at {result.burst.time:.0f} s is only a burst")
    return replace(catalogue, bursts=(*catalogue.bursts, (result.burst, result.boxes)))


def _with_remnant(
    tasks: Tasks, catalogue: Catalogue, host: int, index: int, remnant: Vetted
) -> Catalogue:
    """Close the residual of a ``host``, of which the later source at ``index`` is a part."""
    tasks.workers.say("the last candidate is only what an earlier source's poor fit leaves")
    own, (alone,) = catalogue.detections[host], _vet(tasks, catalogue.without([index]), [host])
    closed = (*own.closed, remnant.boxes, alone.boxes)
    return catalogue.changing(host, closed=closed, leftover_snr=max(own.leftover_snr, remnant.snr))


def admitted(tasks: Tasks, catalogue: Catalogue, first_new: int) -> Catalogue:
    """Drop the new detections that are surely no sources, or for which the count has no room.

    Any other poor fit may yet be mended by a neighbour, a wider prior or a better peak.
    """
    new, false, unwanted = range(first_new, len(catalogue.detections)), list[int](), list[int]()
    for index, result in zip(new, _vet(tasks, catalogue, new), strict=True):
        source, kind = catalogue.sources[index], catalogue.sources[index].waveform.kind
        earlier = catalogue.without([*false, *unwanted, *new[index - first_new :]])
        hosts = [
            place
            for place, own in enumerate(catalogue.detections[:first_new])
            if own.cause == Cause.LIKE_HARMONICS and merge_together(own.source, source)
        ]
        # One that passed only since the noise is louder there, or has lines, is not false.
        faint = result.log_likelihood * TOLERANCE <= catalogue.threshold(source)
        if faint or earlier.count(kind) == tasks.observation.job.sources.of(kind).count[1]:
            unwanted.append(index)
        elif hosts:
            catalogue = _with_remnant(tasks, catalogue, hosts[0], index, result)
            false.append(index)
        elif result.glitch:
            catalogue = _with_burst(tasks, catalogue, result)
            false.append(index)
        else:
            closed = (result.boxes,) if result.cause == Cause.HARMONICS else ()
            cause = result.cause or (Cause.GLITCH if result.burst else Cause.NONE)
            catalogue = catalogue.changing(index, cause=cause, closed=closed)
    rejections = rejecting(tasks, catalogue, false).rejections
    return replace(catalogue.without(false + unwanted), rejections=rejections)


def _with_azimuth(detection: Detection) -> Detection:
    """Have a source refitted with its harmonics, if it was taken for a burst and spared them."""
    source = detection.source
    if source.azimuth is not None or not source.waveform.harmonics:
        return detection
    whole = Source.from_parameters(source.waveform, source.parameters())
    return replace(detection, source=whole, shift=np.inf)


def without_impostors(tasks: Tasks, catalogue: Catalogue) -> Catalogue:
    """Drop the unvetted detections that are still only bursts, or only what an earlier fit leaves.

    A third sign of that, beside `duplicate_signs`, is that the model cannot hold for the earlier
    one: it is a poor fit even with the later beside it, or the data's gain may have changed along
    its chirp. Real pairs seldom show two.
    """
    detections, false = catalogue.detections, []
    doubtful = [i for i, own in enumerate(detections) if own.cause and not own.vetted]
    for index, result in zip(doubtful, _vet(tasks, catalogue, doubtful), strict=True):
        if result.burst:
            catalogue = _with_burst(tasks, catalogue, result)
            false.append(index)
    for earlier, later in itertools.combinations(range(len(detections)), 2):
        if not {earlier, later} & {*false} and (
            signs := duplicate_signs(catalogue, earlier, later)
        ):
            host, remnant = _vet(tasks, catalogue, [earlier, later])
            if signs + bool(host.cause or host.disturbed) >= 2:
                catalogue = _with_remnant(tasks, catalogue, earlier, later, remnant)
                false.append(later)
    checked = tuple(replace(_with_azimuth(own), vetted=True) for own in catalogue.detections)
    return rejecting(tasks, replace(catalogue, detections=checked), false)
