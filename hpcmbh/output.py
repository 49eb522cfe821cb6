"""Writing a file for the user: its format, its library, and all of it or nothing."""

import filecmp
import importlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from hpcmbh.errors import InputError


def check_suffix(path: Path, suffixes: Iterable[str]) -> str:
    """Return the suffix, in lower case, if it is one of those that can be written."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the suffix names the format; use one of {', '.join(suffixes)}")
    return path.suffix.lower()


def optional_library(name: str) -> ModuleType:
    """Import a library of the extra ``all``, or say how to install it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        package = name.partition(".")[0].replace("_", "-")
        raise ModuleNotFoundError(
            f"this needs {package}; install it with: python -m pip install {package}"
        ) from None


@contextmanager
def writing(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary name, which takes the place of ``path`` once it is whole.

    Without ``overwrite``, a file that is already there is kept. That is an error unless it has
    the very bytes that were written, so that a script can be run twice.
    """
    if path.name == "campaign.h5":
        raise InputError(f"{path}: this name is kept for a run's results; choose another")
    partial = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        if path.is_dir():
            raise InputError(f"{path}: this is a folder; name a file")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    except OSError as error:
        raise InputError(
            f"{path}: cannot write here ({error.strerror}); choose another place"
        ) from None
    try:
        yield partial
        if overwrite or not path.exists():
            partial.replace(path)
        elif not filecmp.cmp(partial, path, shallow=False):
            raise InputError(f"{path} exists; choose another name, or replace it with --overwrite")
    finally:
        partial.unlink(missing_ok=True)
