"""The true black holes that a Data Challenge training file lists. No analysis sees them."""

from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np

from hpcmbh import limits
from hpcmbh.data.files.columns import UNIT, unit_in
from hpcmbh.data.files.hdf5 import open_hdf5
from hpcmbh.data.files.labels import says_nothing
from hpcmbh.data.files.settings import unit_label
from hpcmbh.errors import InputError
from hpcmbh.physics.names import derived
from hpcmbh.physics.units import unit_factor

_SANGRIA, _RADLER = "sky/mbhb/cat", "H5LISA/GWSources"
_UNITS = {
    **{"Mass1": "solMass", "Mass2": "solMass", "Spin1": "", "Spin2": ""},
    **{"Distance": "Mpc", "CoalescenceTime": "s"},
    **dict.fromkeys(("PolarAngleOfSpin1", "PolarAngleOfSpin2", "PhaseAtCoalescence"), "rad"),
    **dict.fromkeys(("EclipticLatitude", "EclipticLongitude"), "rad"),
    **dict.fromkeys(("InitialPolarAngleL", "InitialAzimuthalAngleL"), "rad"),
}


def read_truths(path: Path) -> list[dict[str, float]]:
    """Return each listed binary's parameters. Raise `InputError` if the list cannot be read."""
    if not h5py.is_hdf5(path):
        return []
    try:
        with open_hdf5(path) as file:
            return [_parameters(row) for row in _sangria_rows(file) + _radler_rows(file)]
    except (KeyError, ValueError, TypeError, AttributeError, ZeroDivisionError, OSError) as error:
        raise InputError(f"{path}: its catalogue cannot be read ({error!r})") from None


def _sangria_rows(file: h5py.File) -> list[dict[str, float]]:
    if _SANGRIA not in file:
        return []
    dataset = file[_SANGRIA]
    if dataset.size > limits.SOURCES:
        raise ValueError(f"over {limits.SOURCES} binaries")
    if not says_nothing(unit := unit_label(dataset)):
        raise ValueError(f"its units are given as '{unit[:60]}', not field by field")
    table = np.reshape(dataset[()], -1)
    fields = {UNIT.sub("", field): field for field in table.dtype.names or ()}
    columns = {
        name: table[field] * _factor(name, unit_in(field) or unit_label(dataset, field))
        for name, field in fields.items()
        if name in _UNITS
    }
    return [{name: float(own[row]) for name, own in columns.items()} for row in range(len(table))]


def _radler_rows(file: h5py.File) -> list[dict[str, float]]:
    return [
        {
            name: float(value[()].item())
            * _factor(name, unit_label(value) or "Gpc" * (name == "Distance"))
            for name, value in group.items()
            if name in _UNITS and value.size == 1
        }
        for source, group in file.get(_RADLER, {}).items()
        if source.startswith("MBHB")
    ]


def _factor(name: str, label: str) -> float:
    """Return what turns a field, in the unit that its label names, into ours."""
    # Radler gives a spin's unit as the square of the mass, by which it is already divided.
    if says_nothing(label) or label == "MassSquared":
        return 1.0
    try:
        return unit_factor(label, _UNITS[name])
    except ValueError:
        raise ValueError(f"{name} cannot be in '{label}'") from None


def _parameters(row: Mapping[str, float]) -> dict[str, float]:
    bodies = [
        (row[f"Mass{n}"], row[f"Spin{n}"] * np.cos(row[f"PolarAngleOfSpin{n}"])) for n in "12"
    ]
    (mass_1, chi_1), (mass_2, chi_2) = sorted(bodies, key=lambda body: -body[0])
    latitude, polar = row["EclipticLatitude"], row["InitialPolarAngleL"]
    apart = row["EclipticLongitude"] - row["InitialAzimuthalAngleL"]
    # The orbit's axis, along the wave's direction and the polarisation axes u and v.
    towards = np.sin(polar) * np.cos(apart)
    along_k = -np.cos(polar) * np.sin(latitude) - np.cos(latitude) * towards
    along_v = np.cos(polar) * np.cos(latitude) - np.sin(latitude) * towards
    values = {
        "chirp_mass": (mass_1 * mass_2) ** 0.6 / (mass_1 + mass_2) ** 0.2,
        "mass_ratio": mass_2 / mass_1,
        "chi_1": chi_1,
        "chi_2": chi_2,
        "coalescence_time": row["CoalescenceTime"],
        "luminosity_distance": row["Distance"],
        "ecliptic_longitude": row["EclipticLongitude"],
        "ecliptic_latitude": latitude,
        "inclination": np.arccos(np.clip(along_k, -1, 1)),
        "psi": np.arctan2(along_v, np.sin(polar) * np.sin(apart)),
        "phase": row["PhaseAtCoalescence"],
    }
    if not (np.isfinite(list(values.values())).all() and min(mass_2, row["Distance"]) > 0):
        raise ValueError("a binary is unphysical")
    return derived({name: float(value) for name, value in values.items()})
