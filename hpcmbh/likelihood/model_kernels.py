"""The four compiled functions of a `Model`, and the record of each member that they read."""

import functools
import math

import numpy as np

from hpcmbh.compiled import Pointer, Struct, address, doubles, inline, internal, pointer, viewer
from hpcmbh.harmonics import MAX_HARMONICS, ROW_SIZE
from hpcmbh.likelihood.nodes import NODES, fill_values, sum_nodes
from hpcmbh.likelihood.quadrature import NEIGHBOUR_SIZE, own_power, sum_tiles
from hpcmbh.likelihood.rules import RULE_BUFFER_SIZE, sum_crossings, sum_rule
from hpcmbh.likelihood.tiling import TILING
from hpcmbh.physics.waveform import COEFFICIENT_COUNT, call_prepare
from hpcmbh.priors.coordinates import PRIOR, decode, from_unit, log_prior
from hpcmbh.sampling.quadratic import fill_linear
from hpcmbh.sampling.target import (
    DRAW,
    EVALUATE,
    FOCUS,
    GROUP,
    LOG_PRIOR,
    MAX_DIMENSION,
    OFFSET,
    POSITION,
    SOURCE_SIZE,
    own_quadratic,
)

MULTIRATE, REDUCED_ORDER, COARSE = range(3)
MEMBER = np.dtype(
    [
        ("role", "i8"),
        ("prior", PRIOR),
        ("tiling", TILING),
        ("nodes", NODES),
        *((name, "i8") for name in ("rule", "rule_size", "neighbours", "neighbour_count")),
        ("quadratic_size", "i8"),
        ("table", "f8", MAX_HARMONICS * ROW_SIZE),
        ("amplitudes", "f8", 4 * MAX_HARMONICS),
        *((name, "i8") for name in ("alone", "centre", "couplings", "change")),
        *((name, "f8") for name in ("offset", "centre_power")),
        ("known", "f8", SOURCE_SIZE),
        ("bounds", "f8", (2, MAX_DIMENSION)),
        ("coefficients", "f8", MAX_HARMONICS * COEFFICIENT_COUNT),
        ("work", "f8", RULE_BUFFER_SIZE),
    ]
)
_STRIDE = MEMBER.itemsize
_view = viewer(MEMBER)


@internal
def _prepare(prior: Struct, position: Pointer, coefficients: Pointer, stride: int) -> None:
    decode(prior, position)
    shape, settings = pointer(prior.shape, 0), pointer(prior.settings, 0)
    for k in range(prior.harmonics):
        call_prepare(prior.prepare[k], shape, settings, pointer(coefficients, stride * k))


@inline
def _linear(member: Struct, source: Pointer) -> Pointer:
    amplitudes = pointer(member.amplitudes, 0)
    fill_linear(pointer(member.table, 0), member.prior.harmonics, source, amplitudes)
    return amplitudes


def _log_prior(context: int, group: int, position: Pointer) -> float:
    member = _view(context + _STRIDE * group)
    for i in range(member.prior.dimension):
        if not member.bounds[0, i] <= position[i] <= member.bounds[1, i]:
            return -math.inf
    return log_prior(member.prior, position)


def _draw(context: int, group: int, position: Pointer) -> int:
    from_unit(_view(context + _STRIDE * group).prior, position)
    return 0


def _evaluate(context: int, group: int, position: Pointer, out: Pointer) -> int:
    member = _view(context + _STRIDE * group)
    prior, coefficients, work = (
        member.prior,
        pointer(member.coefficients, 0),
        pointer(member.work, 0),
    )
    for i in range(member.quadratic_size):
        out[i] = 0.0
    out[OFFSET] = member.offset
    _prepare(prior, position, coefficients, COEFFICIENT_COUNT)
    if member.role == REDUCED_ORDER:
        sum_nodes(prior, coefficients, member.nodes, work, out)
    elif member.role == COARSE:
        sum_rule(prior, coefficients, doubles(member.rule), member.rule_size, work, out)
    else:
        neighbours, count = doubles(member.neighbours), member.neighbour_count
        for k in range(prior.harmonics):
            own, part = pointer(coefficients, COEFFICIENT_COUNT * k), own_quadratic(out, k)
            sum_tiles(prior, k, own, member.tiling, neighbours, count, own_power(out), work, part)
        if prior.harmonics > 1:
            sum_crossings(prior, coefficients, member.tiling, work, out)
    return 0


@internal
def _find_change(member: Struct, source: Pointer) -> None:
    """Set ``change`` to how far a source's node values are from its reference's."""
    same = True
    for i in range(SOURCE_SIZE):
        same = same and member.known[i] == source[i]
        member.known[i] = source[i]
    if same:
        return
    coefficients = pointer(member.coefficients, 0)
    _prepare(member.prior, pointer(source, POSITION), coefficients, COEFFICIENT_COUNT)
    fill_values(member.prior, coefficients, member.nodes, pointer(member.work, 0))
    values, size = doubles(member.nodes.values), member.nodes.size
    amplitudes, edges = _linear(member, source), member.nodes.edges
    for k in range(member.prior.harmonics):
        for channel in range(member.prior.channels):
            for j in range(edges[k], edges[k + 1]):
                value = -doubles(member.centre)[4 * j + channel]
                for i in range(4):
                    value += values[8 * j + 4 * channel + i] * amplitudes[4 * k + i]
                doubles(member.change)[channel * size + j] = value


@internal
def _subtract_coupled(member: Struct, other: Struct, coupling: Pointer) -> None:
    linear, size = doubles(member.nodes.linear), other.nodes.size
    for channel in range(member.prior.channels):
        change = pointer(doubles(other.change), channel * size)
        for j in range(member.nodes.size):
            row, total = pointer(coupling, j * size), 0.0
            for k in range(size):
                total += row[k] * change[k]
            linear[4 * j + channel] -= total


def _focus(context: int, group: int, sources: Pointer, count: int, skip: int) -> int:
    member = _view(context + _STRIDE * group)
    member.neighbour_count = 0
    entries = 4 * member.nodes.size
    for j in range(entries):
        doubles(member.nodes.linear)[j] = doubles(member.alone)[j]
    for slot in range(count):
        source = pointer(sources, SOURCE_SIZE * slot)
        index = int(source[GROUP])
        if slot == skip:
            continue
        if member.role == MULTIRATE and index == group:
            entry = pointer(doubles(member.neighbours), NEIGHBOUR_SIZE * member.neighbour_count)
            _prepare(member.prior, pointer(source, POSITION), entry, NEIGHBOUR_SIZE)
            amplitudes = _linear(member, source)
            for i in range(4 * member.prior.harmonics):
                entry[NEIGHBOUR_SIZE * (i >> 2) + COEFFICIENT_COUNT + (i & 3)] = amplitudes[i]
            member.neighbour_count += member.prior.harmonics
        elif member.role == REDUCED_ORDER and doubles(member.couplings)[index]:
            other = _view(context + _STRIDE * index)
            _find_change(other, source)
            _subtract_coupled(member, other, doubles(int(doubles(member.couplings)[index])))
    if member.role == REDUCED_ORDER:  # the reference itself adds nothing
        member.offset = member.centre_power / 2
        for j in range(entries):
            member.offset -= doubles(member.nodes.linear)[j] * doubles(member.centre)[j]
    return 0


@functools.cache
def addresses() -> tuple[int, int, int, int]:
    """Return where the four functions are in this process, in the order of `Functions`."""
    return (
        address(_log_prior, LOG_PRIOR),
        address(_draw, DRAW),
        address(_focus, FOCUS),
        address(_evaluate, EVALUATE),
    )
