"""The science of a run: search, sample, and describe what was found."""

from typing import Any

import numpy as np

from hpcmbh.campaign.analysis_noise import check_noise
from hpcmbh.campaign.analysis_sampling import Sampling
from hpcmbh.campaign.analysis_search import Search
from hpcmbh.campaign.analysis_tasks import run_all, run_one
from hpcmbh.campaign.analysis_vetting import Detection
from hpcmbh.campaign.injections import numbered
from hpcmbh.campaign.runner import Runner
from hpcmbh.data.stream import Stream
from hpcmbh.digest import digest
from hpcmbh.errors import InputError
from hpcmbh.inference.description import describe_source
from hpcmbh.inference.judging import judge
from hpcmbh.inference.pictures import pictures
from hpcmbh.inference.posterior import empty_posterior
from hpcmbh.job.schema import KINDS, Job, Simulation
from hpcmbh.physics.names import UNITS
from hpcmbh.verdict import findings
from hpcmbh.verdict.fills import find_fills
from hpcmbh.verdict.findings import Finding
from hpcmbh.verdict.judge import FALSE_ALARM, Suspicions, chance_of_each


class _Catalogue:
    """Some detections as the store lists them, loudest first, with the verdict on them.

    ``order`` has the index of each in the list that was given.
    """

    def __init__(
        self, runner: Runner, search: Search, detections: list[Detection], fills: np.ndarray
    ) -> None:
        sources = [detection.source for detection in detections]
        tasks = [(sources, index) for index in range(len(sources))]
        described = run_all(runner, describe_source, "Fisher matrices", tasks)
        self.key = digest(sources)
        self.order = np.argsort([-record["snr"] for record in described], kind="stable")
        ranked = [detections[index] for index in self.order]
        self.sources = [detection.source for detection in ranked]
        remnants, faintest = [own.remnant for own in ranked], (2 * search.threshold) ** 0.5
        known = Suspicions(fills, search.vetting.bursts, remnants, faintest)
        verdict = run_one(runner, judge, "checking fits", self.sources, known)
        self.warnings: list[Finding] = list(verdict["warnings"].values())
        self.records = [
            described[index] | fit | {"chains_agreeing": own.chains_agreeing, "chains": own.chains}
            for index, own, fit in zip(self.order, ranked, verdict["sources"].values(), strict=True)
        ]


def _sample(
    search: Search, runner: Runner, catalogue: _Catalogue, fills: np.ndarray
) -> tuple[dict[str, Any], _Catalogue]:
    """Return the posterior, and the catalogue with all that sampling adds to it."""
    job = search.observation.job
    # Where the model does not fit, more sources would be born to take up what it leaves.
    facts = {"counted": not catalogue.warnings}
    # Without a prior on distance, a source that is maximised over it could never die.
    counted = facts["counted"] and job.sample.method != "maximised"
    if not (counted or search.detections or any(job.sources.of(kind).count[0] for kind in KINDS)):
        return run_one(runner, empty_posterior, "tables") | facts, catalogue
    sampling = Sampling(search, runner, counted)
    while search.widen(sampling.warm_up()):
        sampling = Sampling(search, runner, counted)
    detections = sampling.run()
    if digest([detection.source for detection in detections]) != catalogue.key:
        catalogue = _Catalogue(runner, search, detections, fills)
    posterior, marginals = sampling.results(detections, catalogue.order)
    for rank, index in enumerate(catalogue.order):
        catalogue.records[rank] |= marginals[index]
        if index in sampling.on_false_peaks:
            catalogue.warnings.append(findings.false_peaks(rank))
    return posterior | facts, catalogue


def analyse(job: Job, stream: Stream, runner: Runner, until: str | None = None) -> dict[str, Any]:
    """Return a stream's results, laid out as docs/store.md says. ``until`` may be "search"."""
    search = Search(job, stream, runner)
    for waveform in search.observation.waveforms.values():
        if waveform.harmonics:
            raise InputError(
                f"a run fits one harmonic, and {waveform.name} has several; name it in the "
                f"injections alone, and another as sources.{waveform.kind}.waveform"
            )
    search.run()
    residual = check_noise(search.observation, runner, search.sources)
    fills = find_fills(stream, chance_of_each(1))
    catalogue = _Catalogue(runner, search, search.detections, fills)
    results: dict[str, Any] = {}
    if until != "search":
        results["posterior"], catalogue = _sample(search, runner, catalogue, fills)
    if not (isinstance(job.data, Simulation) and job.data.draw):
        results["pictures"] = run_one(runner, pictures, "pictures", catalogue.sources)
    for rank, record in enumerate(catalogue.records):
        if names := record["at_prior_edge"]:
            runner.say(
                f"source {rank}'s best fit is at the prior's edge in {names.replace(',', ', ')}"
            )
    return {
        "units": UNITS,
        "noise": residual["noise"],
        "revision": search.observation.revision,
        "search": {
            "threshold": search.threshold,
            "false_alarm": job.search.false_alarm,
            **residual["residual"],
            "chains": search.traces,
        },
        **results,
        "sources": numbered(catalogue.records),
        "verdict": {"false_alarm": FALSE_ALARM},
        "warnings": numbered(catalogue.warnings + search.shortfalls()),
    }
