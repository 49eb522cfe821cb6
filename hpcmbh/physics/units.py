"""Numbers with units, such as ``0.5 yr``."""

import math
import numbers
import re
from typing import Any

from hpcmbh.physics.constants import DAY, YEAR

_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.{0,40}?)\s*")

USUAL_UNITS = {
    "s": {"s": 1.0, "min": 60.0, "h": 3600.0, "d": DAY, "yr": YEAR},
    "Hz": {"Hz": 1.0, "mHz": 1e-3},
    "Mpc": {"Mpc": 1.0, "Gpc": 1e3},
    "rad": {"rad": 1.0, "deg": math.pi / 180},
    "solMass": {"solMass": 1.0, "Msun": 1.0},
}
"""These spare most jobs the half second that importing astropy takes."""
_WORDS = {
    **{
        "s": "s",
        "sec": "s",
        "seconds": "s",
        "minutes": "min",
        "hours": "h",
        "days": "d",
        "weeks": "wk",
    },
    **{"years": "yr", "yrs": "yr", "degrees": "deg", "radians": "rad", "hz": "Hz"},
    **{"second": "s", "radian": "rad", "degree": "deg", "hertz": "Hz"},
    **dict.fromkeys(("metre", "metres", "meter", "meters"), "m"),
    **dict.fromkeys(("solarmass", "solarmasses", "msun", "m_sun"), "solMass"),
}


def to_number(value: Any, unit: str) -> float:
    """Return ``value`` in ``unit``, which is also what a bare number is taken to be in."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        value = repr(value) if isinstance(value, int) else repr(float(value))
    # An astropy Quantity prints as a number and a unit, too.
    match = _QUANTITY.fullmatch(str(value))
    if match is None:
        raise ValueError(f"{str(value)[:60]!r} is not a finite number; {_how_to_write(unit)}")
    if match[2] and not match[2][0].isalpha():
        raise ValueError(f"'{value}' is not a number; {_how_to_write(unit)}")
    number = float(match[1]) * unit_factor(match[2], unit)
    if not math.isfinite(number):
        raise ValueError(f"{str(value)[:60]} is too large a number")
    return number


def unit_factor(given: str, unit: str) -> float:
    """Return how many of ``unit`` there are in one ``given``; 1 if none is given."""
    given = _WORDS.get(given.lower(), given)
    if given in ("", unit):
        return 1.0
    if given in USUAL_UNITS.get(unit, {}):
        return USUAL_UNITS[unit][given]
    from astropy import units

    try:
        return float(units.Unit(given).to(unit))
    except units.UnitsError:
        problem = f"'{given}' is the wrong kind of unit here"
    except ValueError, ArithmeticError:
        problem = f"'{given}' is not a known unit"
    raise ValueError(f"{problem}; {_how_to_write(unit)}")


def _how_to_write(unit: str) -> str:
    if not unit:
        return "write a bare number, such as 0.5 or 5e6"
    names = ", ".join(USUAL_UNITS.get(unit, [unit]))
    return f"write a number such as 0.5 or 5e6, in {unit} or followed by a unit ({names})"
