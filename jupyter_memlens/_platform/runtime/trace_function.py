"""Installing a trace function that leaves the traced frames' variables alone."""

from __future__ import annotations

import ctypes
import functools
import linecache
import re
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from jupyter_memlens._platform.runtime.dynamo import never_compiled
from jupyter_memlens._platform.runtime.interpreter import SETTRACE_SYNCS_LOCALS

RESIZE_STATEMENT = re.compile(r"(^|[;:]|\breturn)\s*[\w.\[\]'\"]+\.resize\(")

TraceFunction = Callable[[FrameType, str, Any], Any]


def installer_of(function: TraceFunction) -> Callable[[], None]:
    """It runs no Python code, so it is safe in a finaliser."""
    if not SETTRACE_SYNCS_LOCALS:
        return functools.partial(sys.settrace, function)
    return _DirectTrace(function).install


def would_break(code: CodeType) -> bool:
    """While tracing is on, a method written in C gets one more reference to its object, and numpy's `resize` refuses.

    That one returns nothing, which tells it from the `resize` of an image.
    """
    return "resize" in code.co_names and _resizes_in_place(code)


@functools.lru_cache(maxsize=256)
def _resizes_in_place(code: CodeType) -> bool:
    lines = [linecache.getline(code.co_filename, line) for *_, line in code.co_lines() if line]
    return not any(lines) or any(map(RESIZE_STATEMENT.search, lines))


def is_own(function: object) -> bool:
    owner = getattr(function, "__self__", function)
    return type(owner).__module__.startswith(__package__ or __name__)


class _DirectTrace:
    """The trace function at the C level, below the part of `sys.settrace` that copies variables to and fro.

    A ctypes callback would swallow exceptions. `PyObject_RichCompareBool(object, frame, operator)` has a C trace
    function's signature and passes them on, and the events call, exception, line and return are <, <=, == and !=.
    """

    def __init__(self, function: TraceFunction) -> None:
        self._function = function
        set_trace = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)(("PyEval_SetTrace", ctypes.pythonapi))
        compare = ctypes.cast(ctypes.pythonapi.PyObject_RichCompareBool, ctypes.c_void_p)
        self.install = functools.partial(set_trace, compare, ctypes.py_object(self))

    @never_compiled
    def __lt__(self, frame: FrameType) -> bool:
        __tracebackhide__ = True
        if local := self._function(frame, "call", None):
            frame.f_trace = local
        return False

    @never_compiled
    def __le__(self, frame: FrameType) -> bool:
        return _tell(frame, "exception")

    @never_compiled
    def __eq__(self, frame: Any) -> bool:
        __tracebackhide__ = True
        return _tell(frame, "line")

    @never_compiled
    def __ne__(self, frame: Any) -> bool:
        __tracebackhide__ = True
        return _tell(frame, "return")

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        """Someone has saved it from `sys.gettrace()` and put it back."""
        self.install()
        return self._function(frame, event, argument)


def _tell(frame: Any, event: str) -> bool:
    __tracebackhide__ = True
    if type(frame) is FrameType and frame.f_trace:
        frame.f_trace(frame, event, None)
    return False
