"""The ``slurm`` section of a job: where it runs. None of it changes the results."""

import math
import re
import shlex
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from hpcmbh.job.section import Integer, Section
from hpcmbh.physics.units import to_number

_CLOCK = re.compile(r"(?:(\d+)-)?(\d+(?::\d+){0,2})")
_MEMORY = re.compile(r"(\d+(?:\.\d+)?) ?(?:([MGT])I?B?)?")
_MEGABYTES = {None: 1, "M": 1, "G": 2**10, "T": 2**20}


def minutes(time: Any) -> int | None:
    """Read a time limit as SLURM writes it (a bare number is in minutes), or with a unit.

    None means no limit.
    """
    if str(time).upper() in ("UNLIMITED", "INFINITE"):
        return None
    if clock := _CLOCK.fullmatch(str(time)):
        fields = [int(field) for field in clock[2].split(":")]
        units = (3600, 60, 1) if clock[1] or len(fields) == 3 else (60, 1)
        seconds = 86400.0 * int(clock[1] or 0) + sum(map(int.__mul__, fields, units, strict=False))
    else:
        seconds = to_number(time, "s") if re.search(r"\d ?[a-z]+$", str(time)) else 0
    if seconds <= 0:
        raise ValueError(
            f"write a time such as 90 (minutes), 12:00:00, 2-00:00:00, 3 h or UNLIMITED, not {time}"
        )
    return math.ceil(round(seconds / 60, 6))


def _one_line(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError("write one line of text here")
    return text


def _digits_as_text(given: Any) -> Any:
    return str(given) if type(given) is int else given


Line = Annotated[str, BeforeValidator(_digits_as_text), AfterValidator(_one_line)]


class Slurm(Section):
    """What `hpcmbh submit` asks of the cluster. What is left out is the cluster's default."""

    partition: Line | None = None
    account: Line | None = None
    nodes: Integer | None = Field(default=None, ge=1)
    tasks: Integer | None = Field(default=None, ge=1)
    time: str | None = None
    memory: str | None = None
    setup: list[str] = []
    launcher: Line | None = None
    options: list[Line] = []
    array: Integer | None = Field(default=None, ge=1)
    throttle: Integer | None = Field(default=None, ge=1)
    requeues: Integer = Field(default=20, ge=0, le=10_000)

    @field_validator("time", mode="before")
    @classmethod
    def _read_time(cls, given: Any) -> str:
        if (limit := minutes(given)) is None:
            return "UNLIMITED"
        hours, rest = divmod(limit, 60)
        clock = f"{hours % 24:02}:{rest:02}:00"
        return f"{hours // 24}-{clock}" if hours >= 24 else clock

    @field_validator("memory", mode="before")
    @classmethod
    def _read_memory(cls, given: Any) -> str:
        size = _MEMORY.fullmatch(str(given).upper())
        if size is None:
            raise ValueError(f"write the memory of each node, such as 4000M or 16G, not {given}")
        megabytes = math.ceil(float(size[1]) * _MEGABYTES[size[2]])
        return f"{megabytes}M" if megabytes % 2**10 else f"{megabytes // 2**10}G"

    @field_validator("setup", "options", mode="before")
    @classmethod
    def _read_lines(cls, given: Any) -> Any:
        return given.splitlines() if isinstance(given, str) else given

    @field_validator("options")
    @classmethod
    def _check_options(cls, options: list[str]) -> list[str]:
        if not all(re.fullmatch(r"--[a-z-]+(=.+)?", option) for option in options):
            raise ValueError("write each in sbatch's long form, such as --qos=long")
        return options

    @field_validator("launcher")
    @classmethod
    def _check_launcher(cls, launcher: str) -> str:
        shlex.split(launcher)
        return launcher
