"""Between a file's columns and a checked `Stream`."""

from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np

from hpcmbh import limits
from hpcmbh.data.convert import in_fractional_frequency
from hpcmbh.data.files.columns import NULL_NAME, TIME_NAMES, Columns, blaming
from hpcmbh.data.files.hdf5 import read_hdf5, write_hdf5
from hpcmbh.data.files.labels import says_nothing, strain_multiple, tdi_unit_of
from hpcmbh.data.files.table import read_table, write_table
from hpcmbh.data.files.tdi import XYZ_TO_AET, real_null
from hpcmbh.data.files.times import even_grid
from hpcmbh.data.stream import Stream, could_be_mission_time
from hpcmbh.errors import InputError
from hpcmbh.output import check_suffix, writing

_LAYOUTS = {"lisa": ("A,E", "X,Y,Z"), "lisa-2007": ("I,II",), "michelson": ("I",)}
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " ", ".dat": " "}
SUFFIXES = (".h5", ".hdf5", *_SEPARATORS)
"""The endings of the files that can be written."""
_GAP_SAMPLES = 16
"""So many zeros in a row, in every channel, do not happen in noise."""


@dataclass(frozen=True)
class Recording:
    """A file's channels as it holds them, with the label of their unit if they are TDI."""

    stream: Stream
    unit: str = ""
    laser_frequency: float | None = None


def read_stream(path: str | Path, detector: str | None = None) -> Stream:
    """Read a detector's channels from a text table or HDF5. With no detector, the columns decide.

    TDI is converted from the unit that the file states. The times are the file's own.
    Raises `InputError` for missing channels, NaNs, gaps, and uneven or missing times.
    """
    recording = read_recording(path, detector)
    if says_nothing(recording.unit):
        return recording.stream
    if (unit := tdi_unit_of(recording.unit)) is None:
        raise InputError(
            f"{path}: the channels' unit, '{recording.unit}', is not clear; write one such as Hz, "
            "rad, cycles or m, or none for fractional frequency"
        )
    laser = recording.laser_frequency or unit.laser_frequency
    return in_fractional_frequency(recording.stream, replace(unit, laser_frequency=laser))


def read_recording(path: str | Path, detector: str | None = None) -> Recording:
    """Read a file as `read_stream` does, but leave TDI in the file's unit."""
    with blaming(path):
        columns = (
            read_hdf5(Path(path)) if h5py.is_hdf5(path) else read_table(Path(path), TIME_NAMES)
        )
        time = columns.find(*TIME_NAMES)
        if time is None:
            raise InputError(
                "there is no column of times; start the table with a header such as t,I,II"
            )
        names = _channel_names(columns, detector)
        times = np.asarray(columns.in_unit(time, "s"), dtype=float)
        if not limits.MIN_SAMPLES <= len(times) <= limits.SAMPLES:
            raise InputError(
                f"there are {len(times):,} samples; give {limits.MIN_SAMPLES} to {limits.SAMPLES:,}"
            )
        start, cadence = even_grid(times, columns.place)
        strain = np.array([columns.values[name.lower()] for name in names], dtype=float)
        _refuse_gaps(strain, names, times, columns)
        null, unit = None, _unit_label(columns, names)
        if names == ("X", "Y", "Z"):
            null = real_null(XYZ_TO_AET[2] @ strain, strain)
            names, strain = ("A", "E"), XYZ_TO_AET[:2] @ strain
        elif names != ("A", "E"):
            strain, unit = strain * strain_multiple(unit), ""
        elif NULL_NAME in columns.values:
            null = real_null(np.array(columns.values[NULL_NAME], dtype=float), strain)
        epoch = _mission_epoch(columns)
        facts = columns.tdi_generation, null, epoch
        stream = Stream(start, cadence, names, strain, *facts, waveform=columns.waveform)
        return Recording(stream, unit, columns.laser_frequency)


