"""The defaults that depend on the data, or on other keys."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError
from hpcmbh.job.parameters import ORIENTATION, chirp_fraction
from hpcmbh.job.schema import KINDS, WIDENABLE, Injection, Job, Population, Simulation
from hpcmbh.job.section import Key, Mistake
from hpcmbh.job.waveforms import (
    AUTO,
    WITH_HARMONICS,
    WITHOUT_HARMONICS,
    fitted_waveform,
    injected_waveform,
)
from hpcmbh.physics.constants import SOLAR_MASS_SECONDS
from hpcmbh.physics.registry import CHANNELS, WAVEFORMS
from hpcmbh.physics.waveform import Waveform

Range = tuple[float, float]

TDI_CURVES = ("sangria", "scird-v1")
_WAVEFORMS = {
    "lisa-2007": {"mbhb": "pn2", "dwd": "monochromatic"},
    "michelson": {"mbhb": "newtonian", "dwd": "monochromatic"},
    "lisa": {"mbhb": "phenomd", "dwd": "drifting"},
}
_PRIORS: dict[str, Range] = {
    "total_mass": (1e5, 1e8),
    "chirp_mass": (5e4, 5e7),
    "mass_ratio": (0.05, 1.0),
    "chi_1": (-0.99, 0.99),
    "chi_2": (-0.99, 0.99),
    "ecliptic_longitude": (0.0, 2 * math.pi),
    "ecliptic_latitude": (-math.pi / 2, math.pi / 2),
    "luminosity_distance": (1e2, 1e6),
}
MIN_SNR = 7.0
"""A little under the detection threshold, so that a source which is just missed still counts."""
_WHITE_DWARF_BAND = (1e-4, 0.03)
_CADENCES = (5, 10, 15, 20, 30, 50, 60, 100, 120, 150, 200, 300, 400, 600)
_OPTIONAL = ("chi_1", "chi_2", "frequency_derivative", "psi", "phase")
"""An injection's parameters that are zero unless given."""


def fill_defaults(job: Job, stream: Stream | None) -> None:
    """Give every key that the user left out its value. ``stream`` is None for a simulation."""
    job.detector = job.detector or _detector(job, stream)
    if stream is not None and job.tdi_generation is None and stream.tdi_generation in (1, 2):
        job.tdi_generation = 1 if stream.tdi_generation == 1 else 2
    _fill_noise(job, stream)
    for kind in KINDS:
        _fill_population(job, kind)
    # An inspiral along time has more false skies than a merger. The paper's chains start blind.
    if not job.search.states("chains") and job.search.schedule != "paper":
        job.search.chains = 2 if job.detector == "lisa" else 4
    if isinstance(job.data, Simulation):
        for index, injection in enumerate(job.data.injections):
            _fill_injection(job, injection, ("data", "injections", index))
        job.data.cadence = job.data.cadence or _cadence(job, job.data)
    for kind in KINDS:
        _fill_prior(job, kind, time_grid(job, stream))


def time_grid(job: Job, stream: Stream | None) -> Stream | Simulation:
    """Return whichever knows the data's start, cadence, duration and size."""
    grid = stream or job.data
    assert not isinstance(grid, Path)
    return grid


def _found(key: Key, find: Callable[[], Waveform]) -> Waveform:
    """Find a waveform, and blame what is wrong with it on the section that ``key`` names."""
    try:
        return find()
    except InputError as error:
        name = "harmonics" if "has the harmonics" in str(error) else "waveform"
        raise Mistake((*key, name), str(error)) from None


def end_frequency(total_mass: float, velocity_squared: float) -> float:
    """Return the wave's frequency in Hz when the orbit reaches x = ``velocity_squared``."""
    return float(velocity_squared**1.5 / (math.pi * total_mass * SOLAR_MASS_SECONDS))


def total_mass_of(injection: Injection) -> float:
    """Return an injected binary's total mass, taking equal masses if it has no ratio."""
    return _total_mass(injection.parameters)


def _total_mass(values: Mapping[str, float]) -> float:
    return values["chirp_mass"] / chirp_fraction(values.get("mass_ratio", 1.0))


