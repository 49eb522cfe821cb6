"""The waveforms that a job names: `auto`, and a choice among their harmonics."""

import dataclasses
from collections.abc import Sequence

from hpcmbh.errors import InputError
from hpcmbh.job.schema import Injection, Job
from hpcmbh.physics.registry import find_waveform
from hpcmbh.physics.waveform import Waveform

AUTO, WITHOUT_HARMONICS, WITH_HARMONICS = "auto", "phenomd", "phenomhm"
"""The first stands for whichever of the others made the data."""


def mode_names(waveform: Waveform) -> list[int]:
    """Return each harmonic's name: 21 for l = 2 and m = 1."""
    return [10 * degree + order for degree, order in waveform.modes]


def _keeping(waveform: Waveform, names: Sequence[int] | None) -> Waveform:
    if names is None:
        return waveform
    known = mode_names(waveform)
    if 22 not in names or not {*names} <= {*known}:
        raise InputError(
            f"{waveform.name} has the harmonics {', '.join(map(str, known))}; "
            "list some of those, with 22 among them"
        )
    kept = [own for name, own in zip(known[1:], waveform.harmonics, strict=True) if name in names]
    return dataclasses.replace(waveform, harmonics=tuple(kept))


def fitted_waveform(job: Job, kind: str, choice: str = WITHOUT_HARMONICS) -> Waveform:
    """Return the waveform of a kind of source, which is the ``choice`` if the job says `AUTO`."""
    population = job.sources.of(kind)
    is_auto = population.waveform == AUTO and (kind, job.detector) == ("mbhb", "lisa")
    waveform = find_waveform(kind, choice if is_auto else population.waveform, job.detector)
    return _keeping(waveform, population.harmonics)


def injected_waveform(job: Job, injection: Injection) -> Waveform:
    """Return an injection's waveform."""
    waveform = find_waveform(injection.kind, injection.waveform, job.detector)
    return _keeping(waveform, injection.harmonics)
