"""A detected source, an injected one, and which is which."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcmbh.physics.names import UNITS, derived

Values = dict[str, float]
DERIVED = ("mass_1", "mass_2", "total_mass", "reduced_mass")
"""The masses that follow from the chirp mass and the mass ratio."""


@dataclass(frozen=True)
class Interval:
    """A marginal posterior: its median, its central 90%, and how well it was sampled."""

    median: float
    low: float
    high: float
    ess: float
    r_hat: float

    @classmethod
    def read(cls, group: Mapping[str, Any]) -> "Interval":
        """Read one from the store."""
        return cls(*(float(group[name]) for name in cls.__dataclass_fields__))


@dataclass(frozen=True)
class Truth:
    """A source that was put into simulated data."""

    kind: str
    snr: float
    parameters: Values

    @classmethod
    def read(cls, group: Mapping[str, Any]) -> "Truth":
        """Read one from the store."""
        values = dict(group["parameters"])
        return cls(group["kind"], float(group["snr"]), in_order(values | derived(values)))


@dataclass(frozen=True, eq=False)
class Source:
    """A detection. docs/results.md explains each field, and docs/jobs.md gives the units."""

    index: int
    kind: str
    waveform: str
    snr: float
    log_likelihood: float
    chains_agreeing: int
    chains: int
    mle: Values
    at_prior_edge: list[str]
    fisher_names: list[str]
    fisher_covariance: np.ndarray
    twin: Values
    twin_loss: float | None
    probability: float | None
    posterior: dict[str, Interval]
    sky_modes: np.ndarray | None

    @classmethod
    def read(cls, index: int, group: Mapping[str, Any]) -> "Source":
        """Read one from the store. One that only the sampler found has no search chains."""
        fisher, twin = group.get("fisher", {}), dict(group.get("twin", {}))
        posterior = in_order(group.get("posterior", {}))
        return cls(
            index=index,
            kind=group["kind"],
            waveform=group["waveform"],
            snr=float(group["snr"]),
            log_likelihood=float(group["log_likelihood"]),
            chains_agreeing=int(group.get("chains_agreeing", 0)),
            chains=int(group.get("chains", 0)),
            mle=in_order(group["mle"]),
            at_prior_edge=group.get("at_prior_edge", "").replace(",", " ").split(),
            fisher_names=fisher["names"].split(",") if fisher else [],
            fisher_covariance=fisher.get("covariance", np.empty((0, 0))),
            twin_loss=twin.pop("log_likelihood_loss", None),
            twin=in_order(twin),
            probability=group.get("probability"),
            posterior={name: Interval.read(marginal) for name, marginal in posterior.items()},
            sky_modes=group.get("sky_modes"),
        )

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
    return {name: values[name] for name in (*UNITS, *values) if name in values}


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
        floors = {"frequency": 2e-4 * truth.parameters["frequency"]}
    else:
        floors = {"chirp_mass": 0.05 * truth.parameters["chirp_mass"], "coalescence_time": 2e4}
    errors = source.fisher_errors
    return max(
        abs(source.mle[name] - truth.parameters[name])
        / (floor + 6 * float(np.nan_to_num(errors.get(name, 0.0), posinf=0.0)))
        for name, floor in floors.items()
    )
