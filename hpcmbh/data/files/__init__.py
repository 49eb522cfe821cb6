"""Data and PSD files. docs/data.md describes the formats."""

from hpcmbh.data.files.psd import read_psd
from hpcmbh.data.files.streams import read_stream, write_stream

__all__ = ["read_psd", "read_stream", "write_stream"]
