"""Split the posterior into blocks that can be sampled apart, and build each one's target.

A source loud enough never to vanish is *anchored*: it is sampled on nodes, in one block with the
anchored sources whose errors overlap its own. All fainter sources are *free*: they are born and
die anywhere in the prior, in the data less the anchored sources' best fits. What this leaves out
is measured afterwards against the exact likelihood.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpcmbh.inference.observation import Observation, Stretch
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.model import Member, Model, quadratics, source_at
from hpcmbh.likelihood.nodes import Interpolant, Patch
from hpcmbh.likelihood.space import Space
from hpcmbh.likelihood.tiles import Tiles
from hpcmbh.physics.parameters import Source
from hpcmbh.sampling.charting import charted
from hpcmbh.sampling.ladder import first_temperatures
from hpcmbh.sampling.mixture import Mixture
from hpcmbh.sampling.rung import first_lessons
from hpcmbh.sampling.scouting import scouted
from hpcmbh.sampling.target import (
    AMPLITUDES,
    GROUP,
    OFFSET,
    POSITION,
    POWER,
    SOURCE_SIZE,
    SQUARE,
    Amplitudes,
    Noise,
)
from hpcmbh.search.annealer import fits
from hpcmbh.search.modes import any_sky, find_modes, plateau, training_set
from hpcmbh.search.polish import LEAST_HEAT, LEAST_SLACK
from hpcmbh.search.ridge import broad_peaks
from hpcmbh.search.seeding import broad_noise_peaks
from hpcmbh.seeds import generator

ANCHOR_SNR = 12.0
"""Above this, ln L exceeds any prior's Occam penalty by some 30, so a source never dies."""
NODE_TOLERANCE = 0.01
_NEGLIGIBLE_POWER, _STARTS, _SCOUTED_GUESSES, _SKIES = 1e-5, 64, 12, 16
# A fainter source may have a `plateau`. One that then needs so many nodes is `charted`.
_PLATEAU_SNR, _MANY_NODES = 100.0, 36


@dataclass(frozen=True)
class Block:
    """Some of the ``anchored`` sources (``members``), and free sources of some kinds.

    ``free`` maps each such kind to its range of counts, and ``guesses`` are where they may be.
    ``fineness`` and ``training`` (a member's rows) say how the nodes are to be refined.
    Its groups are the members, and then the free kinds.
    """

    anchored: Sequence[Source]
    members: Sequence[int]
    free: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    guesses: Sequence[Source] = ()
    fineness: float = 1.0
    training: Sequence[np.ndarray] = ()

    @property
    def kinds(self) -> list[str]:
        """The kind of each group."""
        return [self.anchored[index].waveform.kind for index in self.members] + list(self.free)

    def product(self, observation: Observation) -> InnerProduct:
        """Return the inner product of this block's season."""
        near = [] if self.free else [self.anchored[index] for index in self.members]
        return observation.product(self.anchored, near)


def _rows(space: Space, sources: Sequence[Source]) -> np.ndarray:
    rows = np.zeros((len(sources), SOURCE_SIZE))
    for row, source in zip(rows, sources, strict=True):
        row[POSITION : POSITION + space.dimension] = space.position(source.shape)
        row[AMPLITUDES:POWER] = source.amplitudes
    return rows


def build_nodes(observation: Observation, block: Block) -> dict[str, Any]:
    """Return each member's patch, modes and starting points, and the couplings between members.

    A member whose posterior is wide enough to be charted also has ``seeds`` for that.
    """
    product, residual = block.product(observation), observation.residual(block.anchored)
    interpolants, patches = [], {}
    for place, index in enumerate(block.members):
        source = block.anchored[index]
        space = observation.spaces[source.waveform.kind]
        rng = generator(observation.job.seed, f"nodes/{index}")
        modes, losses = find_modes(product, space, source, LEAST_SLACK, rng)
        modes = modes[losses < LEAST_SLACK]
        rows = training_set(product, space, modes, LEAST_HEAT, None, rng)
        starts = rows[len(modes) :][space.allows_scale(source_at(space, rows[len(modes) :]))]
        rows = np.vstack([rows, *block.training[place : place + 1]])
        if wide := modes[0, POWER] < _PLATEAU_SNR**2 or any(map(len, block.training[place:][:1])):
            rows = np.vstack([rows, spread := plateau(product, space, source, rows, rng)])
        tolerance = NODE_TOLERANCE / block.fineness
        interpolants.append(Interpolant(product, space, source, source_at(space, rows), tolerance))
        wide = wide and len(interpolants[-1].nodes) > _MANY_NODES
        patches[str(place)] = {
            "patch": interpolants[-1].patch(residual)._asdict(),
            "modes": modes,
            "starts": rng.permutation(starts)[:_STARTS],
            "seeds": np.vstack([modes, rng.permutation(spread)[:_STARTS]]) if wide else modes[:0],
        }
    couplings = {
        f"{a},{b}": matrix
        for b, later in enumerate(interpolants)
        for a, matrix in enumerate(later.couplings(interpolants[:b]))
    }
    return {"patches": patches, "couplings": couplings}


