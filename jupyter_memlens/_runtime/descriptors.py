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

_USUAL_LIMIT = 1024  # the kernel's table of descriptors is as long as the highest number

if sys.platform == "linux":
    import fcntl
    import resource

    libc = ctypes.PyDLL(None, use_errno=True)  # its functions keep the GIL


def open_file(path: str | os.PathLike[str], flags: int = os.O_RDONLY, mode: int = 0o600) -> int:
    """Like `os.open`. The caller closes the descriptor at once, or hands it to an `OwnDescriptor`."""
    if sys.platform != "linux":
        return os.open(path, flags, mode)
    return made_by(libc.open, os.fsencode(path), flags | os.O_CLOEXEC, mode)


def made_by(function: Callable[..., int], *arguments: Any) -> int:
    """Calls a function of `libc` that makes a descriptor, and returns a high number for it. Linux only."""
    made, to_move, to_close = tee(starmap(function, [arguments]), 3)
    errors = starmap(ctypes.get_errno, [()])
    moved = map(libc.fcntl, to_move, repeat(fcntl.F_DUPFD_CLOEXEC), repeat(_first_high_number()))
    # One C call does it all, so that no other thread runs while we have the low number.
    low, error, high, _ = next(zip(made, errors, moved, map(libc.close, to_close), strict=False))
    if high < 0:
        error = error if low < 0 else errno.EMFILE
        raise OSError(error, os.strerror(error))
    return int(high)


def _first_high_number() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(limit, _USUAL_LIMIT) * 3 // 4


def close(number: int) -> None:
    """Closes a descriptor from `open_file`, which the user may have closed already."""
    if sys.platform == "linux":
        libc.close(number)
        return
    with contextlib.suppress(OSError):
        os.close(number)


def identity_of(number: int) -> tuple[int, int] | None:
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
        self._identity = identity_of(number)

    @classmethod
    def copy_of(cls, number: int) -> OwnDescriptor:
        if sys.platform != "linux":
            return cls(os.dup(number))
        return cls(made_by(libc.dup, number))

    def is_open(self) -> bool:
        """Whether its number still leads to the file that we opened."""
        if identity_of(self._number) != self._identity:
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
            close(self._number)
