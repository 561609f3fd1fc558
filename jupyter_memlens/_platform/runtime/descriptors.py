"""File descriptors that are never mistaken for the user's.

A program may close descriptors that it did not open, as `os.closerange` does, and its next files then get the lowest
free numbers. So on Linux ours are moved to high numbers before another thread can run. One that is kept open is also
checked before each use.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import sys
from collections.abc import Callable
from itertools import repeat, starmap, tee
from typing import Any

_PRIVATE = 0o600
_USUAL_LIMIT = 1024  # the kernel's table of descriptors is as long as the highest number

if sys.platform == "linux":
    import fcntl
    import resource

    libc = ctypes.PyDLL(None, use_errno=True)  # its functions keep the GIL


def read_file(path: str | os.PathLike[str], read: Callable[[int], bytes]) -> bytes:
    """Calls `read` with a descriptor of the file, and closes that wherever an interrupt comes."""
    opened: list[int] = []
    closing = map(libc.close if sys.platform == "linux" else os.close, opened)
    try:
        _open_into(opened, path, os.O_RDONLY)
        return read(opened[0])
    finally:
        list(closing)  # one C call, so no signal handler runs before it


def open_file(path: str | os.PathLike[str], flags: int = os.O_RDONLY) -> int:
    """Like `os.open`, for a file that is the user's alone. The caller hands the descriptor to an `OwnDescriptor`."""
    opened: list[int] = []
    _open_into(opened, path, flags)
    return opened[0]


def _open_into(opened: list[int], path: str | os.PathLike[str], flags: int) -> None:
    if sys.platform == "linux":
        _make_into(opened, libc.open, os.fsencode(path), flags | os.O_CLOEXEC, _PRIVATE)
    else:
        opened.extend(map(os.open, [path], [flags], [_PRIVATE]))


def made_by(function: Callable[..., int], *arguments: Any) -> int:
    """Calls a function of `libc` that makes a descriptor, and returns a high number for it. Linux only."""
    opened: list[int] = []
    _make_into(opened, function, *arguments)
    return opened[0]


def _make_into(opened: list[int], function: Callable[..., int], *arguments: Any) -> None:
    made, to_move, to_close = tee(starmap(function, [arguments]), 3)
    errors = starmap(ctypes.get_errno, [()])
    moved = map(libc.fcntl, to_move, repeat(fcntl.F_DUPFD_CLOEXEC), repeat(_first_high_number()))
    # One C call does it all, so that no other thread runs while we have the low number.
    low, error, *_ = next(zip(made, errors, map(opened.append, moved), map(libc.close, to_close), strict=False))
    if opened[0] < 0:
        error = error if low < 0 else errno.EMFILE
        raise OSError(error, os.strerror(error))


def _first_high_number() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(limit, _USUAL_LIMIT) * 3 // 4


def _close(number: int) -> None:
    """The user may have closed it already."""
    if sys.platform == "linux":
        libc.close(number)
        return
    with contextlib.suppress(OSError):
        os.close(number)


def _identity_of(number: int) -> tuple[int, int] | None:
    """The device and inode of the file behind a descriptor. None where it is closed."""
    try:
        status = os.fstat(number)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class OwnDescriptor:
    """A descriptor that stays open while the user's code runs. It is never closed by being dropped."""

    def __init__(self, number: int) -> None:
        self._number = number
        self._identity = _identity_of(number)

    @classmethod
    def copy_of(cls, number: int) -> OwnDescriptor:
        if sys.platform != "linux":
            return cls(os.dup(number))
        return cls(made_by(libc.dup, number))

    def is_open(self) -> bool:
        """Whether its number still leads to the file that we opened."""
        if _identity_of(self._number) != self._identity:
            self._identity = None
        return self._identity is not None

    def fileno(self) -> int:
        """Raises OSError once it has been closed, by us or by the user."""
        if not self.is_open():
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        return self._number

    def close(self) -> None:
        if self.is_open():
            self._identity = None
            _close(self._number)
