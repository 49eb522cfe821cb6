"""The true black holes that a Data Challenge training file lists. No analysis sees them."""

from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np

from hpcmbh import limits
from hpcmbh.errors import InputError
from hpcmbh.physics.names import derived
from hpcmbh.physics.units import unit_factor

_SANGRIA, _RADLER = "sky/mbhb/cat", "H5LISA/GWSources"


def read_truths(path: Path) -> list[dict[str, float]]:
    """Return each listed binary's parameters. Raise `InputError` if the list cannot be read."""
    if not h5py.is_hdf5(path):
        return []
    try:
        with h5py.File(path, "r", locking=False) as file:
            return [_parameters(row) for row in _sangria_rows(file) + _radler_rows(file)]
    except (KeyError, ValueError, TypeError, AttributeError, ZeroDivisionError, OSError) as error:
        raise InputError(f"{path}: its catalogue cannot be read ({error!r})") from None


def _sangria_rows(file: h5py.File) -> list[dict[str, float]]:
    if _SANGRIA not in file:
        return []
    if file[_SANGRIA].size > limits.SOURCES:
        raise ValueError(f"over {limits.SOURCES} binaries")
    table = np.reshape(file[_SANGRIA][()], -1)
    names = [name for name in table.dtype.names or () if table.dtype[name].kind in "fiu"]
    return [{name: float(row[name]) for name in names} for row in table]


def _radler_rows(file: h5py.File) -> list[dict[str, float]]:
    rows = []
    for name, group in file.get(_RADLER, {}).items():
        if name.startswith("MBHB"):
            scalars = {k: v for k, v in group.items() if getattr(v, "size", 0) == 1}
            row = {k: float(v[()].item()) for k, v in scalars.items() if v.dtype.kind in "fiu"}
            unit = np.asarray(group["Distance"].attrs.get("Units", "Gpc")).astype(str).item()
            rows.append(row | {"Distance": row["Distance"] * unit_factor(unit, "Mpc")})
    return rows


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
