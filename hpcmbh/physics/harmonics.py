"""A source as a sum of harmonics, each of which is a signal of its own to the kernels."""

import math
from collections.abc import Mapping

import numpy as np

from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import Waveform


def angular_weight(degree: int, order: int, inclination: float) -> float:
    """Return the spherical harmonic of spin weight -2 at zero azimuth, over sqrt(5 / 4 pi)."""
    cosine, sine, factorial = math.cos(inclination / 2), math.sin(inclination / 2), math.factorial
    norm = math.prod(map(factorial, (degree + order, degree - order, degree + 2, degree - 2)))
    total = 0.0
    for k in range(max(0, order - 2), min(degree + order, degree - 2) + 1):
        ways = math.prod(map(factorial, (degree + order - k, degree - 2 - k, k, k + 2 - order)))
        sines = 2 * k + 2 - order
        total += (-1) ** k * cosine ** (2 * degree - sines) * sine**sines / ways
    return math.sqrt((2 * degree + 1) / 5 * norm) * total


def harmonics_of(waveform: Waveform, parameters: Mapping[str, float]) -> list[Source]:
    """Return the signals that add up to a source: its (2, 2) harmonic, and then any others.

    The orbit is planar, so the harmonic (l, -m) is (-1)^l times the conjugate of (l, m).
    """
    first, inclination = Source.from_parameters(waveform, parameters), parameters["inclination"]
    sources = [first]
    for degree, order, kernels in waveform.harmonics:
        right, left = (angular_weight(degree, m, inclination) for m in (order, -order))
        turn = waveform.phase_factor * order / 2 * parameters["phase"]
        phases = np.exp(1j * (turn + 2 * parameters["psi"] * np.array([1, -1])))
        amplitudes = first.scale * np.array([right, (-1) ** degree * left]) * phases
        sources.append(Source(kernels, first.shape, amplitudes.view(float)))
    return sources
