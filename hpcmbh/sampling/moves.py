"""Proposals for one source's position. Each returns its Hastings factor; none decides anything."""

import math
from collections.abc import Mapping
from enum import IntEnum

import numpy as np

from hpcmbh.compiled import Pointer, Struct, inline, internal
from hpcmbh.sampling.mixture import (
    MIXTURE,
    Mixture,
    add_gaussian,
    choose,
    density,
    draw_component,
    wrapped,
)
from hpcmbh.sampling.quadratic import law_of
from hpcmbh.sampling.target import LAW, MAX_DIMENSION, Functions, Group, call_draw

HISTORY_SIZE = 256
_MAX_SYMMETRIES = 16


class Move(IntEnum):
    """The kinds of step, which also index a chain's tallies."""

    FISHER = 0
    """A Gaussian along the Fisher matrix's eigenvectors (Cornish & Porter, section 4)."""
    WIDE = 1
    """Uniform within ten standard deviations."""
    ISLAND = 2
    """A hop along a chain of maxima (their Eq. 48)."""
    PRIOR = 3
    SYMMETRY = 4
    """A jump to a twin, such as the antipodal sky."""
    DIFFERENTIAL = 5
    """The difference between two of the burn-in's positions."""
    LOCAL = 6
    """A Gaussian shaped like a nearby component of the learned mixture."""
    INDEPENDENT = 7
    """A draw from the learned mixture."""
    BIRTH = 8
    DEATH = 9


_FISHER, _WIDE, _ISLAND, _PRIOR, _SYMMETRY, _DIFFERENTIAL, _LOCAL, _INDEPENDENT = range(8)
BIRTH, DEATH = Move.BIRTH.value, Move.DEATH.value

PROPOSALS = np.dtype(
    [
        *((name, "i8") for name in ("dimension", "least", "most", "held")),
        *((name, "i8") for name in ("symmetry_count", "history_size")),
        ("law", LAW),
        ("prior_share", "f8"),
        ("weights", "f8", BIRTH),
        *((name, "f8", MAX_DIMENSION) for name in ("periods", "deviations", "island")),
        ("fisher", "f8", (MAX_DIMENSION, MAX_DIMENSION)),
        ("symmetries", "f8", (_MAX_SYMMETRIES, 2, MAX_DIMENSION)),
        ("history", "f8", (HISTORY_SIZE, MAX_DIMENSION)),
        ("mixture", MIXTURE),
    ]
)
"""One group as the compiled chain sees it, with all that its moves need."""


def new_proposals(groups: tuple[Group, ...]) -> np.ndarray:
    """Return one PROPOSALS record a group. Until told more, each draws from its prior."""
    records = np.zeros(len(groups), PROPOSALS)
    for record, group in zip(records, groups, strict=True):
        dimension, symmetries = group.dimension, len(group.symmetries)
        record["dimension"], record["held"] = dimension, group.held
        record["least"], record["most"] = group.count
        record["law"] = law_of(group)[0]
        record["periods"][:dimension] = group.periods
        record["symmetry_count"] = symmetries
        record["symmetries"][:symmetries, :, :dimension] = group.symmetries
        record["prior_share"] = 1.0
        set_weights(record, {Move.PRIOR: 1.0})
    return records


def set_weights(record: Struct, weights: Mapping[Move, float]) -> None:
    """Set how often each move is made, leaving out those that have nothing to work with."""
    usable = np.array([weights.get(Move(move), 0.0) for move in range(BIRTH)])
    usable[Move.SYMMETRY] *= record["symmetry_count"] > 0
    usable[Move.DIFFERENTIAL] *= record["history_size"] > 1
    usable[Move.LOCAL] *= record["mixture"]["size"] > 0
    record["weights"] = usable / usable.sum()


def set_mixture(record: Struct, mixture: Mixture) -> None:
    """Set what births and independent moves draw from. The prior gets the weight left over."""
    mixture.pack(record["mixture"], record["periods"][: record["dimension"]])
    record["prior_share"] = 1 - mixture.weights.sum()


def set_history(record: Struct, positions: np.ndarray) -> None:
    """Set the positions whose differences are steps. Those past `HISTORY_SIZE` are left out."""
    size = record["history_size"] = min(len(positions), HISTORY_SIZE)
    record["history"][:size, : record["dimension"]] = positions[:size]


