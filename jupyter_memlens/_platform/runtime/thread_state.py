"""Two counters in CPython's state of a thread: its room for recursion, and whether tracing is suspended."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Iterator
from itertools import compress, repeat, starmap
from operator import attrgetter, not_
from typing import Any, TypeVar, cast

from jupyter_memlens._platform.runtime import interpreter

_Function = TypeVar("_Function", bound=Callable[..., Any])

_OUR_FRAMES = 100  # more than our deepest calls take
_INT = ctypes.sizeof(ctypes.c_int)
_SEARCHED_INTS = 32
_TRACING_AFTER_DEPTH = 3 * _INT  # in Python 3.10

_this_threads_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))


def _find_depth_counter() -> int | None:
    """Its offset in the state: that of the one number which moves by one with each call."""
    view = (ctypes.c_int * _SEARCHED_INTS).from_address(_this_threads_state())

    def read_below(calls: int) -> list[int]:
        return read_below(calls - 1) if calls else view[:]

    step = 1 if interpreter.COUNTS_RECURSION_UP else -1
    columns = zip(read_below(0), read_below(1), read_below(2), strict=True)
    moving = [at for at, (first, second, third) in enumerate(columns) if second - first == third - second == step]
    return moving[0] * _INT if moving else None


_DEPTH_OFFSET = _find_depth_counter() if interpreter.IS_KNOWN else None


class RecursionRoom:
    """How many more calls the thread that makes this may nest. Another thread may ask while that one lives."""

    def __init__(self) -> None:
        if _DEPTH_OFFSET is None:
            self._counter = ctypes.c_int(0 if interpreter.COUNTS_RECURSION_UP else sys.getrecursionlimit())
        else:
            self._counter = ctypes.c_int.from_address(_this_threads_state() + _DEPTH_OFFSET)

    def is_short(self) -> bool:
        """Whether our code has to stay away, since its calls could pass a limit that the user's own stay within."""
        if interpreter.COUNTS_RECURSION_UP:
            return sys.getrecursionlimit() - self._counter.value < _OUR_FRAMES
        return self._counter.value < _OUR_FRAMES

    def depth(self) -> int:
        """The caller's, as the interpreter counts it."""
        if interpreter.COUNTS_RECURSION_UP:
            return self._counter.value - 1
        return sys.getrecursionlimit() - self._counter.value - 1

    @contextlib.contextmanager
    def widened(self, calls: int) -> Iterator[None]:
        """Gives this thread room for so many more calls. `sys.getrecursionlimit()` stays as it is."""
        change = -calls if interpreter.COUNTS_RECURSION_UP else calls
        try:
            self._counter.value += change
            yield
        finally:
            self._counter.value -= change


def _tracing_switch(name: str, change: int) -> Iterator[object]:
    """Each item that is taken from it suspends or resumes the tracing of the thread that takes it, and is None."""
    if not interpreter.IS_KNOWN or _DEPTH_OFFSET is None:
        return repeat(None)
    if interpreter.CAN_SUSPEND_TRACING:
        switch = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)((name, ctypes.pythonapi))
        return map(switch, starmap(_this_threads_state, repeat(())))
    offset = _DEPTH_OFFSET + _TRACING_AFTER_DEPTH
    to_write, to_read = (
        map(ctypes.c_int.from_address, map(offset.__add__, starmap(_this_threads_state, repeat(())))) for _ in range(2)
    )
    return map(setattr, to_write, repeat("value"), map(change.__add__, map(attrgetter("value"), to_read)))


_suspensions = _tracing_switch("PyThreadState_EnterTracing", +1)
_resumptions = _tracing_switch("PyThreadState_LeaveTracing", -1)


class _SuspendedCall(functools.partial):  # type: ignore[type-arg]
    """It lives for one call, and tracing resumes as it goes, however the call has ended."""

    __del__ = staticmethod(_resumptions.__next__)


class _Untraced(map):  # type: ignore[type-arg]
    """To be called, it is asked for its `__call__`. That suspends tracing, and gives a new `_SuspendedCall`."""

    __call__ = property(next)


def untraced(function: _Function) -> _Function:
    """The same function, whose calls no debugger, profiler or coverage tool sees. The result is no descriptor.

    It is made of C parts, since a debugger would step into a wrapper that is written in Python.
    """
    return cast(_Function, _Untraced(_SuspendedCall, compress(repeat(function), map(not_, _suspensions))))
