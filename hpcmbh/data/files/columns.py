"""What every file format is read into."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpcmbh.data.files.labels import says_nothing
from hpcmbh.errors import InputError
from hpcmbh.physics.units import unit_factor

TIME_NAMES = ("t", "time", "t_s", "time_s", "times")
NULL_NAME = "t channel"
UNIT = re.compile(r"\s*[(\[]((?:[^()\[\]]|\([^()]*\))*)[)\]]")
"""A unit in brackets after a name, as in t [d] or asd [1/sqrt(Hz)]."""


@dataclass
class Columns:
    """A file's numbers by column, before anything about them has been checked.

    Names are in lower case, and ``units`` holds what a header or an attribute gave. ``place`` says
    where a row is in the user's terms, such as ``"line 12"``.
    """

    values: dict[str, np.ndarray]
    units: dict[str, str] = field(default_factory=dict)
    place: Callable[[int], str] = "sample {}".format
    tdi_generation: int | None = None
    laser_frequency: float | None = None
    mission_epoch: float | None = None
    waveform: str | None = None

    def find(self, *names: str) -> str | None:
        """Return the first of ``names`` that is a column."""
        return next((name for name in names if name in self.values), None)

    def in_unit(self, name: str, unit: str) -> np.ndarray:
        """Return a column in ``unit``, which is also what it is in if the header gave none."""
        given = self.units.get(name, unit)
        if given == unit or says_nothing(given):
            return self.values[name]
        try:
            return self.values[name] * unit_factor(given, unit)
        except ValueError as error:
            raise InputError(f"the column {name}: {error}") from None


def unit_in(label: str) -> str:
    """Return the unit that a column's label gives in brackets, if any."""
    return unit[1].strip() if (unit := UNIT.search(label)) else ""


def column_names(labels: Sequence[str]) -> list[str]:
    """Return the labels bare and in lower case, with the channel T told apart from the time t."""
    labels = [UNIT.sub("", label) for label in labels]
    names = [label.lower().replace(" ", "_") for label in labels]
    if sum(name in TIME_NAMES for name in names) > 1:
        if labels.count("T") == 1:
            names[labels.index("T")] = NULL_NAME
        elif ",a,e,t," in (joined := f",{','.join(names)},"):
            names[joined.partition(",a,e,t,")[0].count(",") + 2] = NULL_NAME
    for name in filter(None, names):
        if names.count(name) > 1:
            raise InputError(f"the header names the column '{name}' twice; keep one of the two")
    return names


@contextmanager
def blaming(path: str | Path) -> Iterator[None]:
    """Start every complaint about a file with its name."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read this file ({error.strerror or error})") from None
