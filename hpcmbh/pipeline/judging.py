"""The tasks that hand an observation's data, noise and catalogue to the checks of `verdict`."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcmbh.data.noise_estimate import NoiseEstimate, estimate_noise, smooth_and_raised
from hpcmbh.errors import InputError
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.noise.model import Noise
from hpcmbh.noise.window import Curve
from hpcmbh.physics.constants import DAY
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import COALESCENCE_TIME
from hpcmbh.pipeline.observation import Observation
from hpcmbh.pipeline.segments import ALWAYS, LEAD_IN
from hpcmbh.verdict.bursts import burst_in
from hpcmbh.verdict.diagnosis import burst_pixels, diagnose, residual_pixels, rival_burst
from hpcmbh.verdict.fits import Fit
from hpcmbh.verdict.flaws import Event
from hpcmbh.verdict.judge import Suspicions, Verdict, chance_of_each
from hpcmbh.verdict.levels import level_change
from hpcmbh.verdict.residual import Residual

# A month is checked with so much of the next, which lets a change of level show from both sides.
_LEAD_OUT = 4 * DAY
# A residual under this share of the noise curve's power holds no noise: the curve is only stated.
_SILENT = 0.01
_FEWEST_BINS = 200  # in an octave whose level is compared, which gives it to 7%
# Noise this much stronger than its curve would pass for sources, and shrink every error bar. No
# catalogue's sources together have so many times the loudest one's power.
_TOO_LOUD, _MANY_SOURCES = 1.5, 100


class Vetted(NamedTuple):
    """A source's ``snr`` and ln L in the noise measured where it lives, and a poor fit's ``cause``.

    ``boxes`` say where its residual lies. A ``burst`` that fits better may be a sure ``glitch``.
    The source is ``disturbed`` if the data's level changes while it is loud.
    """

    snr: float
    log_likelihood: float
    cause: str
    boxes: np.ndarray
    burst: Event | None = None
    glitch: bool = False
    disturbed: bool = False


class _Part:
    """The residual between two times, with the noise that the run assumed and that it shows."""

    def __init__(
        self,
        observation: Observation,
        sources: Sequence[Source],
        noise: Noise,
        span: tuple[float, float],
    ) -> None:
        self._part, self._sources = (
            observation.part(span[0] - LEAD_IN, span[1] + _LEAD_OUT),
            sources,
        )
        middle = None if span == ALWAYS else np.clip(span, *observation.months[[0, -1]]).mean()
        self._grid, self.assumed = self._part.grid, self._part.product_at(noise, middle).psd

    @functools.cached_property
    def measured(self) -> tuple[NoiseEstimate, NoiseEstimate] | None:
        """The residual's noise without and with its lines, unless the run's is that already."""
        if self._part.job.noise.curve == "estimate" and "dwd" not in self._part.waveforms:
            return None
        try:
            return smooth_and_raised(self._part.residual_stream(self._sources))
        except InputError:  # there are too few samples, or all are zero
            return None

    @property
    def over_curve(self) -> np.ndarray | None:
        """The measured noise over the curve at each bin, if the job states one."""
        if self._part.estimates_noise or not self.measured:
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
        null = None if self._part.stream.null is None else self._null
        return Residual(InnerProduct(self._grid, curve), self._part.residual(self._sources), null)

    def _null(self) -> Residual | None:
        stream, grid = self._part.stream, dataclasses.replace(self._grid, channels=1)
        assert stream.null is not None
        null = dataclasses.replace(stream, channels=("T",), strain=stream.null[None])
        try:
            product = InnerProduct(grid, estimate_noise(null).at)
        except InputError:
            return None
        return Residual(product, grid.transform(null.strain)) if self.has_noise else None

    def fit(self, source: Source, chance: float) -> Fit:
        """Return a source's fit. A line is held to the assumed noise, which lacks its residual."""
        is_chirp = source.waveform.kind == "mbhb"
        residual = self.residual if is_chirp else self._whitened(self.assumed)
        return Fit(residual, self._part.spectrum(source), chance, is_chirp)


