"""A target whose answers are known, with which to test the sampler alone.

A position is (x, y, angle), with prior density 2x on [0, 1] x [-1, 1] x [0, 2 pi). Each source
multiplies the likelihood by a floor plus some Gaussian peaks, and by a Gaussian in its amplitudes.
"""

import math

import numpy as np

from hpcmbh.compiled import address, doubles, location
from hpcmbh.sampling import target as t
from hpcmbh.sampling.ladder import Ladder, Round, first_temperatures, run_here
from hpcmbh.sampling.rung import around, first_proposals

TAU = 2 * math.pi


def _log_prior(context, group, u):
    return math.log(u[0] / TAU) if 0 < u[0] < 1 and abs(u[1]) < 1 else -math.inf


def _draw(context, group, u):
    u[0], u[1], u[2] = math.sqrt(u[0]), 2 * u[1] - 1, TAU * u[2]
    return 0


def _focus(context, group, sources, count, skip):
    return 0


def _evaluate(context, group, u, quadratic):
    table = doubles(context)
    for i in range(int(table[2])):
        quadratic[i] = table[3 + 5 * int(table[1]) + i]
    total = table[0]
    for peak in range(int(table[1])):
        at = 3 + 5 * peak
        turn = (u[2] - table[at + 2] + math.pi) % TAU - math.pi
        distance = (u[0] - table[at]) ** 2 + (u[1] - table[at + 1]) ** 2 + turn**2
        total += table[at + 4] * math.exp(-distance / (2 * table[at + 3] ** 2))
    quadratic[20] = math.log(total)
    return 0


def analytic_target(
    count=(1, 1), floor=1.0, peaks=(), quadratic=None, form=0, held=0, scale=(0.5, 8.0), **facts
):
    """Each peak is (x, y, angle, width, evidence); the floor adds to their evidences."""
    heights = [(*peak[:4], peak[4] * TAU / peak[0] / (TAU * peak[3] ** 2) ** 1.5) for peak in peaks]
    amplitudes = np.zeros(20) if quadratic is None else quadratic
    table = np.concatenate([[floor, len(peaks), len(amplitudes)], np.ravel(heights), amplitudes])
    width = min((peak[3] for peak in peaks), default=0.3)
    group = t.Group(
        count=count,
        widths=np.array([1, 2, TAU]),
        periods=np.array([0, 0, TAU]),
        amplitudes=t.Amplitudes(form),
        scale=scale,
        curvature=lambda source: np.eye(3) / width**2,
        symmetries=np.array([[[1, -1, 1], [0, 0, math.pi]], [[-1, 1, 1], [1, 0, 0]]]),
        held=held,
        **facts,
    )
    kernels = (_log_prior, t.LOG_PRIOR), (_draw, t.DRAW), (_focus, t.FOCUS), (_evaluate, t.EVALUATE)
    functions = t.Functions(*(address(*kernel) for kernel in kernels), location(table))
    return t.Target(functions, (group,), owner=table)


def rows_at(positions):
    rows = np.zeros((len(positions), t.SOURCE_SIZE))
    rows[:, t.POSITION : t.POSITION + 3], rows[:, t.AMPLITUDES : t.POWER] = positions, 0.4
    return rows


def tempered(target, start, seed, rungs=8, sweeps=3000):
    """Burn in one ladder from a position, and return a frozen round and the cold proposals."""
    temperatures, group = first_temperatures(rungs), target.groups[0]
    states = np.array([target.state(rows_at([start] * group.count[0] or np.zeros((0, 3))))] * rungs)
    guessed = [around(group, rows_at([start]), 1.0)]
    ladder = Ladder(
        temperatures, states, [first_proposals(target, guessed, 1 / heat) for heat in temperatures]
    )
    for number, length in enumerate((2000, 2000, 4000, 4000, sweeps)):
        outcome = run_here(target, Round(seed, str(number), ladder, length, 1, number < 4))
        ladder = outcome.advanced(ladder)
    return outcome, ladder.proposals[0]
