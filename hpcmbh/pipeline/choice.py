"""Choose which candidates get higher harmonics, and whether a run has them at all.

With `waveform: auto`, it keeps them until its loudest candidates clearly fit better without them.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hpcmbh.job.waveforms import AUTO, WITH_HARMONICS, WITHOUT_HARMONICS, fitted_waveform
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.catalogue import Catalogue, Detection
from hpcmbh.pipeline.detect import Searched, scatter, with_harmonics
from hpcmbh.pipeline.judging import Vetted, vet
from hpcmbh.pipeline.observation import Observation
from hpcmbh.pipeline.segments import Residual, Segment
from hpcmbh.pipeline.tasks import Task, Tasks
from hpcmbh.priors.prior import Prior
from hpcmbh.search.polish import polish
from hpcmbh.seeds import generator
from hpcmbh.verdict.flaws import Event

# In ln L. Whatever the harmonics' SNR, noise favours the wrong model by this much in under one run
# in 100,000.
_DECISIVE = 10.0


def polished_value(observation: Observation, residual: Residual, source: Source) -> float:
    """Return the exact ln L of the best fit near a source, with the harmonics that it has."""
    product, prior = observation.product(residual.noise, [source]), observation.priors["mbhb"]
    if source.azimuth is None:
        prior = Prior(fitted_waveform(observation.job, "mbhb"), prior.ranges, prior.grid)
    data, rng = observation.residual(residual.sources), generator(observation.job.seed, "choice")
    best = polish(product, prior, data, replace(source, waveform=prior.waveform), rng, leeway=0.0)
    return product.log_likelihood(data, product.grid.spectrum(best))


def _vetting(catalogue: Catalogue, candidate: Detection) -> Task[Vetted]:
    sources, threshold = catalogue.sources, catalogue.threshold(candidate.source)
    return Task(vet, [*sources, candidate.source], len(sources), catalogue.noise, threshold)


def _burst(tasks: Tasks, catalogue: Catalogue, candidate: Detection) -> Event | None:
    """Return any burst that fits the data better than a candidate does."""
    return tasks.one("checking fits", _vetting(catalogue, candidate)).burst


def _first_look(
    tasks: Tasks, catalogue: Catalogue, segment: Segment, searched: Searched, name: str
) -> Detection | None:
    """Return a candidate's fit after one batch of chains with harmonics, unless it is a burst.

    A heavy binary can pass for a burst without its harmonics, but no binary shows in T.
    """
    assert searched.candidate is not None
    if (burst := _burst(tasks, catalogue, searched.candidate)) and burst.in_null:
        return None
    rich = with_harmonics(tasks, catalogue, {segment: searched}, name, batches=1)[segment].candidate
    return None if rich is None or (burst and _burst(tasks, catalogue, rich)) else rich


def _gain(tasks: Tasks, catalogue: Catalogue, plain: Detection, rich: Detection) -> float:
    """Return the ln L that harmonics add to a candidate."""
    gain = rich.log_likelihood - plain.log_likelihood
    if abs(gain) > _DECISIVE + scatter(plain.log_likelihood):
        return gain
    work = [Task(polished_value, catalogue.residual, own.source) for own in (plain, rich)]
    return float(np.diff(tasks.all("choosing the waveform", work))[0])


def _without_harmonics(tasks: Tasks, catalogue: Catalogue) -> Catalogue:
    tasks.observe(domain := catalogue.domain._replace(waveform=WITHOUT_HARMONICS))
    for index, source in enumerate(catalogue.sources):
        if source.waveform.kind == "mbhb":
            plain = Source(tasks.observation.waveforms["mbhb"], source.shape, source.amplitudes)
            catalogue = catalogue.changing(index, source=plain, shift=np.inf)
    return replace(catalogue, domain=domain)


def chosen(
    tasks: Tasks, catalogue: Catalogue, searched: Mapping[Segment, Searched], name: str
) -> Catalogue:
    """Weigh a pass's candidates until the choice is clear, and drop the harmonics if it is that."""
    candidates = [(own.candidate, s) for s, own in searched.items() if own.candidate]
    for plain, segment in sorted(candidates, key=lambda pair: -pair[0].log_likelihood):
        if not tasks.observation.chooses_waveform or abs(catalogue.preference) > _DECISIVE:
            break
        if segment.kind == "mbhb" and (
            rich := _first_look(tasks, catalogue, segment, searched[segment], name)
        ):
            gain = _gain(tasks, catalogue, plain, rich)
            catalogue = replace(catalogue, preference=catalogue.preference + gain)
            if catalogue.preference < -_DECISIVE:
                catalogue = _without_harmonics(tasks, catalogue)
    return catalogue


def completed(
    tasks: Tasks, catalogue: Catalogue, searched: Mapping[Segment, Searched], name: str
) -> dict[Segment, Searched]:
    """Return `with_harmonics` of a pass. Bursts are spared that, which would take long on them."""
    waveforms = tasks.observation.waveforms
    rich = {
        s: own.candidate
        for s, own in searched.items()
        if own.candidate and waveforms[s.kind].harmonics
    }
    work = [_vetting(catalogue, own) for own in rich.values()]
    doubtful = [
        s for s, own in zip(rich, tasks.all("checking fits", work), strict=True) if own.burst
    ]
    bursts = [s for s in doubtful if not _first_look(tasks, catalogue, s, searched[s], name)]
    others = {segment: own for segment, own in searched.items() if segment not in bursts}
    return {**searched, **with_harmonics(tasks, catalogue, others, name)}


def choice_record(observation: Observation, catalogue: Catalogue) -> dict[str, str]:
    """Return the waveform that `AUTO` stands for, and why, if the job leaves it to that."""
    if observation.job.sources.mbhb.waveform != AUTO or "mbhb" not in observation.waveforms:
        return {}
    preference = catalogue.preference
    if not observation.chooses_waveform:
        reason = "the data's own description names it"
    elif abs(preference) > _DECISIVE:
        other = WITHOUT_HARMONICS if preference > 0 else WITH_HARMONICS
        reason = f"the loudest sources fit it better than {other}, by {abs(preference):.0f} in ln L"
    else:
        reason = f"the data cannot tell it from {WITHOUT_HARMONICS}, so the harmonics are kept"
    return {"name": observation.waveforms["mbhb"].name, "reason": reason}
