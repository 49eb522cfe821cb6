"""What the speed benchmarks share: jobs, and a runner that times its tasks."""

import time
from collections import Counter

import numpy as np

from hpcmbh.campaign.runner import Runner
from hpcmbh.job.resolve import resolve
from hpcmbh.pipeline.blocks import block_model
from hpcmbh.pipeline.errors import likelihood_errors
from hpcmbh.pipeline.estimate import estimate, final_catalogue, posterior_record
from hpcmbh.pipeline.search import search
from hpcmbh.pipeline.tasks import Tasks
from hpcmbh.sampling.quadratic import log_likelihoods
from hpcmbh.sampling.target import sources_of
from hpcmbh.simulation.simulate import simulate_job

ONE_SOURCE = "sources.mbhb.count=1"
_TDI = {"detector": "lisa", "noise": "scird-v1"}
_ANGLES = {"inclination": np.pi / 3, "psi": 1.2, "phase": 0.7}
_ANGLES |= {"ecliptic_longitude": 1.0, "ecliptic_latitude": 0.6}
_MERGER = {"mass_1": 2e6, "mass_2": 1e6, "chi_1": 0.5, "chi_2": 0.3, "luminosity_distance": 1e5}
_LINE = {"frequency": 3e-3, "frequency_derivative": 1e-16, "amplitude": 1e-22}
_YEAR = {"duration": "1 yr", "cadence": 15, "noise": "none"}
# The sources on which the peers are timed.
PHENOMD = _TDI | {
    "data": _YEAR | {"injections": [_MERGER | _ANGLES | {"coalescence_time": "0.8 yr"}]},
    "sources": {"mbhb": {"count": 1, "prior": {"coalescence_time": ["0.79 yr", "0.81 yr"]}}},
}
PHENOMHM = PHENOMD | {"sources": {"mbhb": PHENOMD["sources"]["mbhb"] | {"waveform": "phenomhm"}}}
WHITE_DWARF = _TDI | {
    "data": _YEAR | {"injections": [_LINE | _ANGLES]},
    "sources": {
        "mbhb": {"count": 0},
        "dwd": {"count": 1, "prior": {"frequency": [2.9e-3, 3.1e-3]}},
    },
}


class Stopwatch(Runner):
    """Runs tasks in this process, and adds up their CPU time by label."""

    def __init__(self):
        super().__init__()
        self.seconds = Counter()

    def map(self, function, tasks, *, label):
        started = time.process_time()
        results = super().map(function, tasks, label=label)
        self.seconds[label] += time.process_time() - started
        return results


class Measured:
    """A job's search, and on request its sampling, each with its CPU time."""

    def __init__(self, job, *overrides):
        self.job = resolve(job, overrides=overrides)[0]
        self.stream, self.truths = simulate_job(self.job)
        started = time.process_time()
        self.runner = Stopwatch()
        self.tasks = Tasks(self.runner, self.job, self.stream)
        self.catalogue = search(self.tasks)[0]
        self.observation = self.tasks.observation
        self.search_seconds = time.process_time() - started

    def sample(self):
        """Sample. The time counts everything after the search: bases, burn-in and the audit too."""
        started = time.process_time()
        result = estimate(self.tasks, self.catalogue, samples_count=True)
        self.sampling_seconds = time.process_time() - started
        catalogue = final_catalogue(self.tasks, result)
        order = np.arange(len(catalogue.detections))
        self.posterior, self.sources = posterior_record(self.tasks, result, catalogue, order)
        self.ladders = result.sampled[0].ladders
        self.model = block_model(self.observation, self.ladders.block, self.ladders.roqs)
        return self

    def roq_likelihood(self, draws=300):
        """Return the microseconds that a likelihood takes, and its worst error over some draws."""
        states = self.ladders.draws(draws // self.job.sample.ladders)
        errors = likelihood_errors(self.observation, [self.ladders.block], [states]).own
        return microseconds(self.model, np.tile(sources_of(states)[1], (100, 1))), abs(errors).max()


def microseconds(model, rows):
    """Return the least time, of five tries, that a model's likelihood takes for a source."""
    times = []
    for _ in range(5):
        started = time.process_time()
        log_likelihoods(model, rows)
        times.append(time.process_time() - started)
    return 1e6 * min(times) / len(rows)
