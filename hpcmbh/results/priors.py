"""The priors that a posterior is under, as densities of the parameters that users see."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hpcmbh.physics.angles import PERIODS
from hpcmbh.physics.names import UNITS
from hpcmbh.results.run import Run

Shape = Literal["Uniform", "LogUniform", "Sine", "Cosine"]
"""The names are those of bilby's classes."""
_SHAPES: dict[str, Shape] = {
    "total_mass": "LogUniform",
    "ecliptic_latitude": "Cosine",
    "inclination": "Sine",
}
_ORIENTATION = {"inclination": (0.0, math.pi), "psi": (0.0, math.pi), "phase": (0.0, 2 * math.pi)}
_MAXIMISED = ("luminosity_distance", "amplitude", "phase")


@dataclass(frozen=True)
class Prior:
    """One parameter's density. An angle has a ``period``."""

    shape: Shape
    low: float
    high: float
    unit: str = ""
    period: float | None = None

    @property
    def wraps(self) -> bool:
        """Whether its two ends are one point."""
        return self.period is not None and math.isclose(self.high - self.low, self.period)

    def on_its_turn(self, values: Any) -> Any:
        """Move an angle by whole periods into the range, which may run through zero."""
        if self.period is None:
            return values
        middle = (self.low + self.high) / 2
        return values - self.period * np.floor((values - middle) / self.period + 0.5)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """Return ln of the density at values within the range."""
        low, high = self.low, self.high
        if self.shape == "LogUniform":
            return np.asarray(-np.log(values * math.log(high / low)))
        if self.shape == "Sine":
            return np.asarray(np.log(np.sin(values) / (math.cos(low) - math.cos(high))))
        if self.shape == "Cosine":
            return np.asarray(np.log(np.cos(values) / (math.sin(high) - math.sin(low))))
        return np.full(len(values), -math.log(high - low))


NOISE_LEVEL = Prior("LogUniform", 1e-100, 1e100)
"""The 1 / sigma prior has no ends. These are the limits of a job's ``noise.sigma``."""


def priors_of(run: Run, kind: str) -> dict[str, Prior]:
    """Return the prior of each independent parameter of a kind of source, widened if it was."""
    ranges = run.job["sources"][kind]["prior"] | run.widened.get(kind, {}) | _ORIENTATION
    # A parameter that was maximised over has no prior.
    left_out = _MAXIMISED if run.store["posterior"]["method"] == "maximised" else ()
    return {
        name: Prior(_SHAPES.get(name, "Uniform"), low, high, UNITS[name], PERIODS.get(name))
        for name, (low, high) in ranges.items()
        if name not in left_out
    }