def _detector(job: Job, stream: Stream | None) -> str:
    if stream is not None:
        return next(name for name, channels in CHANNELS.items() if channels == stream.channels)
    if job.noise.curve in TDI_CURVES or job.tdi_generation:
        return "lisa"
    named = {job.sources.mbhb.waveform, job.sources.dwd.waveform} - {""}
    if AUTO in named:
        return "lisa"
    for detector in CHANNELS:
        if named <= {waveform.name for waveform in WAVEFORMS if detector in waveform.detectors}:
            return detector
    return "lisa-2007"


def _fill_noise(job: Job, stream: Stream | None) -> None:
    noise = job.noise
    if not noise.states("curve"):
        if job.detector == "lisa":
            noise.curve = "sangria" if stream is None else "estimate"
        elif job.detector == "michelson" or noise.states("sigma"):
            noise.curve = "white"
    galaxy = isinstance(job.data, Simulation) and job.data.galaxy
    if galaxy and noise.confusion is None and noise.curve in ("mldc", *TDI_CURVES):
        noise.confusion = True
    noise_free = isinstance(job.data, Simulation) and job.data.noise == "none"
    if not noise.states("level") and noise.curve == "white" and not noise_free:
        noise.level = "sampled"
    elif not noise.states("level") and galaxy and not noise_free:
        # Its bright lines and its seasons, which no curve has, would pass for sources.
        noise.level = "estimated"
    unknown_sigma = (
        noise.curve == "white" and noise.level == "sampled" and not noise.states("sigma")
    )
    if stream is not None and unknown_sigma:
        # Differences leave out slow signals. A power of ten is enough: the level is sampled.
        scatter = float(np.median(np.abs(np.diff(stream.strain)))) / 0.954
        noise.sigma = 10.0 ** round(math.log10(scatter or 1.0))


def _fill_population(job: Job, kind: str) -> None:
    population = job.sources.of(kind)
    wanted = kind == "mbhb" or bool(population.model_fields_set)
    if not population.states("count") and wanted:
        if isinstance(job.data, Simulation) and job.data.draw:
            population.count = (1, 1)
        else:
            population.count = (0, 50 if job.detector == "lisa" else 10)
    # A campaign draws from the whole prior, and a fixed count has nothing to infer.
    drawn = isinstance(job.data, Simulation) and job.data.draw
    if not population.states("min_snr") and population.count[0] < population.count[1] and not drawn:
        population.min_snr = MIN_SNR
    if job.detector == "lisa" and kind == "mbhb" and population.waveform in ("", AUTO):
        if population.harmonics:
            population.waveform = WITH_HARMONICS
        elif job.sample.method == "maximised":  # the paper's shortcut holds for (2, 2) alone
            population.waveform = WITHOUT_HARMONICS
    population.waveform = population.waveform or _WAVEFORMS[job.detector][kind]


def _names(waveform: Waveform) -> list[str]:
    names = [name.replace("symmetric_", "") for name in waveform.shape_names]
    return [*names, waveform.scale_name]


def _refuse_others(given: list[str], names: list[str], waveform: Waveform, key: Key) -> None:
    for name in given:
        if name not in names:
            raise Mistake(
                (*key, name),
                f"the waveform {waveform.name} takes no {name} here; use {', '.join(names)}",
            )


def _fill_injection(job: Job, injection: Injection, key: Key) -> None:
    if not injection.waveform:
        population = job.sources.of(injection.kind)
        fitted = _found(("sources", injection.kind), lambda: fitted_waveform(job, injection.kind))
        injection.waveform = fitted.name
        injection.harmonics = injection.harmonics or population.harmonics
    waveform = _found(key, lambda: injected_waveform(job, injection))
    names = [*_names(waveform), *ORIENTATION]
    # Two masses fix the chirp mass of a waveform that has no use for their ratio.
    _refuse_others([n for n in injection.parameters if n != "mass_ratio"], names, waveform, key)
    values = dict.fromkeys(_OPTIONAL, 0.0) | injection.parameters
    if missing := [name for name in names if name not in values]:
        raise Mistake(
            key, f"the waveform {waveform.name} also needs {', '.join(missing)}; add them"
        )
    injection.parameters = {name: values[name] for name in names}


