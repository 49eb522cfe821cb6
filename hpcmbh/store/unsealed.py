"""What can be checked in a campaign.h5 of format 1, which has no seal.

HDF5 has checksums there on groups, links and numeric attributes, but not on text or arrays. Text
lies in heaps, and includes each group's list of keys.
"""

import struct

from h5py import h5a, h5g

from hpcmbh.store.seal import Damage, ReadOnlyFile

HDF5_MARK = b"\x89HDF\r\n\x1a\n"
# From "Global Heap" in the HDF5 file format specification.
_HEAP_MARK = b"GCOL\x01\0\0\0"
_HEAP = struct.Struct("<8sQ")
_ENTRY = struct.Struct("<H6xQ")


def _is_heap(heap: bytes) -> bool:
    """Tell whether entries of text, with distinct numbers, and then free space fill a heap."""
    at, numbers = _HEAP.size, set()
    while at + _ENTRY.size <= len(heap):
        number, size = _ENTRY.unpack_from(heap, at)
        if number == 0:
            return at + size == len(heap)
        at += _ENTRY.size
        if number in numbers or b"\0" in heap[at : at + size]:
            return False
        numbers.add(number)
        at += size + -size % 8
    return at <= len(heap)


class UnsealedFile(ReadOnlyFile):
    """A file that gives no malformed heap, on which HDF5 would loop for ever or crash."""

    def check(self, start: int, stop: int) -> None:
        """Raise `Damage` if a malformed heap starts here."""
        head = self.bytes_at(start, _HEAP.size)
        if head.startswith(_HEAP_MARK):
            size = _HEAP.unpack(head)[1]
            if not (len(head) < size <= self.size - start and _is_heap(self.bytes_at(start, size))):
                raise Damage(f"its text at byte {start:,} is garbled")


def check_keys(group: h5g.GroupID, keys: list[str]) -> None:
    """Raise `Damage` unless each key names another of the group's members."""
    members: set[bytes] = set()
    h5a.iterate(group, members.add)
    group.links.iterate(members.add)
    if len(members.intersection(key.encode() for key in keys)) < len(keys):
        raise Damage("a group's list of keys disagrees with its members")
