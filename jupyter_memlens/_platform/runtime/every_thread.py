"""Calls, lines and returns of the user's code in every thread, for the short times in which someone listens."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable
from itertools import accumulate, chain, repeat, starmap, takewhile
from types import CodeType, FrameType
from typing import Any, Literal

from jupyter_memlens._platform.runtime import interpreter
from jupyter_memlens._platform.runtime.arrays import may_resize_in_place
from jupyter_memlens._platform.runtime.dynamo import never_compiled
from jupyter_memlens._platform.runtime.trace_function import is_own
from jupyter_memlens._source.ownership import is_users

Event = Literal["call", "line", "return"]
ThreadListener = Callable[[FrameType, Event], None]

_EVENTS_A_TURN = 20_000  # in libraries, which a trace function slows too
_TOOLS = (4, 3, 2)  # the numbers of `sys.monitoring` that no debugger, coverage tool or optimiser has by convention


class EveryThread:
    """Make it on the run's thread. Any thread may add and remove listeners, which run on the event's thread."""

    def __init__(self) -> None:
        self.listeners: tuple[ThreadListener, ...] = ()
        self.is_available = interpreter.IS_KNOWN

    def add(self, listener: ThreadListener) -> None:
        """Adding one again renews its turn."""
        if self.is_available:
            self.listeners = (*(other for other in self.listeners if other != listener), listener)
            self._switch_on()

    def remove(self, listener: ThreadListener) -> None:
        self.listeners = tuple(other for other in self.listeners if other != listener)
        if not self.listeners:
            self._switch_off()

    def close(self) -> None:
        self.is_available = False
        self.listeners = ()
        self._switch_off()

    def _switch_on(self) -> None:
        pass

    def _switch_off(self) -> None:
        pass

    def _tell(self, frame: FrameType, event: Event) -> None:
        __tracebackhide__ = True
        for listener in self.listeners:
            listener(frame, event)


class _Monitoring(EveryThread):
    """Python 3.12 and later report on all threads, and stop reporting code that is not wanted."""

    def __init__(self) -> None:
        super().__init__()
        self._monitoring: Any = vars(sys)["monitoring"]
        self._tool: int | None = None

    def _switch_on(self) -> None:
        monitoring = self._monitoring
        events = monitoring.events
        callbacks = {
            events.PY_START: self._callback("call"),
            events.PY_RESUME: self._callback("call"),
            events.LINE: self._callback("line"),
            events.PY_RETURN: self._callback("return"),
            events.PY_YIELD: self._callback("return"),
        }
        if self._tool is None:
            self._tool = next((tool for tool in _TOOLS if monitoring.get_tool(tool) is None), None)
            if self._tool is None:
                self.is_available = False
                return
            monitoring.use_tool_id(self._tool, "jupyter_memlens")
            for event, callback in callbacks.items():
                monitoring.register_callback(self._tool, event, callback)
        monitoring.set_events(self._tool, sum(callbacks))

    def _callback(self, event: Event) -> Callable[..., object]:
        @never_compiled
        def tell(code: CodeType, *details: object) -> object:
            __tracebackhide__ = True
            if not is_users(code.co_filename):
                return self._monitoring.DISABLE
            self._tell(sys._getframe(1), event)
            return None

        return tell

    def _switch_off(self) -> None:
        if self._tool is not None:
            self._monitoring.set_events(self._tool, 0)

    def close(self) -> None:
        super().close()
        tool, self._tool = self._tool, None
        if tool is not None:
            self._monitoring.free_tool_id(tool)


class _Tracing(EveryThread):
    """Before 3.12 each thread gets a C trace function, as in `trace_function`, and takes it off again by itself."""

    def __init__(self) -> None:
        super().__init__()
        tracers = (sys.gettrace(), threading.gettrace())
        self.is_available &= all(tracer is None or is_own(tracer) for tracer in tracers)
        self._events_left = 0

    def _switch_on(self) -> None:
        if may_resize_in_place():
            self.is_available = False
            return
        self._events_left = _EVENTS_A_TURN
        if threading.gettrace() is None:
            threading.settrace(self)
        _trace_all_threads(self)

    def _switch_off(self) -> None:
        if threading.gettrace() is self:
            threading.settrace(None)

    def _on_event(self, frame: FrameType, event: Event) -> bool:
        __tracebackhide__ = True
        if not self.listeners or self._events_left < 0:
            sys.settrace(None)
        elif is_users(frame.f_code.co_filename):
            self._tell(frame, event)
        else:
            self._events_left -= 1
        return False

    def __call__(self, frame: FrameType, event: str, argument: object) -> None:
        """As a new thread begins, or where someone has saved this from `sys.gettrace()` and put it back."""
        _set_trace(_this_thread(), _COMPARE, self)

    @never_compiled
    def __lt__(self, frame: FrameType) -> bool:
        __tracebackhide__ = True
        return self._on_event(frame, "call")

    @never_compiled
    def __le__(self, frame: FrameType) -> bool:
        return False

    @never_compiled
    def __eq__(self, frame: Any) -> bool:
        __tracebackhide__ = True
        return type(frame) is FrameType and self._on_event(frame, "line")

    @never_compiled
    def __ne__(self, frame: Any) -> bool:
        __tracebackhide__ = True
        return type(frame) is not FrameType or self._on_event(frame, "return")

    __hash__ = object.__hash__


def _api(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


if interpreter.IS_KNOWN and not interpreter.HAS_MONITORING:
    _POINTER = ctypes.c_void_p
    _COMPARE = ctypes.cast(ctypes.pythonapi.PyObject_RichCompareBool, _POINTER)
    _set_trace = _api("_PyEval_SetTrace", ctypes.c_int, _POINTER, _POINTER, ctypes.py_object)
    _this_thread = _api("PyThreadState_Get", _POINTER)
    _this_interpreter = _api("PyInterpreterState_Get", _POINTER)
    _first_thread = _api("PyInterpreterState_ThreadHead", _POINTER, _POINTER)
    _next_thread = _api("PyThreadState_Next", _POINTER, _POINTER, _POINTER)  # `accumulate` passes a second argument


def _trace_all_threads(tracer: _Tracing) -> None:
    """It is one C call, so that no thread can end between being listed and being written to."""
    first = map(_first_thread, starmap(_this_interpreter, [()]))
    states = takewhile(bool, accumulate(chain(first, repeat(None)), _next_thread))
    list(map(_set_trace, states, repeat(_COMPARE), repeat(tracer)))


def open_every_thread() -> EveryThread:
    if not interpreter.IS_KNOWN:
        return EveryThread()
    return _Monitoring() if interpreter.HAS_MONITORING else _Tracing()
