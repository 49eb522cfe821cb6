"""Refuse a data file whose cadence is too slow for one of its sources."""

from collections.abc import Sequence

import numpy as np

from hpcmbh.errors import InputError
from hpcmbh.noise.model import Noise
from hpcmbh.physics.constants import AU_SECONDS
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import AXIS_END, COALESCENCE_TIME
from hpcmbh.pipeline.observation import Observation
from hpcmbh.pipeline.transients import has_transient

_HARMLESS_ALIAS_SNR = 4.0


def _above_nyquist(
    observation: Observation, noise: Noise, source: Source, cadence: float
) -> tuple[float, float]:
    """Return when a chirp nears the Nyquist frequency, and the SNR that it has in aliases."""
    grid, waveform, nyquist = observation.grid, source.waveform, 0.5 / cadence
    end = waveform.coefficients(source.shape, grid.settings)[AXIS_END]
    if waveform.axis == "frequency":
        points = frequencies = np.geomspace(0.8 * nyquist, max(end, nyquist), 2000)
        times, density = waveform.rows(source.shape, grid.settings, points)[1], 4
    else:
        points = times = end - np.geomspace(max(end - grid.start, cadence), cadence / 10, 2000)
        frequencies, density = waveform.rows(source.shape, grid.settings, points)[1], 1
    folded = abs(frequencies - np.round(frequencies * cadence) / cadence)
    power = np.sum(abs(source.analytic(grid.settings, points, grid.channels)) ** 2, axis=0)
    power *= observation.product(noise, [source]).inverse_psd(folded) * grid.window_at(times) ** 2
    # A time-domain template is also wrong where a filter has only begun to dim the signal.
    above = frequencies > nyquist * (1 if waveform.axis == "frequency" else 0.8)
    snr = np.sqrt(density * np.trapezoid(power * above, points))
    return float(times[np.argmax(above)]), float(snr)


def refuse_aliases(observation: Observation, sources: Sequence[Source], noise: Noise) -> None:
    """Raise `InputError` if a chirp outruns a file's cadence, and leaves a burst as it does.

    Whether a file was filtered before it was sampled is unknown, so the residual has to tell.
    """
    cadence, grid = observation.file_cadence, observation.grid
    for source in (harmonic for own in sources for harmonic in own.harmonics):
        if cadence is None or source.waveform.kind != "mbhb":
            continue
        first, snr = _above_nyquist(observation, noise, source, cadence)
        merger = source.shape[COALESCENCE_TIME]
        last = min(merger + AU_SECONDS + 20 * cadence, grid.end)
        if snr > _HARMLESS_ALIAS_SNR and has_transient(
            observation, sources, noise, first, max(first, last)
        ):
            raise InputError(
                f"the binary that merges at {merger:.0f} s passes the Nyquist frequency of a "
                f"{cadence:g} s cadence, and its fit leaves a burst there: what it has above "
                f"{500 / cadence:.3g} mHz is aliased or filtered. Use data that are sampled faster"
            )
