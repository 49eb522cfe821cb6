"""Text tables, as people and spreadsheets save them. pandas reads the numbers."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from hpcmbh import limits
from hpcmbh.data.files.columns import UNIT, Columns, column_names, unit_in
from hpcmbh.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_PREAMBLE_LINES = 1000
_LONGEST_LINE = 100_000
_FAILED = "<failed>"
_NUMBER = re.compile(
    rf"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)|{_FAILED}", re.IGNORECASE
)
_SPACES = r"\s+"
_ERROR, _BETWEEN = r"#(?:N/[ABD]|NV|[^\s#,;a-z]{2,12}[!?])", r'[,;\t "]'
_FAILED_CELL = re.compile(
    rf"{_ERROR}(?={_BETWEEN}+(?:[-+.]?\d|{_ERROR}))"  # before another cell
    rf"|(?<={_BETWEEN}){_ERROR}(?={_BETWEEN}*$)"  # at the end of a row
    rf"|(?<!#)####+(?=(?:{_BETWEEN}++[-+.\de]++)++{_BETWEEN}*$)"  # in too narrow a column
    r"|-?\b1[.,]#(?:[QS]NAN|IN[DF])[\w+]*",  # as C prints it on Windows
    re.MULTILINE,
)
"""A number that could not be computed or shown, such as #DIV/0!, in a spreadsheet's language."""


class _Text(io.TextIOWrapper):
    """A table's text, in which a failed cell no longer looks like the start of a comment."""

    def read(self, size: int | None = -1, /) -> str:
        return _marked(super().read(size) + super().readline())

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return _marked(super().readline(size))


def _marked(lines: str) -> str:
    return _FAILED_CELL.sub(_FAILED, lines) if "#" in lines else lines


def read_table(path: Path, leading_names: tuple[str, ...]) -> Columns:
    """Read a table whose header has a column with one of ``leading_names``.

    Titles and comments may come before the numbers. Without such a header, the columns are called
    "1", "2" and so on.
    """
    if path.stat().st_size > limits.TABLE_BYTES:
        raise InputError(f"a text table is at most {limits.TABLE_BYTES:,} bytes; use HDF5")
    preamble, first_row = _preamble(path)
    separator = _separator(first_row)
    cells = _cells(path, len(preamble), separator)
    labels = _header(preamble, leading_names, len(cells)) or [
        str(number) if np.isfinite(cell).any() else "" for number, cell in enumerate(cells, start=1)
    ]
    columns = Columns({}, place=lambda row: f"line {_line_of(path, len(preamble), row)}")
    while len(labels) > len(cells) and not labels[-1]:
        labels.pop()
    if len(labels) > len(cells) or any(np.isfinite(extra).any() for extra in cells[len(labels) :]):
        raise InputError(
            f"line {len(preamble) + 1} has {len(cells)} fields, but the header has {len(labels)}; "
            "give each column one name, and write numbers with a decimal point"
        )
    names = column_names(labels)
    for label, name, values in zip(labels, names, cells, strict=False):
        if name:
            columns.values[name] = values
            columns.units[name] = unit_in(label)
    return columns


def write_table(path: Path, columns: dict[str, np.ndarray], separator: str) -> None:
    """Write a header and every digit of each number."""
    import pandas as pd

    pd.DataFrame(columns).to_csv(path, sep=separator, index=False)


def _open(path: Path) -> IO[str]:
    # Only titles and comments can hold anything but ASCII, so their encoding does not matter.
    return _Text(path.open("rb"), encoding="utf-8-sig", errors="replace")


def _preamble(path: Path) -> tuple[list[str], str]:
    """Return the lines before the first row of numbers, and that row."""
    lines: list[str] = []
    with _open(path) as file:
        while len(lines) < _PREAMBLE_LINES and (line := file.readline(_LONGEST_LINE)):
            if "\0" in line:
                raise InputError("this is neither HDF5 nor UTF-8 text; save it as one of the two")
            row = line.partition("#")[0].strip("\n")
            numeric = _numeric(row)
            if sum(numeric) >= 2 and (numeric[0] or 2 * sum(numeric) >= len(numeric)):
                # A first row with a bad cell is to be refused, not skipped as a title.
                while lines and _is_row_like(lines[-1], row):
                    lines.pop()
                return lines, row
            lines.append(line.strip("\n"))
    raise InputError(
        "no rows of numbers were found; write a header, then a time or frequency and its values "
        "in each row, with commas, semicolons, tabs or spaces between them"
    )


