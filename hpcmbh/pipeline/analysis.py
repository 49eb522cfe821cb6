"""A whole run: search, judge, sample, and lay out the results as docs/store.md says."""

from typing import NamedTuple

import numpy as np

from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError
from hpcmbh.harmonics import MAX_HARMONICS
from hpcmbh.job.schema import KINDS, Job, Simulation
from hpcmbh.physics.names import UNITS
from hpcmbh.physics.waveform import Waveform
from hpcmbh.pipeline.catalogue import Catalogue
from hpcmbh.pipeline.choice import choice_record
from hpcmbh.pipeline.description import describe_residual, describe_source
from hpcmbh.pipeline.estimate import estimate, final_catalogue, posterior_record
from hpcmbh.pipeline.fitting import refitted
from hpcmbh.pipeline.judging import judge, refuse_wrong_curve
from hpcmbh.pipeline.pictures import pictures
from hpcmbh.pipeline.posterior import empty_posterior
from hpcmbh.pipeline.search import search
from hpcmbh.pipeline.tasks import Record, Task, Tasks, Workers, packed
from hpcmbh.verdict import findings
from hpcmbh.verdict.fills import find_fills
from hpcmbh.verdict.findings import Finding
from hpcmbh.verdict.judge import FALSE_ALARM, Suspicions, chance_of_each


class Listing(NamedTuple):
    """A catalogue's ``records``, loudest first, with the ``order`` of their indices in it."""

    records: list[Record]
    order: np.ndarray
    warnings: list[Finding]


def _listed(tasks: Tasks, catalogue: Catalogue, fills: np.ndarray) -> Listing:
    """Describe each detection, and give the verdict on them all."""
    sources, noise = catalogue.sources, catalogue.noise
    work = [Task(describe_source, sources, index, noise) for index in range(len(sources))]
    described = tasks.all("Fisher matrices", work)
    order = np.argsort([-record["snr"] for record in described], kind="stable")
    ranked = [catalogue.detections[index] for index in order]
    faintest = np.sqrt(2 * max(catalogue.thresholds.values(), default=0.0))
    bursts, remnants = (
        [burst for burst, _ in catalogue.bursts],
        [own.leftover_snr for own in ranked],
    )
    known = Suspicions(fills, bursts, remnants, float(faintest))
    verdict = tasks.one("checking fits", Task(judge, [own.source for own in ranked], noise, known))
    records = [
        described[index] | fit | {"chains_agreeing": own.chains_agreeing, "chains": own.chains}
        for index, own, fit in zip(order, ranked, verdict["sources"].values(), strict=True)
    ]
    return Listing(records, order, list(verdict["warnings"].values()))


def _sampled(
    tasks: Tasks, catalogue: Catalogue, listing: Listing, fills: np.ndarray
) -> tuple[Record, Catalogue, Listing]:
    """Return the posterior, and the catalogue and its listing with all that sampling adds."""
    job = tasks.observation.job
    # Where the model does not fit, more sources would be born to take up what it leaves.
    facts = {"counted": not listing.warnings}
    # Without a prior on distance, a source that is maximised over it could never die.
    counted = facts["counted"] and job.sample.method != "maximised"
    if not (counted or catalogue.detections or any(job.sources.of(k).count[0] for k in KINDS)):
        return (
            tasks.one("tables", Task(empty_posterior, catalogue.noise)) | facts,
            catalogue,
            listing,
        )
    before, priors = catalogue, tasks.observation.priors
    if listing.warnings:  # a wrong model's fit says nothing against the prior that it has left
        allowed = [priors[own.waveform.kind].allows_scale(own) for own in catalogue.sources]
        outside = [[index] for index, inside in enumerate(allowed) if not inside]
        catalogue = refitted(tasks, catalogue, outside, rough=True, within_prior=True)
    result = estimate(tasks, catalogue, counted)
    catalogue = final_catalogue(tasks, result)
    if catalogue.sources != before.sources:
        listing = _listed(tasks, catalogue, fills)
    posterior, marginals = posterior_record(tasks, result, catalogue, listing.order)
    untrained = [member for own in result.sampled for member in own.assessment.untrained]
    records = [own | marginals[i] for own, i in zip(listing.records, listing.order, strict=True)]
    warnings = [
        findings.false_peaks(rank) for rank, i in enumerate(listing.order) if i in untrained
    ]
    return (
        posterior | facts,
        catalogue,
        Listing(records, listing.order, listing.warnings + warnings),
    )


def _refuse_unfittable(waveform: Waveform) -> None:
    suits = waveform.axis == "frequency" and abs(waveform.phase_factor) == 2
    if waveform.harmonics and not (suits and len(waveform.parts) <= MAX_HARMONICS):
        raise InputError(
            f"a run fits up to {MAX_HARMONICS} harmonics, along frequency and with a phase_factor "
            f"of 2 or -2, and {waveform.name} is not such; name it in the injections alone, and "
            f"another as sources.{waveform.kind}.waveform"
        )


def analyse(job: Job, stream: Stream, workers: Workers, until: str | None = None) -> Record:
    """Return a stream's results. ``until`` may be "search"."""
    tasks = Tasks(workers, job, stream)
    for waveform in tasks.observation.waveforms.values():
        _refuse_unfittable(waveform)
    catalogue, traces = search(tasks)
    if choice := choice_record(tasks.observation, catalogue):
        workers.say(f"the waveform is {choice['name']}: {choice['reason']}")
    tasks.one("residual", Task(refuse_wrong_curve, catalogue.sources, 0.0))
    fills, results = find_fills(stream, chance_of_each(1)), {}
    listing = _listed(tasks, catalogue, fills)
    if until != "search":
        results["posterior"], catalogue, listing = _sampled(tasks, catalogue, listing, fills)
    residual = tasks.one("residual", Task(describe_residual, catalogue.sources, catalogue.noise))
    if not (isinstance(job.data, Simulation) and job.data.draw):
        ranked = [catalogue.sources[index] for index in listing.order]
        results["pictures"] = tasks.one("pictures", Task(pictures, ranked, catalogue.noise))
    for rank, record in enumerate(listing.records):
        if names := record["at_prior_edge"].replace(",", ", "):
            workers.say(f"source {rank}'s best fit is at the prior's edge in {names}")
    return {
        "units": UNITS,
        "noise": residual["noise"],
        "revision": catalogue.domain.record(),
        "search": {
            "threshold": max(catalogue.thresholds.values(), default=0.0),
            "false_alarm": job.search.false_alarm,
            **residual["residual"],
            "chains": traces,
        },
        **({"waveform_choice": choice} if choice else {}),
        **results,
        "sources": packed(listing.records),
        "verdict": {"false_alarm": FALSE_ALARM},
        "warnings": packed([*listing.warnings, *catalogue.warnings]),
    }
