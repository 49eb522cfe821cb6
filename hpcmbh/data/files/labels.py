"""What the unit that a file writes beside a channel or a PSD means."""

import re
from typing import Any

import numpy as np

from hpcmbh.errors import InputError
from hpcmbh.physics.tdi_units import Quantity, TdiUnit
from hpcmbh.physics.units import unit_factor

_NO_UNIT = {"", "-", "1", "none", "dimensionless", "unitless", "t", "f"}
"""The last two are no units, but the arguments in X(t) and S(f)."""
_FRACTIONAL = re.compile(r"(fractional|relative)[ _-]freq.*|d(nu/nu|f/f)|hz/hz")
_BASE_UNITS: dict[Quantity, str] = {
    "hertz": "Hz",
    "radians": "rad",
    "metres": "m",
    "seconds": "s",
    "fractional-frequency": "",
}
_SPECTRA = {
    "psd": re.compile(r"(1|strain\^?2)?(/hz|hz\^?-1)|s"),
    "asd": re.compile(r"(1|strain)?(/(sqrt|rt|√)hz|/hz\^?(1/2|0?\.5)|hz\^?-(1/2|0?\.5))"),
}


def text_of(value: Any) -> str:
    """Return an HDF5 attribute as text, whether it was stored as bytes or in an array."""
    value = np.asarray(value).item() if np.size(value) == 1 else value
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def says_nothing(label: str) -> bool:
    """Tell whether a label leaves the unit open. Writers put "dimensionless" on any data."""
    return label.lower() in _NO_UNIT


def _multiple(label: str, base: str) -> float:
    """Return how many of ``base`` a label stands for. The 2 in "X (2)" is no scale."""
    multiple = unit_factor(label, base)
    if not base and not (
        multiple > 0 and np.isclose(np.log10(multiple), round(np.log10(multiple)))
    ):
        raise ValueError(f"{label} is no power of ten")
    return multiple


def tdi_unit_of(label: str) -> TdiUnit | None:
    """Return the unit that a TDI channel's label names, or None if it is not clear.

    "strain" is not, since it is said of fractional frequency too.
    """
    if _FRACTIONAL.fullmatch(label.lower()):
        return TdiUnit()
    if label.lower() in ("cycle", "cycles", "cyc"):
        return TdiUnit("cycles")
    for quantity, base in _BASE_UNITS.items():
        try:
            return TdiUnit(quantity, _multiple(label, base))
        except ValueError:
            continue
    return None


def strain_multiple(label: str) -> float:
    """Return the strain for which a 1 stands in a channel with this label, such as 1e-21."""
    if says_nothing(label) or label.lower() == "strain":
        return 1.0
    try:
        return _multiple(label, "")
    except ValueError:
        raise InputError(
            f"the channels are in '{label}', but this detector's are strain, which has no unit; "
            "convert them, and remove the unit"
        ) from None


def spectrum_named_by(label: str) -> str:
    """Return "psd" or "asd", whichever has this unit for data that have none."""
    bare = re.sub(r"[\s(){}$\\]", "", label.lower().replace("**", "^").replace("²", "2"))
    for name, units in _SPECTRA.items():
        if units.fullmatch(bare):
            return name
    raise InputError(
        f"the curve is in '{label}'; give the PSD of strain, or of TDI in fractional frequency, "
        "in 1/Hz"
    )
