"""The tasks that hand an observation's data, noise and catalogue to the checks of `verdict`."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcmbh.data.noise_estimate import NoiseEstimate, estimate_noise, smooth_and_raised
from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError
from hpcmbh.inference.conventions import Curve
from hpcmbh.inference.observation import Observation
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.physics.constants import DAY
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import COALESCENCE_TIME
from hpcmbh.verdict.bursts import burst_in
from hpcmbh.verdict.diagnosis import burst_pixels, diagnose, residual_pixels, rival_burst
from hpcmbh.verdict.fits import Fit
from hpcmbh.verdict.flaws import Event
from hpcmbh.verdict.judge import Suspicions, Verdict, chance_of_each
from hpcmbh.verdict.residual import Residual

# A season is checked with so much of its neighbours, which holds its first mergers' inspirals and
# lets a change of level show from both sides.
_LEAD_IN, _LEAD_OUT = 8 * DAY, 4 * DAY
# A residual under this share of the noise curve's power holds no noise: the curve is only stated.
_SILENT = 0.01
_FEWEST_BINS = 200  # in an octave whose level is compared, which gives it to 7%
_ALWAYS = -np.inf, np.inf


class _Part:
    """The residual between two times, with the noise that the run assumed and that it shows."""

    def __init__(
        self, observation: Observation, sources: Sequence[Source], span: tuple[float, float]
    ) -> None:
        self._observation, whole = observation, observation.residual_stream(sources)
        if span == _ALWAYS:
            self._stream, self._grid = whole, observation.grid
            self._spectrum, self.assumed = (
                observation.residual(sources),
                observation.noise_curve(sources),
            )
        else:
            times = np.array([span[0] - _LEAD_IN, span[1] + _LEAD_OUT]) - whole.start
            self._stream = whole.between(*np.clip(times / whole.cadence, 0, whole.size).astype(int))
            self._grid = observation.grid_for(self._stream, observation.sharp)
            self._spectrum = self._grid.transform(self._stream.strain)
            middle = self._stream.start + self._stream.duration / 2
            self.assumed = observation.noise_curve(sources, middle)

    @functools.cached_property
    def measured(self) -> tuple[NoiseEstimate, NoiseEstimate] | None:
        """The residual's noise without and with its lines, unless the run's is that already."""
        observation = self._observation
        if observation.job.noise.curve == "estimate" and "dwd" not in observation.waveforms:
            return None
        try:
            return smooth_and_raised(self._stream)
        except InputError:  # there are too few samples, or all are zero
            return None

    @property
    def over_curve(self) -> np.ndarray | None:
        """The measured noise over the curve at each bin, if the job states one."""
        if self._observation.estimates_noise or not self.measured:
            return None
        frequencies = self._grid.frequencies
        return np.asarray(self.measured[0].at(frequencies) / self.assumed(frequencies))

    @functools.cached_property
    def residual(self) -> Residual:
        """The residual whitened by the higher of the two, so that lines are no flaw."""
        curves = [self.assumed, *([self.measured[1].at] if self.measured else [])]
        return self._whitened(lambda f: np.max([curve(f) for curve in curves], axis=0))

    @property
    def has_noise(self) -> bool:
        """Whether the data hold noise at all."""
        return bool(np.mean(self.residual.energy > _SILENT) > 0.1)

    def _whitened(self, curve: Curve) -> Residual:
        null = None if self._stream.null is None else self._null
        return Residual(InnerProduct(self._grid, curve), self._spectrum, null)

    def _null(self) -> Residual | None:
        assert self._stream.null is not None
        null = Stream(self._stream.start, self._stream.cadence, ("T",), self._stream.null[None])
        grid = dataclasses.replace(self._grid, channels=1)
        try:
            curve = estimate_noise(null).at
        except InputError:
            return None
        return (
            Residual(InnerProduct(grid, curve), grid.transform(null.strain))
            if self.has_noise
            else None
        )

    def fit(self, source: Source, chance: float) -> Fit:
        """Return a source's fit. A line is held to the assumed noise, which lacks its residual."""
        is_chirp = source.waveform.kind == "mbhb"
        residual = self.residual if is_chirp else self._whitened(self.assumed)
        whole = self._grid is self._observation.grid
        spectrum = self._observation.spectrum(source) if whole else self._grid.spectrum(source)
        return Fit(residual, spectrum, chance, is_chirp)


