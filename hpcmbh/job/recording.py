"""From a data file's own unit and time axis to fractional frequency against mission time."""

import dataclasses
from pathlib import Path

import numpy as np

from hpcmbh.data.convert import in_fractional_frequency
from hpcmbh.data.files import read_psd
from hpcmbh.data.files.labels import says_nothing, tdi_unit_of
from hpcmbh.data.files.streams import Recording
from hpcmbh.data.level import Level, level_of
from hpcmbh.data.stream import Stream, could_be_mission_time
from hpcmbh.job.schema import Job
from hpcmbh.job.section import Mistake
from hpcmbh.physics.constants import YEAR
from hpcmbh.physics.noise import tdi_transfer
from hpcmbh.physics.tdi_units import LASER_FREQUENCY, QUANTITIES, TdiUnit

# These are factors of ten in amplitude, outside the range of the named noise curves.
_FITS = 0.1
"""Noise from those curves is nearer than this, from a day of data on."""
_SUSPECT = 0.3
"""Past this, data are refused if another unit fits. Strain, the nearest unit, is 0.6 away."""
_FAR = 1.5
"""Past this, data are refused in any case. No design of LISA is 30 times off the requirement."""
_ABSURD = 4.0
"""Past this, even a job that insists is. Metres are 10 away, and hertz 14."""
_FEWEST_BANDS = 3
"""Fewer cannot tell a unit by the spectrum's slope."""
_LOUDEST_SIGNAL = 1e-13
"""In fractional frequency. A merger with an SNR of 1,000 reaches 1e-19."""


def stream_of(job: Job, recording: Recording) -> Stream:
    """Return the data to analyse. Raise `Mistake` if their unit or their epoch is in doubt."""
    stream = _on_mission_time(job, recording.stream)
    if stream.channels != ("A", "E"):
        return stream
    unit = _unit(job, recording)
    generation = job.tdi_generation or stream.tdi_generation
    converted = in_fractional_frequency(stream, unit)
    if level := level_of(stream):
        _check_level(job, level, unit, generation)
        if level.times(unit.gain(level.frequencies)).misfit(generation) > _SUSPECT:
            _check_peak(converted)
        if job.noise.file:
            _check_psd_file(job, job.noise.file, level.frequencies, generation)
    return converted


def _agreed(key: str, in_job: float | None, in_file: float | None, slack: float) -> float | None:
    if in_job is not None and in_file is not None and abs(in_job - in_file) > slack:
        raise Mistake((key,), f"the data file says that it is {in_file:.12g}; remove this key")
    return in_job if in_file is None else in_file


def _on_mission_time(job: Job, stream: Stream) -> Stream:
    epoch = _agreed("mission_epoch", job.mission_epoch, stream.mission_epoch, 1e-3)
    start = stream.start - (epoch or 0.0)
    # An epoch of zero says that the times are mission time, however late they are.
    if epoch != 0 and not could_be_mission_time(start):
        if epoch is None:
            problem = "like GPS or Unix seconds, and so do not fix LISA's place on its orbit"
        else:
            problem = f"which is {start / YEAR:.3g} yr after the epoch, and outside any mission"
        raise Mistake(
            ("mission_epoch",),
            f"the data's times start at {stream.start:.12g} s, {problem}. Give the time on the "
            "file's axis at which LISA is at ecliptic longitude 0: mission_epoch: "
            f"{stream.start:.12g} if it is at the first sample, or 0 if the times are mission time",
        )
    if epoch:
        job.mission_epoch = epoch
    return dataclasses.replace(stream, start=start, mission_epoch=None if epoch is None else 0.0)


def _unit(job: Job, recording: Recording) -> TdiUnit:
    stated = recording.laser_frequency
    laser = _agreed("laser_frequency", job.laser_frequency, stated, 1e-6 * (stated or 0))
    label = recording.unit
    unit = None if says_nothing(label) else tdi_unit_of(label)
    if unit and job.tdi_unit not in (None, unit.quantity):
        problem = f"the data file says that its channels are in {label}"
        raise Mistake(("tdi_unit",), f"{problem}; remove this key, or mend the file")
    if not (unit or job.tdi_unit or says_nothing(label)):
        problem = f"the data file gives its channels' unit as '{label}', which is not clear"
        raise Mistake(("tdi_unit",), f"{problem}; state one of {', '.join(QUANTITIES)}")
    unit = unit or TdiUnit(job.tdi_unit or "fractional-frequency")
    return dataclasses.replace(unit, laser_frequency=laser or LASER_FREQUENCY)


