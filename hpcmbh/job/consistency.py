"""Refusals of keys that are each valid, but contradict one another or the data."""

from hpcmbh import limits
from hpcmbh.data.stream import Stream
from hpcmbh.job.defaults import TDI_CURVES, end_frequency, time_grid, total_mass_of
from hpcmbh.job.schema import KINDS, Injection, Job, Simulation
from hpcmbh.job.section import Key, Mistake
from hpcmbh.job.waveforms import fitted_waveform
from hpcmbh.physics.constants import YEAR

_STRAIN_CURVES = ("lisa-2007", "mldc")
_LOUDEST_STRAIN = 1e-10
"""No source at an astronomical distance comes near this."""


def check_consistency(job: Job, stream: Stream | None) -> None:
    """Raise `Mistake` unless the job, with its defaults filled in, can be run on its data."""
    grid = time_grid(job, stream)
    _check_noise(job)
    for key in ("tdi_generation", "tdi_unit", "laser_frequency"):
        if getattr(job, key) and job.detector != "lisa":
            raise Mistake((key,), f"{job.detector} has no TDI; remove this key")
    if stream is not None and stream.tdi_generation not in (None, job.tdi_generation):
        problem = f"the data file says that it is generation {stream.tdi_generation}"
        raise Mistake(("tdi_generation",), f"{problem}; remove this key")
    for kind in KINDS:
        drawn = isinstance(job.data, Simulation) and job.data.draw and not job.data.snr
        if drawn and job.sources.of(kind).min_snr:
            problem = "a campaign draws sources of any SNR, so a floor would spoil its calibration"
            raise Mistake(("sources", kind, "min_snr"), f"{problem}; remove it, or set data.snr")
    if isinstance(job.data, Simulation):
        _check_simulation(job, job.data)
    if not any(job.sources.of(kind).count[1] for kind in KINDS) and job.noise.level != "sampled":
        raise Mistake(("sources",), "there is nothing to fit; let one count go above 0")
    if job.sources.mbhb.count[1]:
        prior = job.sources.mbhb.prior["coalescence_time"]
        _check_harmonics(job)
        _check_merger(prior, grid, ("sources", "mbhb", "prior", "coalescence_time"))
    if job.sources.dwd.count[1]:
        top = job.sources.dwd.prior["frequency"][1]
        _check_frequency(top, grid, ("sources", "dwd", "prior", "frequency"))


def _check_harmonics(job: Job) -> None:
    if fitted_waveform(job, "mbhb").harmonics and job.sample.method == "maximised":
        problem = "the amplitudes can be maximised over only for the (2, 2) harmonic alone"
        raise Mistake(("sample", "method"), f"{problem}; use full, or a waveform such as phenomd")


def _check_noise(job: Job) -> None:
    noise, tdi = job.noise, job.detector == "lisa"
    if noise.curve in (_STRAIN_CURVES if tdi else TDI_CURVES):
        usable = " or ".join(TDI_CURVES if tdi else _STRAIN_CURVES)
        problem = f"the curve {noise.curve} does not describe the detector {job.detector}"
        raise Mistake(("noise",), f"{problem}; use {usable}, estimate, or a PSD file")
    if (noise.curve == "file") != (noise.file is not None):
        raise Mistake(("noise",), "give a curve's name or a PSD file's path, one of the two")
    if noise.confusion is not None and noise.curve not in _STRAIN_CURVES + TDI_CURVES:
        problem = f"confusion noise is part of a named curve, not of '{noise.curve}'"
        raise Mistake(("noise", "confusion"), f"{problem}; remove this key")
    if noise.curve != "white" and noise.sigma != 1:
        raise Mistake(("noise", "sigma"), "only white noise has a sigma; remove this key")
    mbhb = job.sources.mbhb
    by_distance = mbhb.count[1] and "luminosity_distance" in mbhb.prior
    if noise.curve == "white" and noise.sigma > _LOUDEST_STRAIN and by_distance:
        raise Mistake(
            ("noise",),
            f"white noise of sigma {noise.sigma:g} would hide any {mbhb.waveform} source; give "
            "the strain's sigma, as in {curve: white, sigma: 1e-20}, or use the waveform newtonian",
        )


def _check_simulation(job: Job, simulation: Simulation) -> None:
    for key in ("tdi_unit", "laser_frequency", "mission_epoch"):
        if getattr(job, key) is not None:
            raise Mistake((key,), "this describes a data file, not a simulation; remove this key")
    samples = simulation.duration / simulation.cadence
    if not limits.MIN_SAMPLES <= samples <= limits.SAMPLES:
        raise Mistake(
            ("data", "duration"),
            f"{simulation.duration:g} s at a cadence of {simulation.cadence:g} s is {samples:.3g} "
            f"samples; keep that within {limits.MIN_SAMPLES} to {limits.SAMPLES:,} "
            "(a bare number is in seconds; for years, write 0.5 yr)",
        )
    if job.noise.curve == "estimate":
        problem = "a simulation needs a known curve to draw its noise from"
        raise Mistake(("noise",), f"{problem}; name one, or give a data file")
    if simulation.snr and not simulation.draw:
        raise Mistake(("data", "snr"), "this applies to drawn sources; add draw: N, or remove it")
    if simulation.draw and simulation.injections:
        raise Mistake(
            ("data", "draw"),
            "a campaign draws its own sources; remove injections (--set data.injections=[])",
        )
    for index, injection in enumerate(simulation.injections):
        _check_injection(injection, simulation, ("data", "injections", index))


def _check_injection(injection: Injection, simulation: Simulation, key: Key) -> None:
    values = injection.parameters
    if injection.kind == "dwd":
        _check_frequency(values["frequency"], simulation, (*key, "frequency"))
        return
    merger = values["coalescence_time"]
    _check_merger((merger, merger), simulation, (*key, "coalescence_time"))
    if injection.waveform == "pn2" and merger < simulation.start + simulation.duration:
        _check_frequency(end_frequency(total_mass_of(injection), 1 / 7), simulation, key)


def _check_merger(times: tuple[float, float], grid: Stream | Simulation, key: Key) -> None:
    end = grid.start + grid.duration
    if times[1] < grid.start + grid.cadence or times[0] > end + 20 * YEAR:
        raise Mistake(
            key,
            f"no such binary would show in the data, which run from {grid.start:.10g} to "
            f"{end:.10g} s; use the data's own time axis, less any mission_epoch "
            "(for years, write 0.5 yr)",
        )


def _check_frequency(frequency: float, grid: Stream | Simulation, key: Key) -> None:
    if frequency > 0.5 / grid.cadence:
        raise Mistake(
            key,
            f"this reaches {frequency:.3g} Hz, which a cadence of {grid.cadence:g} s would alias; "
            f"stay below {0.5 / grid.cadence:.3g} Hz, or sample every {0.5 / frequency:.3g} s",
        )
