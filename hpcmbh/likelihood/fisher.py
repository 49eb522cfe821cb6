"""The exact Fisher matrix of a source's named parameters (Cornish & Porter, Eqs. 22 to 27)."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.merged import MergedBins
from hpcmbh.physics.names import derived
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import CHIRP_MASS, ETA, Waveform

_RELATIVE_STEPS = {"chirp_mass": 1e-8, "reduced_mass": 1e-7}
_RELATIVE_STEPS |= {"luminosity_distance": 1e-5, "amplitude": 1e-5}
_STEPS = {"coalescence_time": 0.02, "frequency": 1e-12, "frequency_derivative": 1e-20}
_ANGLE_STEP = 1e-5


class Fisher(NamedTuple):
    """A Fisher matrix, in the units of the parameters ``names``."""

    names: tuple[str, ...]
    matrix: np.ndarray

    @property
    def covariance(self) -> np.ndarray:
        """The inverse (Eq. 25). A direction that the data cannot measure gets a huge variance."""
        scales = np.sqrt(np.maximum(np.diag(self.matrix), 1e-300))
        values, vectors = np.linalg.eigh(self.matrix / scales / scales[:, None])
        vectors /= scales[:, None]
        return np.asarray(vectors / np.maximum(values, 1e-15) @ vectors.T)

    @property
    def errors(self) -> dict[str, float]:
        """Each parameter's standard deviation (Eq. 26)."""
        return dict(zip(self.names, np.sqrt(np.diag(self.covariance)).tolist(), strict=True))

    @property
    def correlations(self) -> np.ndarray:
        """The correlation matrix (Eq. 27)."""
        errors = np.array(list(self.errors.values()))
        return np.asarray(self.covariance / np.outer(errors, errors))


def _source(waveform: Waveform, parameters: Mapping[str, float]) -> Source:
    """Build a source whose masses are set by the chirp mass and the reduced mass."""
    source = Source.from_parameters(waveform, parameters)
    if "reduced_mass" in parameters:
        source.shape[ETA] = (parameters["reduced_mass"] / source.shape[CHIRP_MASS]) ** 2.5
    return source


def fisher_matrix(
    product: InnerProduct, waveform: Waveform, parameters: Mapping[str, float]
) -> Fisher:
    """Return the Fisher matrix by central differences, with the reduced mass as second mass."""
    centre = derived(parameters)
    names = [name.replace("symmetric_mass_ratio", "reduced_mass") for name in waveform.shape_names]
    names += [waveform.scale_name, "inclination", "psi", "phase"]
    if "reduced_mass" in centre:  # leave room for a step below eta = 1/4
        largest = centre["chirp_mass"] * 0.25**0.4 * (1 - 1e-6)
        centre["reduced_mass"] = min(centre["reduced_mass"], largest)
    bins, slopes = MergedBins(product, _source(waveform, centre)), []
    for name in names:
        step = _RELATIVE_STEPS.get(name, 0) * centre[name] or _STEPS.get(name, _ANGLE_STEP)
        after, before = centre[name] + step, centre[name] - step
        slope = bins.harmonics(_source(waveform, centre | {name: after}))
        slope -= bins.harmonics(_source(waveform, centre | {name: before}))
        slopes.append(slope / (after - before))
    return Fisher(tuple(names), bins.products(np.array(slopes)))
