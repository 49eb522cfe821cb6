"""A job's data as every worker holds it, with the costly things made from it kept for reuse.

All that is kept is a function of its arguments alone, so what a worker did before cannot matter.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from cachetools import LRUCache

from hpcmbh.data.decimate import PASSBAND, decimated
from hpcmbh.data.stream import Stream
from hpcmbh.digest import digest
from hpcmbh.job.schema import KINDS, Job, Simulation
from hpcmbh.job.waveforms import AUTO, WITH_HARMONICS, fitted_waveform
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.grid import Grid
from hpcmbh.noise.model import Noise, named_curve
from hpcmbh.noise.window import SHARP_CADENCE, Curve, grid_of
from hpcmbh.physics.constants import DAY
from hpcmbh.physics.detector import DETECTORS
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import AXIS_END, COALESCENCE_TIME, END_BANDWIDTH, Waveform
from hpcmbh.priors.prior import Prior

MONTH = 30 * DAY
"""The length of a segment. The Galaxy's foreground changes by up to a factor of two in it."""
# How many of each costly thing are kept. Spectra are also limited to so many bytes.
_ROOM = {"spectrum": 20, "product": 3, "model": 32, "part": 2}
_SPECTRA_BYTES = 2e8


class Domain(NamedTuple):
    """What a run may revise: each kind's prior ``ranges``, and whether its ramps are ``sharp``.

    ``waveform`` is the one that the black holes have, if the job leaves that to the run.
    """

    ranges: dict[str, dict[str, tuple[float, float]]]
    sharp: bool = False
    waveform: str = WITH_HARMONICS

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Domain:
        """Undo `record`."""
        ranges = {
            kind: {name: (float(low), float(high)) for name, (low, high) in own.items()}
            for kind, own in record["priors"].items()
        }
        return cls(ranges, record["sharp_edges"], record.get("waveform", WITH_HARMONICS))

    def record(self) -> dict[str, Any]:
        """Return the store's ``revision``."""
        priors = {
            kind: {name: np.array(edges) for name, edges in own.items()}
            for kind, own in self.ranges.items()
        }
        return {"priors": priors, "sharp_edges": self.sharp, "waveform": self.waveform}


