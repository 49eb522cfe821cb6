"""What every file format is read into."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpcmbh.errors import InputError
from hpcmbh.physics.units import unit_factor


@dataclass
class Columns:
    """A file's numbers by column, before anything about them has been checked.

    Names are in lower case, and ``units`` holds what a header gave in brackets. ``place`` says
    where a row is in the user's terms, such as ``"line 12"``.
    """

    values: dict[str, np.ndarray]
    units: dict[str, str] = field(default_factory=dict)
    place: Callable[[int], str] = "sample {}".format
    tdi_generation: int | None = None

    def find(self, *names: str) -> str | None:
        """Return the first of ``names`` that is a column."""
        return next((name for name in names if name in self.values), None)

    def in_unit(self, name: str, unit: str) -> np.ndarray:
        """Return a column in ``unit``, which is also what it is in if the header gave none."""
        given = self.units.get(name, unit)
        if given == unit:
            return self.values[name]
        try:
            return self.values[name] * unit_factor(given, unit)
        except ValueError as error:
            raise InputError(f"the column {name}: {error}") from None


@contextmanager
def blaming(path: str | Path) -> Iterator[None]:
    """Start every complaint about a file with its name."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read this file ({error.strerror or error})") from None
