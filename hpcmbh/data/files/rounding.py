"""How far a file's numbers may be from those that its writer held."""

import numpy as np

_SINGLE_PRECISION = 2.0**28
"""Half the spacing of single-precision numbers, in spacings of double-precision ones."""


def rounding_of(values: np.ndarray, suspects: np.ndarray) -> np.ndarray:
    """Return the most by which printing, or single precision, can have moved each value.

    The digits are counted all along the values, and on ``suspects``.
    """
    sample = [*values[:: len(values) // 32 + 1].tolist(), *suspects.tolist()]
    digits = next(n for n in range(1, 18) if all(float(f"{v:.{n}g}") == v for v in sample))
    decimals = next((n for n in range(60) if all(round(v, n) == v for v in sample)), 60)
    sizes = np.clip(np.abs(values), 1e-300, 1e300)
    last_digit = np.maximum(np.floor(np.log10(sizes)) + 1 - digits, -decimals)
    single = all(abs(v) < 1e30 and float(np.float32(v)) == v for v in sample)
    spacing = np.spacing(sizes) * (_SINGLE_PRECISION if single else 1.0)
    return np.asarray(np.maximum(0.5 * 10.0**last_digit, spacing))
