"""What every part of a job has in common, and how a part says what is wrong with it."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

Key = tuple[str | int, ...]
"""The way to a value in a job, such as ``("data", "injections", 0, "psi")``."""


class Mistake(ValueError):
    """Something is wrong at ``key``, counted from the section that raised this."""

    def __init__(self, key: Key, problem: str) -> None:
        super().__init__(problem)
        self.key = key


def unknown(what: str, name: object, choices: Iterable[str]) -> str:
    """Say that ``name`` is none of ``choices``, and suggest the nearest."""
    choices = list(choices)
    near = difflib.get_close_matches(str(name).lower(), choices, n=1)
    remedy = f"did you mean '{near[0]}'?" if near else f"use one of {', '.join(choices)}"
    return f"unknown {what} '{name}'; {remedy}"


def one_of(what: str, choices: Iterable[str]) -> BeforeValidator:
    """Make a validator that accepts only ``choices``."""
    names = list(choices)

    def check(name: Any) -> Any:
        if name not in names:
            raise ValueError(unknown(what, name, names))
        return name

    return BeforeValidator(check)


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("write a number here, not a yes or a no")
    return value


Integer = Annotated[int, BeforeValidator(_not_boolean)]
Number = Annotated[float, BeforeValidator(_not_boolean)]


class Section(BaseModel):
    """A mapping with fixed keys. A key that is left empty, or ``null``, takes its default."""

    model_config = ConfigDict(allow_inf_nan=False)

    @classmethod
    def spelled_out(cls, given: Any) -> Any:
        """Turn a section's short form, if it has one, into its mapping."""
        return given

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        given = cls.spelled_out(given)
        if not isinstance(given, Mapping):
            raise ValueError(f"write a mapping here, with keys from {', '.join(cls.model_fields)}")
        for key in given:
            if key not in cls.model_fields:
                raise Mistake((str(key),), unknown("key", key, cls.model_fields))
        return {key: value for key, value in given.items() if value is not None}

    def states(self, key: str) -> bool:
        """Tell whether the user gave this key, or a default that suits the data has been set."""
        return key in self.model_fields_set