def _numeric(line: str) -> list[bool]:
    return [bool(_NUMBER.fullmatch(field)) for field in _fields(line.partition("#")[0])]


def _is_row_like(line: str, row: str) -> bool:
    numeric = _numeric(line)
    alike = len(numeric) == len(_numeric(row)) and _separator(line) == _separator(row)
    return alike and sum(numeric) >= len(numeric) - 1


def _separator(line: str) -> str:
    unquoted = re.sub(r'"[^"]*"', "x", line).strip(" ")
    if ";" in unquoted:
        return ";"
    # Tabs that pad columns count as spaces, but one tab between fields can mark an empty one.
    if (
        "\t" in unquoted
        and not re.search(r"\t\t|,\s", unquoted)
        and " " not in UNIT.sub("", unquoted)
    ):
        return "\t"
    return "," if "," in unquoted else _SPACES


def _fields(line: str) -> list[str]:
    separator = _separator(line)
    if separator == _SPACES:
        joined = UNIT.sub(lambda unit: f"({''.join(unit[1].split())})", line)
        line, separator = " ".join(joined.split()), " "
    return [
        field.strip()
        for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    ]


def _header(preamble: list[str], leading_names: tuple[str, ...], width: int) -> list[str]:
    """Return the labels of the line that names a leading column, though it be commented out.

    A remark can name one too, so prefer the last line of the right width that is no comment.
    """
    candidates = []
    for number, line in enumerate(preamble):
        labels = _fields(line.lstrip("#% ").partition("#")[0])
        if any(UNIT.sub("", label).lower() in leading_names for label in labels):
            candidates.append((len(labels) == width, "#" not in line, number, labels))
    return max(candidates)[-1] if candidates else []


def _cells(path: Path, skipped: int, separator: str) -> list[np.ndarray]:
    """Return each column, with NaN for what is not a number, and without empty rows."""
    import pandas as pd

    with _open(path) as file:
        for _ in range(skipped):
            file.readline()
        start = file.tell()
        # Between semicolons or tabs, a comma can only be a decimal one.
        opening = re.sub("#.*", "", file.read(_LONGEST_LINE))
        decimal = "," if separator in ";\t" and "." not in opening else "."
        file.seek(start)
        # Before 3.1, pandas gets the last digit wrong unless it is asked not to.
        exact = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
        try:
            table = pd.read_csv(
                file,
                sep=separator,
                header=None,
                decimal=decimal,
                comment="#",
                skipinitialspace=True,
                nrows=limits.SAMPLES + 1,
                **({} if exact else {"float_precision": "round_trip"}),
            )
        except pd.errors.ParserError as error:
            problem = re.sub(r"line (\d+)", lambda n: f"line {int(n[1]) + skipped}", str(error))
            problem = problem.rpartition("error: ")[2].strip()
            raise InputError(f"{problem}; give every row the same columns") from None
    table = table.dropna(how="all")
    return [_numbers(table[column], decimal) for column in table]


def _numbers(column: pd.Series, decimal: str) -> np.ndarray:
    """Return a column's numbers with every digit, though there be text among them."""
    import pandas as pd

    if column.dtype.kind in "fiu":
        return np.asarray(column.to_numpy(float))
    texts = column.astype(str).str.replace(decimal, ".")
    numeric = pd.to_numeric(texts, errors="coerce").notna()
    return np.asarray(texts.where(numeric, "nan").to_numpy(object).astype(float))


def _rows(file: IO[str], skipped: int) -> Iterator[int]:
    for number, line in enumerate(file, start=1):
        if number > skipped and line.partition("#")[0].strip(',;" \t\n'):
            yield number


def _line_of(path: Path, skipped: int, row: int) -> int:
    with _open(path) as file:
        return next(itertools.islice(_rows(file, skipped), row, None), row + skipped + 1)
