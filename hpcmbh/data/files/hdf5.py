"""HDF5 data: the LISA Data Challenge's Sangria and Radler layouts, and our own."""

from contextlib import suppress
from itertools import product
from pathlib import Path

import h5py
import numpy as np

from hpcmbh import limits
from hpcmbh.data.files.columns import NULL_NAME, TIME_NAMES, Columns, column_names, unit_in
from hpcmbh.data.files.settings import APPROXIMANTS, ORBITS, Settings, unit_label
from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError
from hpcmbh.physics.tdi_units import LASER_RANGE

_SANGRIA, _RADLER, _OWN = "obs/tdi", "H5LISA/PreProcess/TDIdata", "obs/strain"


def open_hdf5(path: Path) -> h5py.File:
    """Open a file to read: with no lock, which many file systems lack, unless it is open already.

    HDF5 opens a file twice in one process only with the same flags, so each kind is tried.
    """
    try:
        return h5py.File(path, "r", locking=False)
    except OSError:
        for swmr, locking in product((False, True), ("best-effort", True, False)):
            with suppress(OSError):
                return h5py.File(path, "r", locking=locking, swmr=swmr)
        raise


def read_hdf5(path: Path) -> Columns:
    """Read the observed channels. A catalogue of true sources in the file is left alone."""
    with open_hdf5(path) as file:
        name = next((name for name in (_SANGRIA, _OWN, _RADLER) if name in file), None)
        if name is None:
            raise InputError(
                f"there are no data at {_SANGRIA} (Sangria), {_RADLER} (Radler) or {_OWN}; "
                f"the file holds {', '.join(list(file)[:10]) or 'nothing'}"
            )
        dataset = file.get(name)
        if not isinstance(dataset, h5py.Dataset) or not dataset.shape:
            raise InputError(f"{name} is not an array; store the times and channels in one dataset")
        if dataset.shape[0] > limits.SAMPLES or dataset.nbytes > 64 * limits.SAMPLES:
            raise InputError(f"{name} has over {limits.SAMPLES:,} samples; cut or decimate it")
        settings = Settings(dataset)
        settings.check_orbits()
        columns = _columns(dataset, name)
        if not columns.find(*TIME_NAMES) and "dt" in dataset.attrs:
            steps = np.arange(dataset.shape[0]) * float(dataset.attrs["dt"])
            columns.values["t"] = float(dataset.attrs.get("t0", 0.0)) + steps
        columns.tdi_generation = settings.tdi_generation()
        columns.waveform = settings.waveform()
        laser = columns.laser_frequency = settings.number("laser_frequency", "Hz")
        if laser is not None and not LASER_RANGE[0] <= laser <= LASER_RANGE[1]:
            raise InputError(f"laser_frequency is {laser:g} Hz, which is not light; give it in Hz")
        columns.mission_epoch = settings.number("mission_epoch", "s")
        return columns


def _columns(dataset: h5py.Dataset, name: str) -> Columns:
    if dataset.dtype.names:
        array, fields = dataset[()].reshape(-1), list(dataset.dtype.names)
        arrays = [array[field] for field in fields]
    elif dataset.ndim == 2 and dataset.shape[1] == 4:
        fields, arrays = list("tXYZ"), list(dataset[()].T)
    else:
        raise InputError(f"{name} has the shape {dataset.shape}; store N rows of t, X, Y and Z")
    if any(column.dtype.kind not in "fiu" or column.ndim != 1 for column in arrays):
        raise InputError(f"{name} does not hold real numbers; store the channels against time")
    names = column_names(fields)
    if sorted(fields) == ["A", "E", "T"] and "dt" in dataset.attrs:
        names[fields.index("T")] = NULL_NAME
    columns = Columns(dict(zip(names, arrays, strict=True)))
    for own, field in zip(names, fields, strict=True):
        shared = "" if own in TIME_NAMES else unit_label(dataset)
        columns.units[own] = unit_in(field) or unit_label(dataset, field) or shared
    return columns


def write_hdf5(
    path: Path, stream: Stream, columns: dict[str, np.ndarray], stated: dict[str, float]
) -> None:
    """Write TDI channels in the Sangria layout, and strain channels likewise at ``obs/strain``.

    What is ``stated`` goes into the dataset's attributes.
    """
    tdi = "X" in columns
    rows = np.empty((stream.size, 1), dtype=[(name, float) for name in columns])
    for name, values in columns.items():
        rows[name][:, 0] = values
    with h5py.File(path, "w", locking=False) as file:
        dataset = file.create_dataset(_SANGRIA if tdi else _OWN, data=rows)
        dataset.attrs.update(dt=stream.cadence, t0=stream.start, coord="t", units="dimensionless")
        dataset.attrs.update(stated)
        if not tdi:
            return
        config = file.create_group("obs/config")
        for name, (value, unit) in ORBITS.items():
            config.create_dataset(name, data=value).attrs["units"] = unit
        end = stream.start + stream.duration
        config.update(orbit_type="analytic", dt=stream.cadence, t_min=stream.start, t_max=end)
        if stream.tdi_generation:
            config["tdi_generation"] = stream.tdi_generation
        if stream.waveform:
            config["approximant"] = APPROXIMANTS[stream.waveform]
