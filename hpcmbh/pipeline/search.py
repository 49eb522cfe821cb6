"""The first loop: detect, refine and refit the noise until nothing changes.

This is Cornish & Porter's section 7: find the loudest source, subtract it, and look again.
"""

from dataclasses import replace

from hpcmbh.noise.model import Noise
from hpcmbh.pipeline.aliases import refuse_aliases
from hpcmbh.pipeline.catalogue import Catalogue
from hpcmbh.pipeline.choice import chosen, completed
from hpcmbh.pipeline.detect import Searched, Trace, detect
from hpcmbh.pipeline.observation import Observation
from hpcmbh.pipeline.refine import confirmed, merged, settled
from hpcmbh.pipeline.review import reviewed, with_later_mergers, without_later_mergers
from hpcmbh.pipeline.segments import ALWAYS, Segment, fit_noise, segments_of
from hpcmbh.pipeline.tasks import Task, Tasks
from hpcmbh.pipeline.vetting import without_impostors
from hpcmbh.search.threshold import detection_threshold
from hpcmbh.verdict import findings

# A best fit is refitted once others have shifted it by so many standard deviations. While segments
# are left to search, only a shift matters whose residual could pass for a source.
_SHIFT_WHILE_SEARCHING, _SHIFT_AT_END = 3.0, 0.5
# Each false candidate costs a whole pass, and the run has failed its verdict by then. No box can
# hide a white dwarf's residual, which would be found again and again.
_MOST_REJECTIONS = {"mbhb": 2, "dwd": 1}
# The passes beyond one for each source allowed: for five revisions, and for refits to settle.
_SPARE_PASSES = 20
# A count that may reach this, as every default may, is meant as no limit at all.
_OPEN_COUNT = 10


def search(tasks: Tasks) -> tuple[Catalogue, dict[str, Trace]]:
    """Return the catalogue of the observation's sources, and the trace of each annealing chain."""
    tasks.observe(with_later_mergers(tasks.observation))
    noise, traces = fit_noise(tasks, []), dict[str, Trace]()
    catalogue = _with_thresholds(tasks, Catalogue(tasks.observation.domain, noise, {}))
    room = sum(tasks.observation.job.sources.of(k).count[1] for k in tasks.observation.waveforms)
    for number in map(str, range(1, room + _SPARE_PASSES)):
        searched = detect(tasks, catalogue, _left_to_search(tasks, catalogue), number)
        before, catalogue = catalogue.domain, chosen(tasks, catalogue, searched, number)
        catalogue = catalogue if catalogue.domain == before else _with_thresholds(tasks, catalogue)
        searched = completed(tasks, catalogue, searched, number)
        traces |= {name: own for result in searched.values() for name, own in result.traces.items()}
        catalogue = _refined(tasks, catalogue, searched, number)
        before, finished = catalogue.domain, not _left_to_search(tasks, catalogue)
        catalogue = reviewed(tasks, catalogue, finished)
        if tasks.observation.file_cadence and not all(own.vetted for own in catalogue.detections):
            tasks.one("reviewing", Task(refuse_aliases, catalogue.sources, catalogue.noise))
        if catalogue.domain != before:
            catalogue = _with_thresholds(tasks, catalogue)
            continue
        catalogue = without_impostors(tasks, catalogue)
        shifts = [own.shift > _SHIFT_AT_END for own in catalogue.detections]
        if not (_left_to_search(tasks, catalogue) or any(shifts)):
            break
    return _closed(tasks, catalogue), traces


def thresholds(observation: Observation, noise: Noise) -> dict[str, float]:
    """Return each kind's threshold in ln L. The kinds share the job's false-alarm rate."""
    product, priors = observation.product(noise), observation.priors
    rate = observation.job.search.false_alarm / max(len(priors), 1)
    return {kind: detection_threshold(product, prior, rate) for kind, prior in priors.items()}


def _with_thresholds(tasks: Tasks, catalogue: Catalogue) -> Catalogue:
    return replace(catalogue, thresholds=tasks.one("threshold", Task(thresholds, catalogue.noise)))


def _is_spent(catalogue: Catalogue, segment: Segment) -> bool:
    return catalogue.rejections.count(segment) >= _MOST_REJECTIONS[segment.kind]


def _left_to_search(tasks: Tasks, catalogue: Catalogue) -> list[Segment]:
    sources = tasks.observation.job.sources
    return [
        segment
        for segment in segments_of(tasks.observation)
        if segment not in catalogue.finished
        and not _is_spent(catalogue, segment)
        and catalogue.count(segment.kind) < sources.of(segment.kind).count[1]
    ]


def _refined(
    tasks: Tasks, catalogue: Catalogue, searched: dict[Segment, Searched], name: str
) -> Catalogue:
    """Take in a pass's candidates, refit what they shift, and note the segments that are done."""
    candidates = [own.candidate for own in searched.values() if own.candidate]
    new = confirmed(tasks, catalogue, candidates)
    changed = (
        len(new.detections) > len(catalogue.detections) or new.rejections != catalogue.rejections
    )
    # Subtracting a merger changes nothing in a month that had no candidate of its own.
    done = {
        segment: own.peaks
        for segment, own in searched.items()
        if not changed or (segment.mergers != ALWAYS and not own.candidate)
    }
    new = replace(new, finished={**new.finished, **done})
    tolerance = _SHIFT_WHILE_SEARCHING if _left_to_search(tasks, new) else _SHIFT_AT_END
    return merged(tasks, settled(tasks, new, tolerance), name)


def _closed(tasks: Tasks, catalogue: Catalogue) -> Catalogue:
    """Return a finished catalogue, with the noise that it leaves and each cap that it reached."""
    if (shift := max((own.shift for own in catalogue.detections), default=0.0)) > 1:
        catalogue = catalogue.warning(findings.unsettled(shift))
    spent = [own for own in segments_of(tasks.observation) if _is_spent(catalogue, own)]
    for segment in spent + _left_to_search(tasks, catalogue):
        mergers = None if segment.mergers == ALWAYS else segment.mergers
        catalogue = catalogue.warning(findings.search_ended(mergers))
    for kind in tasks.observation.waveforms:
        fewest, most = tasks.observation.job.sources.of(kind).count
        if catalogue.count(kind) == most >= max(fewest + 1, _OPEN_COUNT):
            catalogue = catalogue.warning(findings.count_reached(kind, most))
    catalogue = without_later_mergers(tasks, catalogue)
    return replace(catalogue, noise=fit_noise(tasks, catalogue.sources))
