"""Reading this process's memory at an address that may not be valid."""

from __future__ import annotations

import ctypes
import os
from array import array
from functools import cache

from jupyter_memlens._platform.probes.procfs import linux_readers

_LOWEST_ADDRESS = 1 << 16
_Span = ctypes.c_size_t * 2  # an iovec: address and length


def read_words(address: int | None, count: int) -> list[int]:
    """As many 64-bit words as can be read there. The kernel makes the copy, so a bad address is no crash."""
    if not address or address < _LOWEST_ADDRESS or not linux_readers():
        return []
    words = array("Q", bytes(8 * count))
    target = _Span(words.buffer_info()[0], 8 * count)
    one = ctypes.c_ulong(1)
    copied = _libc().process_vm_readv(os.getpid(), target, one, _Span(address, 8 * count), one, ctypes.c_ulong(0))
    return words[: max(0, copied) // 8].tolist()


@cache
def _libc() -> ctypes.PyDLL:
    return ctypes.PyDLL(None)
