"""HDF5 data: the LISA Data Challenge's Sangria and Radler layouts, and our own."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcmbh import limits
from hpcmbh.data.files.columns import NULL_NAME, TIME_NAMES, Columns, column_names
from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError
from hpcmbh.physics.units import unit_factor

_SANGRIA, _RADLER, _OWN = "obs/tdi", "H5LISA/PreProcess/TDIdata", "obs/strain"
_ORBITS = {"nominal_arm_length": 2.5e9, "initial_position": 0.0, "initial_rotation": 0.0}
"""The constellation that the response assumes, in m and rad."""
_ORBIT_UNITS = {"nominal_arm_length": "m", "initial_position": "rad", "initial_rotation": "rad"}


def read_hdf5(path: Path) -> Columns:
    """Read the observed channels. A catalogue of true sources in the file is left alone."""
    with h5py.File(path, "r", locking=False) as file:
        name = next((name for name in (_SANGRIA, _OWN, _RADLER) if name in file), None)
        if name is None:
            raise InputError(
                f"there are no data at {_SANGRIA} (Sangria), {_RADLER} (Radler) or {_OWN}; "
                f"the file holds {', '.join(list(file)[:10]) or 'nothing'}"
            )
        dataset = file[name]
        if not isinstance(dataset, h5py.Dataset) or not dataset.shape:
            raise InputError(f"{name} is not an array; store the times and channels in one dataset")
        if dataset.shape[0] > limits.SAMPLES or dataset.nbytes > 64 * limits.SAMPLES:
            raise InputError(f"{name} has over {limits.SAMPLES:,} samples; cut or decimate it")
        config = _config(file)
        _check_orbits(config)
        values = _columns(dataset, name)
        if values.keys().isdisjoint(TIME_NAMES) and "dt" in dataset.attrs:
            steps = np.arange(dataset.shape[0]) * float(dataset.attrs["dt"])
            values["t"] = float(dataset.attrs.get("t0", 0.0)) + steps
        return Columns(values, tdi_generation=_generation({**config, **dataset.attrs}))


def _columns(dataset: h5py.Dataset, name: str) -> dict[str, np.ndarray]:
    if dataset.dtype.names:
        array = dataset[()].reshape(-1)
        fields = list(array.dtype.names)
        names = column_names(fields)
        if sorted(fields) == ["A", "E", "T"] and "dt" in dataset.attrs:
            names[fields.index("T")] = NULL_NAME
        columns = {name: array[field] for name, field in zip(names, fields, strict=True)}
    elif dataset.ndim == 2 and dataset.shape[1] == 4:
        columns = dict(zip("txyz", dataset[()].T, strict=True))
    else:
        raise InputError(f"{name} has the shape {dataset.shape}; store N rows of t, X, Y and Z")
    if any(column.dtype.kind not in "fiu" or column.ndim != 1 for column in columns.values()):
        raise InputError(f"{name} does not hold real numbers; store the channels against time")
    return columns


def _config(file: h5py.File) -> dict[str, Any]:
    """Return the settings, which are scalar datasets in newer files and attributes in older."""
    group = file.get("obs/config")
    if not isinstance(group, h5py.Group):
        return {}
    scalars = {k: v[()] for k, v in group.items() if isinstance(v, h5py.Dataset) and v.size == 1}
    for name in scalars.keys() & _ORBIT_UNITS.keys():
        scalars[name] *= unit_factor(str(group[name].attrs.get("units", "")), _ORBIT_UNITS[name])
    return {**group.attrs, **scalars}


def _check_orbits(config: dict[str, Any]) -> None:
    for name, assumed in _ORBITS.items():
        stated = np.asarray(config.get(name, assumed))
        if stated.dtype.kind in "fiu" and not np.allclose(stated, assumed, rtol=1e-6, atol=1e-9):
            raise InputError(
                f"obs/config gives {name} = {stated}, but the response is for the Data Challenge's "
                f"{assumed:g} {_ORBIT_UNITS[name]}; use data on those orbits"
            )


def _generation(settings: dict[str, Any]) -> int | None:
    stated = next((v for k, v in settings.items() if k.lower() == "tdi_generation"), None)
    if stated is None:
        return None
    # The Data Challenge calls the first generation 1.5.
    generation = int(np.asarray(stated, dtype=float).item())
    if generation not in (1, 2):
        raise InputError(f"tdi_generation is {stated}; it must be 1, 1.5 or 2")
    return generation


def write_hdf5(path: Path, stream: Stream, columns: dict[str, np.ndarray]) -> None:
    """Write TDI channels in the Sangria layout, and strain channels likewise at ``obs/strain``."""
    tdi = "X" in columns
    rows = np.empty((stream.size, 1), dtype=[(name, float) for name in columns])
    for name, values in columns.items():
        rows[name][:, 0] = values
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset(_SANGRIA if tdi else _OWN, data=rows)
        dataset.attrs.update(dt=stream.cadence, t0=stream.start, coord="t", units="dimensionless")
        if not tdi:
            return
        config = file.create_group("obs/config")
        end = stream.start + stream.duration
        config.update(
            _ORBITS, orbit_type="analytic", dt=stream.cadence, t_min=stream.start, t_max=end
        )
        for name, unit in _ORBIT_UNITS.items():
            config[name].attrs["units"] = unit
        if stream.tdi_generation:
            config["tdi_generation"] = stream.tdi_generation