def _check_level(job: Job, level: Level, unit: TdiUnit, generation: int | None) -> None:
    """Refuse noise that is far from LISA's, or that is LISA's in another unit."""
    read = level.times(unit.gain(level.frequencies))
    excess = float(np.median(read.excess(generation)))
    telling = len(level.frequencies) >= _FEWEST_BANDS
    noisy = telling and read.times(10**-excess).misfit(generation) < _FITS
    # Noise that is only somewhat loud can have the shape of another unit, or another generation.
    usual = unit.quantity == "fractional-frequency" and abs(excess) <= _FAR
    likeliest = generation or (1 if usual else None)
    misfit, advice = _likeliest_unit(level, unit.laser_frequency, likeliest)
    mistaken = telling and misfit < _FITS and read.misfit(generation) > _SUSPECT
    mistaken = mistaken and not (usual and noisy)
    # Data with no noise are as quiet as they like, if the job says what noise to assume.
    assumed = job.noise.model_fields_set & {"curve", "sigma"} and job.noise.curve != "estimate"
    distance = excess if assumed and not noisy else abs(excess)
    if distance <= _tolerance(job) and (_insists(job) or not mistaken):
        return
    if misfit > _SUSPECT:
        advice = f"Give them in a unit that tdi_unit can state: {', '.join(QUANTITIES)}"
        if excess < 0 and not noisy:
            advice = "If they have no noise, name the curve to assume, as in noise: sangria"
    if abs(excess) <= _ABSURD and not _insists(job):
        advice += ". If they are fractional frequency, write tdi_unit: fractional-frequency"
    raise Mistake(
        ("tdi_unit",), f"read as {unit.quantity}, the data are {_compared(excess)}. {advice}"
    )


def _likeliest_unit(level: Level, laser: float, generation: int | None) -> tuple[float, str]:
    """Return the least misfit that any unit leaves, and what to do if the data are in that."""
    f = level.frequencies
    gains = {
        f"{name}; if so, write tdi_unit: {name}": TdiUnit(name, laser_frequency=laser).gain(f)
        for name in QUANTITIES
    }
    # Such data are on the scale of a sensitivity curve, and each author divides by another factor.
    response = 4 * np.sqrt(tdi_transfer(f, 1) * tdi_transfer(f, generation or 1))
    gains["strain with the response divided out; give the TDI channels themselves"] = response
    return min(
        (level.times(gain).misfit(generation), f"They look like {name}")
        for name, gain in gains.items()
    )


def _check_peak(stream: Stream) -> None:
    """Refuse noise-free data that are too loud, since they have no noise to tell their unit by."""
    if (peak := float(np.ptp(stream.strain, axis=1).max())) > _LOUDEST_SIGNAL:
        raise Mistake(
            ("tdi_unit",),
            f"the data swing by {peak:.2g}, and no wave passes {_LOUDEST_SIGNAL:g} in fractional "
            f"frequency; state their unit, one of {', '.join(QUANTITIES)}",
        )


def _insists(job: Job) -> bool:
    return job.tdi_unit == "fractional-frequency"


def _tolerance(job: Job) -> float:
    return _ABSURD if _insists(job) else _FAR


def _check_psd_file(job: Job, path: Path, f: np.ndarray, generation: int | None) -> None:
    """Refuse a curve that is still in the unit from which the data are converted."""
    psd = np.exp(np.interp(np.log(f), *np.log(read_psd(path))))
    excess = float(np.median(Level(f, psd).excess(generation)))
    if abs(excess) > _tolerance(job):
        raise Mistake(
            ("noise",),
            f"the curve in {path} is {_compared(excess)}; give the PSD of A and E in "
            "fractional frequency, in 1/Hz, whatever unit the data are in",
        )


def _compared(excess: float) -> str:
    if excess < -100:
        return "zero most of the time"
    if abs(excess) < _SUSPECT:
        return "unlike LISA's noise in their slope"
    side = "above" if excess > 0 else "below"
    return f"{10 ** abs(excess):.2g} times {side} any level of LISA's noise, in amplitude"
