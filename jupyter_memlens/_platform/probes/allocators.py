"""The C allocators that can say how much of their heap is in use.

Readings hold the GIL (PyDLL): most take microseconds, and a sampler that let go would wait milliseconds to get it back.
"""

from __future__ import annotations

import ctypes
import re
from contextlib import suppress
from functools import cache
from typing import Protocol

_STARTUP_BYTES = 256 * 1024  # Python has taken more than this from its malloc before it runs any code
_XML_TOTAL = re.compile(rb'<(?:total|system) type="(\w+)"(?: count="\d+")? size="(\d+)"')


class Allocator(Protocol):
    def read(self) -> tuple[int, int]:
        """Bytes in use, and free bytes that have not gone back to the OS."""

    def trim(self) -> None: ...


@cache
def serving_allocator() -> Allocator | None:
    """The one that serves this process's malloc. One that is loaded but replaced has next to nothing in use."""
    for kind in (Glibc, OldGlibc, Tcmalloc, Jemalloc):
        with suppress(OSError, AttributeError):
            allocator = kind()
            if allocator.read()[0] > _STARTUP_BYTES:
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

    def read(self) -> tuple[int, int]:
        info = self._libc.mallinfo2()
        return info.uordblks + info.hblkhd, info.fordblks

    def trim(self) -> None:
        self._libc.malloc_trim(ctypes.c_size_t(0))


class OldGlibc(Glibc):
    """Before glibc 2.33, mallinfo's fields wrap around at 4 GB. Those of malloc_info's XML do not."""

    def __init__(self) -> None:
        self._libc = ctypes.PyDLL("libc.so.6")
        self._libc.open_memstream.restype = ctypes.c_void_p

    def read(self) -> tuple[int, int]:
        totals = {kind: int(size) for kind, size in _XML_TOTAL.findall(self._xml())}  # the grand totals come last
        free = totals.get(b"fast", 0) + totals.get(b"rest", 0)
        return totals.get(b"current", 0) - free + totals.get(b"mmap", 0), free

    def _xml(self) -> bytes:
        text, size = ctypes.c_char_p(), ctypes.c_size_t()
        stream = ctypes.c_void_p(self._libc.open_memstream(ctypes.byref(text), ctypes.byref(size)))
        if not stream:
            return b""
        try:
            self._libc.malloc_info(0, stream)
        finally:
            self._libc.fclose(stream)  # an open stream would go on pointing into `text` and `size`
        xml = text.value or b""
        ctypes.pythonapi["free"](text)  # the process's own free, which may not be glibc's
        return xml


class Tcmalloc:
    def __init__(self) -> None:
        self._library = ctypes.PyDLL(None)

    def read(self) -> tuple[int, int]:
        in_use = self._figure(b"generic.current_allocated_bytes")
        held = self._figure(b"generic.heap_size") - self._figure(b"tcmalloc.pageheap_unmapped_bytes")
        return in_use, max(0, held - in_use)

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

    def read(self) -> tuple[int, int]:
        self._mallctl(b"epoch", None, None, ctypes.byref(ctypes.c_uint64(1)), 8)  # refreshes the statistics
        in_use = self._figure(b"stats.allocated")
        return in_use, max(0, self._figure(b"stats.resident") - self._figure(b"stats.metadata") - in_use)

    def trim(self) -> None:
        self._mallctl(b"arena.4096.purge", None, None, None, 0)  # 4096 stands for all arenas

    def _figure(self, name: bytes) -> int:
        value = ctypes.c_size_t()
        self._mallctl(name, ctypes.byref(value), ctypes.byref(ctypes.c_size_t(ctypes.sizeof(value))), None, 0)
        return value.value
