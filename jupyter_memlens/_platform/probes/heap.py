"""The C heap: what is alive in it, as opposed to what the process has resident."""

from __future__ import annotations

import ctypes
import mmap
import platform
import re
import sys
from functools import cache

from jupyter_memlens._platform.probes.allocators import Glibc, Heap, serving_allocator
from jupyter_memlens._platform.probes.procfs import linux_readers, read_once

_ANONYMOUS = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) rw-p \S+ \S+ 0 ", re.MULTILINE)
_PAGES_A_CALL = 65536


def read_heap() -> Heap | None:
    """None where the figure would miss memory that matters. It takes 100 ms on a badly fragmented glibc heap."""
    if not linux_readers() or _torch_has_own_heap():
        return None
    allocator = serving_allocator()
    return allocator.read() if allocator else None


def is_glibc_serving() -> bool:
    """Whether glibc's malloc has the process's large data, so that its settings and `malloc_trim` take effect."""
    return linux_readers() and not _torch_has_own_heap() and isinstance(serving_allocator(), Glibc)


def trim_heap() -> None:
    """Hand free heap pages back to the OS."""
    if linux_readers() and (allocator := serving_allocator()):
        allocator.trim()


def program_break() -> int:
    """The address at which glibc's main arena ends."""
    sbrk = _libc().sbrk
    sbrk.restype = ctypes.c_void_p
    return int(sbrk(ctypes.c_ssize_t(0)))


def untouched_bytes(address: int, size: int) -> int:
    """How much of a buffer is not resident, such as the pages of `np.empty` that nobody has written."""
    if not linux_readers():
        return 0
    first = -(-address // mmap.PAGESIZE)
    end = (address + size) // mmap.PAGESIZE
    absent = 0
    for page in range(first, end, _PAGES_A_CALL):
        residency = _residency(page, min(_PAGES_A_CALL, end - page))
        if residency is None:
            return 0
        absent += residency.count(0)
    return absent * mmap.PAGESIZE


def resident_between(addresses: range) -> int | None:
    """How much is resident of the anonymous mappings that begin in a range. None where they cannot be listed."""
    if not linux_readers():
        return None
    mappings = [mapping for mapping in anonymous_mappings() if mapping.start in addresses]
    return sum(len(mapping) - untouched_bytes(mapping.start, len(mapping)) for mapping in mappings)


def anonymous_mappings() -> list[range]:
    """The addresses of those that are private and can be written."""
    return [range(int(start, 16), int(end, 16)) for start, end in _ANONYMOUS.findall(read_once("/proc/self/maps"))]


def _residency(first_page: int, pages: int) -> bytearray | None:
    vector = bytearray(pages)  # a ctypes array would leave a class behind for each length
    start = ctypes.c_void_p(first_page * mmap.PAGESIZE)
    length = ctypes.c_size_t(pages * mmap.PAGESIZE)
    return None if _libc().mincore(start, length, ctypes.byref(ctypes.c_char.from_buffer(vector))) else vector


def _torch_has_own_heap() -> bool:
    """On Arm, torch takes CPU tensors from a mimalloc of its own."""
    return "torch" in sys.modules and platform.machine() == "aarch64"


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.PyDLL(None)