def _spans(observation: Observation) -> list[tuple[float, float]]:
    """Return the months if they are searched or weighted apart, or else the whole of the data."""
    long_lived = any(waveform.axis == "time" for waveform in observation.waveforms.values())
    if long_lived and not observation.estimates_noise:
        return [ALWAYS]
    return list(itertools.pairwise([-np.inf, *observation.months[1:-1].tolist(), np.inf]))


def _span_of(observation: Observation, source: Source) -> tuple[float, float]:
    if source.waveform.axis == "time":
        return ALWAYS
    return next(span for span in _spans(observation) if source.shape[COALESCENCE_TIME] < span[1])


def vet(
    observation: Observation, sources: Sequence[Source], index: int, noise: Noise, threshold: float
) -> Vetted:
    """Check one source of a search that is under way, whose ``threshold`` is in ln L."""
    part = _Part(observation, sources, noise, _span_of(observation, sources[index]))
    fit = part.fit(sources[index], chance_of_each(len(sources)))
    diagnosis, plane = diagnose(fit), fit.residual.plane
    facts = fit.energy**0.5, fit.log_likelihood, diagnosis.cause
    if not fit.is_chirp:
        return Vetted(*facts, np.zeros((0, 4)))
    if rival := rival_burst(fit, 2 * threshold):
        span = burst_in(fit.residual, np.flatnonzero(fit.zones[0])).span
        burst = Event(fit.time, *span, rival.snr, rival.in_null)
        return Vetted(*facts, plane.boxes(burst_pixels(fit)), burst, rival.glitch)
    pixels = residual_pixels(fit, diagnosis.residual_snr) if diagnosis.cause else fit.zones[-1]
    return Vetted(*facts, plane.boxes(pixels), disturbed=_spans_level_change(fit))


def _spans_level_change(fit: Fit) -> bool:
    change = level_change(fit.residual, np.zeros_like(fit.zones[-1]), fit.chance)
    times = fit.residual.plane.times[fit.zones[-1]]
    return bool(change and times.min(initial=np.inf) < change.time < times.max(initial=-np.inf))


def refuse_wrong_curve(observation: Observation, sources: Sequence[Source], unfound: float) -> None:
    """Raise `InputError` if the noise is far stronger than the job's curve in most octaves.

    Sources that are not yet subtracted, the loudest with a ln L of ``unfound``, may explain that.
    """
    if observation.estimates_noise or observation.samples_level:
        return
    product, residual = observation.product(Noise()), observation.residual(sources)
    excess = product(residual, residual) - product.noise_power
    if excess <= 2 * unfound * _MANY_SOURCES + np.sqrt(2 * product.noise_power):
        return
    if (ratios := _Part(observation, sources, Noise(), ALWAYS).over_curve) is None:
        return
    octaves = np.arange(np.log2(max(len(ratios) / _FEWEST_BINS, 2)))
    bins = (len(ratios) * 0.75 / 2**octaves).astype(int)
    if (typical := np.median(ratios[bins])) > _TOO_LOUD:
        worst = bins[np.argmax(ratios[bins])]
        raise InputError(
            f"the data contradict the noise curve '{observation.job.noise.curve}': with the "
            f"sources found subtracted, their power is typically {typical:.2g} times the curve, "
            f"and {ratios[worst]:.2g} times near {1e3 * product.grid.frequencies[worst]:.2g} mHz. "
            "Name the right curve, give a PSD file, or use 'noise: estimate'"
        )


def judge(
    observation: Observation, sources: Sequence[Source], noise: Noise, known: Suspicions
) -> dict[str, Any]:
    """Return `Verdict.record` of a whole catalogue."""
    verdict, spans = Verdict(known), _spans(observation)
    homes = [_span_of(observation, source) for source in sources]
    # A poor fit's residual reaches back from its merger, so later parts are checked first.
    for span in dict.fromkeys([ALWAYS] * (ALWAYS in homes) + spans[::-1]):
        part = _Part(observation, sources, noise, span)
        for index in [index for index, home in enumerate(homes) if home == span]:
            fit = part.fit(sources[index], chance_of_each(len(sources)))
            verdict.check_source(index, sources[index].waveform.name, fit, part.over_curve)
        if span in spans:
            channels = observation.stream.channels if part.has_noise else None
            verdict.check_data(part.residual, span, chance_of_each(len(spans)), channels)
    return verdict.record()
