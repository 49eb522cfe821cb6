"""Drop the samples that no signal in the prior needs."""

import dataclasses

import numpy as np
from scipy.ndimage import minimum_filter1d

from hpcmbh.data.stream import Stream

PASSBAND = 0.4
"""Frequencies below this fraction of the new sampling rate are kept, to 1e-6."""
_HALF_LENGTH = 22  # in new samples
_KAISER_BETA = 13.0


def decimated(stream: Stream, factor: int) -> Stream:
    """Return every ``factor``-th sample, after a low-pass filter with no delay."""
    if factor <= 1:
        return stream
    offsets = np.arange(-_HALF_LENGTH * factor, _HALF_LENGTH * factor + 1)
    taps = np.sinc(offsets / factor) * np.kaiser(len(offsets), _KAISER_BETA)
    taps /= taps.sum()

    def filtered(row: np.ndarray) -> np.ndarray:
        # An odd reflection carries on the slope of red noise, where zeros would make a step.
        padded = np.pad(row, _HALF_LENGTH * factor, mode="reflect", reflect_type="odd")
        count = -(-stream.size // factor)
        phases = (np.correlate(padded[k::factor], taps[k::factor])[:count] for k in range(factor))
        return np.asarray(sum(phases))

    # The filter spreads whatever a masked sample holds over its own length.
    mask = None if stream.mask is None else minimum_filter1d(stream.mask, len(taps))[::factor]
    return dataclasses.replace(
        stream,
        mask=mask,
        cadence=stream.cadence * factor,
        strain=np.array([filtered(row) for row in stream.strain]),
        null=None if stream.null is None else filtered(stream.null),
    )
