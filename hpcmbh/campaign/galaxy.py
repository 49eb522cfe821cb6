"""Sum the Galaxy's binaries on the workers, ahead of the simulations that need them."""

from collections.abc import Iterable

from hpcmbh.campaign.runner import Runner
from hpcmbh.job.schema import Job
from hpcmbh.simulation.galaxy import SLICES, slice_lines, spectrum_of
from hpcmbh.simulation.simulate import sky_of
from hpcmbh.store.record import Record


def prepare_galaxy(job: Job, runner: Runner) -> None:
    """Put the foreground that a job simulates in the cache, if it is not there yet."""
    sky = sky_of(job)

    def compute() -> Iterable[Record]:
        # The highest slice has the widest lines and takes longest, so it goes first.
        tasks = {f"galaxy/{index}": (sky, index) for index in reversed(range(SLICES))}
        parts = runner.map(slice_lines, tasks, label="summing the Galaxy")
        return reversed(parts.values())

    spectrum_of(sky, compute)
