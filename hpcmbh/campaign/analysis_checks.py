"""Hold the draws to the exact likelihood, and say how to mend a fast one that errs."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import softmax

from hpcmbh.campaign.analysis_tasks import run_all
from hpcmbh.campaign.runner import Runner
from hpcmbh.inference.blocks import Block
from hpcmbh.inference.detection import clusters
from hpcmbh.inference.observation import Observation
from hpcmbh.inference.verification import likelihood_errors
from hpcmbh.sampling.target import COUNT, GROUP, sources_of

# The terms between blocks have zero mean, and alter each source only at second order. So they may
# be this many times the tolerance.
_LENIENCY = 3
# Sources that overlap less than this cannot be the cause of such terms.
_UNCOUPLED = 0.005
# The exact likelihood is checked on as many draws as cost about this many samples of signal.
_CHECK_COST, _CHECKED_DRAWS = 3e7, (16, 128)
_TRAINING_DRAWS = 400
# A smaller shift in the mean number of undetectable sources goes into that number's error bar.
_WORST_COUNT_SHIFT = 0.5


def _cost(observation: Observation, draws: Sequence[np.ndarray]) -> float:
    return float(observation.stream.size * max(sum(own[:, COUNT].mean() for own in draws), 1))


def exact_errors(
    observation: Observation, runner: Runner, blocks: Sequence[Block], draws: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return `likelihood_errors` of some blocks at all their draws, shared among the workers."""
    count = len(draws[0])
    tasks = int(np.clip(count * _cost(observation, draws) / _CHECK_COST, 4, max(count // 4, 4)))
    parts = np.array_split(np.arange(count), min(tasks, count))
    arguments = [(blocks, [own[part] for own in draws]) for part in parts]
    results = run_all(runner, likelihood_errors, "exact likelihoods", arguments)
    own, cross = (np.vstack([result[name] for result in results]) for name in ("own", "cross"))
    return own, cross


class Check:
    """The errors in ln L at some draws: each block's ``own``, and its ``cross`` terms."""

    def __init__(
        self,
        observation: Observation,
        runner: Runner,
        blocks: Sequence[Block],
        draws: Sequence[np.ndarray],
    ) -> None:
        self._observation, self._runner = observation, runner
        self._tolerance, self._blocks = observation.job.sample.tolerance, list(blocks)
        self._count = int(np.clip(_CHECK_COST / _cost(observation, draws), *_CHECKED_DRAWS))
        self._draws = list(draws)
        self.own, self.cross = self._measure(range(len(blocks)))

    def _picked(self, draws: np.ndarray) -> np.ndarray:
        return draws[np.linspace(0, len(draws) - 1, self._count).round().astype(int)]

    def _measure(self, indices: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        blocks = [self._blocks[i] for i in indices]
        draws = [self._picked(self._draws[i]) for i in indices]
        return exact_errors(self._observation, self._runner, blocks, draws)

    def renew(self, blocks: Sequence[Block], draws: Sequence[np.ndarray]) -> None:
        """Check the blocks that `refined` replaced. Finer nodes do not change the cross terms."""
        changed = [i for i, block in enumerate(blocks) if block is not self._blocks[i]]
        for index in changed:
            self._blocks[index], self._draws[index] = blocks[index], draws[index]
        self.own[:, changed] = self._measure(changed)[0]

    @property
    def errors(self) -> np.ndarray:
        """The whole error at each checked draw."""
        return np.asarray((self.own + self.cross / 2).sum(axis=1))

    def refined(self) -> list[Block] | None:
        """Return the blocks with finer nodes for those whose error is too large, if any is."""
        blocks = list(self._blocks)
        for index, block in enumerate(self._blocks):
            # With free sources, only a draw that has none shows the nodes' error.
            alone = self._picked(self._draws[index])[:, COUNT] == len(block.members)
            errors = self.own[alone, index]
            # A constant error changes no posterior, and the evidence is corrected for it.
            if block.members and len(errors) and errors.std() > self._tolerance / 3:
                rows = sources_of(self._draws[index])[1]
                visited = [rows[rows[:, GROUP] == group] for group in range(len(block.members))]
                training = [
                    np.vstack([*block.training[i : i + 1], own[:: len(own) // _TRAINING_DRAWS + 1]])
                    for i, own in enumerate(visited)
                ]
                fineness = 3 * block.fineness
                blocks[index] = dataclasses.replace(block, fineness=fineness, training=training)
        return (
            blocks if any(a is not b for a, b in zip(blocks, self._blocks, strict=True)) else None
        )

    @property
    def _coupling(self) -> np.ndarray:
        """Each block's cross terms' scatter a source, over what is tolerable.

        A rare draw in which a faint source lies on a loud one's errors does not move it.
        """
        deviations = abs(self.cross - np.median(self.cross, axis=0))
        sizes = np.array([max(len(block.members), 1) for block in self._blocks])
        scatter = np.quantile(deviations, 0.9, axis=0) / 1.645 / np.sqrt(sizes)
        return np.asarray(scatter / (_LENIENCY * self._tolerance))

    def joined(self, overlaps: np.ndarray) -> list[list[int]] | None:
        """Join each anchored block that turns out to be coupled to the one that it overlaps most.

        Return the members of all the anchored blocks, unless there is none to join.
        """
        apart = [block for block in self._blocks if not block.free]
        erring = self._coupling[: len(apart)] > 1
        links = np.eye(len(apart), dtype=bool)
        for index in np.flatnonzero(erring):
            most = np.array(
                [overlaps[np.ix_(apart[index].members, b.members)].max() for b in apart]
            )
            most[index] = _UNCOUPLED
            links[index, np.argmax(most)] = True
        groups = clusters(links)
        if len(groups) == len(apart):
            return None
        return [sorted(i for index in group for i in apart[index].members) for group in groups]

    def count_shifts(self, quantile: float = 1.0) -> np.ndarray:
        """Return how far the exact ln L moves each block's mean count, as `assess` scales it.

        Errors are capped at this quantile of theirs.
        """
        counts = np.transpose([self._picked(draws)[:, COUNT] for draws in self._draws])
        errors = self.own + self.cross
        weights = softmax(np.minimum(errors, np.quantile(errors, quantile, axis=0)), axis=0)
        shifts = np.sum(weights * counts, axis=0) - counts.mean(axis=0)
        return np.asarray(abs(shifts) / np.maximum(counts.std(axis=0), 1))

    @property
    def miscounted(self) -> np.ndarray:
        """Whether the exact ln L moves each block's count by too much for an error bar."""
        return self.count_shifts(0.95) > _WORST_COUNT_SHIFT  # one rare draw proves nothing

    def unmended(self, catalogued: Mapping[int, np.ndarray]) -> tuple[float, list[int]]:
        """Return the worst scatter, and the blocks to reweight for it: none if it is tolerable.

        ``catalogued`` has the draws of those sources alone, for each block that has any. All the
        other sources give only a count, and are judged by that.
        """
        own, erring, coupling = self.own.std(axis=0), self.miscounted, self._coupling
        for index, draws in catalogued.items():
            block = self._blocks[index]
            if block.free and not erring[index]:
                picked = [self._picked(draws)]
                own[index] = exact_errors(self._observation, self._runner, [block], picked)[0].std()
            erring[index] |= own[index] > self._tolerance
        coupled = (coupling > 0.5) & (coupling[list(catalogued)] > 1).any()
        spreads = np.maximum(own * erring, coupling * coupled * _LENIENCY * self._tolerance)
        return float(spreads.max()), np.flatnonzero(erring | coupled).tolist()
