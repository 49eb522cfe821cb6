"""The named noise curves, as one-sided power spectral densities in 1/Hz."""

import numpy as np

from hpcmbh.errors import InputError
from hpcmbh.physics.constants import SPEED_OF_LIGHT, YEAR

LISA_ARM_LENGTH = 2.5e9
"""The arm of the detector `lisa`, in m."""

TDI_CURVES = {"sangria": (7.9e-12, 2.4e-15), "scird-v1": (15e-12, 3e-15)}
"""Optical noise in m and acceleration noise in m/s^2, both per root Hz."""

STRAIN_CURVES = {"lisa-2007": 1.0, "mldc": 4.0}
"""Multiples of Cornish & Porter's Eq. 29."""


def noise_psd(
    curve: str,
    frequencies: np.ndarray,
    *,
    confusion: bool | None = None,
    tdi_generation: int = 1,
    duration: float = YEAR,
) -> np.ndarray:
    """Return a curve at these frequencies in Hz. It is infinite at zero frequency.

    ``lisa-2007`` and ``mldc`` are in strain; ``sangria`` and ``scird-v1`` are for TDI A or E in
    fractional frequency. Only ``lisa-2007`` has confusion noise by default. In the TDI curves
    that noise falls with ``duration``, in s, as more binaries are resolved.
    """
    positive = np.asarray(frequencies) > 0
    f = np.where(positive, frequencies, 1.0)
    if confusion is None:
        confusion = curve == "lisa-2007"
    if curve in STRAIN_CURVES:
        psd = STRAIN_CURVES[curve] * _instrument_2007(f)
        if confusion:
            psd = psd + _confusion_2007(f)
    elif curve in TDI_CURVES:
        psd = _instrument_tdi(f, *TDI_CURVES[curve])
        if confusion:
            psd = psd + _confusion_tdi(f, duration)
        psd = psd * tdi_transfer(f, tdi_generation)
    else:
        known = ", ".join([*STRAIN_CURVES, *TDI_CURVES])
        raise InputError(f"there is no noise curve '{curve}'; use one of {known}")
    return np.where(positive, psd, np.inf)


def tdi_transfer(frequencies: np.ndarray, tdi_generation: int) -> np.ndarray:
    """Return the factor, zero at the TDI nulls, that signal power and noise power share."""
    x = _arm_phase(frequencies)
    transfer: np.ndarray = np.sin(x) ** 2
    return transfer * 4 * np.sin(2 * x) ** 2 if tdi_generation == 2 else transfer


def _arm_phase(f: np.ndarray) -> np.ndarray:
    return 2 * np.pi * LISA_ARM_LENGTH / SPEED_OF_LIGHT * f


def _instrument_2007(f: np.ndarray) -> np.ndarray:
    """Cornish & Porter's Eq. 29."""
    arm, omega = 5e9, 2 * np.pi * f
    acceleration = 2 * (1 + np.cos(omega * arm / SPEED_OF_LIGHT) ** 2) * 9e-30 / omega**4
    return np.asarray((4e-22 + acceleration) / (4 * arm**2))


def _confusion_2007(f: np.ndarray) -> np.ndarray:
    """Cornish & Porter's Eq. 30, which is zero outside 0.1 to 10 mHz."""
    branch = np.searchsorted([1e-4, 1e-3, 10**-2.7, 10**-2.4, 1e-2], f)
    level = np.array([0, 10**-44.62, 10**-50.92, 10**-62.8, 10**-89.68, 0])
    slope = np.array([0, -2.3, -4.4, -8.8, -20, 0])
    return np.asarray(level[branch] * f ** slope[branch])


def _instrument_tdi(f: np.ndarray, optical: float, acceleration: float) -> np.ndarray:
    """The LISA Data Challenge's analytic model of A and E, over `tdi_transfer`."""
    omega, cosine = 2 * np.pi * f, np.cos(_arm_phase(f))
    test_mass = (acceleration / omega) ** 2 * (1 + (4e-4 / f) ** 2) * (1 + (f / 8e-3) ** 4)
    metrology = (optical * omega) ** 2 * (1 + (2e-3 / f) ** 4)
    total = 4 * test_mass * (1 + cosine + cosine**2) + metrology * (2 + cosine)
    return np.asarray(8 * total / SPEED_OF_LIGHT**2)


def _confusion_tdi(f: np.ndarray, duration: float) -> np.ndarray:
    """The LISA Data Challenge's fit to the unresolved galaxy in A and E, over `tdi_transfer`."""
    years = duration / YEAR
    roll_off = 10**-2.70408439 * years**-0.223499956
    knee = 10**-2.37822436 * years**-0.360976122
    strain = 1.28265531e-44 * f ** (-7 / 3) * np.exp(-((f / roll_off) ** 1.629667))
    return np.asarray(3 * _arm_phase(f) ** 2 * strain * (1 + np.tanh((knee - f) / 4.81078093e-4)))
