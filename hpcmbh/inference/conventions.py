"""How a job's detector and noise decide the window, the band and the noise curve."""

from collections.abc import Callable

import numpy as np

from hpcmbh.data.decimate import PASSBAND
from hpcmbh.data.files import read_psd
from hpcmbh.data.noise_estimate import NoiseEstimate
from hpcmbh.data.stream import Stream
from hpcmbh.job.schema import Job
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.grid import Grid
from hpcmbh.likelihood.sparse import sparse_rule
from hpcmbh.physics.constants import AU_SECONDS, DAY
from hpcmbh.physics.noise import LISA_ARM_LENGTH, noise_psd
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import (
    ARM_LENGTH,
    CADENCE,
    COALESCENCE_TIME,
    DATA_START,
    SETTING_COUNT,
    TDI_GENERATION,
)

Curve = Callable[[np.ndarray], np.ndarray]

STRAIN_RAMP, STRAIN_LOWEST = 3 * DAY, 1e-5
# TDI's noise is far less red than strain's, so its edges need less fading. The band stops short
# of the first null, which is at 30 mHz in second-generation TDI.
TDI_RAMP, TDI_BAND = 0.25 * DAY, (3e-5, 2.5e-2)
SHARP_RAMP, SHARP_CADENCE = 1200.0, 100.0
"""The ramp for data with a signal at an edge, and the longest cadence that resolves it, in s."""
# The long ramps may take this share of a binary's SNR. They take 2.6% of case B's, which so keeps
# the window that it is validated with. A sum over this many points gives the share to 0.001.
_TOLERABLE_FADING, _FADING_POINTS = 0.04, 400


def grid_of(job: Job, stream: Stream, top: float = np.inf, sharp: bool = False) -> Grid:
    """Return the grid on which a stream is analysed, using no frequency above ``top``."""
    settings = np.zeros(SETTING_COUNT)
    settings[CADENCE] = stream.cadence
    settings[DATA_START], settings[ARM_LENGTH] = stream.start, LISA_ARM_LENGTH
    settings[TDI_GENERATION] = job.tdi_generation or stream.tdi_generation or 1
    top = min(top, 0.5 / stream.cadence)
    if job.detector == "lisa":
        # Whatever filter came before the sampling has dimmed the top of the band.
        ramp, band = TDI_RAMP, (TDI_BAND[0], min(TDI_BAND[1], top, PASSBAND / stream.cadence))
    elif job.noise.curve == "white":  # nothing can leak, so the inner product is a plain sum
        ramp, band = 0.0, (0.0, 1 / stream.cadence)
    else:
        ramp, band = STRAIN_RAMP, (STRAIN_LOWEST, top)
    if job.noise.file:
        frequencies = read_psd(job.noise.file)[0]
        band = max(band[0], frequencies[0]), min(band[1], frequencies[-1])
    ramp, differences = min(ramp, stream.duration / 6), 0
    if sharp and ramp:
        ramp = min(ramp, SHARP_RAMP * max(stream.cadence / SHARP_CADENCE, 1))
        # At low frequencies strain's noise goes as f^-4, and the TDI generations' as f^-2 and 1.
        differences = 2 - int(settings[TDI_GENERATION]) if job.detector == "lisa" else 2
    axes = stream.start, stream.cadence, stream.size, len(stream.channels)
    return Grid(*axes, ramp, band, settings, differences=differences)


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
        points, weights = sparse_rule(InnerProduct(grid, curve), source, _FADING_POINTS)
        signal = source.analytic(grid.settings, points, grid.channels)
        return float(np.sum(weights * abs(signal) ** 2))

    kept = (1 - _TOLERABLE_FADING) ** 2
    return merges_in_ramp(usual, source) or power(usual) < kept * power(sharp)


def named_curve(job: Job, stream: Stream) -> Curve:
    """Return the job's noise curve. For ``estimate``, return the curve that simulations draw."""
    noise, generation = job.noise, job.tdi_generation or stream.tdi_generation or 1
    if noise.file:
        return NoiseEstimate(*read_psd(noise.file)).at
    if noise.curve == "white":
        return lambda frequencies: np.full(frequencies.shape, 2 * noise.sigma**2 * stream.cadence)
    usual = "sangria" if job.detector == "lisa" else "lisa-2007"
    return lambda frequencies: noise_psd(
        usual if noise.curve == "estimate" else noise.curve,
        frequencies,
        confusion=noise.confusion,
        tdi_generation=generation,
        duration=stream.duration,
    )
