"""The fundamental quasinormal modes of a Kerr black hole, as IMRPhenomHM fits them.

The fits are London's (London & Fauchon-Jones, arXiv:1810.03550). Their numbers come by way of
ripplegw (MIT; Adam Coogan, Thomas Edwards and the GW JAX Team).
"""

import math

import numpy as np

from hpcmbh.compiled import inline, scaled, times
from hpcmbh.elementary import exp, log

MODES = (2, 2), (2, 1), (3, 3), (3, 2), (4, 4), (4, 3)
"""Each harmonic's l and m. Kernels know a harmonic by its place here."""

# For each mode, the moduli and then the arguments of the coefficients of kappa^0 to kappa^6.
# fmt: off
_POLAR = np.array([
    [[1.0, 1.557847, 1.95097051, 2.09971716, 1.41094660, 0.41063923, 0],
     [0, 2.903124, 5.920970, 2.760585, 5.914340, 2.795235, 0]],
    [[0.589113, 0.18896353, 1.15012965, 6.04585476, 11.12627777, 9.34711461, 3.03838318],
     [0.043525, 2.289868, 5.810057, 2.741967, 5.844130, 2.669372, 5.791518]],
    [[1.5, 2.095657, 2.46964352, 2.66552551, 1.75836443, 0.49905688, 0],
     [0, 2.964973, 5.996734, 2.817591, 5.932693, 2.781658, 0]],
    [[1.022464, 0.24731213, 1.70468239, 0.94604882, 1.53189884, 2.28052668, 0.92150314],
     [0.004870, 0.665292, 3.138283, 0.163247, 5.703573, 2.685231, 5.841704]],
    [[2.0, 2.658908, 2.97825567, 3.21842350, 2.12764967, 0.60338186, 0],
     [0, 3.002787, 6.050955, 2.877514, 5.989669, 2.830031, 0]],
    [[1.5, 0.205046, 3.10333396, 4.23612166, 3.02890198, 0.90843949, 0],
     [0, 0.595328, 3.016200, 6.038842, 2.826239, 5.915164, 0]],
])
# fmt: on
_COEFFICIENTS = _POLAR[:, 0] * np.exp(1j * _POLAR[:, 1]) / (2 * math.pi)
_EXPONENTS = np.array([1 / (2 + degree - order) for degree, order in MODES])


@inline
def quasinormal(mode: int, spin: float, mass: float) -> complex:
    """Return the ringdown frequency, plus i times the damping frequency, of a hole of this mass."""
    kappa, total = exp(_EXPONENTS[mode] * log(log(2 - spin) / math.log(3))), 0j
    for n in range(6, -1, -1):
        total = times(total, complex(kappa)) + _COEFFICIENTS[mode, n]
    return scaled(1 / mass, total)
