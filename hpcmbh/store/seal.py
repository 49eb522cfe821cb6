"""The checksums of a campaign.h5, which are checked before HDF5 sees a byte.

HDF5 has none for arrays or text, and can crash or hang on a damaged file. So the file's user block,
which HDF5 skips, holds a *seal*: the file's size, and a CRC-32 for each of its equal blocks. A
block is checked when it is first read, so a glance at a large file stays quick.
"""

import io
import os
import struct
import zlib
from pathlib import Path
from typing import Any

MARK = b"hpcmbh campaign\n"
SEAL_SIZE = 2**14
"""Bytes. That is 4,089 checksums, so even a file of 10 GB has blocks that are read in 2 ms."""
_BLOCKS = (SEAL_SIZE - len(MARK) - 12) // 4
_SEAL = struct.Struct(f"<{len(MARK)}sQ{_BLOCKS}I")
"""The mark, the size and the checksums. Their own CRC-32 follows."""
_PAGE = 4096
"""The smallest block, since a disk reads no less."""


class Damage(Exception):
    """A file is not what was written. The message says how."""


class ReadOnlyFile(io.RawIOBase):
    """A file for h5py to read. It takes no lock, which many of a cluster's file systems refuse.

    Its position is its own, so a forked process does not move its parent's.
    """

    def __init__(self, file: io.FileIO) -> None:
        self._file, self._position = file, 0
        self.size = os.fstat(file.fileno()).st_size

    def check(self, start: int, stop: int) -> None:
        """Raise `Damage` unless these bytes are sound, as far as can be told."""

    def bytes_at(self, start: int, count: int) -> bytes:
        """Return some bytes, unchecked."""
        return os.pread(self._file.fileno(), count, start)

    def readinto(self, buffer: Any) -> int:
        rest = memoryview(buffer).cast("B")
        start = self._position
        self.check(start, start + len(rest))
        # The system reads at most 2 GB at a time.
        while rest and (count := os.preadv(self._file.fileno(), [rest], self._position)):
            self._position += count
            rest = rest[count:]
        if rest and self._position < self.size:
            raise Damage("it was cut short while it was open")
        return self._position - start

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def close(self) -> None:
        self._file.close()
        super().close()


def _block_size(size: int) -> int:
    return max((size - SEAL_SIZE) // _BLOCKS + 1, _PAGE)


def _with_crc(octets: bytes) -> bytes:
    return octets + zlib.crc32(octets).to_bytes(4, "little")


def seal(path: str | Path) -> None:
    """Vouch for a campaign.h5 as it now is."""
    size = os.path.getsize(path)
    with open(path, "r+b") as file:
        if file.read(len(MARK)) not in (MARK, bytes(len(MARK))):
            raise ValueError(f"{path} has no user block that could hold the checksums")
        file.seek(SEAL_SIZE)
        sums = [zlib.crc32(file.read(_block_size(size))) for _ in range(_BLOCKS)]
        file.seek(0)
        file.write(_with_crc(_SEAL.pack(MARK, size, *sums)))


class SealedFile(ReadOnlyFile):
    """A file that gives no byte that differs from what was sealed."""

    def __init__(self, file: io.FileIO) -> None:
        super().__init__(file)
        head = self.bytes_at(0, SEAL_SIZE)
        if len(head) < SEAL_SIZE:
            raise Damage(f"it has only {len(head):,} bytes")
        if head != _with_crc(head[:-4]):
            raise Damage("its table of checksums fails its own")
        _, size, *sums = _SEAL.unpack(head[:-4])
        if size != self.size:
            raise Damage(f"it has {self.size:,} bytes, and was written with {size:,}")
        self._block, self._unchecked = _block_size(size), dict(enumerate(sums))

    def check(self, start: int, stop: int) -> None:
        """Raise `Damage` unless each block that holds any of these bytes has its checksum."""
        first, last = ((end - SEAL_SIZE) // self._block for end in (start, stop - 1))
        for index in range(first, min(last + 1, _BLOCKS)):
            if index in self._unchecked:
                at = SEAL_SIZE + index * self._block
                if zlib.crc32(self.bytes_at(at, self._block)) != self._unchecked[index]:
                    raise Damage(f"the checksum fails for the block at byte {at:,}")
                del self._unchecked[index]
