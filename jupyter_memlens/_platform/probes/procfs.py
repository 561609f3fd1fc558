"""Linux's status files: whether to use them, and how to read them cheaply."""

from __future__ import annotations

import ctypes
import io
import os
import sys
from collections.abc import Callable
from pathlib import Path

from jupyter_memlens._platform.runtime import descriptors

KIB = 1024


def linux_readers() -> bool:
    """False off Linux, and where MEMLENS_PROBES=portable asks for the readings that other systems get."""
    return sys.platform == "linux" and os.environ.get("MEMLENS_PROBES") != "portable"


def read_once(path: str | Path) -> bytes:
    """The file's content, or nothing where it has vanished or is forbidden."""
    return _read(path, _to_the_end)


def read_status(path: str | Path) -> bytes:
    """The same for a file that comes whole in one read. A sampler waits for the GIL after each."""
    return _read(path, _in_one_piece)


def _read(path: str | Path, read: Callable[[int], bytes]) -> bytes:
    try:
        return descriptors.read_file(path, read)
    except OSError:
        return b""


def _to_the_end(descriptor: int) -> bytes:
    return io.FileIO(descriptor, closefd=False).readall()


def _in_one_piece(descriptor: int) -> bytes:
    size = 4096
    while len(text := os.pread(descriptor, size, 0)) == size:
        size *= 2
    return text


class _Matches(ctypes.Structure):
    """`glob_t`, with room for the fields that are not read."""

    _fields_ = (("count", ctypes.c_size_t), ("paths", ctypes.POINTER(ctypes.c_char_p)), ("rest", ctypes.c_char * 128))


def matching(pattern: str) -> list[str]:
    """The paths that match a shell pattern. `os.listdir` would let other threads run while it has a low descriptor."""
    matches = _Matches()
    try:
        descriptors.libc.glob(os.fsencode(pattern), 0, None, ctypes.byref(matches))
        return [os.fsdecode(matches.paths[index]) for index in range(matches.count)]
    finally:
        descriptors.libc.globfree(ctypes.byref(matches))


def number(text: bytes, key: bytes, default: int = 0) -> int:
    """The figure after `key` at the start of a line, as in "MemFree:  12 kB" or "anon 12"."""
    start = (b"\n" + text).find(b"\n" + key)
    words = text[start + len(key) : start + len(key) + 40].split(None, 1) if start >= 0 else []
    return int(words[0]) if words and words[0].isdigit() else default
