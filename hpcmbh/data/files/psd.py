"""Noise curves given as tables."""

from pathlib import Path

import numpy as np

from hpcmbh.data.files.columns import Columns, blaming
from hpcmbh.data.files.labels import says_nothing, spectrum_named_by
from hpcmbh.data.files.table import read_table
from hpcmbh.errors import InputError

_FREQUENCY_NAMES = ("f", "freq", "frequency", "frequencies", "f_hz", "frequency_hz")
_FAINTEST_AMPLITUDE, _LOUDEST_AMPLITUDE = 1e-27, 1e-15
"""The lowest point of any LISA amplitude spectrum lies between these; that of a PSD, far below."""


def read_psd(path: str | Path) -> tuple[np.ndarray, np.ndarray]:
    """Return rising frequencies in Hz, and the one-sided PSD there in 1/Hz."""
    with blaming(path):
        return _curve(read_table(Path(path), _FREQUENCY_NAMES))


def _curve(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    axis = columns.find(*_FREQUENCY_NAMES, "1") or ""
    others = [name for name in columns.values if name != axis]
    name = columns.find("psd", "asd") or (others[0] if others else None)
    if name is None or (name not in ("psd", "asd") and not _all_equal(columns, others)):
        raise InputError(
            f"the columns are {', '.join(columns.values)}; give two, with the header "
            "frequency,psd. One curve serves every channel"
        )
    frequencies, psd = columns.in_unit(axis, "Hz"), columns.values[name]
    if not says_nothing(unit := columns.units.get(name, "")):
        if name in ("psd", "asd") and spectrum_named_by(unit) != name:
            raise InputError(f"the column {name} cannot be in {unit}; mend its name or its unit")
        name = spectrum_named_by(unit)
    # A periodogram's first row is at zero frequency, where no curve is needed or defined.
    used = frequencies != 0
    for values, what in ((frequencies, "frequency"), (psd, "PSD")):
        if (bad := np.flatnonzero(used & ~(np.isfinite(values) & (values > 0)))).size:
            raise InputError(
                f"{columns.place(bad[0])}: the {what} is not a number above zero; mend or "
                "remove the row, and write numbers with a decimal point"
            )
    order = np.flatnonzero(used)[np.argsort(frequencies[used], kind="stable")]
    if order.size < 2:
        raise InputError("a curve needs at least two rows")
    if (repeats := np.flatnonzero(np.diff(frequencies[order]) == 0)).size:
        raise InputError(
            f"{columns.place(order[repeats[0] + 1])}: this frequency comes twice; keep one"
        )
    frequencies, psd = frequencies[order], psd[order]
    if name == "asd":
        return frequencies, psd**2
    if name != "psd" and _FAINTEST_AMPLITUDE < psd.min() < _LOUDEST_AMPLITUDE:
        raise InputError(
            f"values down to {psd.min():.2g} look like an amplitude spectrum, not a PSD; "
            "say which with the header frequency,asd or frequency,psd"
        )
    return frequencies, psd


def _all_equal(columns: Columns, names: list[str]) -> bool:
    first = columns.values[names[0]]
    return all(np.array_equal(columns.values[name], first, equal_nan=True) for name in names)
