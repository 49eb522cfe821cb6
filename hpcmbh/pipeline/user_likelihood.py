"""A job's exact likelihood at named parameters, for users' own scripts (docs/likelihood.md)."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError
from hpcmbh.job.defaults import resolving_cadence
from hpcmbh.job.parameters import impossible
from hpcmbh.job.schema import Job, Simulation
from hpcmbh.job.waveforms import WITHOUT_HARMONICS, injected_waveform
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.fisher import Fisher, fisher_matrix
from hpcmbh.likelihood.grid import Grid
from hpcmbh.physics.names import UNITS, derived
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import Waveform
from hpcmbh.pipeline.observation import Domain, Observation
from hpcmbh.pipeline.pictures import periodogram
from hpcmbh.pipeline.review import needs_sharp_window
from hpcmbh.pipeline.segments import noise_here

Parameters = Mapping[str, float]
_AMPLITUDES = {"luminosity_distance": 1.0, "amplitude": 1.0, "inclination": 0.0}
_AMPLITUDES |= {"psi": 0.0, "phase": 0.0}


class _ImpossibleError(InputError):
    """A source with values that no binary can have."""


def _with_mass_ratio(parameters: Parameters) -> dict[str, float]:
    """Add the mass ratio that a reduced mass implies, and refuse masses that disagree."""
    values = dict(parameters)
    if "mass_ratio" not in values and {"chirp_mass", "reduced_mass"} <= values.keys():
        eta = (values["reduced_mass"] / values["chirp_mass"]) ** 2.5
        if eta > 0.25 + 1e-12:  # equal masses, to rounding, are possible
            raise _ImpossibleError("reduced_mass is too large for chirp_mass, at any ratio")
        values["mass_ratio"] = 4 * eta / (1 + max(1 - 4 * eta, 0) ** 0.5) ** 2
    for name, value in derived(values).items() if "chirp_mass" in values else ():
        if abs(values.get(name, value) - value) > 1e-10 * abs(value):
            raise InputError(
                f"{name} contradicts the other masses; give chirp_mass with one of mass_ratio "
                "and reduced_mass"
            )
    return values


class Likelihood:
    """The data, noise and waveforms of a job. Make one with `hpcmbh.likelihood_of`.

    A source is a mapping of parameters, as in a `Source.mle` or a `Truth.parameters`. One with a
    ``frequency`` is a white dwarf. Its masses are ``chirp_mass``, and ``mass_ratio`` or
    ``reduced_mass``. Priors play no part. An unknown noise is measured with ``known`` subtracted.
    ``revision`` is the one that a run ended with. Without it, the window is chosen as a run would.
    """

    def __init__(
        self,
        job: Job,
        stream: Stream,
        revision: Mapping[str, Any] | None = None,
        known: tuple[Parameters, ...] = (),
    ) -> None:
        domain = None if revision is None else Domain.from_record(revision)
        # Only a search can tell whether the data prefer the harmonics.
        stream = dataclasses.replace(stream, waveform=stream.waveform or WITHOUT_HARMONICS)
        self._observation, self._job = Observation(job, stream, domain), job
        self._cadence, self._duration = stream.cadence, stream.duration
        self._noise = noise_here(self._observation, self._sources(*known))
        # These are the injections, if they alone set the cadence, so that another source could
        # have shortened it. White noise is stated for one cadence, and an estimate for one band.
        self._pacing: list[dict[str, float]] = []
        if revision is not None:
            return
        injections = job.data.injections if isinstance(job.data, Simulation) else []
        injected = [
            Source.from_parameters(injected_waveform(job, i), i.parameters) for i in injections
        ]
        unknown: list[Source] | None = None if isinstance(job.data, Simulation) else []
        if needs_sharp_window(self._observation, injected, self._noise, unknown):
            self._observation = Observation(
                job, stream, self._observation.domain._replace(sharp=True)
            )
            self._noise = noise_here(self._observation, [])
        if injections and job.noise.curve != "white" and not self._observation.estimates_noise:
            given = [injection.parameters for injection in injections]
            self._pacing = given if resolving_cadence(job, given) == self._cadence else []

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_product"}

    @property
    def _grid(self) -> Grid:
        return self._observation.grid

    @functools.cached_property
    def _product(self) -> InnerProduct:
        return self._observation.product(self._noise)

    def _product_for(self, *sources: Parameters) -> InnerProduct:
        """Return the inner product with which a run would measure some sources in these data."""
        observation, cadence = self._observation, self._cadence
        signals = self._sources(*sources)
        if self._pacing:
            cadence = resolving_cadence(self._job, [*self._pacing, *map(_with_mass_ratio, sources)])
        sharp = needs_sharp_window(observation, signals, self._noise, None)
        product = observation.product(self._noise, signals)
        if cadence == self._cadence and sharp == observation.domain.sharp:
            return product

        def grid() -> Grid:
            shape = len(observation.stream.channels), round(self._duration / cadence)
            silence = dataclasses.replace(
                self.data, cadence=cadence, strain=np.zeros(shape), null=None, mask=None
            )
            return Observation(self._job, silence, observation.domain._replace(sharp=sharp)).grid

        return InnerProduct(observation.keep("grid", (cadence, sharp), grid), product.psd)

    @property
    def data(self) -> Stream:
        """The data as they are analysed: decimated, if no source in the prior needs their rate."""
        return self._observation.stream

    @property
    def frequencies(self) -> np.ndarray:
        """The frequencies that the inner product sums over, in Hz."""
        return self._grid.frequencies

    @property
    def noise_psd(self) -> np.ndarray:
        """The noise's one-sided power at `frequencies`, in 1/Hz."""
        return self._product.psd(self.frequencies)

    def power(self, strain: np.ndarray) -> np.ndarray:
        """Return the windowed periodogram of a series like ``data.strain``, as `noise_psd` is."""
        return periodogram(self._grid, self._grid.transform(strain))

    def signal(self, *sources: Parameters) -> np.ndarray:
        """Return the sum of some sources, shaped as ``data.strain``."""
        return self._grid.series(self._sources(*sources))

    def snr(self, source: Parameters) -> float:
        """Return the optimal signal-to-noise ratio, over all channels."""
        product = self._product_for(source)
        return product.snr(self._spectrum(product.grid, source))

    def overlap(self, first: Parameters, second: Parameters) -> float:
        """Return the normalised overlap (Cornish & Porter, Eq. 19)."""
        product = self._product_for(first, second)
        return product.overlap(*(self._spectrum(product.grid, own) for own in (first, second)))

    def log_likelihood(self, *sources: Parameters) -> float:
        """Return ln L of some sources together, relative to noise alone (Eq. 37).

        It is -inf if any of them is impossible, so that a sampler may propose anything.
        """
        data = self._observation.data
        try:
            total = sum((self._spectrum(self._grid, own) for own in sources), np.zeros_like(data))
        except _ImpossibleError:
            return -np.inf
        return self._product.log_likelihood(data, total)

    def f_statistic(self, source: Parameters) -> tuple[float, dict[str, float]]:
        """Return ln L maximised over distance, inclination, psi and phase, and the best source.

        Those four may be left out (Eqs. 32 to 45). Only the (2, 2) harmonic counts.
        """
        shaped = self._sources({**source, **_AMPLITUDES})[0].harmonics[0]
        basis = [self._grid.spectrum(dataclasses.replace(shaped, amplitudes=a)) for a in np.eye(4)]
        value, amplitudes = self._product.f_statistic(self._observation.data, basis)
        return value, dataclasses.replace(shaped, amplitudes=amplitudes).parameters()

    def fisher(self, source: Parameters) -> Fisher:
        """Return the Fisher ``matrix``, with its ``names``, ``covariance`` and ``errors``."""
        return fisher_matrix(self._product_for(source), *self._checked(source))

    def _spectrum(self, grid: Grid, parameters: Parameters) -> np.ndarray:
        return grid.spectrum(*self._sources(parameters))

    def _sources(self, *sources: Parameters) -> list[Source]:
        return [Source.from_parameters(*self._checked(source)) for source in sources]

    def _checked(self, parameters: Parameters) -> tuple[Waveform, Parameters]:
        kind = "dwd" if "frequency" in parameters else "mbhb"
        if kind not in self._observation.waveforms:
            raise InputError(f"the job has no {kind} waveform; raise sources.{kind}.count above 0")
        if strangers := parameters.keys() - UNITS.keys():
            raise InputError(f"unknown {', '.join(sorted(strangers))}; use {', '.join(UNITS)}")
        if problem := impossible(parameters):
            raise _ImpossibleError(problem)
        waveform, values = self._observation.waveforms[kind], _with_mass_ratio(parameters)
        needed = [name.removeprefix("symmetric_") for name in waveform.shape_names]
        needed += [waveform.scale_name, "inclination", "psi", "phase"]
        if missing := [name for name in needed if name not in values]:
            raise InputError(f"a {waveform.name} source needs {', '.join(missing)}")
        return waveform, values
