"""Every worker must run the same version of a user's waveform as the master.

A worker imports the user's module for itself, and so may find it edited since the master did.
"""

from hpcmbh.campaign.pool import Pool
from hpcmbh.campaign.worker import Desk
from hpcmbh.compiled import fingerprint
from hpcmbh.errors import InputError
from hpcmbh.physics import registry
from hpcmbh.physics.waveform import Waveform


def _fingerprints(waveform: Waveform) -> list[str]:
    """Return those of a waveform's kernels that are not hpcmbh's own."""
    parts = [waveform, *(harmonic for _, _, harmonic in waveform.harmonics)]
    kernels = [kernel for part in parts for kernel in (part.prepare, part.follow, part.evaluate)]
    return [fingerprint(each) for each in kernels if not str(each.__module__).startswith("hpcmbh.")]


def _compare(_desk: Desk, plug_ins: list[tuple[Waveform, list[str]]]) -> None:
    for waveform, expected in plug_ins:
        if _fingerprints(waveform) != expected:
            raise InputError(
                f"the waveform '{waveform.name}' is not the same here as on a worker, which reads "
                "its files afresh: it was changed after it was imported. Make the change in its "
                "files, and restart Python"
            )


def check_plug_ins(pool: Pool) -> None:
    """Raise `InputError` if a worker has another version of a registered waveform."""
    if plug_ins := [(each, own) for each in registry.WAVEFORMS if (own := _fingerprints(each))]:
        pool.broadcast(_compare, ("check the waveforms", (plug_ins,)))
