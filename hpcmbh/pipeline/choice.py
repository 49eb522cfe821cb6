"""Choose between the waveforms with and without higher harmonics, for `waveform: auto`.

A run keeps the harmonics until its candidates, loudest first, clearly fit better without them.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hpcmbh.job.waveforms import AUTO, WITH_HARMONICS, WITHOUT_HARMONICS, fitted_waveform
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.catalogue import Catalogue, Detection
from hpcmbh.pipeline.detect import Searched, scatter, with_harmonics
from hpcmbh.pipeline.judging import vet
from hpcmbh.pipeline.observation import Observation
from hpcmbh.pipeline.segments import Residual, Segment
from hpcmbh.pipeline.tasks import Task, Tasks
from hpcmbh.priors.prior import Prior
from hpcmbh.search.polish import polish
from hpcmbh.seeds import generator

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


def _gain(tasks: Tasks, catalogue: Catalogue, plain: Detection, rich: Detection) -> float:
    """Return the ln L that harmonics add to a candidate, or 0 if that is only a burst."""
    gain, index = rich.log_likelihood - plain.log_likelihood, len(catalogue.detections)
    sources = [*catalogue.sources, (rich if gain > 0 else plain).source]
    task = Task(vet, sources, index, catalogue.noise, catalogue.thresholds["mbhb"])
    if tasks.one("checking fits", task).burst:
        return 0.0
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
        if segment.kind == "mbhb":
            rich = with_harmonics(tasks, catalogue, {segment: searched[segment]}, name, batches=1)
            gain = _gain(tasks, catalogue, plain, rich[segment].candidate or plain)
            catalogue = replace(catalogue, preference=catalogue.preference + gain)
            if catalogue.preference < -_DECISIVE:
                catalogue = _without_harmonics(tasks, catalogue)
    return catalogue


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