def _tiles(observation: Observation, block: Block, kind: str) -> Tiles:
    return observation.tiles(Stretch(kind, (0, observation.stream.size)), block.anchored)


def _free_member(observation: Observation, block: Block, kind: str, **facts: Any) -> Member:
    tiles = _tiles(observation, block, kind)
    held = sum(source.waveform.kind == kind for source in block.anchored)
    return Member.free(tiles, _NEGLIGIBLE_POWER, count=block.free[kind], held=held, **facts)


def block_model(observation: Observation, block: Block, nodes: Mapping[str, Any]) -> Model:
    """Return a block's target, given what `build_nodes` made of it."""

    def build() -> Model:
        product, members, facts = block.product(observation), [], {}
        if observation.job.sample.method == "maximised":
            facts["amplitudes"] = Amplitudes.MAXIMISE_TWO
        for kind, own in zip(block.kinds, nodes["patches"].values(), strict=False):
            patch, space = Patch(**own["patch"]), observation.spaces[kind]
            members.append(Member.anchored(product, space, patch, **facts))
        members += [_free_member(observation, block, kind, **facts) for kind in block.free]
        couplings = {
            (int(pair.split(",")[0]), int(pair.split(",")[1])): matrix
            for pair, matrix in nodes["couplings"].items()
        }
        noise = Noise()
        if observation.samples_level:
            residual = observation.residual(block.anchored)
            noise = Noise(product.noise_power, product(residual, residual))
        return Model(members, couplings, noise)

    # A model with free sources holds their tiles, so only the latest is kept.
    return observation.keep("free model" if block.free else "model", block, build)


def _guesses(observation: Observation, block: Block, model: Model, group: int) -> np.ndarray:
    """Return the rows of a free group's guesses, with their power filled in."""
    space = observation.spaces[block.kinds[group]]
    rows = _rows(space, [s for s in block.guesses if s.waveform == space.waveform])
    rows = rows[np.isfinite(space.inspect(rows[:, POSITION:AMPLITUDES])[1])]
    squares = quadratics(model, group, rows[:, POSITION:AMPLITUDES])[:, SQUARE:OFFSET]
    amplitudes = rows[:, AMPLITUDES:POWER]
    rows[:, POWER] = np.einsum("ki,kij,kj->k", amplitudes, squares.reshape(-1, 4, 4), amplitudes)
    return rows


def scout(
    observation: Observation, block: Block, nodes: Mapping[str, Any], group: int
) -> dict[str, Any]:
    """Return the mixture that covers a group's modes, or its guesses."""
    model, own = block_model(observation, block, nodes), nodes["patches"].get(str(group))
    rng = generator(observation.job.seed, f"scout/{list(block.members)}/{group}")
    if own:
        mixture = scouted(model, group, own["modes"], rng)
        if len(own["seeds"]):
            mixture = charted(model, group, None, mixture, own["seeds"], rng)[1]
        return mixture._asdict()
    space, guesses = (
        observation.spaces[block.kinds[group]],
        _guesses(observation, block, model, group),
    )
    guesses, rest = guesses[:_SCOUTED_GUESSES], guesses[_SCOUTED_GUESSES:]
    if block.kinds[group] == "mbhb" and np.ptp(block.free["mbhb"]):
        for position in broad_noise_peaks(_tiles(observation, block, "mbhb"), rng):
            values, rows = fits(model, any_sky(space, position, _SKIES, rng), group)
            guesses = np.vstack([guesses, rows[np.argmax(values)]])
    kin = functools.partial(broad_peaks, model, space, group, rng)
    return scouted(model, group, guesses, rng, rest, kin)._asdict()


def first_ladder(
    observation: Observation,
    block: Block,
    nodes: Mapping[str, Any],
    guessed: Sequence[Mapping[str, np.ndarray]],
    ladder: int,
) -> dict[str, Any]:
    """Return a ladder's start. Its states are spread over the modes, wider than the posterior."""
    model, states = block_model(observation, block, nodes), []
    rng = generator(observation.job.seed, f"start/{list(block.members)}/{ladder}")
    for _ in range(observation.job.sample.rungs):
        rows = [rng.choice(own["starts"], 1) for own in nodes["patches"].values()]
        for group, kind in enumerate(block.free, len(rows)):
            space, least = observation.spaces[kind], block.free[kind][0]
            drawn = _rows(space, [space.draw_source(rng) for _ in range(least)])
            rows.append(
                np.vstack([_guesses(observation, block, model, group)[:least], drawn])[:least]
            )
        for index, own in enumerate(rows):
            own[:, GROUP] = index
        states.append(model.state(np.vstack([np.zeros((0, SOURCE_SIZE)), *rows])))
    temperatures, mixtures = first_temperatures(len(states)), [Mixture(**own) for own in guessed]
    lessons = {str(i): first_lessons(model, mixtures, 1 / t) for i, t in enumerate(temperatures)}
    return {"states": np.array(states), "temperatures": temperatures, "lessons": lessons}
