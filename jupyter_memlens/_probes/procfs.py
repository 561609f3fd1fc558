"""Linux's status files: whether to use them, and how to read them cheaply."""

from __future__ import annotations

import io
import os
import sys
from pathlib import Path

KIB = 1024


def linux_readers() -> bool:
    """False off Linux, and where MEMLENS_PROBES=portable asks for the readings that other systems get."""
    return sys.platform == "linux" and os.environ.get("MEMLENS_PROBES") != "portable"


def read_once(path: str | Path) -> bytes:
    """The file's content, or nothing where it has vanished or is forbidden."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def number(text: bytes, key: bytes, default: int = 0) -> int:
    """The figure after `key` at the start of a line, as in "MemFree:  12 kB" or "anon 12"."""
    start = (b"\n" + text).find(b"\n" + key)
    words = text[start + len(key) : start + len(key) + 40].split(None, 1) if start >= 0 else []
    return int(words[0]) if words and words[0].isdigit() else default


class OpenFile:
    """A file that is read again and again. It has no position, so threads need no lock."""

    def __init__(self, path: str | Path) -> None:
        self._size = 4096
        try:
            self._file: io.FileIO | None = io.FileIO(path)
        except OSError:
            self._file = None

    def read(self) -> bytes:
        """The content now, or nothing once the file is closed or gone."""
        if sys.platform == "win32" or self._file is None:
            return b""
        size = self._size
        try:
            while len(text := os.pread(self._file.fileno(), size, 0)) == size:
                self._size = size = size * 2
        except (OSError, ValueError):
            return b""
        return text

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
