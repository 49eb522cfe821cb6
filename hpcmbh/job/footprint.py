"""How much memory and disk a job will take."""

from dataclasses import dataclass

from hpcmbh.data.stream import Stream
from hpcmbh.job.defaults import time_grid
from hpcmbh.job.schema import KINDS, Job, Simulation
from hpcmbh.physics.registry import CHANNELS

_LIBRARY_BYTES, _READ_COPIES = 400e6, 3
_ANALYSED_COPIES = {"lisa-2007": 40, "michelson": 40, "lisa": 28}
"""A run's measured transforms, filtered data and basis functions, in units of the data."""
_TDI_CADENCE = 16
"""TDI data are decimated to no more than this, in s. Strain data may be, by their priors."""
_DRAWS_PER_EFFECTIVE_SAMPLE = 12
_ROW_BYTES = 8.0 * 18
_SEARCH_CHAIN_BYTES = 50e3


@dataclass(frozen=True)
class Footprint:
    """Rough sizes in bytes: the memory of each rank, and the run folder at its largest."""

    samples: int
    memory: float
    disk: float

    def __str__(self) -> str:
        return (
            f"{self.samples:,} samples a channel; about {_size(self.memory)} of memory a rank, "
            f"and up to {_size(self.disk)} of disk"
        )


def footprint(job: Job, stream: Stream | None) -> Footprint:
    """Estimate a resolved job's needs, if it finds as many sources as it allows."""
    grid = time_grid(job, stream)
    samples, factor = grid.size, max(_TDI_CADENCE // grid.cadence * (job.detector == "lisa"), 1)
    data = 8.0 * samples * len(CHANNELS[job.detector])
    sources = sum(job.sources.of(kind).count[1] for kind in KINDS)
    draws = (
        _DRAWS_PER_EFFECTIVE_SAMPLE * job.sample.effective_samples * max(sources, 1) * _ROW_BYTES
    )
    if isinstance(job.data, Simulation) and job.data.draw:
        stored = job.data.draw * draws
    else:
        stored = data + draws + (sources + 1) * job.search.chains * _SEARCH_CHAIN_BYTES
    memory = (
        _LIBRARY_BYTES + (_READ_COPIES + _ANALYSED_COPIES[job.detector] / factor) * data + draws
    )
    return Footprint(samples, memory, 2 * stored)  # the merge holds the results twice


def _size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):.0f} MB"