def write_stream(path: str | Path, stream: Stream, *, overwrite: bool = False) -> None:
    """Write in the format that the suffix names. TDI goes to HDF5 as X, Y and Z."""
    path = Path(path)
    check_suffix(path, SUFFIXES)
    channels = dict(zip(stream.channels, stream.strain, strict=True))
    if stream.null is not None:
        channels["T"] = stream.null
    # Where it goes without saying it is left out, so that it cannot vouch for times that change.
    epoch, stated = stream.mission_epoch, {}
    if epoch is not None and (epoch or not could_be_mission_time(stream.start)):
        stated["mission_epoch"] = epoch
    with writing(path, overwrite=overwrite) as partial:
        if path.suffix.lower() in _SEPARATORS:
            channels |= {name: np.full(stream.size, value) for name, value in stated.items()}
            write_table(partial, {"t": stream.times, **channels}, _SEPARATORS[path.suffix.lower()])
            return
        if stream.channels == ("A", "E"):
            xyz = XYZ_TO_AET[: len(channels)].T @ list(channels.values())
            channels = dict(zip("XYZ", xyz, strict=True))
        write_hdf5(partial, stream, {"t": stream.times, **channels}, stated)


def _unit_label(columns: Columns, names: tuple[str, ...]) -> str:
    """Return the channels' unit, which may be written beside only one of them."""
    used = [name.lower() for name in names] + [NULL_NAME] * (names == ("A", "E"))
    labels = {label for name in used if not says_nothing(label := columns.units.get(name, ""))}
    if len(labels) > 1:
        raise InputError(f"the channels are in {' and '.join(sorted(labels))}; give them one unit")
    return labels.pop() if labels else ""


def _mission_epoch(columns: Columns) -> float | None:
    if "mission_epoch" not in columns.values:
        return columns.mission_epoch
    epochs = columns.in_unit("mission_epoch", "s")
    if not (np.isfinite(epochs[0]) and (epochs == epochs[0]).all()):
        raise InputError("the column mission_epoch must hold the same number in every row")
    return float(epochs[0])


def _channel_names(columns: Columns, detector: str | None) -> tuple[str, ...]:
    present = {
        name: tuple(layout.split(","))
        for name, layouts in _LAYOUTS.items()
        for layout in reversed(layouts)
        if set(layout.lower().split(",")) <= columns.values.keys()
    }
    if detector in present or (detector is None and present):
        return present[detector or next(iter(present))]
    wanted = _LAYOUTS[detector] if detector else sum(_LAYOUTS.values(), ())
    found = ", ".join(list(columns.values)[:12])
    remedy = f"set detector: {next(iter(present))}" if present else "name them so in the header"
    raise InputError(
        f"{f'the detector {detector}' if detector else 'hpcmbh'} needs the channels "
        f"{' or '.join(wanted)}, but the columns are {found}; {remedy}"
    )


def _refuse_gaps(
    strain: np.ndarray, names: tuple[str, ...], times: np.ndarray, columns: Columns
) -> None:
    missing = ~np.isfinite(strain)
    if missing.any():
        channels = ", ".join(name for name, row in zip(names, missing, strict=True) if row.any())
        raise InputError(
            f"NaN, empty or not a number in {channels}: "
            f"{_listed(_runs(missing.any(axis=0)), times, columns)}. Gaps cannot be analysed; "
            "cut the data to a stretch without them, or mend the cells"
        )
    zeros = _runs(np.count_nonzero(strain, axis=0) == 0)
    gaps = zeros[zeros[:, 1] - zeros[:, 0] >= _GAP_SAMPLES]
    # Noise-free data are zero before a chirp starts and after it ends, and that is no gap.
    if len(gaps) and not _is_steady(strain[0, strain.any(axis=0)]):
        gaps = gaps[(gaps[:, 0] > 0) & (gaps[:, 1] < len(times))]
    if len(gaps):
        raise InputError(
            f"every channel is zero {_listed(gaps, times, columns)}. Gaps cannot be analysed; "
            "cut the data to a stretch without them"
        )


def _is_steady(series: np.ndarray) -> bool:
    """Tell noise, which is equally rough throughout, from a chirp, which grows."""
    if len(series) < limits.MIN_SAMPLES:
        return False
    roughness = [np.median(part) for part in np.array_split(np.abs(np.diff(series, 2)), 16)]
    return bool(max(roughness) < 3 * min(roughness))


def _runs(flags: np.ndarray) -> np.ndarray:
    """Return the first index, and the one past the last, of each run of true flags."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def _listed(runs: np.ndarray, times: np.ndarray, columns: Columns) -> str:
    spans = [
        f"at t = {times[first]:.12g} s ({columns.place(first)})"
        if end - first == 1
        else f"from t = {times[first]:.12g} s ({columns.place(first)}) to {times[end - 1]:.12g} s"
        for first, end in runs[:5]
    ]
    return ", ".join(spans) + (f" and in {len(runs) - 5} more places" if len(runs) > 5 else "")
