"""The waveforms and detectors that a job can name."""

from hpcmbh.errors import InputError
from hpcmbh.physics.detector import DETECTORS
from hpcmbh.physics.newtonian import NEWTONIAN
from hpcmbh.physics.phenomd import PHENOMD
from hpcmbh.physics.phenomhm import PHENOMHM
from hpcmbh.physics.pn2 import PN2
from hpcmbh.physics.tdi_white_dwarf import DRIFTING
from hpcmbh.physics.waveform import Waveform, look_up_kernels_afresh
from hpcmbh.physics.white_dwarf import MONOCHROMATIC

CHANNELS = {name: detector.channels for name, detector in DETECTORS.items()}
"""Each detector's channels."""

WAVEFORMS: list[Waveform] = [PN2, NEWTONIAN, MONOCHROMATIC, PHENOMD, PHENOMHM, DRIFTING]


def register(waveform: Waveform) -> None:
    """Let jobs name this waveform."""
    if waveform not in WAVEFORMS:
        WAVEFORMS.append(waveform)


def find_waveform(kind: str, name: str, detector: str) -> Waveform:
    """Return the waveform called ``name`` for this kind of source and detector."""
    look_up_kernels_afresh()  # this is too slow to do at each of their calls
    usable = {w.name: w for w in WAVEFORMS if w.kind == kind and detector in w.detectors}
    if name not in usable:
        raise InputError(
            f"the detector {detector} has no {kind} waveform '{name}'; use {' or '.join(usable)}"
        )
    return usable[name]
