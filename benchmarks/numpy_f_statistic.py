"""Cornish & Porter's F-statistic in plain NumPy, straight from their equations, as a baseline."""

import numpy as np

from hpcmbh.physics.constants import AU_SECONDS, DAY, SOLAR_MASS_SECONDS, YEAR


def patterns(alpha, theta, phi, turn):
    """Eqs. 5 and 6."""
    sin, cos, root_3 = np.sin, np.cos, np.sqrt(3)
    plus = -36 * sin(theta) ** 2 * sin(2 * alpha - 2 * turn)
    plus += (3 + cos(2 * theta)) * (
        cos(2 * phi) * (9 * sin(2 * turn) - sin(4 * alpha - 2 * turn))
        + sin(2 * phi) * (cos(4 * alpha - 2 * turn) - 9 * cos(2 * turn))
    )
    ahead, behind = 3 * alpha - 2 * turn - phi, alpha - 2 * turn + phi
    plus -= 4 * root_3 * sin(2 * theta) * (sin(ahead) - 3 * sin(behind))
    cross = (
        root_3 * cos(theta) * (9 * cos(2 * turn - 2 * phi) - cos(4 * alpha - 2 * turn - 2 * phi))
    )
    cross -= 6 * sin(theta) * (cos(ahead) + 3 * cos(behind))
    return root_3 / 64 * plus, cross / 16


def f_statistic(parameters, times, strain, inverse_psd, length):
    """Return Eq. 38. ``inverse_psd`` is 1 / S at the bins of a transform of this ``length``."""
    mass, ratio = parameters["total_mass"] * SOLAR_MASS_SECONDS, parameters["mass_ratio"]
    eta, theta = ratio / (1 + ratio) ** 2, np.pi / 2 - parameters["ecliptic_latitude"]
    phi, alpha = parameters["ecliptic_longitude"], 2 * np.pi * times / YEAR
    left = parameters["coalescence_time"] - times - AU_SECONDS * np.sin(theta) * np.cos(alpha - phi)
    big = np.maximum(eta / (5 * mass) * left, 0.5)
    omega = big ** (-3 / 8) + (743 / 2688 + 11 / 32 * eta) * big ** (-5 / 8)
    omega -= 0.3 * np.pi * big ** (-3 / 4)
    omega += (1855099 / 14450688 + 56975 / 258048 * eta + 371 / 2048 * eta**2) * big ** (-7 / 8)
    phase = big ** (5 / 8) + (3715 / 8064 + 55 / 96 * eta) * big ** (3 / 8)
    phase -= 0.75 * np.pi * big ** (1 / 4)
    phase += (9275495 / 14450688 + 284875 / 258048 * eta + 1855 / 2048 * eta**2) * big ** (1 / 8)
    x = (omega / 8) ** (2 / 3)
    size = x * (1 - np.tanh(100 * (x - 1 / 7))) * (np.arange(len(x)) <= np.argmax(x))
    edge = np.minimum(times, times[-1] - times) / (3 * DAY)
    window, cadence = np.sin(np.pi / 2 * np.minimum(edge, 1)) ** 2, times[1] - times[0]
    carriers = [window * size * wave(2 / eta * phase) for wave in (np.cos, np.sin)]
    linear, square = np.zeros(4), np.zeros((4, 4))
    for turn, data in zip((0, np.pi / 4), strain, strict=True):
        basis = [p * carrier for p in patterns(alpha, theta, phi, turn) for carrier in carriers]
        basis = np.fft.rfft(basis, length)
        weighted = basis.conj() * inverse_psd * 4 * cadence / length
        linear += (weighted @ np.fft.rfft(window * data, length)).real
        square += (weighted @ basis.T).real
    return linear @ np.linalg.solve(square, linear) / 2
