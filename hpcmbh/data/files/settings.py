"""What an HDF5 file says of its orbits, its TDI, its times and its model."""

import re
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from hpcmbh.data.files.labels import text_of
from hpcmbh.errors import InputError
from hpcmbh.physics.noise import LISA_ARM_LENGTH
from hpcmbh.physics.units import to_number

ORBITS = {
    "nominal_arm_length": (LISA_ARM_LENGTH, "m"),
    "initial_position": (0.0, "rad"),
    "initial_rotation": (0.0, "rad"),
}
"""The constellation that the response assumes."""
APPROXIMANTS = {"phenomd": "IMRPhenomD", "phenomhm": "IMRPhenomHM"}
"""What the Data Challenge calls each waveform."""
_MODEL_NAMES = re.compile(r"(.*_)?(approximant|waveform|waveform_model|description)")
_ORBIT_NAMES = {
    "nominal_arm_length": re.compile(r".*arm_?length"),
    "initial_position": re.compile(r".*initial_position"),
    "initial_rotation": re.compile(r".*initial_rotation"),
}
_ORBIT_KIND = re.compile(r"(.*_)?orbits?(_type|_model|_file|_filename)?")
_OUR_ORBITS = ("analytic", "ldc", "none", "")
_ORBIT_TABLES = ("orbits", "obs/orbits", "obs/config/orbits")
_MOST_VALUES = 16
_OLD_QUANTITY = re.compile(r"""['"](value|units)['"]\s*:\s*['"]?([^,}'"]*)""")
"""Older files hold a quantity as the text of a mapping with these two keys."""


class Settings:
    """All that is stated in ``obs/config``, and in the attributes of the data and above them."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._file = dataset.file
        self._stated: list[tuple[str, Any, str]] = []
        config = self._file.get("obs/config")
        if isinstance(config, h5py.Dataset):
            raise InputError("obs/config is not a group, so its orbits cannot be read; remove it")
        for node in (dataset, config, dataset.parent, self._file):
            if node is not None:
                self._stated += [(name.lower(), node.attrs[name], "") for name in node.attrs]
        for name, node in (config or {}).items():
            if isinstance(node, h5py.Dataset) and 0 < (node.size or 0) <= _MOST_VALUES:
                self._stated.append((name.lower(), node[()], unit_label(node)))

    def _numbers(self, names: str | re.Pattern[str], unit: str) -> Iterator[tuple[str, float]]:
        for name, stated, label in self._stated:
            for value in np.ravel(stated) if re.fullmatch(names, name) else ():
                text = text_of(value)
                if parts := dict(_OLD_QUANTITY.findall(text)):
                    text = f"{parts.get('value')} {parts.get('units', '')}"
                try:
                    yield name, to_number(f"{text} {label}", unit)
                except ValueError as error:
                    raise InputError(f"the setting {name}: {error}") from None

    def number(self, name: str, unit: str) -> float | None:
        """Return a setting in ``unit``, or None if the file does not state it."""
        values = sorted({value for _, value in self._numbers(name, unit)})
        if values and not np.isclose(values[0], values[-1], rtol=1e-6, atol=0):
            raise InputError(f"{name} is stated as {values[0]:g} and as {values[-1]:g}; keep one")
        return values[0] if values else None

    def tdi_generation(self) -> int | None:
        """Return the generation, if it is stated. The Data Challenge calls the first 1.5."""
        stated = {value for _, value in self._numbers("tdi_generation", "")}
        if not (stated <= {1, 1.5} or stated == {2}):
            shown = " and ".join(f"{value:g}" for value in sorted(stated))
            raise InputError(f"tdi_generation is {shown}; it must be one of 1, 1.5 and 2")
        return int(min(stated)) if stated else None

    def waveform(self) -> str | None:
        """Return the black holes' waveform, if the file names one of ours and no other model."""
        texts = [text_of(value) for name, value, _ in self._stated if _MODEL_NAMES.fullmatch(name)]
        named = set(re.findall(r"phenom[a-z0-9]+", " ".join(texts).lower()))
        return named.pop() if len(named) == 1 and named <= APPROXIMANTS.keys() else None

    def check_orbits(self) -> None:
        """Raise `InputError` if the file has other orbits than the response assumes."""
        others = [f"holds its own orbits at {name}" for name in _ORBIT_TABLES if name in self._file]
        for name, value, _ in self._stated:
            if _ORBIT_KIND.fullmatch(name) and text_of(value).lower() not in _OUR_ORBITS:
                others.append(f"gives {name} = {text_of(value)[:60]}")
        for key, (assumed, unit) in ORBITS.items():
            for name, value in self._numbers(_ORBIT_NAMES[key], unit):
                if not np.isclose(value, assumed, rtol=1e-6, atol=1e-9):
                    others.append(f"gives {name} = {value:g} {unit}")
        if others:
            raise InputError(
                f"the file {others[0]}, but the response is for the Data Challenge's analytic "
                f"orbits, with arms of {LISA_ARM_LENGTH:g} m and an initial position and rotation "
                "of 0; use data on those orbits"
            )


def unit_label(node: h5py.HLObject, field: str = "") -> str:
    """Return the unit in a dataset's attributes: that of one of its fields, or else of it all."""
    names = [f"{field}_unit", f"{field}_units"] if field else ["unit", "units", "Unit", "Units"]
    # The Data Challenge gives a field's unit under the field's own name.
    if field and field in node.attrs and np.asarray(node.attrs[field]).dtype.kind in "SUO":
        names.append(field)
    return next((text_of(node.attrs[name]) for name in names if name in node.attrs), "")
