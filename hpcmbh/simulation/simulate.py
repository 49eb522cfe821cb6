"""Make the data that a job describes, and say what is truly in any data."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hpcmbh.data.files.truths import read_truths
from hpcmbh.data.noise_estimate import NoiseEstimate
from hpcmbh.data.simulate import gaussian_noise
from hpcmbh.data.stream import Stream
from hpcmbh.job.schema import KINDS, Job, Simulation
from hpcmbh.job.waveforms import (
    WITH_HARMONICS,
    WITHOUT_HARMONICS,
    fitted_waveform,
    injected_waveform,
)
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.merged import MergedBins
from hpcmbh.noise.model import named_curve
from hpcmbh.noise.window import Curve, fades, grid_of
from hpcmbh.physics.names import derived
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.registry import CHANNELS
from hpcmbh.physics.waveform import Waveform
from hpcmbh.priors.prior import Prior
from hpcmbh.seeds import generator
from hpcmbh.simulation.galaxy import Sky, series, spectrum_of

_LOWEST_FREQUENCY = 1e-5
_LEAST_LISTED_SNR = 1.0  # a file that was cut short may list mergers far outside it
_LEAST_SNR_AT_UNIT_SCALE = 1e-300


Truth = tuple[Waveform, dict[str, float]]


def _optimal_snr(job: Job, stream: Stream, curve: Curve, truth: Truth) -> float:
    """Return a source's SNR as a run would measure it, with short ramps if long ones fade it."""
    source = Source.from_parameters(*truth)
    usual, sharp = grid_of(job, stream), grid_of(job, stream, sharp=True)
    grid = sharp if fades(usual, sharp, curve, source) else usual
    bins = MergedBins(InnerProduct(grid, curve), source)
    return float(np.sqrt(max(bins.products(bins.harmonics(source)[None]).item(), 0)))


def _records(job: Job, stream: Stream, curve: Curve, truths: list[Truth]) -> list[dict[str, Any]]:
    return [
        {"kind": own[0].kind, "snr": _optimal_snr(job, stream, curve, own), "parameters": own[1]}
        for own in truths
    ]


def listed_truths(job: Job, stream: Stream, results: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return what a data file lists of the sources in it, with SNRs for a run's noise and model."""
    assert isinstance(job.data, Path)
    binaries = read_truths(job.data) if job.detector == "lisa" else []
    if not binaries:
        return []
    epoch = job.mission_epoch or 0.0
    waveform = fitted_waveform(job, "mbhb", results["revision"]["waveform"])
    listed = [
        (waveform, own | {"coalescence_time": own["coalescence_time"] - epoch}) for own in binaries
    ]
    records = _records(job, stream, NoiseEstimate(**results["noise"]).at, listed)
    return [record for record in records if record["snr"] > _LEAST_LISTED_SNR]


def _drawn(job: Job, stream: Stream, curve: Curve, rng: np.random.Generator) -> list[Truth]:
    """Draw the number of sources of each kind from the prior, and then the sources."""
    assert isinstance(job.data, Simulation)
    sources = []
    for kind in KINDS:
        population = job.sources.of(kind)
        for _ in range(rng.integers(population.count[0], population.count[1] + 1)):
            waveform = fitted_waveform(job, kind)
            prior = Prior(waveform, population.prior, grid_of(job, stream))
            source = prior.draw_source(rng)
            if job.data.snr:
                snr = _optimal_snr(job, stream, curve, (waveform, source.parameters()))
                wanted = np.exp(rng.uniform(*np.log(job.data.snr)))
                source.amplitudes[:] *= wanted / max(snr, _LEAST_SNR_AT_UNIT_SCALE)
            sources.append(source)
    return [(source.waveform, source.parameters(rng)) for source in sources]


def _silence(job: Job) -> Stream:
    simulation, channels = job.data, CHANNELS[job.detector]
    assert isinstance(simulation, Simulation)
    strain = np.zeros((len(channels), simulation.size))
    generation = (job.tdi_generation or 1) if job.detector == "lisa" else None
    return Stream(
        simulation.start, simulation.cadence, channels, strain, generation, mission_epoch=0.0
    )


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

    truths = [
        (injected_waveform(job, given), derived(given.parameters))
        for given in simulation.injections
    ]
    if simulation.draw:
        truths += _drawn(job, stream, curve, generator(job.seed, f"{name}/sources"))
    # Unlike the analysis, the data hold every frequency that their cadence allows.
    whole = dataclasses.replace(
        grid_of(job, stream), band=(_LOWEST_FREQUENCY, 0.5 / stream.cadence)
    )
    strain += whole.series([Source.from_parameters(*truth) for truth in truths])
    if simulation.galaxy:
        strain += series(spectrum_of(sky_of(job)), stream.size)
        # The binaries take the place of the curve's confusion noise.
        job = job.model_copy(update={"noise": job.noise.model_copy(update={"confusion": False})})
    if simulation.noise == "gaussian":
        rng = generator(job.seed, f"{name}/noise")
        strain += gaussian_noise(named_curve(job, stream), stream.cadence, strain.shape, rng)
    if job.detector == "lisa":
        rich = any(waveform.harmonics for waveform, _ in truths)
        stream = dataclasses.replace(stream, waveform=WITH_HARMONICS if rich else WITHOUT_HARMONICS)
    return stream, _records(job, stream, curve, truths)
