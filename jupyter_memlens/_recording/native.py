"""The C stacks whose allocations were not freed."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from jupyter_memlens._report.model import NativeFrame

UNKNOWN = "<unknown>"  # a function with no symbol

# How the names of these libraries begin.
OF_PYTHON_OBJECTS = ("python", "libpython", "_multiarray_umath", "libc10")
FOREIGN_CALLS = ("libffi", "_ctypes", "_cffi_backend")
RUNTIMES = ("libc.", "libc-", "libstdc++", "libc++", "libsystem")


def is_in(library: str | None, names: tuple[str, ...]) -> bool:
    return os.path.basename(library or "").startswith(names)


@dataclass(frozen=True)
class NativeStack:
    frames: list[NativeFrame]  # innermost first
    size: int
    blocks: int


@dataclass(frozen=True)
class NativeCapture:
    """What `--native` recorded."""

    stacks: Sequence[NativeStack] = ()  # the largest first
    iterations: int = 0  # over which they gained their sizes
    why_none: str = ""  # a sentence for where no stack accounts for the growth; empty while the run goes on
