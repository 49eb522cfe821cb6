"""The science of a run: search, sample, and describe what was found."""

from typing import Any

import numpy as np

from hpcmbh.campaign.analysis_sampling import Sampling
from hpcmbh.campaign.analysis_search import Detection, Search
from hpcmbh.campaign.analysis_tasks import run_all, run_one
from hpcmbh.campaign.runner import Runner
from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError
from hpcmbh.inference.description import describe_source
from hpcmbh.inference.pictures import pictures
from hpcmbh.job.schema import Job, Simulation
from hpcmbh.physics.names import UNITS


def _describe(runner: Runner, detections: list[Detection]) -> list[dict[str, Any]]:
    sources = [detection.source for detection in detections]
    tasks = [(sources, index) for index in range(len(sources))]
    described = run_all(runner, describe_source, "Fisher matrices", tasks)
    return [
        record | {"chains_agreeing": detection.chains_agreeing, "chains": detection.chains}
        for record, detection in zip(described, detections, strict=True)
    ]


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
    residual, sampling = search.check_noise(), None
    if until != "search":
        sampling = Sampling(search, runner)
        while search.widen(sampling.warm_up()):
            sampling = Sampling(search, runner)
    detections = sampling.run() if sampling else search.detections
    sources = _describe(runner, detections)
    order = np.argsort([-source["snr"] for source in sources], kind="stable")
    results = {
        "units": UNITS,
        "noise": residual["noise"],
        "revision": search.observation.revision,
        "search": {
            "threshold": max(search.thresholds.values(), default=0.0),
            "false_alarm": job.search.false_alarm,
            **residual["residual"],
            "chains": search.traces,
        },
    }
    if sampling:
        results["posterior"], posteriors = sampling.results(detections, order)
        sources = [
            source | posterior for source, posterior in zip(sources, posteriors, strict=True)
        ]
    if not (isinstance(job.data, Simulation) and job.data.draw):
        ranked = [detections[index].source for index in order]
        results["pictures"] = run_one(runner, pictures, "pictures", ranked)
    for rank, index in enumerate(order):
        if names := sources[index]["at_prior_edge"]:
            runner.say(
                f"source {rank}'s best fit is at the prior's edge in {names.replace(',', ', ')}"
            )
    return results | {"sources": {str(rank): sources[index] for rank, index in enumerate(order)}}
