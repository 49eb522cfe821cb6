"""The noise's power S(t, f): a curve that the job states, or estimates that follow the seasons."""

from dataclasses import dataclass

import numpy as np

from hpcmbh.data.files import read_psd
from hpcmbh.data.noise_estimate import NoiseEstimate
from hpcmbh.data.stream import Stream
from hpcmbh.job.schema import Job
from hpcmbh.noise.window import Curve, generation_of
from hpcmbh.physics.detector import DETECTORS
from hpcmbh.physics.noise import noise_psd

# A long inspiral raises an estimate at low frequencies, and so hides itself. Below this many Hz the
# Galaxy has few bright lines, so a stated curve caps the estimate, with room for the seasons.
_TRUSTED_BELOW, _TRUSTED_TO = 5e-4, 1.6


def named_curve(job: Job, stream: Stream) -> Curve:
    """Return the job's noise curve. For ``estimate``, return the curve that simulations draw."""
    noise, generation, duration = job.noise, generation_of(job, stream), stream.duration
    if noise.file:
        return NoiseEstimate(*read_psd(noise.file)).at
    if noise.curve == "white":
        level = 2 * noise.sigma**2 * stream.cadence
        return lambda frequencies: np.full(frequencies.shape, level)
    name = DETECTORS[job.detector].usual_curve if noise.curve == "estimate" else noise.curve
    return lambda frequencies: noise_psd(
        name, frequencies, confusion=noise.confusion, tdi_generation=generation, duration=duration
    )


def capped(estimate: NoiseEstimate, stated: Curve) -> NoiseEstimate:
    """Return an estimate that is not far above a stated curve, where that can be trusted."""
    slow, psd = estimate.frequencies < _TRUSTED_BELOW, estimate.psd.copy()
    psd[slow] = np.minimum(psd[slow], _TRUSTED_TO * stated(estimate.frequencies[slow]))
    return estimate._replace(psd=psd)


@dataclass(frozen=True, eq=False)
class Noise:
    """The ``estimates`` at some ``times`` in s, or the stated curve times ``level`` squared."""

    times: tuple[float, ...] = ()
    estimates: tuple[NoiseEstimate, ...] = ()
    level: float = 1.0

    def curve(self, stated: Curve, time: float | None) -> Curve:
        """Return the PSD at a time, whose logarithm is interpolated between the estimates.

        With no time it is their highest, so that no swell of the foreground passes for a source.
        """
        if not self.estimates:
            return lambda frequencies: self.level**2 * stated(frequencies)
        shares = np.ones(len(self.times))
        if time is not None:
            shares = np.array([np.interp(time, self.times, row) for row in np.eye(len(shares))])
        used = [own for own, share in zip(self.estimates, shares, strict=True) if share]
        knots = np.unique(np.concatenate([own.frequencies for own in used]))
        logs = np.log([own.at(knots) for own in used])
        joined = logs.max(axis=0) if time is None else shares[shares > 0] @ logs
        return NoiseEstimate(knots, np.exp(joined)).at
