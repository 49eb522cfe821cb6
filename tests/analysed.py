"""Run the science pipeline in this process, for the tests of what it finds."""

from hpcmbh.campaign.runner import Runner
from hpcmbh.job.resolve import resolve
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.analysis import analyse
from hpcmbh.pipeline.observation import Domain, Observation
from hpcmbh.pipeline.segments import noise_here
from hpcmbh.simulation.simulate import simulate_job


class Analysed:
    """A job's ``results``, its ``sources`` and its ``truths``. ``made`` changes only the data."""

    def __init__(self, job, *overrides, until=None, made=(), index=None):
        self.job = resolve(job, overrides=overrides)[0]
        stream, self.truths = simulate_job(resolve(job, overrides=[*overrides, *made])[0], index)
        self.results = analyse(self.job, stream, Runner(), until)
        self.observation = Observation(
            self.job, stream, Domain.from_record(self.results["revision"])
        )
        self.sources, self.posterior = (
            list(self.results["sources"].values()),
            self.results.get("posterior"),
        )

    def excess(self):
        """Return the best fit's exact ln L less the truth's."""
        observation = self.observation

        def spectrum(records, key):
            waveforms = observation.waveforms
            sources = [Source.from_parameters(waveforms[r["kind"]], r[key]) for r in records]
            return sources, sum(map(observation.grid.spectrum, sources))

        found, fit = spectrum(self.sources, "mle")
        product, truth = (
            observation.product(noise_here(observation, found), found),
            spectrum(self.truths, "parameters")[1],
        )
        return product.log_likelihood(observation.data, fit) - product.log_likelihood(
            observation.data, truth
        )

    def quantiles(self, source, truth, names):
        """Return the share of a source's draws that lie below the truth, for some parameters."""
        rows = self.posterior["rows"][truth["kind"]]
        own = rows["source"] == source
        return [(rows[name][own] < truth["parameters"][name]).mean() for name in names]
