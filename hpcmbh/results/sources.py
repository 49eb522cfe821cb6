"""A detected source, an injected one, and which is which."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hpcmbh.physics.angles import PERIODS
from hpcmbh.physics.names import UNITS, derived

Values = dict[str, float]
DERIVED = ("mass_1", "mass_2", "total_mass", "reduced_mass")
"""The masses that follow from the chirp mass and the mass ratio."""


@dataclass(frozen=True)
class Interval:
    """A marginal posterior: its median, its central 90%, and how well it was sampled.

    An angle's ``low`` may be negative, or its ``high`` above its period, if it lies across zero.
    """

    median: float
    low: float
    high: float
    ess: float
    r_hat: float

    @classmethod
    def read(cls, group: Mapping[str, Any]) -> Interval:
        """Read one from the store."""
        return cls(*(float(group[name]) for name in cls.__dataclass_fields__))


@dataclass(frozen=True)
class Truth:
    """A source that was put into simulated data."""

    kind: str
    snr: float
    parameters: Values

    @classmethod
    def read(cls, group: Mapping[str, Any]) -> Truth:
        """Read one from the store, with its angles in the ranges that the results use."""
        values = dict(group["parameters"])
        values |= {name: values[name] % period for name, period in PERIODS.items()}
        return cls(group["kind"], float(group["snr"]), derived(values))


class Source:
    """A detection. docs/results.md explains each attribute, and docs/jobs.md gives the units.

    ``store`` is all that was stored for it. One that only the sampler found has no search chains.
    """

    def __init__(self, index: int, store: Mapping[str, Any]) -> None:
        self.index = index
        self.store = store
        self.kind: str = store["kind"]
        self.waveform: str = store["waveform"]
        self.snr: float = store["snr"]
        snrs = store.get("harmonic_snrs", {"22": self.snr})
        self.harmonic_snrs: dict[int, float] = {int(name): float(snrs[name]) for name in snrs}
        self.log_likelihood: float = store["log_likelihood"]
        self.chains_agreeing: int = store.get("chains_agreeing", 0)
        self.chains: int = store.get("chains", 0)
        self.mle: Values = in_order(store["mle"])
        self.at_prior_edge: list[str] = store.get("at_prior_edge", "").replace(",", " ").split()
        self.fisher_names: list[str] = store["fisher"]["names"].split(",")
        self.fisher_covariance: np.ndarray = store["fisher"]["covariance"]
        self.fit: str | None = store.get("fit")
        self.residual_snr: float | None = store.get("residual_snr")
        self.probability: float | None = store.get("probability")

    def __repr__(self) -> str:
        return f"<Source {self.index}: {self.kind} ({self.waveform}), SNR {self.snr:.1f}>"

    @cached_property
    def posterior(self) -> dict[str, Interval]:
        """Each parameter's marginal; empty until the run is sampled."""
        marginals = in_order(self.store.get("posterior", {}))
        return {name: Interval.read(marginal) for name, marginal in marginals.items()}

    @property
    def sky_modes(self) -> np.ndarray | None:
        """The posterior weights of the eight sky modes."""
        return self.store.get("sky_modes")

    @property
    def twin(self) -> Values:
        """The best fit on the opposite side of the sky."""
        twin = self.store.get("twin", {})
        return {name: twin[name] for name in UNITS if name in twin}

    @property
    def twin_loss(self) -> float | None:
        """How much lower the twin's ln L is."""
        return self.store.get("twin", {}).get("log_likelihood_loss")

    @property
    def fitted_names(self) -> list[str]:
        """The source's independent parameters."""
        return [name for name in self.mle if name not in DERIVED]

    @property
    def fisher_errors(self) -> Values:
        """The 1-sigma errors that the Fisher matrix predicts, derived masses included."""
        with np.errstate(invalid="ignore"):
            errors = dict(
                zip(self.fisher_names, np.sqrt(np.diag(self.fisher_covariance)), strict=True)
            )
            errors = self._mass_errors() | errors
        return in_order({name: float(error) for name, error in errors.items()})

    def _mass_errors(self) -> Values:
        """Carry the errors of the chirp mass and the reduced mass over to the other masses."""
        measured, names = ["chirp_mass", "reduced_mass"], ["chirp_mass", "mass_ratio"]
        # At equal masses the reduced mass is flat in the ratio, so a linear error means nothing.
        if not set(measured) <= set(self.fisher_names) or self.mle["mass_ratio"] > 0.999:
            return {}
        slots = [self.fisher_names.index(name) for name in measured]
        centre = np.array([self.mle[name] for name in names])
        points = np.vstack([centre, centre + np.diag(-1e-6 * centre)])
        masses = derived(dict(zip(names, points.T, strict=True)))
        changes = {name: values[1:] - values[0] for name, values in masses.items()}
        inverse = np.linalg.inv([changes[name] for name in measured])
        covariance = inverse @ self.fisher_covariance[np.ix_(slots, slots)] @ inverse.T
        return {name: np.sqrt(change @ covariance @ change) for name, change in changes.items()}


def in_order(values: Mapping[str, Any]) -> dict[str, Any]:
    """Sort a mapping by parameter, in the order that every table uses."""
    names = list(values)
    return {name: values[name] for name in dict.fromkeys([*UNITS, *names]) if name in names}


def match(sources: Sequence[Source], truths: Sequence[Truth]) -> dict[int, int]:
    """Pair detections with the truths that they found, closest first. Keys index ``sources``."""
    distances = [
        (_distance(source, truth), i, j)
        for i, source in enumerate(sources)
        for j, truth in enumerate(truths)
        if source.kind == truth.kind
    ]
    pairs: dict[int, int] = {}
    for distance, i, j in sorted(distances):
        if distance <= 1 and i not in pairs and j not in pairs.values():
            pairs[i] = j
    return pairs


def _distance(source: Source, truth: Truth) -> float:
    """Measure by the best-known parameters, in units of the furthest that a true fit can be.

    The floors allow for other sky modes and neighbouring maxima, which no local error covers.
    """
    if source.kind == "dwd":
        floors = {"frequency": 1e-3 * truth.parameters["frequency"]}
    else:
        floors = {"chirp_mass": 0.05 * truth.parameters["chirp_mass"], "coalescence_time": 2e4}
    # A faint source's posterior can be far wider than its Fisher matrix says.
    errors = source.fisher_errors
    for name, marginal in source.posterior.items():
        errors[name] = np.fmax(errors.get(name, 0.0), (marginal.high - marginal.low) / 3.3)
    return max(
        abs(source.mle[name] - truth.parameters[name])
        / (floor + 6 * float(np.nan_to_num(errors.get(name, 0.0), posinf=0.0)))
        for name, floor in floors.items()
    )
