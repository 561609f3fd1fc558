"""Which pages a forked process still shares with its parent, from Linux's page map."""

from __future__ import annotations

import mmap
import os
import re
import sys
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing

from jupyter_memlens._platform.probes.procfs import read_once
from jupyter_memlens._platform.runtime.descriptors import OwnDescriptor, open_file

_ANONYMOUS = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) rw-p \S+ 00:00 0 ", re.MULTILINE)
_ENTRY_BYTES = 8
_FLAGS_AT = 7 if sys.byteorder == "little" else 0  # the entry's highest byte
_PRESENT, _EXCLUSIVE = 0x80, 0x01
_CHUNK = 1 << 16  # pages
_MOST_PAGES = 1 << 24  # a byte is kept for each

_ABSENT, _SHARED, _OWN = 0, 1, 2
_STATES = bytes((_OWN if flags & _EXCLUSIVE else _SHARED) if flags & _PRESENT else _ABSENT for flags in range(256))


class PageMap:
    """The anonymous memory of a process at one moment. It is empty where that may not be read."""

    def __init__(self, pid: int) -> None:
        try:
            self._chunks = dict(_read_chunks(pid))  # the state of each page, by the number of the first
        except OSError:
            self._chunks = {}
        self._starts = list(self._chunks)

    def is_own(self, address: int) -> bool:
        return self._state(address) == _OWN

    def is_shared(self, address: int) -> bool:
        return self._state(address) == _SHARED

    def count_copied_since(self, earlier: PageMap) -> int:
        """At least 1."""
        return max(1, earlier._count_shared() - self._count_shared())

    def _count_shared(self) -> int:
        return sum(states.count(_SHARED) for states in self._chunks.values())

    def _state(self, address: int) -> int:
        page = address // mmap.PAGESIZE
        at = bisect_right(self._starts, page) - 1
        if at < 0:
            return _ABSENT
        start = self._starts[at]
        states = self._chunks[start]
        return states[page - start] if page - start < len(states) else _ABSENT


def _read_chunks(pid: int) -> Iterator[tuple[int, bytes]]:
    pages_left = _MOST_PAGES
    with closing(OwnDescriptor(open_file(f"/proc/{pid}/pagemap"))) as file:
        for bounds in _ANONYMOUS.findall(read_once(f"/proc/{pid}/maps")):
            first, end = (int(address, 16) // mmap.PAGESIZE for address in bounds)
            for start in range(first, min(end, first + pages_left), _CHUNK):
                entries = os.pread(file.fileno(), min(_CHUNK, end - start) * _ENTRY_BYTES, start * _ENTRY_BYTES)
                pages_left -= len(entries) // _ENTRY_BYTES
                yield start, entries[_FLAGS_AT::_ENTRY_BYTES].translate(_STATES)