class Observation:
    """The data, the window and the priors of a job. It holds nothing of any injections."""

    def __init__(self, job: Job, stream: Stream, domain: Domain | None = None) -> None:
        noise_free = isinstance(job.data, Simulation) and job.data.noise == "none"
        self.job, self.detector = job.model_copy(update={"data": None}), DETECTORS[job.detector]
        kinds: list[str] = [kind for kind in KINDS if job.sources.of(kind).count[1]]
        ranges = {kind: job.sources.of(kind).prior for kind in kinds}
        self.domain = domain or Domain(ranges, waveform=stream.waveform or WITH_HARMONICS)
        self.chooses_waveform = job.sources.mbhb.waveform == AUTO and not stream.waveform
        self.waveforms: dict[str, Waveform] = {
            kind: fitted_waveform(job, kind, self.domain.waveform) for kind in kinds
        }
        # A simulation is sampled just as its model is, but a file's sampling is unknown.
        self.file_cadence = None if isinstance(job.data, Simulation) else stream.cadence
        unknown = job.noise.curve == "estimate" or job.noise.level == "estimated"
        self.estimates_noise = unknown and not noise_free
        self.samples_level = job.noise.level == "sampled" and not noise_free
        longest = PASSBAND / self._highest_frequency(stream)
        factor = int(min(longest, SHARP_CADENCE if self.domain.sharp else np.inf) / stream.cadence)
        self.stream = self._whole = decimated(stream, factor)
        self._top = PASSBAND / self.stream.cadence if factor > 1 else np.inf
        self._kept: dict[str, LRUCache[str, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        made = {"grid", "data", "priors", "stated_curve"}
        return {key: value for key, value in vars(self).items() if key not in made} | {"_kept": {}}

    def _highest_frequency(self, stream: Stream) -> float:
        """Return a frequency above which no source in the prior has power that counts."""
        if self.job.noise.curve == "white":
            return np.inf
        if self.detector.is_tdi:
            return self.detector.band[1]
        grid, tops = grid_of(self.job, stream), [1e-4]
        for kind, waveform in self.waveforms.items():
            prior = Prior(waveform, self.domain.ranges[kind], grid)
            corners = np.random.default_rng(0).choice([1e-9, 1 - 1e-9], (32, prior.dimension))
            for shape in prior.inspect(prior.from_unit(corners))[0]:
                coefficients = waveform.coefficients(shape, grid.settings)
                last = np.array([min(coefficients[AXIS_END], grid.end)])
                track = waveform.rows(shape, grid.settings, last)[1, 0]
                tops.append(1.2 * (track + coefficients[END_BANDWIDTH]))
        return float(max(tops))

    def keep[Kept](self, what: str, key: object, make: Callable[[], Kept]) -> Kept:
        """Return what ``make`` gave when last called with an equal key, or else call it."""
        room = _ROOM.get(what, 1)
        if what == "spectrum":
            room = int(min(room, 2 * _SPECTRA_BYTES / self.data.nbytes + 1))
        cache, name = self._kept.setdefault(what, LRUCache(room)), digest(key)
        if name not in cache:
            if len(cache) == room:  # free the memory first
                cache.popitem()
            cache[name] = make()
        return cast(Kept, cache[name])

    def prior_of(self, source: Source) -> Prior:
        """Return the prior of a source's kind, for as many harmonics as the source has."""
        prior = self.priors[source.waveform.kind]
        return prior.dominant if source.azimuth is None else prior

    def scale_widens(self, kind: str) -> bool:
        """Return whether the prior on a kind's distance or amplitude may be widened."""
        return self.waveforms[kind].scale_name in (self.job.sources.of(kind).widen or ())

    def part(self, first: float, last: float, sharp: bool | None = None) -> Observation:
        """Return the observation between two times in s, with other ramps if ``sharp`` is given."""
        stream = self.stream
        places = (np.array([first, last]) - stream.start) / stream.cadence
        samples = np.clip(places, 0, stream.size).astype(int).tolist()
        domain = self.domain if sharp is None else self.domain._replace(sharp=sharp)

        def cut() -> Observation:
            part = copy.copy(self)
            part.stream, part.domain = stream.between(*samples), domain
            return part

        whole = samples == [0, stream.size] and domain == self.domain
        return self if whole else self.keep("part", (samples, domain), cut)

    @functools.cached_property
    def grid(self) -> Grid:
        """The samples' times, their window and the band."""
        return grid_of(self.job, self.stream, self._top, self.domain.sharp, self._whole.start)

    @functools.cached_property
    def data(self) -> np.ndarray:
        """The data's spectrum."""
        return self.grid.transform(self.stream.strain)

    @functools.cached_property
    def stated_curve(self) -> Curve:
        """The noise curve that the job names."""
        return named_curve(self.job, self._whole)

    @functools.cached_property
    def priors(self) -> dict[str, Prior]:
        """The prior of each kind of source that may be present."""
        ranges, waveforms = self.domain.ranges, self.waveforms
        return {kind: Prior(waveforms[kind], ranges[kind], self.grid) for kind in waveforms}

    @property
    def months(self) -> np.ndarray:
        """The edges of equal spans of about a month, in s."""
        stream, count = self.stream, max(round(self.stream.duration / MONTH), 1)
        return np.linspace(stream.start, stream.start + stream.duration, count + 1)

    def audible(self, sources: Sequence[Source]) -> list[Source]:
        """Leave out the binaries that merged before these data. No ringdown lasts three days."""
        earliest = self.stream.start - 3 * DAY
        merged = [
            s.waveform.kind == "mbhb" and s.shape[COALESCENCE_TIME] < earliest for s in sources
        ]
        return [source for source, gone in zip(sources, merged, strict=True) if not gone]

    def spectrum(self, source: Source) -> np.ndarray:
        """Return a source's spectrum, to 1e-7: it is kept in single precision, to save memory."""
        kept = self.keep("spectrum", source, lambda: self.grid.spectrum(source).astype("c8"))
        return np.asarray(kept, complex)

    def residual(self, sources: Sequence[Source]) -> np.ndarray:
        """Return the spectrum of the data less some sources, which the caller must not change."""

        def subtract() -> np.ndarray:
            residual = self.data.copy()
            for source in self.audible(sources):
                residual -= self.spectrum(source)
            return residual

        return self.keep("residual", sources, subtract)

    def residual_stream(self, sources: Sequence[Source]) -> Stream:
        """Return the data less some sources, as a series."""
        strain = self.stream.strain - self.grid.series(self.audible(sources))
        return dataclasses.replace(self.stream, strain=strain)

    def product_at(self, noise: Noise, time: float | None) -> InnerProduct:
        """Return the inner product for the noise at a time, or for the highest at any."""
        time = time if len(noise.times) > 1 else None
        return self.keep(
            "product",
            (noise, time),
            lambda: InnerProduct(self.grid, noise.curve(self.stated_curve, time)),
        )

    def product(self, noise: Noise, near: Sequence[Source] = ()) -> InnerProduct:
        """Return the inner product for some sources: that of their month, if they have only one."""
        mergers = [s.shape[COALESCENCE_TIME] for s in near if self._is_brief(s)]
        if not mergers or np.ptp(mergers) > MONTH:
            return self.product_at(noise, None)
        # Most of a merger's power comes in the days before it.
        return self.product_at(noise, DAY * (np.mean(mergers) // DAY - 1))

    def _is_brief(self, source: Source) -> bool:
        """Return whether a source has its power in one month: a merger's, or the data's last."""
        merged = source.waveform.kind == "mbhb" and source.shape[COALESCENCE_TIME] < self.grid.end
        return bool(merged or source.waveform.axis == "frequency")