def set_covariance(record: Struct, covariance: np.ndarray, on_island: np.ndarray | int = 0) -> None:
    """Shape the Fisher, wide and island moves. ``on_island`` marks the coordinates that hop."""
    dimension = len(covariance)
    deviations = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    factor = deviations[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    record["fisher"][:dimension, :dimension] = factor
    record["deviations"][:dimension] = deviations
    # One standard deviation in each, with the signs of the ridge: mixed signs would leave it.
    ridge = np.sign(covariance[np.argmax(on_island)])
    record["island"][:dimension] = deviations * ridge * on_island


@internal
def _draw_prior(
    functions: Functions, index: int, group: Struct, position: Pointer, rng: np.random.Generator
) -> None:
    for i in range(group.dimension):
        position[i] = rng.random()
    call_draw(functions.draw, functions.context, index, position)


@internal
def draw_independent(
    functions: Functions,
    index: int,
    group: Struct,
    share: float,
    position: Pointer,
    rng: np.random.Generator,
) -> bool:
    """Draw from the mixture, its weights times ``share``, or else the prior. Return success."""
    component = choose(group.mixture.weights, group.mixture.size, rng.random() / share)
    if component == group.mixture.size:
        _draw_prior(functions, index, group, position, rng)
        return True
    drawn = draw_component(group.mixture, component, position, rng)
    _wrap(group, position)
    return drawn


@internal
def log_importance(group: Struct, share: float, position: Pointer, log_prior: float) -> float:
    """Return ln(prior / the density of `draw_independent`)."""
    ratio = group.prior_share + density(group.mixture, position) * math.exp(-log_prior)
    return -math.log(1 - share + share * ratio)


@inline
def _wrap(group: Struct, position: Pointer) -> None:
    for i in range(group.dimension):
        if group.periods[i] > 0:
            position[i] %= group.periods[i]


@inline
def _step_size(dimension: int, rng: np.random.Generator) -> float:
    """Return a size near the best for a Gaussian, or now and then one far smaller."""
    pick = rng.random()
    return float((0.15 if pick < 0.15 else 2.8 * pick) / math.sqrt(dimension))


@internal
def _local_step(group: Struct, position: Pointer, rng: np.random.Generator) -> float:
    mixture = group.mixture
    total = density(mixture, position)
    k = min(choose(mixture.shares, mixture.size, total * rng.random()), mixture.size - 1)
    forward = mixture.shares[k] / total
    size = _step_size(group.dimension, rng)
    add_gaussian(mixture.factors[k], group.dimension, size, position, rng)
    total = density(mixture, position)
    return math.log(mixture.shares[k] / total / forward)


@internal
def propose(
    functions: Functions,
    index: int,
    group: Struct,
    move: int,
    position: Pointer,
    rng: np.random.Generator,
) -> float:
    """Move a position in place. Return ln(reverse density / forward density), or -inf.

    For PRIOR and INDEPENDENT, whose densities involve the prior, that ratio is `log_hastings`.
    """
    dimension, log_ratio = group.dimension, 0.0
    if move == _FISHER:
        add_gaussian(group.fisher, dimension, _step_size(dimension, rng), position, rng)
    elif move == _WIDE:
        for i in range(dimension):
            position[i] += 10 * group.deviations[i] * (2 * rng.random() - 1)
    elif move == _ISLAND:
        hop = (1.0 if rng.random() < 0.5 else -1.0) * 30.0 ** rng.random()
        for i in range(dimension):
            position[i] += hop * group.island[i]
    elif move == _PRIOR:
        _draw_prior(functions, index, group, position, rng)
    elif move == _SYMMETRY:
        k = int(group.symmetry_count * rng.random())
        for i in range(dimension):
            position[i] = group.symmetries[k, 0, i] * position[i] + group.symmetries[k, 1, i]
    elif move == _DIFFERENTIAL:
        first = int(group.history_size * rng.random())
        second = int(group.history_size * rng.random())
        # The whole difference carries a position from one mode to another.
        size = 1.0 if rng.random() < 0.3 else 0.7 * _step_size(dimension, rng)
        for i in range(dimension):
            difference = group.history[first, i] - group.history[second, i]
            position[i] += size * wrapped(difference, group.periods[i])
    elif move == _LOCAL:
        log_ratio = _local_step(group, position, rng)
    elif not draw_independent(functions, index, group, 1.0, position, rng):
        log_ratio = -math.inf
    _wrap(group, position)
    return log_ratio


@inline
def log_hastings(group: Struct, move: int, position: Pointer, log_prior: float) -> float:
    """Return one end's part of the acceptance ratio: its prior, over any density that drew it."""
    if move == _PRIOR:
        return 0.0
    return log_importance(group, 1.0, position, log_prior) if move == _INDEPENDENT else log_prior
