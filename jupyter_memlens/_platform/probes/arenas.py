"""Where glibc's arenas lie. It counts their free pages whether they are resident or not, which has to be corrected."""

from __future__ import annotations

import mmap
import os
import struct
from functools import cache

from jupyter_memlens._platform.probes.allocators import Heap
from jupyter_memlens._platform.probes.heap import anonymous_mappings, program_break
from jupyter_memlens._platform.probes.procfs import read_once
from jupyter_memlens._platform.runtime import descriptors

_START_BRK = 44  # among the fields of /proc/self/stat that follow the name
_HEAP_ALIGNMENT = 64 * 2**20  # and a heap's largest size
_HEAP_INFO = struct.Struct("NNNN")  # its arena, the heap before it, its size, and the most that it has had
_SLIGHT = 4 * 2**20  # idle threads have less than this in their arenas, which is not worth a search


class Arenas:
    """Threads have arenas of their own. So has the main thread once a `malloc` has failed, as in a `MemoryError`."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._not_found = 0  # bytes, at the latest search

    def regions(self, heap: Heap) -> list[range]:
        """The addresses of the main arena and of the others' heaps. Empty under another allocator."""
        if not heap.in_arenas:
            return []
        main = _main_arena()
        elsewhere = heap.in_arenas - len(main)
        heaps = _heaps_at(self._starts)
        if abs(elsewhere - sum(map(len, heaps)) - self._not_found) > _SLIGHT:
            heaps = _find_heaps()
            self._starts = [addresses.start for addresses in heaps]
            self._not_found = elsewhere - sum(map(len, heaps))
        return [main, *heaps]


def _main_arena() -> range:
    if not _start_of_main_arena():
        return range(0)
    return range(_start_of_main_arena(), program_break())


@cache
def _start_of_main_arena() -> int:
    fields = read_once("/proc/self/stat").rpartition(b")")[2].split()
    return int(fields[_START_BRK]) if len(fields) > _START_BRK else 0


def _find_heaps() -> list[range]:
    """Full heaps that lie side by side are one mapping."""
    heaps: list[range] = []
    for mapping in anonymous_mappings():
        if mapping.start % _HEAP_ALIGNMENT == 0 and _heaps_at([mapping.start]):
            heaps += _heaps_at(list(mapping[::_HEAP_ALIGNMENT]))
    return heaps


def _heaps_at(starts: list[int]) -> list[range]:
    """Of those addresses at which a heap begins. Another thread may unmap one, so memory is read through a file."""
    if not starts:
        return []

    def read_headers(descriptor: int) -> bytes:
        return b"".join(_read_header(descriptor, start) for start in starts)

    try:
        headers = descriptors.read_file("/proc/self/mem", read_headers)
    except OSError:
        return []
    sizes = (_size_of_heap(*fields) for fields in _HEAP_INFO.iter_unpack(headers))
    return [range(start, start + size) for start, size in zip(starts, sizes, strict=True) if size]


def _read_header(descriptor: int, start: int) -> bytes:
    try:
        return os.pread(descriptor, _HEAP_INFO.size, start)
    except OSError:
        return bytes(_HEAP_INFO.size)


def _size_of_heap(arena: int, previous: int, size: int, most: int) -> int:
    """0 unless the fields are those of a heap. An arena lies just after the header of its first heap."""
    if not 0 < arena % _HEAP_ALIGNMENT <= 2 * _HEAP_INFO.size:
        return 0
    if previous % _HEAP_ALIGNMENT or size % mmap.PAGESIZE:
        return 0
    return size if size <= most <= _HEAP_ALIGNMENT else 0
