"""A job's data as every worker holds it, with the costly things made from it kept for reuse.

All that is kept is a function of its arguments alone, so what a worker did before cannot matter.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from cachetools import LRUCache

from hpcmbh.data.decimate import PASSBAND, decimated
from hpcmbh.data.noise_estimate import NoiseEstimate, estimate_noise
from hpcmbh.data.stream import Stream
from hpcmbh.digest import digest
from hpcmbh.inference.conventions import SHARP_CADENCE, TDI_BAND, Curve, grid_of, named_curve
from hpcmbh.job.schema import KINDS, Job, Simulation
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.grid import Grid
from hpcmbh.likelihood.space import Space
from hpcmbh.likelihood.tiles import Tiles
from hpcmbh.physics.constants import DAY
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.registry import find_waveform
from hpcmbh.physics.waveform import AXIS_END, COALESCENCE_TIME, END_BANDWIDTH, Waveform
from hpcmbh.verdict.residual import gated

Kept = TypeVar("Kept")

# A stretch's mergers span this long. Its data start earlier, for the inspirals, and end later.
_STRETCH, _LEAD_IN, _LEAD_OUT = 30 * DAY, 8 * DAY, 2 * DAY
_ROOM = {"spectrum": 20, "residual": 2, "series": 1, "curve": 200, "product": 4, "tiles": 2}
_ROOM["free model"] = 1
# A long inspiral raises the estimate at low frequencies, and hides itself. There the Galaxy has few
# bright lines, so a named curve caps the estimate, with room for the seasons.
_TRUSTED_BELOW, _TRUSTED_TO = 5e-4, 1.6
_SPECTRA_BYTES = 1.5e8


class Stretch(NamedTuple):
    """Where one search looks: some of the samples, for sources that merge between two times."""

    kind: str
    samples: tuple[int, int]
    mergers: tuple[float, float] | None = None

    def holds(self, time: float) -> bool:
        """Return whether a merger at this time is looked for here."""
        return self.mergers is None or self.mergers[0] <= time <= self.mergers[1]


class Observation:
    """The data, noise and priors of a job. It holds nothing of any injections.

    ``revision`` is what a search has changed of the job's priors and the window. ``closed`` has
    the boxes of time and frequency in which no further source is looked for (`Plane.boxes`).
    """

    def __init__(
        self,
        job: Job,
        stream: Stream,
        revision: Mapping[str, Any] | None = None,
        closed: np.ndarray | None = None,
    ) -> None:
        self.closed = np.zeros((0, 4)) if closed is None else closed
        noise_free = isinstance(job.data, Simulation) and job.data.noise == "none"
        self.job = job.model_copy(update={"data": None}, deep=True)
        self.sharp = bool(revision and revision["sharp_edges"])
        for kind, ranges in revision["priors"].items() if revision else ():
            for name, (low, high) in ranges.items():
                self.job.sources.of(kind).prior[name] = float(low), float(high)
        # A simulation is sampled just as its model is, but a file's sampling is unknown.
        self.file_cadence = None if isinstance(job.data, Simulation) else stream.cadence
        unknown = job.noise.curve == "estimate" or job.noise.level == "estimated"
        self.estimates_noise = unknown and not noise_free
        self.samples_level = job.noise.level == "sampled" and not noise_free
        self.waveforms: dict[str, Waveform] = {
            kind: find_waveform(kind, job.sources.of(kind).waveform, job.detector)
            for kind in KINDS
            if job.sources.of(kind).count[1]
        }
        longest = PASSBAND / self._highest_frequency(stream)
        factor = int((min(longest, SHARP_CADENCE) if self.sharp else longest) / stream.cadence)
        self.stream = decimated(stream, factor)
        self._top = PASSBAND / self.stream.cadence if factor > 1 else np.inf
        self._kept: dict[str, LRUCache[str, Any]] = {}

    @property
    def revision(self) -> dict[str, Any]:
        """Each kind's ``priors``, and whether the window has ``sharp_edges``, as a new record."""
        priors = {
            kind: {name: np.array(edges) for name, edges in self.job.sources.of(kind).prior.items()}
            for kind in self.waveforms
        }
        return {"priors": priors, "sharp_edges": self.sharp}

    def __getstate__(self) -> dict[str, Any]:
        made = {"grid", "data", "spaces", "curve"}
        return {key: value for key, value in vars(self).items() if key not in made} | {"_kept": {}}

    def _highest_frequency(self, stream: Stream) -> float:
        """Return a frequency above which no source in the prior has power that counts."""
        if self.job.noise.curve == "white":
            return np.inf
        if self.job.detector == "lisa":
            return TDI_BAND[1]
        grid, tops = grid_of(self.job, stream), [1e-4]
        for kind, waveform in self.waveforms.items():
            space = Space(waveform, self.job.sources.of(kind).prior, grid)
            corners = np.random.default_rng(0).choice([1e-9, 1 - 1e-9], (32, space.dimension))
            for shape in space.inspect(space.from_unit(corners))[0]:
                coefficients = waveform.coefficients(shape, grid.settings)
                last = np.array([min(coefficients[AXIS_END], grid.end)])
                track = waveform.rows(shape, grid.settings, last)[1, 0]
                tops.append(1.2 * (track + coefficients[END_BANDWIDTH]))
        return float(max(tops))

    def keep(self, what: str, key: object, make: Callable[[], Kept]) -> Kept:
        """Return what ``make`` gave when last called with an equal key, or else call it."""
        room = _ROOM.get(what, 32)
        if what == "spectrum":
            room = int(min(room, _SPECTRA_BYTES / self.data.nbytes + 1))
        cache, name = self._kept.setdefault(what, LRUCache(room)), digest(key)
        if name not in cache:
            if len(cache) == room:  # free the memory first
                cache.popitem()
            cache[name] = make()
        return cast(Kept, cache[name])

    @functools.cached_property
    def grid(self) -> Grid:
        """The grid of the whole span."""
        return self.grid_for(self.stream, self.sharp)

    def grid_for(self, part: Stream, sharp: bool) -> Grid:
        """Return the grid of any part of the data."""
        return grid_of(self.job, part, self._top, sharp)

    @functools.cached_property
    def data(self) -> np.ndarray:
        """The data's spectrum."""
        return self.grid.transform(self.stream.strain)

    @functools.cached_property
    def curve(self) -> Curve:
        """The noise curve that the job names."""
        return named_curve(self.job, self.stream)

    @functools.cached_property
    def spaces(self) -> dict[str, Space]:
        """The prior of each kind of source that may be present."""
        return {
            kind: Space(waveform, self.job.sources.of(kind).prior, self.grid)
            for kind, waveform in self.waveforms.items()
        }

    def source(self, record: Mapping[str, Any]) -> Source:
        """Undo `Source.record`."""
        return Source(self.waveforms[record["kind"]], record["shape"], record["amplitudes"])

    def spectrum(self, source: Source) -> np.ndarray:
        """Return a source's spectrum, which the caller must not change."""
        return self.keep("spectrum", source, lambda: self.grid.spectrum(source))

    def residual(self, sources: Sequence[Source]) -> np.ndarray:
        """Return the spectrum of the data less some sources, which the caller must not change."""

        def subtract() -> np.ndarray:
            residual = self.data.copy()
            for source in sources:
                residual -= self.spectrum(source)
            return residual

        return self.keep("residual", sources, subtract)

    def residual_stream(self, sources: Sequence[Source]) -> Stream:
        """Return the data less some sources, as a series."""

        def subtract() -> Stream:
            strain = self.stream.strain - self.grid.series(list(sources))
            return dataclasses.replace(self.stream, strain=strain)

        return self.keep("series", sources, subtract)

    @functools.cached_property
    def seasons(self) -> np.ndarray:
        """The edges of equal spans of about a month."""
        count = max(round(self.stream.duration / _STRETCH), 1)
        return np.linspace(self.stream.start, self.stream.start + self.stream.duration, count + 1)

    @property
    def has_seasons(self) -> bool:
        """Whether the noise is measured afresh for each part of the data."""
        return self.estimates_noise and len(self.seasons) > 2

    def noise_curve(self, sources: Sequence[Source], around: float | None = None) -> Curve:
        """Return the noise's PSD once some sources are subtracted.

        An estimate follows the season ``around`` a time. Without one it is every season's highest,
        so that no swell of the foreground can pass for a source.
        """
        if self.estimates_noise:
            times = (self.seasons[1:] + self.seasons[:-1]) / 2 if around is None else [around]
            curves = [self._estimate(sources, time) for time in times]
            knots = np.unique(np.concatenate([curve.frequencies for curve in curves]))
            highest = np.max([curve.at(knots) for curve in curves], axis=0)
            if self.job.noise.curve != "estimate":
                slow = (knots > 0) & (knots < _TRUSTED_BELOW)
                highest[slow] = np.minimum(highest[slow], _TRUSTED_TO * self.curve(knots[slow]))
            return curves[0]._replace(frequencies=knots, psd=highest).at
        level, curve = self.level(sources), self.curve  # a cached result must not refer to self
        return lambda frequencies: level**2 * curve(frequencies)

    def _estimate(self, sources: Sequence[Source], time: float) -> NoiseEstimate:
        def estimate() -> NoiseEstimate:
            span = max(self.seasons[1] - self.seasons[0], _STRETCH + _LEAD_IN)
            stream, lines = self.residual_stream(sources), "dwd" not in self.waveforms
            return estimate_noise(stream, around=time, span=span, lines=lines)

        return self.keep("curve", (sources, time), estimate)

    def level(self, sources: Sequence[Source]) -> float:
        """Return the residual's amplitude over the named curve's, if that is unknown, or else 1."""
        if not self.samples_level or self.estimates_noise:
            return 1.0
        product, residual = InnerProduct(self.grid, self.curve), self.residual(sources)
        return float(np.sqrt(product(residual, residual) / product.noise_power))

    def product(self, sources: Sequence[Source], near: Sequence[Source] = ()) -> InnerProduct:
        """Return the inner product for the noise that ``sources`` leave, ``near`` some mergers."""
        mergers = [s.shape[COALESCENCE_TIME] for s in near if self._is_brief(s)]
        around = None
        if self.has_seasons and mergers and np.ptp(mergers) < _STRETCH:
            # Most of a merger's signal comes before it.
            around = DAY * round(float(np.mean(mergers)) / DAY) - _LEAD_IN
        key = (sources, around) if self.estimates_noise or self.samples_level else None
        return self.keep(
            "product", key, lambda: InnerProduct(self.grid, self.noise_curve(sources, around))
        )

    def _is_brief(self, source: Source) -> bool:
        """Return whether a source has its power in one season: a merger's, or the data's last."""
        merged = source.waveform.kind == "mbhb" and source.shape[COALESCENCE_TIME] < self.grid.end
        return bool(merged or source.waveform.axis == "frequency")

    def stretches(self) -> list[Stretch]:
        """Return the searches to make. Only a frequency-domain waveform's is split in time."""
        stream, stretches = self.stream, []
        for kind, waveform in self.waveforms.items():
            if waveform.axis == "time" or len(self.seasons) == 2:
                stretches.append(Stretch(kind, (0, stream.size)))
                continue
            earliest, latest = self.job.sources.of(kind).prior["coalescence_time"]
            edges = np.clip([-np.inf, *self.seasons[1:-1], np.inf], earliest, latest)
            for low, high in itertools.pairwise(np.unique(edges).tolist()):
                times = np.array([min(low, self.seasons[-2]) - _LEAD_IN, high + _LEAD_OUT])
                first, last = np.clip((times - stream.start) / stream.cadence, 0, stream.size)
                mergers = max(low - DAY / 4, earliest), min(high + DAY / 4, latest)
                stretches.append(Stretch(kind, (int(first), int(last)), mergers))
        return stretches

    def tiles(
        self, stretch: Stretch, sources: Sequence[Source], known: Sequence[Source] | None = None
    ) -> Tiles:
        """Return the tiles of a stretch of the data less some sources.

        The noise is what those leave, or else what the ``known`` sources do.
        """
        known = sources if known is None else known

        def build() -> Tiles:
            if stretch.mergers is None:
                product, space = self.product(known), self.spaces[stretch.kind]
                return Tiles(product, space, gated(product, self.residual(sources), self.closed))
            part = self.residual_stream(sources).between(*stretch.samples)
            grid = self.grid_for(part, self.sharp)
            prior = self.job.sources.of(stretch.kind).prior | {"coalescence_time": stretch.mergers}
            curve = self.noise_curve(known, part.start + part.duration / 2)
            space = Space(self.waveforms[stretch.kind], prior, grid)
            product = InnerProduct(grid, curve)
            return Tiles(product, space, gated(product, grid.transform(part.strain), self.closed))

        return self.keep("tiles", (stretch, sources, known), build)
