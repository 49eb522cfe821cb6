"""A data stream as a record."""

from collections.abc import Mapping
from typing import Any

from hpcmbh.data.stream import Stream
from hpcmbh.store.record import Record


def stream_record(stream: Stream) -> Record:
    """Return the record that holds a stream."""
    record = {
        "start": float(stream.start),
        "cadence": float(stream.cadence),
        "channels": ",".join(stream.channels),
        "strain": stream.strain,
    }
    if stream.tdi_generation is not None:
        record["tdi_generation"] = stream.tdi_generation
    optional = {"null": stream.null, "mask": stream.mask, "waveform": stream.waveform}
    return record | {name: value for name, value in optional.items() if value is not None}


def stream_from(record: Mapping[str, Any]) -> Stream:
    """Return the stream that a record holds."""
    return Stream(**{**record, "channels": tuple(record["channels"].split(","))})
