"""The quantities in which TDI is given, and how each becomes fractional frequency."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from hpcmbh.physics.constants import SPEED_OF_LIGHT
from hpcmbh.physics.noise import LISA_ARM_LENGTH

Quantity = Literal[
    "fractional-frequency", "hertz", "radians", "cycles", "metres", "seconds", "strain"
]
QUANTITIES: tuple[Quantity, ...] = get_args(Quantity)
LASER_FREQUENCY = 2.816e14
"""In Hz: the value of LISA's instrument simulator, which is a wavelength of 1064.6 nm."""
LASER_RANGE = 1e13, 1e16
"""In Hz: from the infrared to the ultraviolet."""


@dataclass(frozen=True)
class TdiUnit:
    """One of `QUANTITIES`, times ``multiple``: a picometre is 1e-12 of ``metres``.

    Metres, seconds and strain have the phase's sign. Strain is metres over one arm's length.
    """

    quantity: Quantity = "fractional-frequency"
    multiple: float = 1.0
    laser_frequency: float = LASER_FREQUENCY

    @property
    def is_phase(self) -> bool:
        """Whether it is the data's rate of change that measures a frequency."""
        return self.quantity not in ("fractional-frequency", "hertz")

    @property
    def factor(self) -> float:
        """What turns the data, or a phase's change in a second, into fractional frequency."""
        factors = {
            "fractional-frequency": 1.0,
            "hertz": 1 / self.laser_frequency,
            "radians": 1 / (2 * math.pi * self.laser_frequency),
            "cycles": 1 / self.laser_frequency,
            "metres": 1 / SPEED_OF_LIGHT,
            "seconds": 1.0,
            "strain": LISA_ARM_LENGTH / SPEED_OF_LIGHT,
        }
        return self.multiple * factors[self.quantity]

    def gain(self, frequencies: np.ndarray) -> np.ndarray:
        """Return what turns an amplitude spectrum in this unit into one of fractional frequency."""
        return np.asarray(self.factor * (2 * np.pi * frequencies) ** int(self.is_phase))
