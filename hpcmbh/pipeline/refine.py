"""Turn candidates into detections, and keep the catalogue at its joint maximum of ln L."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from hpcmbh.noise.model import Noise
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.catalogue import Catalogue, Detection
from hpcmbh.pipeline.detect import detect, with_harmonics
from hpcmbh.pipeline.fitting import clusters, refitted, shifted, with_overlaps
from hpcmbh.pipeline.judging import refuse_wrong_curve
from hpcmbh.pipeline.observation import Observation
from hpcmbh.pipeline.segments import fit_noise, segments_of
from hpcmbh.pipeline.tasks import Task, Tasks
from hpcmbh.pipeline.vetting import ALIKE, admitted, duplicate_signs, rejecting

# A candidate is a source of its own if louder ones, once subtracted, leave this much of its ln L.
# The inspiral of a merger in the next segment keeps almost none.
_KEPT_SHARE = 0.7
# Sources that overlap this much are refitted in turn on one worker. Side by side, each round of
# refits shrinks their shifts by this factor or more.
_ENTANGLED = 0.1


def screen(
    observation: Observation, found: Sequence[Source], candidates: Sequence[Source], noise: Noise
) -> list[int]:
    """Return the indices of the candidates, loudest first, that are not louder ones seen again."""
    before = observation.residual(found)
    after, kept = before.copy(), []
    for index, candidate in enumerate(candidates):
        product, spectrum = observation.product(noise, [candidate]), observation.spectrum(candidate)
        alone, beside = (max(product(data, spectrum), 0) ** 2 for data in (before, after))
        if beside >= _KEPT_SHARE * alone:
            kept.append(index)
            after -= spectrum
    return kept


def advantage(
    observation: Observation, rival: Sequence[Source], sources: Sequence[Source], noise: Noise
) -> float:
    """Return how much higher the ln L of one set of sources is than another's."""
    product, ours = observation.product(noise, rival[-1:]), observation.residual(rival)
    theirs = observation.residual(sources)
    return (product(theirs, theirs) - product(ours, ours)) / 2


def confirmed(tasks: Tasks, catalogue: Catalogue, candidates: Sequence[Detection]) -> Catalogue:
    """Add the candidates that pass the threshold on the exact likelihood, and the first checks."""
    if not candidates:
        return catalogue
    known, first = catalogue.sources, len(catalogue.detections)
    candidates = sorted(candidates, key=lambda own: -own.log_likelihood)
    tasks.one("residual", Task(refuse_wrong_curve, known, candidates[0].log_likelihood))
    if len(candidates) > 1:
        task = Task(screen, known, [own.source for own in candidates], catalogue.noise)
        candidates = [candidates[index] for index in tasks.one("screening", task)]
    trial = catalogue.adding(candidates)
    # A loud signal raises the noise that is measured around it, so that is measured again without.
    trial = replace(trial, noise=fit_noise(tasks, trial.sources))
    trial = refitted(tasks, trial, [[first + i] for i in range(len(candidates))], rough=True)
    trial = with_overlaps(
        tasks,
        admitted(tasks, trial.without([i for i in _faint(trial) if i >= first]), first),
        first,
    )
    for index in range(first, len(trial.detections)):
        tasks.workers.say(f"found source {index + 1} ({trial.sources[index].waveform.kind})")
    # The new ones were polished with each other subtracted, but the old ones were not.
    pushes = trial.overlaps[:, first:] * [own.snr for own in trial.detections[first:]]
    pushes[first:] = 0
    return shifted(trial, pushes)


def _faint(catalogue: Catalogue) -> list[int]:
    detections = enumerate(catalogue.detections)
    return [i for i, own in detections if own.log_likelihood <= catalogue.threshold(own.source)]


def settled(tasks: Tasks, catalogue: Catalogue, tolerance: float) -> Catalogue:
    """Refit the sources that have shifted by over ``tolerance``, and drop any that then fade."""
    groups = clusters(catalogue.overlaps > _ENTANGLED)
    due = [g for g in groups if any(catalogue.detections[i].shift > tolerance for i in g)]
    # Two that will be merged or rejected whatever their joint fit is would take long to settle.
    due = [
        g for g in due if all(duplicate_signs(catalogue, *two) < 2 for two in combinations(g, 2))
    ]
    catalogue = refitted(tasks, catalogue, due)
    return rejecting(tasks, catalogue, _faint(catalogue))


def merged(tasks: Tasks, catalogue: Catalogue, name: str) -> Catalogue:
    """Replace each new source and one like it by one source, if a fresh search finds one as good.

    A source that was fitted on a side peak leaves enough behind to pass for a second.
    """
    for number, source in enumerate([own.source for own in catalogue.detections if not own.vetted]):
        if source in catalogue.sources:
            index = catalogue.sources.index(source)
            if (overlaps := catalogue.overlaps[index, :index]).max(initial=0) > ALIKE:
                pair = int(overlaps.argmax()), index
                catalogue = _merged_pair(tasks, catalogue, pair, f"{name}.{number + 1}")
    return catalogue


def _merged_pair(tasks: Tasks, catalogue: Catalogue, pair: tuple[int, int], name: str) -> Catalogue:
    rest, host = catalogue.without(pair), catalogue.detections[pair[0]]
    where = [segment for segment in segments_of(tasks.observation) if segment.holds(host.source)]
    searched = detect(tasks, rest, where[:1], name, thorough=True)
    for rival, *_ in with_harmonics(tasks, rest, searched, name, thorough=True).values():
        if rival is not None:
            trial = rest.adding([replace(rival, cause=host.cause)])
            trial = refitted(tasks, trial, [[len(rest.detections)]], rough=True)
            task = Task(advantage, trial.sources, catalogue.sources, catalogue.noise)
            if tasks.one("comparing", task) > -catalogue.threshold(host.source):
                tasks.workers.say("the last source and an earlier one were parts of one signal")
                return with_overlaps(tasks, trial, len(rest.detections))
    return catalogue
