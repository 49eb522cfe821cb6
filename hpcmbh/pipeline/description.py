"""What the store says of each detection, and of the residual that they all leave."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcmbh.job.waveforms import mode_names
from hpcmbh.likelihood.fisher import fisher_matrix
from hpcmbh.noise.model import Noise
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.edges import cutting_edges
from hpcmbh.pipeline.observation import Observation
from hpcmbh.search.modes import antipodal_twin
from hpcmbh.seeds import generator

_CURVE_POINTS = 2000


def describe_source(
    observation: Observation, sources: Sequence[Source], index: int, noise: Noise
) -> dict[str, Any]:
    """Return one source's exact fit given the others, its Fisher matrix and its antipodal twin."""
    source, kind = sources[index], sources[index].waveform.kind
    product, prior = observation.product(noise, [source]), observation.priors[kind]
    spectrum = observation.spectrum(source)
    data, snr = observation.residual(sources) + spectrum, product.snr(spectrum)
    value = product.log_likelihood(data, spectrum)
    rng = generator(observation.job.seed, f"twin/{index}")
    twin = antipodal_twin(product, prior, source, rng)
    loss = value - product.log_likelihood(data, product.grid.spectrum(twin))
    mle = source.parameters()
    fisher = fisher_matrix(product, source.waveform, mle)
    edges = cutting_edges(observation, sources, source, noise, list(prior.ranges))
    return {
        "kind": kind,
        "waveform": source.waveform.name,
        "phase_factor": source.waveform.phase_factor,
        "snr": snr,
        "harmonic_snrs": {
            str(name): product.snr(product.grid.spectrum(own)) if own is not source else snr
            for name, own in zip(mode_names(source.waveform), source.harmonics, strict=False)
        },
        "log_likelihood": value,
        "mle": mle,
        "at_prior_edge": ",".join(edge.name for edge in edges),
        "fisher": {
            "names": ",".join(fisher.names),
            "matrix": fisher.matrix,
            "covariance": fisher.covariance,
        },
        "twin": twin.parameters() | {"log_likelihood_loss": loss},
    }


def describe_residual(
    observation: Observation, sources: Sequence[Source], noise: Noise
) -> dict[str, Any]:
    """Return the noise curve in use, and how well the residual follows it."""
    product, residual = observation.product(noise), observation.residual(sources)
    grid, expected = product.grid, product.noise_power
    measured = observation.estimates_noise or observation.samples_level
    lowest = max(grid.frequencies[0], grid.frequencies[1] / 2)
    frequencies = np.geomspace(lowest, grid.frequencies[-1], _CURVE_POINTS)
    return {
        "noise": {"frequencies": frequencies, "psd": product.psd(frequencies)},
        "residual": {
            "residual_chi_squared": product(residual, residual),
            "residual_expected": expected,
            # Noise measured from the residual cannot test it.
            "residual_sigma": 0.0 if measured else float(np.sqrt(2 * expected)),
        },
    }
