"""The segments that are searched one by one, and the noise that is fitted to each month."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcmbh.data.noise_estimate import NoiseEstimate, estimate_noise
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.multirate import Multirate
from hpcmbh.noise.model import Noise, capped
from hpcmbh.physics.constants import DAY
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import COALESCENCE_TIME
from hpcmbh.pipeline.observation import MONTH, Observation
from hpcmbh.pipeline.tasks import Task, Tasks
from hpcmbh.priors.prior import Prior
from hpcmbh.verdict.residual import gated

ALWAYS = -np.inf, np.inf
# A segment's data start early enough to hold nine tenths of the lightest binary's power, and end
# late enough for the heaviest one's ringdown. Its mergers overlap its neighbours' by two ramps.
LEAD_IN, _LEAD_OUT, _OVERLAP = 8 * DAY, 2 * DAY, DAY / 4


class Segment(NamedTuple):
    """Where one search looks: for a ``kind`` of source, whose ``mergers`` are between two times."""

    kind: str
    number: int = 0
    mergers: tuple[float, float] = ALWAYS

    def holds(self, source: Source) -> bool:
        """Return whether a source is looked for here."""
        time = source.shape[COALESCENCE_TIME]
        return source.waveform.kind == self.kind and self.mergers[0] <= time <= self.mergers[1]


def segments_of(observation: Observation) -> list[Segment]:
    """Return the searches to make. Only a frequency-domain merger's is split in time."""
    segments, inner = [], observation.months[1:-1]
    for kind, waveform in observation.waveforms.items():
        if waveform.axis == "time" or kind != "mbhb" or not len(inner):
            segments.append(Segment(kind))
            continue
        earliest, latest = observation.domain.ranges[kind]["coalescence_time"]
        for number, (low, high) in enumerate(itertools.pairwise([-np.inf, *inner, np.inf])):
            if max(low, earliest) < min(high, latest):
                mergers = float(max(low - _OVERLAP, earliest)), float(min(high + _OVERLAP, latest))
                segments.append(Segment(kind, number, mergers))
    return segments


class Residual(NamedTuple):
    """The data less some ``sources``, and less all that is in some ``closed`` `Plane.boxes`."""

    sources: Sequence[Source]
    noise: Noise
    closed: np.ndarray = np.zeros((0, 4))


def multirate(observation: Observation, segment: Segment, residual: Residual) -> Multirate:
    """Return a segment of a residual, filtered for the multirate likelihood."""

    def build() -> Multirate:
        part, ranges = observation, observation.domain.ranges[segment.kind]
        product = observation.product_at(residual.noise, None)
        if segment.mergers != ALWAYS:
            month = observation.months[segment.number : segment.number + 2]
            first, last = min(segment.mergers[0], month[1] - LEAD_IN), segment.mergers[1]
            part = observation.part(first - LEAD_IN, last + _LEAD_OUT)
            ranges = ranges | {"coalescence_time": segment.mergers}
            product = part.product_at(residual.noise, month.mean())
        prior = Prior(observation.waveforms[segment.kind], ranges, part.grid)
        spectrum = gated(product, part.residual(residual.sources), residual.closed)
        return Multirate(product, prior, spectrum)

    return observation.keep(f"multirate {segment.kind}", (segment, residual), build)


def month_noise(observation: Observation, time: float, sources: Sequence[Source]) -> NoiseEstimate:
    """Estimate the noise in the month around a time, with some sources subtracted."""
    stream = observation.stream.around(time, max(np.diff(observation.months)[0], MONTH + LEAD_IN))
    residual = observation.part(stream.start, stream.start + stream.duration).residual_stream(
        sources
    )
    estimate = estimate_noise(residual, lines="dwd" not in observation.waveforms)
    stated = observation.job.noise.curve != "estimate"
    return capped(estimate, observation.stated_curve) if stated else estimate


def noise_level(observation: Observation, sources: Sequence[Source]) -> float:
    """Return the residual's amplitude over the stated curve's."""
    product = InnerProduct(observation.grid, observation.stated_curve)
    residual = observation.residual(sources)
    return float(np.sqrt(product(residual, residual) / product.noise_power))


def _fitted(observation: Observation, sources: Sequence[Source], run: Callable[..., Any]) -> Noise:
    if observation.estimates_noise:
        times = ((observation.months[1:] + observation.months[:-1]) / 2).tolist()
        return Noise(tuple(times), tuple(run([Task(month_noise, t, sources) for t in times])))
    return (
        Noise(level=run([Task(noise_level, sources)])[0]) if observation.samples_level else Noise()
    )


def fit_noise(tasks: Tasks, sources: Sequence[Source]) -> Noise:
    """Return the noise that some sources leave, as far as the job leaves that unknown."""
    return _fitted(tasks.observation, sources, functools.partial(tasks.all, "fitting the noise"))


def noise_here(observation: Observation, sources: Sequence[Source]) -> Noise:
    """Return `fit_noise`, computed in this process."""
    return _fitted(
        observation, sources, lambda own: [t.function(observation, *t.arguments) for t in own]
    )
