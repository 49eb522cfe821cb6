"""Turning TDI in any unit into fractional frequency."""

import dataclasses

import numpy as np

from hpcmbh.data.stream import Stream
from hpcmbh.physics.tdi_units import TdiUnit

_HALF_LENGTH, _KAISER_BETA = 48, 18.0
"""The derivative is then right to 1e-7 up to 0.43 of the sampling rate, past the band's top."""


def in_fractional_frequency(stream: Stream, unit: TdiUnit) -> Stream:
    """Return the stream, whose channels are in ``unit``, in fractional frequency."""
    if unit.factor == 1 and not unit.is_phase:
        return stream

    def converted(row: np.ndarray) -> np.ndarray:
        return unit.factor * (_derivative(row) / stream.cadence if unit.is_phase else row)

    return dataclasses.replace(
        stream,
        strain=np.array([converted(row) for row in stream.strain]),
        null=None if stream.null is None else converted(stream.null),
    )


def _derivative(row: np.ndarray) -> np.ndarray:
    """Return the rate of change per sample. A plain difference would dim and delay a merger."""
    offsets = np.arange(-_HALF_LENGTH, _HALF_LENGTH + 1)
    taps = np.divide((-1.0) ** offsets, offsets, out=np.zeros(len(offsets)), where=offsets != 0)
    # An odd reflection carries on the slope of red noise, where zeros would make a step.
    padded = np.pad(row - row[0], _HALF_LENGTH, mode="reflect", reflect_type="odd")
    return np.convolve(padded, taps * np.kaiser(len(offsets), _KAISER_BETA), "valid")
