"""The detectors that a job can name: their channels, their band, and what their response needs.

A response itself is a kernel that a waveform calls: `tdi.respond` for TDI on the `orbits`, and
`low_frequency.fill_basis` for strain. It learns of the observation only through `settings`.
"""

import math
from dataclasses import dataclass

import numpy as np

from hpcmbh.physics.constants import DAY
from hpcmbh.physics.noise import LISA_ARM_LENGTH
from hpcmbh.physics.waveform import ARM_LENGTH, CADENCE, DATA_START, SETTING_COUNT, TDI_GENERATION


@dataclass(frozen=True)
class Detector:
    """One way of seeing LISA. ``band`` is in Hz, and ``ramp`` is the time in s that fades an edge.

    ``usual_curve`` names the noise that is simulated for it by default.
    """

    channels: tuple[str, ...]
    is_tdi: bool
    band: tuple[float, float]
    ramp: float
    usual_curve: str

    def settings(self, start: float, cadence: float, tdi_generation: int) -> np.ndarray:
        """Return what the kernels are told of data that start at this time, in s."""
        settings = np.zeros(SETTING_COUNT)
        settings[[DATA_START, CADENCE]] = start, cadence
        settings[[ARM_LENGTH, TDI_GENERATION]] = LISA_ARM_LENGTH, tdi_generation
        return settings

    def redness(self, tdi_generation: int) -> int:
        """Return the n for which the noise's power goes as f^(-2 n) at low frequencies."""
        return 2 - tdi_generation if self.is_tdi else 2


# TDI's noise is far less red than strain's, so its edges need less fading. Its band stops short of
# the first null, which is at 30 mHz in second-generation TDI.
DETECTORS = {
    "lisa-2007": Detector(("I", "II"), False, (1e-5, math.inf), 3 * DAY, "lisa-2007"),
    "michelson": Detector(("I",), False, (1e-5, math.inf), 3 * DAY, "lisa-2007"),
    "lisa": Detector(("A", "E"), True, (3e-5, 2.5e-2), DAY / 4, "sangria"),
}
