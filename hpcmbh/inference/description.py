"""What the store says of each detection, and of the residual that they all leave."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcmbh.inference.observation import Observation
from hpcmbh.likelihood.fisher import fisher_matrix
from hpcmbh.likelihood.model import source_at
from hpcmbh.physics.parameters import Source
from hpcmbh.search.modes import ANTIPODE, find_modes
from hpcmbh.seeds import generator

_CURVE_POINTS = 2000
_FEWEST_BINS = 200
_EXTREME_SPIN = 0.98


def _at_edge(
    observation: Observation, mle: dict[str, float], kind: str, errors: dict[str, float]
) -> str:
    """Name the parameters whose best fit is on an edge of the prior, or beyond it."""
    names = []
    for name, (low, high) in observation.job.sources.of(kind).prior.items():
        natural = name == "mass_ratio" and high == 1 and mle[name] > 0.5 * (low + high)
        margin = min(1e-3 * (high - low), 0.1 * errors.get(name, 1e-3 * abs(mle[name])))
        if name in ("amplitude", "luminosity_distance"):
            margin = 0  # the fit stays within this prior unless that costs it dearly
        natural |= name.startswith("chi_") and min(-low, high) >= _EXTREME_SPIN
        if not (
            natural or name.startswith("ecliptic") or low + margin <= mle[name] <= high - margin
        ):
            names.append(name)
    return ",".join(names)


def describe_source(
    observation: Observation, sources: Sequence[Source], index: int
) -> dict[str, Any]:
    """Return one source's exact fit given the others, its Fisher matrix and its antipodal twin."""
    source, kind = sources[index], sources[index].waveform.kind
    product, space = observation.product(sources, [source]), observation.spaces[kind]
    spectrum = observation.spectrum(source)
    data, snr = observation.residual(sources) + spectrum, product.snr(spectrum)
    value = product.log_likelihood(data, spectrum)
    rng = generator(observation.job.seed, f"twin/{index}")
    twin = source_at(space, find_modes(product, space, source, snr**2, rng, [ANTIPODE])[0][0])
    loss = value - product.log_likelihood(data, product.grid.spectrum(twin))
    mle = source.parameters()
    fisher = fisher_matrix(product, source.waveform, mle)
    return {
        "kind": kind,
        "waveform": source.waveform.name,
        "phase_factor": source.waveform.phase_factor,
        "snr": snr,
        "log_likelihood": value,
        "mle": mle,
        "at_prior_edge": _at_edge(observation, mle, kind, fisher.errors),
        "fisher": {
            "names": ",".join(fisher.names),
            "matrix": fisher.matrix,
            "covariance": fisher.covariance,
        },
        "twin": twin.parameters() | {"log_likelihood_loss": loss},
    }


def describe_residual(observation: Observation, sources: Sequence[Source]) -> dict[str, Any]:
    """Return the noise curve in use, and how well the residual follows it.

    ``levels`` is the residual's median power over the curve's in each octave, from ``octaves`` up.
    """
    product, residual = observation.product(sources), observation.residual(sources)
    grid, expected = product.grid, product.noise_power
    power = abs(residual) ** 2 * product.weights * residual.size / expected
    edges = _FEWEST_BINS * 2 ** np.arange(int(np.log2(max(power.shape[1] / _FEWEST_BINS, 1))) + 1)
    levels = [np.median(part) / np.log(2) for part in np.split(power, edges, axis=1)[1:-1]]
    measured = observation.estimates_noise or observation.samples_level
    lowest = max(grid.frequencies[0], grid.frequencies[1] / 2)
    frequencies = np.geomspace(lowest, grid.frequencies[-1], _CURVE_POINTS)
    return {
        "noise": {"frequencies": frequencies, "psd": product.psd(frequencies)},
        "octaves": grid.frequencies[edges[:-1]],
        "levels": np.array(levels),
        "residual": {
            "residual_chi_squared": product(residual, residual),
            "residual_expected": expected,
            # Noise measured from the residual cannot test it.
            "residual_sigma": 0.0 if measured else float(np.sqrt(2 * expected)),
        },
    }
