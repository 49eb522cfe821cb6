"""The keys of a job. docs/jobs.md explains each.

A default of ``""`` or 0 that is marked "suits the data" stands in until `defaults` has seen it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator

from hpcmbh import limits
from hpcmbh.job.parameters import by_name, canonical, ordered_pair, physical_value, prior_range
from hpcmbh.job.section import Integer, Number, Section, one_of
from hpcmbh.job.slurm import Slurm
from hpcmbh.physics.tdi_units import LASER_RANGE, QUANTITIES, Quantity
from hpcmbh.physics.units import to_number

Curve = Literal["lisa-2007", "mldc", "sangria", "scird-v1", "white", "estimate", "file"]
NAMED_CURVES = get_args(Curve)[:-1]
Kind = Literal["mbhb", "dwd"]
WIDENABLE: tuple[str, ...] = ("total_mass", "chirp_mass", "mass_ratio", "coalescence_time")
WIDENABLE += ("frequency_derivative", "luminosity_distance", "amplitude")
KINDS: tuple[Kind, ...] = get_args(Kind)
Seconds = Annotated[float, BeforeValidator(lambda given: to_number(given, "s"))]
Hertz = Annotated[float, BeforeValidator(lambda given: to_number(given, "Hz"))]


class Noise(Section):
    """The noise that the analysis assumes, and that a simulation draws."""

    curve: Annotated[Curve, one_of("noise curve", get_args(Curve))] = "lisa-2007"  # suits the data
    file: Path | None = None
    confusion: bool | None = None
    sigma: Number = Field(default=1.0, ge=1e-100, le=1e100)
    level: Literal["fixed", "sampled", "estimated"] = "fixed"  # suits the data

    @classmethod
    def spelled_out(cls, given: Any) -> Any:
        """Accept a curve's name, or a PSD file's path."""
        if given in NAMED_CURVES:
            return {"curve": given}
        if isinstance(given, str | Path):
            given = {"file": given}
        if isinstance(given, Mapping) and given.get("file") and not given.get("curve"):
            return {**given, "curve": "file"}
        return given


class Injection(Section):
    """One simulated source."""

    kind: Kind = "mbhb"
    waveform: str = ""  # suits the data
    harmonics: list[Integer] | None = None
    parameters: dict[str, float]

    @classmethod
    def spelled_out(cls, given: Any) -> Any:
        """Accept parameters beside ``kind`` and ``waveform``. A frequency means a white dwarf."""
        if not isinstance(given, Mapping) or not isinstance(given.get("parameters", {}), Mapping):
            return given
        parameters = {**given, **given.get("parameters", {})}
        own = {key: parameters.pop(key) for key in cls.model_fields if key in parameters}
        kind = "dwd" if "frequency" in parameters else "mbhb"
        return {"kind": kind, **own, "parameters": parameters}

    @field_validator("parameters", mode="before")
    @classmethod
    def _read_parameters(cls, given: Any) -> dict[str, float]:
        return canonical(by_name(given, physical_value))


class Simulation(Section):
    """Data that the job makes for itself."""

    start: Seconds = Field(default=0.0, ge=-1e12, le=1e12)
    duration: Seconds = Field(gt=0)
    cadence: Seconds = Field(default=0.0, ge=1e-3)  # suits the data
    noise: Literal["gaussian", "none"] = "gaussian"
    injections: list[Injection] = Field(default=[], max_length=limits.SOURCES)
    draw: Integer = Field(default=0, ge=0, le=limits.INJECTIONS)
    snr: tuple[float, float] | None = None
    galaxy: bool = False

    @field_validator("snr", mode="before")
    @classmethod
    def _read_snr(cls, given: Any) -> tuple[float, float]:
        pair = given if isinstance(given, list | tuple) else (given, given)
        low, high = ordered_pair(pair, lambda end: to_number(end, ""))
        if low <= 0:
            raise ValueError("an SNR is above zero")
        return low, high

    @property
    def size(self) -> int:
        """The number of samples in each channel: those at ``0 <= t - start < duration``."""
        return int(-(-self.duration * (1 - 1e-12) // self.cadence))


class Population(Section):
    """The sources of one kind that may be in the data."""

    waveform: str = ""  # suits the data
    harmonics: list[Integer] | None = None
    count: tuple[int, int] = (0, 0)  # suits the data
    min_snr: Number = Field(default=0.0, ge=0, le=1e6)  # suits the data
    prior: dict[str, tuple[float, float]] = {}  # suits the data
    widen: list[Annotated[str, one_of("prior to widen", WIDENABLE)]] | None = None  # likewise

    @field_validator("count", mode="before")
    @classmethod
    def _read_count(cls, given: Any) -> tuple[float, float]:
        pair = given if isinstance(given, list | tuple) else (given, given)
        low, high = ordered_pair(pair, lambda end: to_number(end, ""))
        if low < 0 or high > limits.SOURCES or low % 1 or high % 1:
            raise ValueError(f"write a whole number, or a range, within 0 to {limits.SOURCES}")
        return low, high

    @field_validator("prior", mode="before")
    @classmethod
    def _read_prior(cls, given: Any) -> dict[str, tuple[float, float]]:
        return by_name(given, prior_range)


class Sources(Section):
    """Massive black hole binaries, and double white dwarfs."""

    mbhb: Population = Population()
    dwd: Population = Population()

    def of(self, kind: str) -> Population:
        """Return the population of this kind."""
        return {"mbhb": self.mbhb, "dwd": self.dwd}[kind]


class Search(Section):
    """How sources are found."""

    annealing: Literal["frequency", "simulated"] = "frequency"
    chains: Integer = Field(default=8, ge=1, le=limits.CHAINS)  # suits the data
    schedule: Literal["adaptive", "paper"] = "adaptive"
    false_alarm: Number = Field(default=0.002, ge=1e-12, le=0.5)


class Sample(Section):
    """How their posterior is sampled, and when that stops."""

    effective_samples: Integer = Field(default=2000, ge=10, le=limits.EFFECTIVE_SAMPLES)
    r_hat: Number = Field(default=1.01, gt=1)
    ladders: Integer = Field(default=4, ge=2, le=limits.LADDERS)
    rungs: Integer = Field(default=4, ge=1, le=limits.RUNGS)
    max_steps: Integer = Field(default=20_000_000, ge=1, le=10**15)
    method: Literal["full", "maximised"] = "full"
    tolerance: Number = Field(default=0.1, gt=0)


def _digits_as_number(given: Any) -> Any:
    return int(given) if isinstance(given, str) and given.isdecimal() else given


DATA_FORMS = ("a file", "a simulation")
Data = Annotated[
    Annotated[Path, Tag(DATA_FORMS[0])] | Annotated[Simulation, Tag(DATA_FORMS[1])],
    Discriminator(lambda given: DATA_FORMS[not isinstance(given, str | Path)]),
]


class Job(Section):
    """Everything that decides a run's results, and where it runs."""

    seed: Integer = Field(default=1, ge=0, lt=2**63)
    detector: str = ""  # suits the data
    tdi_generation: Annotated[Literal[1, 2], BeforeValidator(_digits_as_number)] | None = None
    tdi_unit: Annotated[Quantity, one_of("unit of TDI", QUANTITIES)] | None = None
    laser_frequency: Hertz | None = Field(default=None, ge=LASER_RANGE[0], le=LASER_RANGE[1])
    mission_epoch: Seconds | None = Field(default=None, ge=-1e12, le=1e12)
    noise: Noise = Noise()
    data: Data
    sources: Sources = Sources()
    search: Search = Search()
    sample: Sample = Sample()
    slurm: Slurm = Slurm()