def _spans(observation: Observation) -> list[tuple[float, float]]:
    """Return the seasons if they are searched or weighted apart, or else the whole of the data."""
    long_lived = any(waveform.axis == "time" for waveform in observation.waveforms.values())
    if long_lived and not observation.has_seasons:
        return [_ALWAYS]
    edges = [-np.inf, *observation.seasons[1:-1].tolist(), np.inf]
    return list(itertools.pairwise(edges))


def _span_of(observation: Observation, source: Source) -> tuple[float, float]:
    if source.waveform.axis == "time":
        return _ALWAYS
    return next(span for span in _spans(observation) if source.shape[COALESCENCE_TIME] < span[1])


def vet(
    observation: Observation, sources: Sequence[Source], index: int, threshold: float
) -> dict[str, Any]:
    """Check one source of a search that is under way, whose ``threshold`` is in ln L.

    The result has its ``snr``, its ``gain`` in ln L in the noise measured where it lives, the
    ``cause`` if it is a poor fit, and the `Event` of a ``burst`` if that fits better, which may be
    surely a ``glitch``. ``boxes`` say where its residual lies.
    """
    part = _Part(observation, sources, _span_of(observation, sources[index]))
    fit = part.fit(sources[index], chance_of_each(len(sources)))
    diagnosis, plane = diagnose(fit), fit.residual.plane
    result = {"snr": fit.energy**0.5, "gain": fit.log_likelihood, "cause": str(diagnosis.cause)}
    if not fit.is_chirp:
        return result | {"boxes": np.zeros((0, 4))}
    if rival := rival_burst(fit, 2 * threshold):
        span = burst_in(fit.residual, np.flatnonzero(fit.zones[0])).span
        burst = Event(fit.time, *span, rival.snr)._asdict()
        return result | {
            "burst": burst,
            "glitch": rival.glitch,
            "boxes": plane.boxes(burst_pixels(fit)),
        }
    pixels = residual_pixels(fit, diagnosis.residual_snr) if diagnosis.cause else fit.zones[-1]
    return result | {"boxes": plane.boxes(pixels)}


def noise_over_curve(observation: Observation, sources: Sequence[Source]) -> dict[str, Any]:
    """Return the residual's noise over the job's curve, as ``levels`` at some ``frequencies``.

    There is one an octave. Transients and lines do not count, however loud.
    """
    ratios, grid = _Part(observation, sources, _ALWAYS).over_curve, observation.grid
    if ratios is None:
        return {"frequencies": np.zeros(0), "levels": np.zeros(0)}
    bins = len(ratios) * 0.75 / 2 ** np.arange(np.log2(max(len(ratios) / _FEWEST_BINS, 2)))
    return {"frequencies": grid.frequencies[bins.astype(int)], "levels": ratios[bins.astype(int)]}


def judge(observation: Observation, sources: Sequence[Source], known: Suspicions) -> dict[str, Any]:
    """Return `Verdict.record` of a whole catalogue."""
    verdict, spans = Verdict(known), _spans(observation)
    homes = [_span_of(observation, source) for source in sources]
    # A poor fit's residual reaches back from its merger, so later parts are checked first.
    for span in dict.fromkeys([_ALWAYS] * (_ALWAYS in homes) + spans[::-1]):
        part = _Part(observation, sources, span)
        for index in [index for index, home in enumerate(homes) if home == span]:
            fit = part.fit(sources[index], chance_of_each(len(sources)))
            verdict.check_source(index, sources[index].waveform.name, fit, part.over_curve)
        if span in spans:
            channels = observation.stream.channels if part.has_noise else None
            verdict.check_data(part.residual, span, chance_of_each(len(spans)), channels)
    return verdict.record()
