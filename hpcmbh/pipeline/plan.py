"""The plan of a posterior: how the catalogue is split into blocks, and what the audit has asked."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import SHAPE_NAMES
from hpcmbh.pipeline.assessment import Assessment
from hpcmbh.pipeline.blocks import LOUD_SNR, Block, Jumps, log_share_above_floor, snr_floor
from hpcmbh.pipeline.catalogue import Catalogue, Detection
from hpcmbh.pipeline.fitting import clusters
from hpcmbh.pipeline.tasks import Task, Tasks
from hpcmbh.pipeline.training import outgrows_basis
from hpcmbh.pipeline.vetting import merge_together
from hpcmbh.sampling.target import SOURCE_SIZE

# Sources that overlap more than this are sampled together. Apart, their terms in ln L would scatter
# by over the default tolerance.
_COUPLED = 0.05
# Each retraining makes a basis this much finer, up to a limit set by the rounding of its signals.
FINER, _FINEST = 3.0, 27.0


@dataclass(frozen=True, eq=False)
class Plan:
    """What to sample. Unless it ``samples_count``, the number of sources stays the catalogue's.

    ``log_shares`` is `log_share_above_floor` for each kind. The ``wide`` detections count as faint,
    since no basis can hold them. The rest is the audit's doing, and counts only the `loud` sources:
    pairs that are ``joined``, and rows for each one's ``training``. The ``reweighted`` blocks need
    a ``margin`` times the usual draws. Sampling ``stops_early`` for an objection, until one cannot
    be met.
    """

    catalogue: Catalogue
    samples_count: bool
    log_shares: Mapping[str, float]
    wide: tuple[int, ...] = ()
    joined: tuple[tuple[int, int], ...] = ()
    training: Mapping[int, tuple[np.ndarray, ...]] = field(default_factory=dict)
    reweighted: tuple[int, ...] = ()
    margin: float = 1.0
    stops_early: bool = True

    @property
    def loud(self) -> list[int]:
        """The indices of the detections that never die."""
        detections = enumerate(self.catalogue.detections)
        return [i for i, own in detections if own.snr >= LOUD_SNR and i not in self.wide]

    @property
    def faint(self) -> list[Detection]:
        """The other detections."""
        return [own for i, own in enumerate(self.catalogue.detections) if i not in self.loud]

    @property
    def overlaps(self) -> np.ndarray:
        """The loud detections' overlaps."""
        return self.catalogue.overlaps[np.ix_(self.loud, self.loud)]

    def may_retrain(self, member: int) -> bool:
        """Return whether a loud source's basis can still be made finer."""
        return bool(FINER ** len(self.training.get(member, ())) < _FINEST)

    def needs_revision(self, assessment: Assessment) -> bool:
        """Return whether a block's draws raise an objection that is worth stopping for."""
        untrained = any(map(self.may_retrain, assessment.untrained))
        return self.stops_early and bool(self.missed(assessment) or assessment.edges or untrained)

    def missed(self, assessment: Assessment) -> list[Source]:
        """Return the loud sources among a block's faint ones, but for those that were put there."""
        wide = [self.catalogue.sources[index] for index in self.wide]
        return [own for own in assessment.loud if not any(merge_together(own, w) for w in wide)]

    def shapes(self) -> dict[str, np.ndarray]:
        """Return where faint sources of each kind may be: faint detections, and lesser peaks."""
        return {
            kind: np.vstack(
                [np.zeros((0, len(SHAPE_NAMES)))]
                + [own.source.shape for own in self.faint if own.source.waveform.kind == kind]
                + [own for segment, own in self.catalogue.finished.items() if segment.kind == kind]
            )
            for kind in self.log_shares
        }

    def blocks(self, tasks: Tasks) -> list[Block]:
        """Return the fixed-dimension blocks, and then any trans-dimensional one."""
        catalogue, jumps = self.catalogue, {}
        loud = [catalogue.sources[index] for index in self.loud]
        for kind, log_share in self.log_shares.items():
            low, high = tasks.observation.job.sources.of(kind).count
            if not self.samples_count:
                low = high = max(low, catalogue.count(kind))
            if high > (held := sum(source.waveform.kind == kind for source in loud)):
                jumps[kind] = Jumps((max(low - held, 0), high - held), log_share)

        def block(members: list[int], kinds: Mapping[str, Jumps]) -> Block:
            lessons = [self.training.get(member, ()) for member in members]
            training = [np.vstack([np.zeros((0, SOURCE_SIZE)), *own]) for own in lessons]
            fineness = FINER ** max(map(len, lessons), default=0)
            return Block(loud, catalogue.noise, members, kinds, fineness, training)

        if tasks.observation.samples_level:  # the level depends on every source
            return [block(list(range(len(loud))), jumps)]
        linked = self.overlaps > _COUPLED
        for pair in self.joined:
            linked[pair] = True
        blocks = [block(members, {}) for members in clusters(linked)]
        return blocks + [block([], jumps)] * bool(jumps or not blocks)


def first_plan(tasks: Tasks, catalogue: Catalogue, samples_count: bool) -> Plan:
    """Return the plan for a catalogue that has not been audited."""
    shares = dict.fromkeys(tasks.observation.waveforms, 0.0)
    floored = [kind for kind in shares if snr_floor(tasks.observation, kind)]
    work = [Task(log_share_above_floor, kind, catalogue.noise) for kind in floored]
    shares |= zip(floored, tasks.all("normalising the prior", work), strict=True)
    plan = Plan(catalogue, samples_count, shares)
    trials = [Task(outgrows_basis, catalogue.sources[i], catalogue.noise) for i in plan.loud]
    return replace(plan, wide=tuple(compress(plan.loud, tasks.all("reduced bases", trials))))
