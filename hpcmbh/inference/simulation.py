"""Make the data that a job describes."""

import dataclasses
from typing import Any

import numpy as np

from hpcmbh.data.simulate import gaussian_noise
from hpcmbh.data.stream import Stream
from hpcmbh.inference.conventions import Curve, grid_of, merges_in_ramp, named_curve
from hpcmbh.inference.galaxy import Sky, series, spectrum_of
from hpcmbh.job.schema import KINDS, Job, Simulation
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.merged import MergedBins
from hpcmbh.likelihood.space import Space
from hpcmbh.physics.names import derived
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.registry import CHANNELS, find_waveform
from hpcmbh.seeds import generator

_LOWEST_FREQUENCY = 1e-5
_LEAST_SNR_AT_UNIT_SCALE = 1e-300


def optimal_snr(job: Job, stream: Stream, curve: Curve, source: Source) -> float:
    """Return a source's SNR as a run would measure it, which is with its merger unfaded."""
    grid = grid_of(job, stream, sharp=merges_in_ramp(grid_of(job, stream), source))
    return float(np.linalg.norm(MergedBins(InnerProduct(grid, curve), source).signal(source)))


def _drawn(job: Job, stream: Stream, curve: Curve, rng: np.random.Generator) -> list[Source]:
    """Draw the number of sources of each kind from the prior, and then the sources."""
    assert isinstance(job.data, Simulation)
    sources = []
    for kind in KINDS:
        population = job.sources.of(kind)
        for _ in range(rng.integers(population.count[0], population.count[1] + 1)):
            waveform = find_waveform(kind, population.waveform, job.detector)
            source = Space(waveform, population.prior, grid_of(job, stream)).draw_source(rng)
            if job.data.snr:
                snr = max(optimal_snr(job, stream, curve, source), _LEAST_SNR_AT_UNIT_SCALE)
                source.amplitudes[:] *= np.exp(rng.uniform(*np.log(job.data.snr))) / snr
            sources.append(source)
    return sources


def _silence(job: Job) -> Stream:
    simulation, channels = job.data, CHANNELS[job.detector]
    assert isinstance(simulation, Simulation)
    strain = np.zeros((len(channels), simulation.size))
    generation = (job.tdi_generation or 1) if job.detector == "lisa" else None
    return Stream(simulation.start, simulation.cadence, channels, strain, generation)


def sky_of(job: Job) -> Sky:
    """Return the Galaxy as a job's simulation would see it."""
    return Sky.over(job.detector, grid_of(job, _silence(job)))


def simulate_job(job: Job, index: int | None = None) -> tuple[Stream, list[dict[str, Any]]]:
    """Return a job's simulated data, or number ``index`` of its injection campaign.

    With it comes each injected source's ``kind``, ``snr`` and named ``parameters``.
    """
    simulation, name = job.data, "data" if index is None else f"data-{index}"
    assert isinstance(simulation, Simulation)
    stream = _silence(job)
    strain = stream.strain
    curve = named_curve(job, stream)

    truths = [(derived(given.parameters), given) for given in simulation.injections]
    sources = [
        Source.from_parameters(find_waveform(given.kind, given.waveform, job.detector), values)
        for values, given in truths
    ]
    parameters = [values for values, _ in truths]
    if simulation.draw:
        rng = generator(job.seed, f"{name}/sources")
        sources += (drawn := _drawn(job, stream, curve, rng))
        parameters += [source.parameters(rng) for source in drawn]

    # Unlike the analysis, the data hold every frequency that their cadence allows.
    whole = dataclasses.replace(
        grid_of(job, stream), band=(_LOWEST_FREQUENCY, 0.5 / stream.cadence)
    )
    strain += whole.series(sources)
    if simulation.galaxy:
        strain += series(spectrum_of(sky_of(job)), stream.size)
        # The binaries take the place of the curve's confusion noise.
        job = job.model_copy(update={"noise": job.noise.model_copy(update={"confusion": False})})
    if simulation.noise == "gaussian":
        rng = generator(job.seed, f"{name}/noise")
        strain += gaussian_noise(named_curve(job, stream), stream.cadence, strain.shape, rng)
    return stream, [
        {
            "kind": source.waveform.kind,
            "snr": optimal_snr(job, stream, curve, source),
            "parameters": values,
        }
        for source, values in zip(sources, parameters, strict=True)
    ]
