"""Ask whether the priors, the window and the cadence suit what a search has found."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcmbh.errors import InputError
from hpcmbh.inference.conventions import merges_in_ramp
from hpcmbh.inference.observation import Observation
from hpcmbh.inference.transients import has_transient
from hpcmbh.job.parameters import DOMAINS
from hpcmbh.likelihood.sparse import curvature
from hpcmbh.physics.constants import AU_SECONDS, DAY
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import AXIS_END, COALESCENCE_TIME, ETA
from hpcmbh.sampling.target import fisher_covariance

LOW, HIGH = 0, 1
_DRAWS = 400
# The share of a Fisher ellipse beyond an edge that counts as cut off.
_CUT_SHARE = 0.005
# These often fill their prior. Only one that is measured to this share of it can be cut off.
_LOOSE, _MEASURED = ("mass_ratio", "frequency_derivative"), 0.02
_WIDENING, _LEAST_EXTRA_TIME = 5.0, 10 * DAY
_HARMLESS_ALIAS_SNR = 4.0


def _cut_edges(observation: Observation, sources: Sequence[Source], source: Source) -> set[Any]:
    """Return each (name, side) of the prior that may be widened, and that cuts a source off."""
    kind = source.waveform.kind
    space, population = observation.spaces[kind], observation.job.sources.of(kind)
    position = space.position(source.shape)
    fisher = curvature(observation.product(sources, [source]), space, position, source.amplitudes)
    covariance = fisher_covariance(fisher, space.widths)
    scales, rng = np.sqrt(np.diag(covariance)), np.random.default_rng(0)
    correlations = covariance / np.outer(scales, scales)
    steps = rng.multivariate_normal(0 * scales, correlations, _DRAWS, check_valid="ignore")
    nearby = space.source(position + scales * steps, np.tile(source.amplitudes, (_DRAWS, 1)))
    # Where the data leave the mass ratio free, its ellipse says nothing of the total mass.
    eta = source.shape[ETA]
    nearby.shape[:, ETA] = np.clip(nearby.shape[:, ETA], 0.7 * eta, min(eta / 0.7, 0.25))
    drawn, edges = nearby.parameters(), set()
    for name in population.widen or ():
        (low, high), values = population.prior[name], drawn[name]
        if name in _LOOSE and np.std(values) > _MEASURED * (high - low):
            continue
        least = 0.3 if name in _LOOSE else _CUT_SHARE
        shares = np.mean(values < low), np.mean(values > high)
        edges |= {(name, side) for side in (LOW, HIGH) if shares[side] > least}
    return edges - {("coalescence_time", LOW)}  # an earlier merger leaves nothing in the data


def _widened(name: str, side: int, edges: np.ndarray, end: float) -> float:
    if name == "coalescence_time":
        return float(end + max(3 * (edges[HIGH] - end), _LEAST_EXTRA_TIME))
    grows = (side == HIGH) == (edges[side] > 0)
    return float(np.clip(edges[side] * _WIDENING ** (1 if grows else -1), *DOMAINS[name]))


def review(observation: Observation, sources: Sequence[Source], final: bool) -> dict[str, Any]:
    """Return the ``revision`` that the sources call for, and those that it makes ``stale``.

    Once a search is ``final``, a burst left in a ramp is a signal that the window has hidden.
    """
    grid, populations = observation.grid, observation.job.sources
    priors = observation.revision["priors"]
    edges = [_cut_edges(observation, sources, source) for source in sources]
    cut = {(s.waveform.kind, *edge) for s, own in zip(sources, edges, strict=True) for edge in own}
    faded = [not observation.sharp and merges_in_ramp(grid, source) for source in sources]
    sharp = observation.sharp or any(faded)
    if final and grid.ramp and "mbhb" in priors and not sharp:
        early = has_transient(observation, sources, grid.start, grid.start + grid.ramp)
        late = has_transient(observation, sources, grid.end - grid.ramp, grid.end)
        if late and "coalescence_time" in (populations.mbhb.widen or ()):
            cut.add(("mbhb", "coalescence_time", HIGH))
        sharp = early or late
    for kind, name, side in cut:
        priors[kind][name][side] = _widened(name, side, priors[kind][name], grid.end)
    stale = np.array([bool(own) or dim for own, dim in zip(edges, faded, strict=True)], bool)
    return {"revision": {"priors": priors, "sharp_edges": sharp}, "stale": stale}


def _above_nyquist(
    observation: Observation, sources: Sequence[Source], source: Source, cadence: float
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
    power *= observation.product(sources, [source]).inverse_psd(folded) * grid.window_at(times) ** 2
    # A time-domain template is also wrong where a filter has only begun to dim the signal.
    above = frequencies > nyquist * (1 if waveform.axis == "frequency" else 0.8)
    snr = np.sqrt(density * np.trapezoid(power * above, points))
    return float(times[np.argmax(above)]), float(snr)


def refuse_aliases(observation: Observation, sources: Sequence[Source]) -> dict[str, Any]:
    """Raise `InputError` if a chirp outruns a file's cadence, and leaves a burst as it does.

    Whether a file was filtered before it was sampled is unknown, so the residual has to tell.
    """
    cadence, grid = observation.file_cadence, observation.grid
    for source in sources:
        if cadence is None or source.waveform.kind != "mbhb":
            continue
        first, snr = _above_nyquist(observation, sources, source, cadence)
        merger = source.shape[COALESCENCE_TIME]
        last = min(merger + AU_SECONDS + 20 * cadence, grid.end)
        if snr > _HARMLESS_ALIAS_SNR and has_transient(
            observation, sources, first, max(first, last)
        ):
            raise InputError(
                f"the binary that merges at {merger:.0f} s passes the Nyquist frequency of a "
                f"{cadence:g} s cadence, and its fit leaves a burst there: what it has above "
                f"{500 / cadence:.3g} mHz is aliased or filtered. Use data that are sampled faster"
            )
    return {}