def _highest_order(job: Job) -> int:
    """Return the highest m among the harmonics that a simulation injects or fits."""
    assert isinstance(job.data, Simulation)
    waveforms = [injected_waveform(job, own) for own in job.data.injections]
    waveforms.append(_found(("sources", "mbhb"), lambda: fitted_waveform(job, "mbhb")))
    return max(order for waveform in waveforms for _, order in waveform.modes)


def resolving_cadence(job: Job, sources: Sequence[Mapping[str, float]]) -> float:
    """Return a round cadence in s that resolves some sources, and a simulation's white dwarfs."""
    assert isinstance(job.data, Simulation)
    # By x = 0.16 a tapered inspiral has faded. A ringdown reaches M f = 0.15, which is x = 0.6.
    last, dwd = 0.6 if job.detector == "lisa" else 0.16, job.sources.dwd
    overtone = _highest_order(job) / 2
    top = [
        1.25 * own["frequency"]
        if "frequency" in own
        else overtone * end_frequency(_total_mass(own), last)
        for own in sources
    ]
    if dwd.count[1]:
        top.append(1.25 * dwd.prior.get("frequency", _WHITE_DWARF_BAND)[1])
    longest = min(0.5 / max(top, default=4e-3), job.data.duration / 1000)
    return float(max((c for c in _CADENCES if c <= longest), default=_CADENCES[0]))


def _cadence(job: Job, simulation: Simulation) -> float:
    """Return a cadence that resolves every injection, and all that the job asks for.

    The default prior on the masses counts only if there is no injection to go by. It reaches far
    above most binaries' frequencies, and each needless sample slows a run.
    """
    mbhb, sources = job.sources.mbhb, [own.parameters for own in simulation.injections]
    if mbhb.count[1] and (not sources or mbhb.prior.keys() & {"total_mass", "chirp_mass"}):
        sources.append({"chirp_mass": _least_chirp_mass(mbhb)})
    return resolving_cadence(job, sources)


def _least_chirp_mass(population: Population) -> float:
    if "chirp_mass" in population.prior:
        return population.prior["chirp_mass"][0]
    return (_PRIORS | population.prior)["total_mass"][0] * chirp_fraction(1.0)


def _fill_prior(job: Job, kind: str, grid: Stream | Simulation) -> None:
    population, key = job.sources.of(kind), ("sources", kind)
    waveform = _found(key, lambda: fitted_waveform(job, kind))
    names, given = _names(waveform), population.prior
    if {"total_mass", "chirp_mass"} <= given.keys():
        raise Mistake((*key, "prior", "chirp_mass"), "give total_mass or chirp_mass, not both")
    if "mass_ratio" in names and "chirp_mass" not in given:
        names[names.index("chirp_mass")] = "total_mass"
    _refuse_others(list(given), names, waveform, (*key, "prior"))

    # An inspiral along the time axis is worth finding even if it merges after the data end.
    reach = grid.duration * (1.5 if waveform.axis == "time" else 1.0)
    top = min(_WHITE_DWARF_BAND[1], 0.4 / grid.cadence)
    band = given.get("frequency", (min(_WHITE_DWARF_BAND[0], top / 2), top))
    # Gravitational radiation at a chirp mass of 1.2 Msun. Mass transfer can turn the sign.
    drift = min(7.9e-7 * band[1] ** (11 / 3), 1e-9)
    if job.noise.curve == "white":
        loudest = job.noise.sigma * {"mbhb": 50, "dwd": 5}[kind]
    else:
        loudest = {"mbhb": 1e-16, "dwd": 1e-20}[kind]
    suited = {
        "coalescence_time": (grid.start, grid.start + reach),
        "frequency": band,
        "frequency_derivative": (-drift / 4, drift),
        "amplitude": (0.0, loudest),
    }
    population.prior = {name: (_PRIORS | suited | given)[name] for name in names}
    unstated = [name for name in WIDENABLE if name not in given]
    # A campaign's posteriors are calibrated only under the prior that it draws from. Rescaling to
    # an SNR takes the scale from no prior, and may put it outside the default one.
    if isinstance(job.data, Simulation) and job.data.draw:
        asked = unstated if population.widen is None else population.widen
        population.widen = [n for n in asked if job.data.snr and n == waveform.scale_name]
    population.widen = [
        n for n in (unstated if population.widen is None else population.widen) if n in names
    ]
