"""Split the posterior into blocks that can be sampled apart, and build each one's target.

A source loud enough never to vanish is *anchored*: it is sampled on nodes, in one block with the
anchored sources whose errors overlap its own. All fainter sources are *free*: they are born and
die anywhere in the prior, in the data less the anchored sources' best fits. What this leaves out
is measured afterwards against the exact likelihood.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpcmbh.inference.observation import Observation, Stretch
from hpcmbh.likelihood.exact import InnerProduct
from hpcmbh.likelihood.model import Member, Model, quadratics, source_at
from hpcmbh.likelihood.nodes import Interpolant, Patch
from hpcmbh.likelihood.space import Space
from hpcmbh.physics.parameters import Source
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
from hpcmbh.search.modes import find_modes, training_set
from hpcmbh.search.polish import LEAST_HEAT, LEAST_SLACK
from hpcmbh.seeds import generator

ANCHOR_SNR = 12.0
"""Above this, ln L exceeds any prior's Occam penalty by some 30, so a source never dies."""
NODE_TOLERANCE = 0.01
_NEGLIGIBLE_POWER = 1e-5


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
    """Return each member's patch and starting points, and the couplings between members."""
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
        tolerance = NODE_TOLERANCE / block.fineness
        interpolants.append(Interpolant(product, source, source_at(space, rows), tolerance))
        patches[str(place)] = {
            "patch": interpolants[-1].patch(residual)._asdict(),
            "modes": modes,
            "starts": rng.permutation(starts)[:64],
        }
    pairs = itertools.combinations(enumerate(interpolants), 2)
    couplings = {f"{a},{b}": first.coupling(second) for (a, first), (b, second) in pairs}
    return {"patches": patches, "couplings": couplings}


def _free_member(observation: Observation, block: Block, kind: str, **facts: Any) -> Member:
    tiles = observation.tiles(Stretch(kind, (0, observation.stream.size)), block.anchored)
    guesses = _rows(tiles.space, [s for s in block.guesses if s.waveform.kind == kind])
    guesses = guesses[np.isfinite(tiles.space.inspect(guesses[:, POSITION:AMPLITUDES])[1])]
    held = sum(source.waveform.kind == kind for source in block.anchored)
    facts |= {"count": block.free[kind], "held": held, "guesses": guesses}
    member = Member.free(tiles, _NEGLIGIBLE_POWER, **facts)
    squares = quadratics(Model([member]), 0, guesses[:, POSITION:AMPLITUDES])[:, SQUARE:OFFSET]
    amplitudes = guesses[:, AMPLITUDES:POWER]
    guesses[:, POWER] = np.einsum("ki,kij,kj->k", amplitudes, squares.reshape(-1, 4, 4), amplitudes)
    return member


def block_model(observation: Observation, block: Block, nodes: Mapping[str, Any]) -> Model:
    """Return a block's target, given what `build_nodes` made of it."""

    def build() -> Model:
        product, members, facts = block.product(observation), [], {}
        if observation.job.sample.method == "maximised":
            facts["amplitudes"] = Amplitudes.MAXIMISE_TWO
        for kind, own in zip(block.kinds, nodes["patches"].values(), strict=False):
            patch, space = Patch(**own["patch"]), observation.spaces[kind]
            members.append(Member.anchored(product, space, patch, guesses=own["modes"], **facts))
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


def first_states(
    observation: Observation, block: Block, nodes: Mapping[str, Any], ladder: int
) -> dict[str, Any]:
    """Return each rung's first state. They are spread over the modes, wider than the posterior."""
    model, states = block_model(observation, block, nodes), []
    rng = generator(observation.job.seed, f"start/{list(block.members)}/{ladder}")
    for _ in range(observation.job.sample.rungs):
        rows = [rng.choice(own["starts"], 1) for own in nodes["patches"].values()]
        for kind, group in zip(block.free, model.groups[len(rows) :], strict=True):
            space, least = observation.spaces[kind], group.count[0]
            drawn = _rows(space, [space.draw_source(rng) for _ in range(least)])
            rows.append(np.vstack([group.guesses[:least], drawn])[:least])
        for index, own in enumerate(rows):
            own[:, GROUP] = index
        states.append(model.state(np.vstack([np.zeros((0, SOURCE_SIZE)), *rows])))
    return {"states": np.array(states)}
