"""The catalogue: all that a run knows so far. It never changes; each step returns a new one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hpcmbh.noise.model import Noise
from hpcmbh.physics.parameters import Source
from hpcmbh.pipeline.observation import Domain
from hpcmbh.pipeline.segments import Residual, Segment
from hpcmbh.verdict.diagnosis import Cause
from hpcmbh.verdict.findings import Finding
from hpcmbh.verdict.flaws import Event


@dataclass(frozen=True, eq=False)
class Detection:
    """A source, its ln L given the others, and how many of its ``chains`` reached it.

    Others have moved its best fit by ``shift`` standard deviations since that was found. It is not
    yet ``vetted`` while a revision may mend a poor fit. If its first fit was poor, that has a
    ``cause``, and the boxes where its residual lies may be ``closed`` to the search.
    ``leftover_snr`` is that of the loudest candidate that was only this residual.
    """

    source: Source
    log_likelihood: float
    chains_agreeing: int = 0
    chains: int = 0
    shift: float = 0.0
    vetted: bool = False
    cause: str = Cause.NONE
    closed: tuple[np.ndarray, ...] = ()
    leftover_snr: float = 0.0

    @property
    def snr(self) -> float:
        """The SNR of the best fit."""
        return float(np.sqrt(2 * max(self.log_likelihood, 0)))


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The sources found in a ``domain``, the ``noise`` that they leave, and what is left to search.

    ``thresholds`` has each kind's detection threshold in ln L, and ``overlaps`` a row for each
    detection. ``bursts`` are the candidates that a burst fitted better, with their boxes.
    ``finished`` has, for each segment with no more sources, the shapes that came nearest to being
    one. ``rejections`` has a segment for each false candidate. ``warnings`` name the caps reached.
    ``preference`` is the ln L that higher harmonics have added, while a run chooses its waveform.
    """

    domain: Domain
    noise: Noise
    thresholds: Mapping[str, float]
    detections: tuple[Detection, ...] = ()
    overlaps: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    bursts: tuple[tuple[Event, np.ndarray], ...] = ()
    finished: Mapping[Segment, np.ndarray] = field(default_factory=dict)
    rejections: tuple[Segment, ...] = ()
    revisions: int = 0
    warnings: tuple[Finding, ...] = ()
    preference: float = 0.0

    @property
    def sources(self) -> list[Source]:
        """The best fits."""
        return [detection.source for detection in self.detections]

    @property
    def residual(self) -> Residual:
        """The data in which further sources are looked for."""
        closed = [boxes for own in self.detections for boxes in own.closed]
        closed += [np.zeros((0, 4)), *(boxes for _, boxes in self.bursts)]
        return Residual(self.sources, self.noise, np.vstack(closed))

    def count(self, kind: str) -> int:
        """Return the number of sources of a kind."""
        return sum(source.waveform.kind == kind for source in self.sources)

    def threshold(self, source: Source) -> float:
        """Return the ln L that a source like this must have."""
        return self.thresholds[source.waveform.kind]

    def adding(self, detections: Sequence[Detection]) -> Catalogue:
        """Return the catalogue with more detections at its end, whose overlaps are still zero."""
        overlaps = np.pad(self.overlaps, (0, len(detections)))
        return replace(self, detections=(*self.detections, *detections), overlaps=overlaps)

    def without(self, indices: Collection[int]) -> Catalogue:
        """Return the catalogue less some detections."""
        kept = [index for index in range(len(self.detections)) if index not in indices]
        detections = tuple(self.detections[index] for index in kept)
        return replace(self, detections=detections, overlaps=self.overlaps[np.ix_(kept, kept)])

    def changing(self, index: int, **changes: object) -> Catalogue:
        """Return the catalogue with some fields of one detection changed."""
        detections = list(self.detections)
        detections[index] = replace(detections[index], **changes)  # type: ignore[arg-type]
        return replace(self, detections=tuple(detections))

    def warning(self, finding: Finding) -> Catalogue:
        """Return the catalogue with a warning, which it holds only once."""
        return replace(self, warnings=(*(w for w in self.warnings if w != finding), finding))
