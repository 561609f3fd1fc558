"""What glibc's malloc has handed out. The tests read it themselves, and psutil can only from version 7.2."""

import ctypes


class _Mallinfo(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    ]


def malloc_in_use():
    figures = ctypes.CFUNCTYPE(_Mallinfo)(("mallinfo2", ctypes.CDLL(None)))()
    return figures.uordblks + figures.hblkhd
