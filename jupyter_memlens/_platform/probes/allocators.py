"""The C allocators that can say how much of their heap is in use.

Readings hold the GIL (PyDLL): most take microseconds, and a sampler that let go would wait milliseconds to get it back.
"""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import NamedTuple, Protocol

_STARTUP_BYTES = 256 * 1024  # Python has taken more than this from its malloc before it runs any code
_XML_TOTAL = re.compile(rb'<(?:total|system) type="(\w+)"(?: count="(\d+)")? size="(\d+)"')


class Heap(NamedTuple):
    in_use: int
    free: int  # and not yet handed back to the OS
    free_chunks: int = 0  # that a reading walks, at up to 0.5 microseconds each
    in_arenas: int = 0  # under glibc: all but the blocks that have a mapping of their own


class Allocator(Protocol):
    def read(self) -> Heap: ...

    def trim(self) -> None: ...


def printed_by(write: Callable[[ctypes.c_void_p], object]) -> bytes:
    """What a C function writes to the stream that it is given."""
    libc = _process()
    text = ctypes.c_char_p()
    size = ctypes.c_size_t()
    stream = ctypes.c_void_p(libc.open_memstream(ctypes.byref(text), ctypes.byref(size)))
    if not stream:
        return b""
    try:
        write(stream)
    finally:
        libc.fclose(stream)  # an open stream would go on pointing into `text` and `size`
    printed = text.value or b""
    libc.free(text)
    return printed


@cache
def _process() -> ctypes.PyDLL:
    library = ctypes.PyDLL(None)
    library.open_memstream.restype = ctypes.c_void_p
    return library


@cache
def serving_allocator() -> Allocator | None:
    """The one that serves this process's malloc. One that is loaded but replaced has next to nothing in use."""
    for kind in (Glibc, OldGlibc, Tcmalloc, Jemalloc):
        with suppress(OSError, AttributeError):
            allocator = kind()
            if allocator.read().in_use > _STARTUP_BYTES:
                return allocator
    return None


class _Mallinfo2(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    )


class Glibc:
    def __init__(self) -> None:
        self._libc = ctypes.PyDLL("libc.so.6")
        self._libc.mallinfo2.restype = _Mallinfo2

    def read(self) -> Heap:
        info = self._libc.mallinfo2()
        return Heap(info.uordblks + info.hblkhd, info.fordblks, info.ordblks + info.smblks, info.arena)

    def trim(self) -> None:
        self._libc.malloc_trim(ctypes.c_size_t(0))


class OldGlibc(Glibc):
    """Before glibc 2.33, mallinfo's fields wrap around at 4 GB. Those of malloc_info's XML do not."""

    def __init__(self) -> None:
        self._libc = ctypes.PyDLL("libc.so.6")

    def read(self) -> Heap:
        totals = _XML_TOTAL.findall(printed_by(lambda stream: self._libc.malloc_info(0, stream)))
        sizes = {kind: int(size) for kind, _, size in totals}  # the grand totals come last
        counts = {kind: int(count) for kind, count, _ in totals if count}
        free = sizes.get(b"fast", 0) + sizes.get(b"rest", 0)
        in_use = sizes.get(b"current", 0) - free + sizes.get(b"mmap", 0)
        return Heap(in_use, free, counts.get(b"fast", 0) + counts.get(b"rest", 0), sizes.get(b"current", 0))


class Tcmalloc:
    def __init__(self) -> None:
        self._library = ctypes.PyDLL(None)

    def read(self) -> Heap:
        in_use = self._figure(b"generic.current_allocated_bytes")
        held = self._figure(b"generic.heap_size") - self._figure(b"tcmalloc.pageheap_unmapped_bytes")
        return Heap(in_use, max(0, held - in_use))

    def trim(self) -> None:
        self._library.MallocExtension_ReleaseFreeMemory()

    def _figure(self, name: bytes) -> int:
        value = ctypes.c_size_t()
        self._library.MallocExtension_GetNumericProperty(name, ctypes.byref(value))
        return value.value


class Jemalloc:
    def __init__(self) -> None:
        self._mallctl = ctypes.PyDLL(None).mallctl
        self._mallctl.argtypes = (ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)

    def read(self) -> Heap:
        self._mallctl(b"epoch", None, None, ctypes.byref(ctypes.c_uint64(1)), 8)  # refreshes the statistics
        in_use = self._figure(b"stats.allocated")
        return Heap(in_use, max(0, self._figure(b"stats.resident") - self._figure(b"stats.metadata") - in_use))

    def trim(self) -> None:
        self._mallctl(b"arena.4096.purge", None, None, None, 0)  # 4096 stands for all arenas

    def _figure(self, name: bytes) -> int:
        value = ctypes.c_size_t()
        self._mallctl(name, ctypes.byref(value), ctypes.byref(ctypes.c_size_t(ctypes.sizeof(value))), None, 0)
        return value.value
