"""How this interpreter differs from the others, as named flags."""

from __future__ import annotations

import platform
import sys
import sysconfig
from collections.abc import Callable

_VERSION = sys.version_info[:2]
_NEWEST_KNOWN = (3, 14)
_IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

# Elsewhere nothing relies on frames, events, reference counts or the GIL.
IS_KNOWN = sys.implementation.name == "cpython" and _VERSION <= _NEWEST_KNOWN and not _IS_FREE_THREADED

HAS_MONITORING = _VERSION >= (3, 12)

# Otherwise `f_locals` refills the dict that `locals()` returned, and a trace function's return writes that back.
HAS_LOCALS_PROXY = _VERSION >= (3, 13)

# `sys.settrace` does that refilling and writing back at every event, whether or not anyone has read `f_locals`.
SETTRACE_SYNCS_LOCALS = _VERSION < (3, 11)
# The trace function that avoids this is not given what a function returns.
HIDES_RETURNED_VALUES = SETTRACE_SYNCS_LOCALS

# A frame object only points to the interpreter's own frame, and the collector cannot see into one that is running.
HAS_SPLIT_FRAMES = _VERSION >= (3, 11)

# At a line event the frame has the top of its stack just before its locals, and reads the stack afresh afterwards.
HAS_OPEN_STACK = _VERSION == (3, 11)

# A coroutine that waits has stepped back from its YIELD_FROM, so as to run it again.
REWINDS_TO_AWAIT = _VERSION < (3, 11)

# Otherwise a call from Python to Python hands its arguments over.
CALLER_KEEPS_ARGUMENTS = _VERSION < (3, 11)

# Otherwise the state of a thread counts the calls that are left before the recursion limit.
COUNTS_RECURSION_UP = _VERSION < (3, 11)

# `exec` takes a level of the recursion limit itself.
C_CALLS_COUNT_AS_RECURSION = _VERSION < (3, 12)

# There are functions for that in the C API.
CAN_SUSPEND_TRACING = _VERSION >= (3, 11)


class _CountingIterator:
    iter_calls = 0

    def __iter__(self) -> _CountingIterator:
        self.iter_calls += 1
        return self

    def __next__(self) -> None:
        raise StopIteration


def _iter_calls(consume: Callable[[_CountingIterator], object]) -> int:
    consume(items := _CountingIterator())
    return items.iter_calls


# Some releases of 3.13 call `__iter__` on the iterable, and again on its iterator.
ITER_CALLS_IN_COMPREHENSION = _iter_calls(lambda items: [None for _ in items])
ITER_CALLS_IN_GENERATOR = _iter_calls(lambda items: any(None for _ in items))

UNKNOWN_NOTE = (
    f"memlens has not been tested on {'free-threaded ' * _IS_FREE_THREADED}{platform.python_implementation()} "
    f"{_VERSION[0]}.{_VERSION[1]}, so it took only the safe readings: memory, the cell's own loops and global "
    "variables. It followed no called code, and read storing lines from the source."
)
