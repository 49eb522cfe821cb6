"""The parameters that users see: their names, units and derived masses. Quick to import."""

from collections.abc import Mapping
from typing import Any

UNITS = {
    **dict.fromkeys(("mass_1", "mass_2", "total_mass", "chirp_mass", "reduced_mass"), "solMass"),
    **dict.fromkeys(("mass_ratio", "chi_1", "chi_2"), ""),
    "coalescence_time": "s",
    "frequency": "Hz",
    "frequency_derivative": "Hz/s",
    "luminosity_distance": "Mpc",
    "amplitude": "",
    **dict.fromkeys(("ecliptic_longitude", "ecliptic_latitude"), "rad"),
    **dict.fromkeys(("inclination", "psi", "phase"), "rad"),
}
"""Every parameter's unit. Masses are redshifted, and times are at the solar-system barycentre."""


def symmetric_mass_ratio(mass_ratio: Any) -> Any:
    """Return eta = m1 m2 / (m1 + m2)^2."""
    return mass_ratio / (1 + mass_ratio) ** 2


def derived(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Add the other masses to a chirp mass and a mass ratio, and put all in the order of UNITS."""
    values = dict(parameters)
    if "mass_ratio" in values:
        ratio = values["mass_ratio"]
        eta = symmetric_mass_ratio(ratio)
        total = values["chirp_mass"] * eta**-0.6
        values.update(total_mass=total, reduced_mass=total * eta)
        values.update(mass_1=total / (1 + ratio), mass_2=total * ratio / (1 + ratio))
    return {name: values[name] for name in UNITS if name in values}
