"""How a job's detector and noise decide the window and the band."""

from collections.abc import Callable

import numpy as np

from hpcmbh.data.decimate import PASSBAND
from hpcmbh.data.files import read_psd
from hpcmbh.data.stream import Stream
from hpcmbh.job.schema import Job
from hpcmbh.likelihood.coarse import coarse_power
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.grid import Grid
from hpcmbh.physics.constants import AU_SECONDS
from hpcmbh.physics.detector import DETECTORS
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import COALESCENCE_TIME

Curve = Callable[[np.ndarray], np.ndarray]
"""A one-sided PSD in 1/Hz, at frequencies in Hz."""

SHARP_RAMP, SHARP_CADENCE = 1200.0, 100.0
"""The ramp for data with a signal at an edge, and the longest cadence that resolves it, in s."""
# The long ramps may take this share of a binary's SNR. They take 2.6% of case B's, which so keeps
# the window that it is validated with. A sum over this many points gives the share to 0.001.
_TOLERABLE_FADING, _FADING_POINTS = 0.04, 400


def generation_of(job: Job, stream: Stream) -> int:
    """Return the generation of TDI, which is 1 unless the job or the data say otherwise."""
    return job.tdi_generation or stream.tdi_generation or 1


def grid_of(
    job: Job, stream: Stream, top: float = np.inf, sharp: bool = False, origin: float | None = None
) -> Grid:
    """Return the grid on which a stream is analysed, using no frequency above ``top``.

    If the stream is a part of longer data, ``origin`` is the time at which those start.
    """
    detector, generation = DETECTORS[job.detector], generation_of(job, stream)
    # Whatever filter came before TDI was sampled has dimmed the top of its band.
    top = min(top, detector.band[1], (PASSBAND if detector.is_tdi else 0.5) / stream.cadence)
    ramp, band = min(detector.ramp, stream.duration / 6), (detector.band[0], top)
    if job.noise.curve == "white" and not detector.is_tdi:
        ramp, band = 0.0, (0.0, 1 / stream.cadence)  # nothing can leak, so this is a plain sum
    if job.noise.file:
        frequencies = read_psd(job.noise.file)[0]
        band = max(band[0], frequencies[0]), min(band[1], frequencies[-1])
    differences = detector.redness(generation) if sharp and ramp else 0
    if sharp:
        ramp = min(ramp, SHARP_RAMP * max(stream.cadence / SHARP_CADENCE, 1))
    start = stream.start if origin is None else origin
    settings = detector.settings(start, stream.cadence, generation)
    axes = stream.start, stream.cadence, stream.size, len(stream.channels)
    return Grid(*axes, ramp, band, settings, differences=differences, gaps=stream.gaps)


def merges_in_ramp(grid: Grid, source: Source) -> bool:
    """Return whether the window fades a source's merger, which is where its signal is loudest."""
    time, margin = source.shape[COALESCENCE_TIME], 2 * AU_SECONDS
    inside = source.waveform.kind == "mbhb" and grid.start - margin < time < grid.end + margin
    return bool(inside and grid.ramp and grid.window_at(np.array(time)) < 0.95)


def fades(usual: Grid, sharp: Grid, curve: Curve, source: Source) -> bool:
    """Return whether a binary needs the ``sharp`` grid's ramps in place of the ``usual`` ones."""
    if source.waveform.kind != "mbhb" or not usual.ramp:
        return False

    def power(grid: Grid) -> float:
        return coarse_power(InnerProduct(grid, curve), source, _FADING_POINTS)

    kept = (1 - _TOLERABLE_FADING) ** 2
    return merges_in_ramp(usual, source) or power(usual) < kept * power(sharp)
