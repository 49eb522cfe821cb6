"""The calls that work on a job without running it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hpcmbh.data.files.streams import SUFFIXES, write_stream
from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError
from hpcmbh.job.footprint import Footprint, footprint
from hpcmbh.job.loader import to_yaml
from hpcmbh.job.resolve import JobSource, Overrides, resolve
from hpcmbh.job.schema import Job, Simulation
from hpcmbh.output import check_suffix
from hpcmbh.results.run import Run

if TYPE_CHECKING:
    from hpcmbh.pipeline.user_likelihood import Likelihood


@dataclass(frozen=True)
class Checked:
    """A valid job with every default filled in. ``str()`` gives it as a job file."""

    job: Job
    footprint: Footprint

    def __str__(self) -> str:
        return f"# {self.footprint}\n{to_yaml(self.job)}"


def check(
    job: JobSource,
    *,
    data: str | Path | None = None,
    seed: int | None = None,
    overrides: Overrides = (),
) -> Checked:
    """Validate a job and its data, and estimate its memory and disk. Raise `InputError` if bad."""
    resolved, stream = resolve(job, data=data, seed=seed, overrides=overrides)
    return Checked(resolved, footprint(resolved, stream))


def simulate(
    job: JobSource,
    output: str | Path | None = None,
    *,
    seed: int | None = None,
    overrides: Overrides = (),
    injection: int | None = None,
    overwrite: bool = False,
) -> Stream:
    """Return the data that a run of the job would analyse, and write them to ``output``.

    ``injection`` picks one data set of an injection campaign, counting from 0. A file that exists
    is replaced only with ``overwrite``.
    """
    from hpcmbh.simulation.simulate import simulate_job

    if output is not None:
        check_suffix(Path(output), SUFFIXES)
    resolved, _ = resolve(job, seed=seed, overrides=overrides)
    if not isinstance(resolved.data, Simulation):
        raise InputError(
            f"the job reads {resolved.data}; to simulate, make data a mapping with a duration"
        )
    drawn = resolved.data.draw
    if drawn and injection not in range(drawn):
        raise InputError(f"the job draws {drawn} data sets; pick --injection 0 to {drawn - 1}")
    if not drawn and injection is not None:
        raise InputError("the job has one data set; leave out --injection")
    stream, _ = simulate_job(resolved, injection)
    if output is not None:
        write_stream(output, stream, overwrite=overwrite)
    return stream


def likelihood_of(
    job: JobSource | Run,
    *,
    data: str | Path | None = None,
    seed: int | None = None,
    overrides: Overrides = (),
) -> Likelihood:
    """Return the exact likelihood of a job's data, or of a loaded run's.

    A run's noise, if it was estimated or sampled, is what the run's sources leave.
    """
    from hpcmbh.pipeline.user_likelihood import Likelihood

    if isinstance(job, Run):
        if data is not None or seed is not None or overrides:
            raise InputError("a run's data are fixed; to change them, pass run.job in its place")
        known = tuple(source.mle for source in job.sources)
        return Likelihood(Job.model_validate(job.job), job.data, job.store.get("revision"), known)
    resolved, stream = resolve(job, data=data, seed=seed, overrides=overrides)
    return Likelihood(resolved, stream or simulate(resolved))
