"""Short names for values, by which tasks are remembered and results cached."""

import dataclasses
import hashlib
from collections.abc import Mapping

import numpy as np


def _text(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, Mapping):
        return _text(list(value.items()))
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_text, value))}]"
    if dataclasses.is_dataclass(value):
        return _text([getattr(value, field.name) for field in dataclasses.fields(value)])
    return getattr(value, "__qualname__", None) or str(value)


def digest(*values: object) -> str:
    """Return a name that is the same for equal values in every process."""
    return hashlib.sha256(_text(values).encode()).hexdigest()[:12]
