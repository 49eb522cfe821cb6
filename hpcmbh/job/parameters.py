"""Source parameters as a job gives them: single values, prior ranges and masses."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from hpcmbh.job.section import Mistake, unknown
from hpcmbh.physics.names import UNITS
from hpcmbh.physics.units import to_number

_MASS = (1e2, 1e11)
_ANGLE = (-4 * math.pi, 4 * math.pi)
DOMAINS = {
    "mass_1": _MASS,
    "mass_2": _MASS,
    "total_mass": _MASS,
    "chirp_mass": _MASS,
    "mass_ratio": (1e-4, 1.0),
    "chi_1": (-1.0, 1.0),
    "chi_2": (-1.0, 1.0),
    "coalescence_time": (-1e12, 1e12),
    "frequency": (1e-6, 1.0),
    "frequency_derivative": (-1e-9, 1e-9),
    "ecliptic_longitude": _ANGLE,
    "ecliptic_latitude": (-math.pi / 2, math.pi / 2),
    "luminosity_distance": (1e-3, 1e9),
    "redshift": (1e-6, 1e3),
    "amplitude": (0.0, 1e100),
    "inclination": (0.0, math.pi),
    "psi": _ANGLE,
    "phase": _ANGLE,
}
"""The values that each parameter can physically take, ends included."""
ORIENTATION = ("inclination", "psi", "phase")
MASSES = ("mass_1", "mass_2", "total_mass", "chirp_mass", "mass_ratio")
_POSITIVE = (*MASSES, "reduced_mass", "frequency", "luminosity_distance")
_BOUNDED = ("mass_ratio", "chi_1", "chi_2", "ecliptic_latitude", "amplitude", "inclination")

_REMEDIES = {
    "mass_ratio": "it is mass_2 / mass_1, so write 0.2 for five to one",
    "ecliptic_latitude": "it is pi/2 minus the colatitude; for degrees, write 30 deg",
    **dict.fromkeys(("ecliptic_longitude", *ORIENTATION), "for degrees, write 30 deg"),
    "frequency": "for millihertz, write 3 mHz",
}
_ROUNDING = 5e-3
"""An angle this near the end of its domain, such as 1.571 or 3.142, means that end."""


def physical_value(name: str, given: Any) -> float:
    """Convert one value of a parameter to its unit, and refuse it if it is unphysical."""
    unit = UNITS.get(name, "")
    value, (low, high) = to_number(given, unit), DOMAINS[name]
    slack = _ROUNDING if unit == "rad" else 0.0
    if not low - slack <= value <= high + slack:
        remedy = f"; {_REMEDIES[name]}" if name in _REMEDIES else ""
        allowed = f"{low:g} to {high:g} {unit}".strip()
        raise ValueError(f"{value:g} is unphysical; keep it within {allowed}{remedy}")
    return min(max(value, low), high)


def impossible(source: Mapping[str, float]) -> str | None:
    """Say which of a source's values no binary can have, if any. A job's limits are stricter."""
    for name, value in source.items():
        low, high = DOMAINS[name] if name in _BOUNDED else (-math.inf, math.inf)
        slack = _ROUNDING if UNITS.get(name) == "rad" else 0.0
        if not math.isfinite(value) or (name in _POSITIVE and value <= 0):
            return f"{name} cannot be {value:g}"
        if not low - slack <= value <= high + slack:
            return f"{name} cannot be {value:g}; keep it within {low:g} to {high:g}"
    return None


def ordered_pair(given: Any, convert: Callable[[Any], float]) -> tuple[float, float]:
    """Read ``[low, high]``."""
    if not isinstance(given, list | tuple) or len(given) != 2:
        raise ValueError("write a range as [low, high], with a decimal point in each number")
    low, high = map(convert, given)
    if low > high:
        raise ValueError(f"the range is reversed; write [{given[1]}, {given[0]}]")
    return low, high


def _arc(given: Any) -> Any:
    """Restate a range of longitudes that runs through zero, such as 350 to 10 degrees."""
    if not isinstance(given, list | tuple) or len(given) != 2:
        return given
    first, last = (physical_value("ecliptic_longitude", end) for end in given)
    if first <= last:
        return first, last
    end = last % (2 * math.pi)
    return end - (last - first) % (2 * math.pi), end


def prior_range(name: str, given: Any) -> tuple[float, float]:
    """Read the prior range of one parameter. The longitude's runs eastwards from its first end."""
    if name in ORIENTATION:
        raise ValueError(f"{name} always spans its whole range; remove this key")
    given = _arc(given) if name == "ecliptic_longitude" else given
    low, high = ordered_pair(given, lambda end: physical_value(name, end))
    if low == high:
        raise ValueError("the range is empty; to hold a parameter still, give a narrow range")
    if name == "ecliptic_longitude":
        if high - low > 2 * math.pi + 2 * _ROUNDING:
            raise ValueError("the range is over one turn; write [0, 360 deg] for the whole sky")
        high = min(high, low + 2 * math.pi)
    return low, high


def by_name[Value](given: Any, read: Callable[[str, Any], Value]) -> dict[str, Value]:
    """Read a mapping whose keys are parameters, with ``read(name, value)``."""
    if not isinstance(given, Mapping):
        raise ValueError("write a mapping here, with a parameter's name as each key")
    values = {}
    for name, value in given.items():
        try:
            if name not in DOMAINS:
                raise ValueError(unknown("parameter", name, DOMAINS))
            if value is not None:
                values[name] = read(name, value)
        except ValueError as error:
            raise Mistake((str(name),), str(error)) from None
    return values


def chirp_fraction(mass_ratio: float) -> float:
    """Return the chirp mass over the total mass."""
    return float((mass_ratio / (1 + mass_ratio) ** 2) ** 0.6)


def canonical_masses(given: Mapping[str, float]) -> dict[str, float]:
    """Turn any accepted pair of masses into ``chirp_mass`` and, if known, ``mass_ratio``."""
    masses = {name: given[name] for name in MASSES if name in given}
    if masses.keys() == {"mass_1", "mass_2"}:
        if masses["mass_2"] > masses["mass_1"]:
            raise Mistake(("mass_2",), "mass_1 is the heavier; swap the masses, and their spins")
        masses = {
            "total_mass": masses["mass_1"] + masses["mass_2"],
            "mass_ratio": masses["mass_2"] / masses["mass_1"],
        }
    if masses.keys() == {"total_mass", "mass_ratio"}:
        masses["chirp_mass"] = masses.pop("total_mass") * chirp_fraction(masses["mass_ratio"])
    if masses and masses.keys() - {"mass_ratio"} != {"chirp_mass"}:
        raise Mistake(
            (),
            f"the masses are given as {' and '.join(masses)}; give mass_1 and mass_2, "
            "or mass_ratio with one of total_mass and chirp_mass",
        )
    return masses


def canonical(given: Mapping[str, float]) -> dict[str, float]:
    """Restate a source by its redshifted chirp mass, mass ratio and luminosity distance."""
    values = canonical_masses(given) | {k: v for k, v in given.items() if k not in MASSES}
    if "redshift" in values:
        if "luminosity_distance" in values or "chirp_mass" not in values:
            raise Mistake(
                ("redshift",),
                "give rest-frame masses with redshift, "
                "or redshifted masses with luminosity_distance",
            )
        from hpcmbh.physics.cosmology import luminosity_distance

        redshift = values.pop("redshift")
        values["chirp_mass"] *= 1 + redshift
        values["luminosity_distance"] = float(luminosity_distance(redshift))
    return by_name(values, physical_value)
