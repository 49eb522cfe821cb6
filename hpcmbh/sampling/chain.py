"""The compiled Metropolis chain that anneals, samples, and adds and removes sources.

A *sweep* tries to add or remove sources, visits sources for some steps each, and draws the noise
level. Every step also integrates out and redraws the source's amplitudes.
"""

import math
from typing import Any

import numpy as np

from hpcmbh.compiled import Pointer, Struct, inline, internal, jit, pointer
from hpcmbh.sampling import quadratic
from hpcmbh.sampling.mixture import choose
from hpcmbh.sampling.moves import (
    BIRTH,
    DEATH,
    Move,
    draw_independent,
    log_hastings,
    log_importance,
    new_proposals,
    propose,
)
from hpcmbh.sampling.target import (
    COUNT,
    GROUP,
    LOG_LIKELIHOOD,
    POSITION,
    POWER,
    SIGMA,
    SOURCE_SIZE,
    SOURCES,
    Functions,
    Target,
    UnknownLevel,
    call_focus,
    call_log_prior,
)

STEPS_A_VISIT = 8
# Undetectable sources come and go all over the prior, so their count takes many jumps a sweep, and
# half of its births are from the prior. Above a floor in power, sources live only on known peaks.
_JUMPS_A_SWEEP, _FEWEST_JUMPS = 10, 2
_BORN_ON_PEAKS, _BORN_ON_PEAKS_ABOVE_FLOOR = 0.5, 0.9
# Sources beyond the required ones are mostly faint; visiting every one would swamp a hot chain.
_EXTRA_VISITS = 1
# Among them, those with this squared SNR are the ones that get measured. Each has a visit more.
_PROMINENT_POWER = 16.0

_UNUSED = np.random.default_rng(0)
_WORKSPACE = np.dtype(
    [
        ("quadratic", quadratic.QUADRATIC),
        ("trial", "f8", SOURCE_SIZE),
        ("tallies", "i8", (len(Move), 2)),
    ]
)


