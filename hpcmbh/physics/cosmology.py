"""Redshift and distance in Cornish & Porter's WMAP cosmology (their Eq. 13)."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

HUBBLE_CONSTANT = 71.0
"""km/s/Mpc."""
RADIATION, MATTER, DARK_ENERGY = 4.9e-5, 0.27, 0.73


def luminosity_distance(redshift: ArrayLike) -> np.ndarray:
    """Return the luminosity distance in Mpc."""
    # Imported here, since it takes most of a second and few jobs need it.
    from astropy.cosmology import FlatLambdaCDM

    # Eq. 13's densities add to 1 + RADIATION, which astropy's flat model absorbs into H0.
    total = RADIATION + MATTER + DARK_ENERGY
    flat = partial(FlatLambdaCDM, HUBBLE_CONSTANT * total**0.5, MATTER / total, Neff=0)
    model = flat(Tcmb0=(RADIATION / total / flat(Tcmb0=1.0).Ogamma0) ** 0.25)
    return np.asarray(model.luminosity_distance(redshift).value)


def redshift(distance: ArrayLike) -> np.ndarray:
    """Return the redshift at a luminosity distance in Mpc, from z = 1e-7 to 1,000."""
    from scipy.interpolate import CubicSpline

    grid = np.geomspace(1e-7, 1e3, 200)
    inverse = CubicSpline(np.log(luminosity_distance(grid)), np.log(grid))
    return np.asarray(np.exp(inverse(np.log(distance))))