class Chain:
    """One Markov chain on a target: its ``state``, and the ``proposals`` of each group."""

    def __init__(self, target: Target, state: np.ndarray | None = None) -> None:
        self.target = target
        self.state = target.state(np.zeros((0, SOURCE_SIZE))) if state is None else state.copy()
        self.proposals = new_proposals(target.groups)
        self._workspace = np.zeros(1, _WORKSPACE)

    @property
    def tallies(self) -> np.ndarray:
        """For each Move, how often it was tried and how often accepted."""
        return np.asarray(self._workspace["tallies"][0])

    @property
    def sources(self) -> np.ndarray:
        """A view of the state's sources, one a row."""
        return self.state[SOURCES:].reshape(-1, SOURCE_SIZE)[: int(self.state[COUNT])]

    def advance(self, beta: float, sweeps: int, rng: np.random.Generator) -> np.ndarray:
        """Run at an inverse temperature, and return the state after each sweep."""
        states = np.empty((sweeps, len(self.state)))
        functions, noise = self.target.functions, self.target.noise
        _advance(functions, noise, self.proposals, self._workspace, self.state, beta, states, rng)
        return states

    def place(self, sources: np.ndarray) -> np.ndarray:
        """Replace the state by one that holds these rows, and return it with its ln L."""
        self.state[:] = self.target.state(sources)
        self.advance(1.0, 0, _UNUSED)
        return self.state

    def grow(
        self, groups: np.ndarray, beta: float, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return ``count`` states of one independent draw for each of ``groups``, and ln weights.

        The importance weights' mean is the evidence for these counts. A failed draw's is zero.
        """
        states, weights = np.zeros((count, SOURCES + SOURCE_SIZE * len(groups))), np.zeros(count)
        functions = self.target.functions
        _grow(functions, self.proposals, self._workspace, groups, beta, states, weights, rng)
        return states, weights

    def densities(self, index: int, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the prior's density at some of a group's sources, and `grow`'s over that."""
        logs = np.empty((2, len(sources)))
        _densities(self.target.functions, self.proposals[index:], index, sources.copy(), logs)
        return np.exp(logs[0]), np.exp(-logs[1])


@inline
def _accept(w: Struct, move: int, log_ratio: float, rng: np.random.Generator) -> bool:
    """Decide every move. A ratio that is not a number rejects."""
    accepted = bool(log_ratio > -rng.standard_exponential())
    w.tallies[move, 0] += 1
    w.tallies[move, 1] += accepted
    return accepted


@inline
def _source(state: Pointer, slot: int) -> Pointer:
    return pointer(state, SOURCES + SOURCE_SIZE * slot)


@inline
def _copy(source: Pointer, target: Pointer) -> None:
    for i in range(SOURCE_SIZE):
        target[i] = source[i]


@inline
def _log_prior(f: Functions, source: Pointer) -> float:
    index = int(source[GROUP])
    return float(call_log_prior(f.log_prior, f.context, index, pointer(source, POSITION)))


@internal
def _focus(f: Functions, state: Pointer, index: int, count: int, skip: int) -> None:
    call_focus(f.focus, f.context, index, _source(state, 0), count, skip)


@internal
def _evaluate(f: Functions, w: Struct, group: Struct, source: Pointer) -> float:
    """Fill the quadratic at a source's position, and return what the source adds to ln L."""
    quadratic.evaluate(f, w.quadratic, source)
    return quadratic.gain(w.quadratic, group.law, source)[0]


@internal
def _redraw(
    w: Struct, group: Struct, source: Pointer, beta: float, keep: Any, rng: np.random.Generator
) -> tuple[float, float]:
    """Draw the amplitudes on the last quadratic. Return ln of their integral, and the new gain."""
    log_integral = quadratic.redraw(w.quadratic, group.law, source, beta, keep, rng)
    gain, source[POWER] = quadratic.gain(w.quadratic, group.law, source)
    return log_integral, gain


@internal
def _visit(
    f: Functions,
    w: Struct,
    group: Struct,
    state: Pointer,
    slot: int,
    beta: float,
    floor: float,
    rng: np.random.Generator,
) -> None:
    """Take some steps with one source, given the others, keeping its power above ``floor``."""
    source, trial = _source(state, slot), pointer(w.trial, 0)
    index = int(source[GROUP])
    _focus(f, state, index, int(state[COUNT]), slot)
    gain = _evaluate(f, w, group, source)
    others = state[LOG_LIKELIHOOD] - gain
    _copy(source, trial)
    log_integral, trial_gain = _redraw(w, group, trial, beta, np.bool_(True), rng)
    if not trial[POWER] < floor:
        _copy(trial, source)
        gain = trial_gain
    log_prior = _log_prior(f, source)
    for _ in range(STEPS_A_VISIT):
        move = min(choose(group.weights, BIRTH, rng.random()), BIRTH - 1)
        _copy(source, trial)
        log_ratio = propose(f, index, group, move, pointer(trial, POSITION), rng)
        trial_prior = _log_prior(f, trial)
        if not log_ratio + trial_prior > -math.inf:
            w.tallies[move, 0] += 1
            continue
        log_ratio += log_hastings(group, move, pointer(trial, POSITION), trial_prior)
        log_ratio -= log_hastings(group, move, pointer(source, POSITION), log_prior)
        quadratic.evaluate(f, w.quadratic, trial)
        trial_integral, trial_gain = _redraw(w, group, trial, beta, np.bool_(False), rng)
        log_ratio += -math.inf if trial[POWER] < floor else trial_integral - log_integral
        if _accept(w, move, log_ratio, rng):
            _copy(trial, source)
            log_integral, gain, log_prior = trial_integral, trial_gain, trial_prior
    state[LOG_LIKELIHOOD] = others + gain


@internal
def _conceive(
    f: Functions,
    w: Struct,
    group: Struct,
    index: int,
    share: float,
    state: Pointer,
    beta: float,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Draw a new source into the next slot. Return ln of its importance weight, and its gain."""
    count = int(state[COUNT])
    source = _source(state, count)
    source[GROUP] = index
    if not draw_independent(f, index, group, share, pointer(source, POSITION), rng):
        return -math.inf, 0.0
    log_prior = _log_prior(f, source)
    if log_prior == -math.inf:
        return -math.inf, 0.0
    _focus(f, state, index, count, count)
    quadratic.evaluate(f, w.quadratic, source)
    log_integral, gain = _redraw(w, group, source, beta, np.bool_(False), rng)
    return log_integral + log_importance(group, share, pointer(source, POSITION), log_prior), gain


@internal
def _jump(
    f: Functions,
    w: Struct,
    group: Struct,
    index: int,
    state: Pointer,
    beta: float,
    rng: np.random.Generator,
) -> None:
    """Try to add a source to a group, or to remove one."""
    count, members, slot = int(state[COUNT]), 0, 0
    for other in range(count):
        if _source(state, other)[GROUP] == index:
            members += 1
            if members * rng.random() < 1:
                slot = other
    share = _BORN_ON_PEAKS_ABOVE_FLOOR if group.law.least_power > 0 else _BORN_ON_PEAKS
    if rng.random() < 0.5:
        if members < group.most:
            log_weight, gain = _conceive(f, w, group, index, share, state, beta, rng)
            labellings = math.log((members + 1 + group.held) / (members + 1))
            if _accept(w, BIRTH, log_weight + labellings, rng):
                state[COUNT] += 1
                state[LOG_LIKELIHOOD] += gain
    elif members > group.least:
        source = pointer(w.trial, 0)
        _copy(_source(state, slot), source)
        _focus(f, state, index, count, slot)
        gain = _evaluate(f, w, group, source)
        log_weight = _redraw(w, group, source, beta, np.bool_(True), rng)[0]
        log_weight += log_importance(group, share, pointer(source, POSITION), _log_prior(f, source))
        labellings = math.log((members + group.held) / members)
        if _accept(w, DEATH, -log_weight - labellings, rng):
            _copy(_source(state, count - 1), _source(state, slot))
            state[COUNT] -= 1
            state[LOG_LIKELIHOOD] -= gain


@internal
def _recompute(f: Functions, w: Struct, groups: np.ndarray, state: Pointer) -> None:
    """Sum the log-likelihood afresh, adding the sources one at a time."""
    state[LOG_LIKELIHOOD] = 0.0
    for slot in range(int(state[COUNT])):
        source = _source(state, slot)
        _focus(f, state, int(source[GROUP]), slot, slot)
        state[LOG_LIKELIHOOD] += _evaluate(f, w, groups[int(source[GROUP])], source)


@jit
def _advance(
    f: Functions,
    noise: UnknownLevel,
    groups: np.ndarray,
    workspace: np.ndarray,
    vector: np.ndarray,
    beta: float,
    states: np.ndarray,
    rng: np.random.Generator,
) -> None:
    w, state, visits = workspace[0], pointer(vector, 0), _EXTRA_VISITS
    for index in range(len(groups)):
        visits += groups[index].least
    _recompute(f, w, groups, state)
    for sweep in range(len(states)):
        signal_beta = beta / state[SIGMA] ** 2
        for index in range(len(groups)):
            if groups[index].least < groups[index].most:
                jumps = 0 if groups[index].law.least_power > 0 else _JUMPS_A_SWEEP // visits
                for _ in range(max(jumps, _FEWEST_JUMPS)):
                    _jump(f, w, groups[index], index, state, signal_beta, rng)
        count = int(state[COUNT])
        for _ in range(min(count, visits)):
            slot = int(count * rng.random())
            group = groups[int(_source(state, slot)[GROUP])]
            _visit(f, w, group, state, slot, signal_beta, -math.inf, rng)
        floor = _PROMINENT_POWER / signal_beta
        for slot in range(count):
            group = groups[int(_source(state, slot)[GROUP])]
            # The floor that chooses a source also confines it, which keeps the balance.
            if group.least < group.most and _source(state, slot)[POWER] >= floor:
                _visit(f, w, group, state, slot, signal_beta, floor, rng)
        if count > 1:  # cross terms are approximate, so a running sum of gains would drift
            _recompute(f, w, groups, state)
        elif count == 0:
            state[LOG_LIKELIHOOD] = 0.0
        if noise.samples > 0:
            misfit = beta * (noise.misfit - 2 * state[LOG_LIKELIHOOD])
            state[SIGMA] = math.sqrt(misfit / (2 * rng.standard_gamma(beta * noise.samples / 2)))
        used = SOURCES + SOURCE_SIZE * count
        for i in range(len(vector)):
            states[sweep, i] = state[i] if i < used else 0.0


@jit
def _grow(
    f: Functions,
    groups: np.ndarray,
    workspace: np.ndarray,
    indices: np.ndarray,
    beta: float,
    states: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> None:
    for row in range(len(states)):
        state = pointer(states[row], 0)
        for index in indices:
            log_weight, gain = _conceive(
                f, workspace[0], groups[index], index, 1.0, state, beta, rng
            )
            if not log_weight > -math.inf:
                weights[row] = -math.inf
                break
            weights[row] += log_weight
            state[COUNT] += 1
            state[LOG_LIKELIHOOD] += gain


@jit
def _densities(
    f: Functions, groups: np.ndarray, index: int, sources: np.ndarray, logs: np.ndarray
) -> None:
    for row in range(len(sources)):
        position = pointer(sources, SOURCE_SIZE * row + POSITION)
        logs[0, row] = call_log_prior(f.log_prior, f.context, index, position)
        logs[1, row] = log_importance(groups[0], 1.0, position, logs[0, row])
