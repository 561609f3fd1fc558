"""Events from `sys.monitoring`, on Python 3.12 and later, where code that nobody wants runs untouched."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any

from jupyter_memlens._platform.runtime.dynamo import never_compiled
from jupyter_memlens._platform.runtime.events import LINES, STARTS, Events, Listener

_monitoring: Any = getattr(sys, "monitoring", None)
_UNASSIGNED_TOOLS = (4, 3)


class MonitoringEvents(Events):
    def __init__(self) -> None:
        super().__init__()
        self._tool: int | None = None
        self._codes: dict[int, tuple[CodeType, int]] = {}  # with the events that are on for each
        self._same_line_jumps: dict[tuple[int, int], bool] = {}
        self._has_disabled = True  # an earlier run may have
        events = _monitoring.events
        self._returns = events.PY_RETURN | events.PY_YIELD
        self._lines = self._returns | events.LINE | events.JUMP
        self._everywhere = events.PY_START | events.PY_RESUME | events.PY_UNWIND
        self._callbacks = {
            events.PY_START: self._on_start,
            events.PY_RESUME: self._on_start,
            events.LINE: self._on_line,
            events.JUMP: self._on_jump,
            events.PY_RETURN: self._on_return,
            events.PY_UNWIND: self._on_unwind,
            events.PY_YIELD: self._on_yield,
        }

    def add(self, listener: Listener, running: Iterable[FrameType] = ()) -> bool:
        if self._tool is None and not self._open():
            self.was_refused = True
            return False
        if listener not in self.listeners:
            self.listeners = (*self.listeners, listener)
        for frame in running:
            self._set_events(frame.f_code, self._lines)
        self.ask_again()
        return True

    def remove(self, listener: Listener) -> None:
        if listener not in self.listeners:
            return
        self.listeners = tuple(each for each in self.listeners if each is not listener)
        if self.listeners:
            return
        _monitoring.set_events(self._tool, 0)
        for code, _ in list(self._codes.values()):
            self._set_events(code, 0)
        for event in self._callbacks:
            _monitoring.register_callback(self._tool, event, None)
        _monitoring.free_tool_id(self._tool)
        self._tool = None

    def watch_return(self, frame: FrameType) -> None:
        if id(frame.f_code) not in self._codes:
            self._set_events(frame.f_code, self._returns)

    def can_skip(self, frame: FrameType) -> bool:
        return id(frame.f_code) in self._codes

    def unwatch(self, frame: FrameType) -> None:
        if len(self.listeners) == 1 and not self._is_vital(frame.f_code, frame.f_back):
            self._set_events(frame.f_code, 0)

    def ask_again(self) -> None:
        if self._has_disabled and self._tool is not None:
            self._has_disabled = False
            _monitoring.restart_events()

    def _open(self) -> bool:
        self._tool = next((tool for tool in _UNASSIGNED_TOOLS if _monitoring.get_tool(tool) is None), None)
        if self._tool is None:
            return False
        _monitoring.use_tool_id(self._tool, "memlens")
        for event, callback in self._callbacks.items():
            _monitoring.register_callback(self._tool, event, callback)
        _monitoring.set_events(self._tool, self._everywhere)
        return True

    def _set_events(self, code: CodeType, events: int) -> None:
        _, earlier = self._codes.pop(id(code), (code, 0))
        if self._tool is None:
            return
        if events:
            self._codes[id(code)] = code, events
        if events != earlier:
            _monitoring.set_local_events(self._tool, code, events)

    def _is_vital(self, code: CodeType, frame: FrameType | None) -> bool:
        """Events go by code, and an outer call of the same function may need them."""
        while frame is not None:
            if frame.f_code is code and id(frame) in self.vital_frames:
                return True
            frame = frame.f_back
        return False

    def _stop_listening_to(self, code: CodeType) -> None:
        """Near the recursion limit, where the call of a callback could be the one that passes it."""
        if id(code) in self._codes:
            self.gaps += 1
            self._set_events(code, 0)

    @never_compiled
    def _on_start(self, code: CodeType, offset: int) -> Any:
        __tracebackhide__ = True
        interest = 0
        if threading.get_ident() == self.thread and self.room.is_short():
            self._stop_listening_to(code)
        elif threading.get_ident() == self.thread:
            frame, listeners = sys._getframe(1), self.listeners
            for listener in listeners:
                interest |= listener.on_call(frame)
            if listeners is not self.listeners:  # the new one has had no say
                interest |= LINES
            if interest & LINES:
                self._set_events(code, self._lines)
            elif id(code) in self._codes and not self._is_vital(code, frame):
                self._set_events(code, 0)
        elif id(code) in self._codes:
            return None
        if interest & (STARTS | LINES):
            return None
        self._has_disabled = True
        return _monitoring.DISABLE

    @never_compiled
    def _on_line(self, code: CodeType, line: int) -> None:
        __tracebackhide__ = True
        if threading.get_ident() == self.thread:
            frame = sys._getframe(1)
            for listener in self.listeners:
                listener.on_line(frame)

    @never_compiled
    def _on_jump(self, code: CodeType, source: int, target: int) -> Any:
        """A loop on one line has no line events, only its jump back."""
        __tracebackhide__ = True
        key = id(code), source
        if key not in self._same_line_jumps:
            self._same_line_jumps[key] = target < source and _line_at(code, source) == _line_at(code, target)
        if not self._same_line_jumps[key]:
            return _monitoring.DISABLE
        if threading.get_ident() == self.thread:
            frame = sys._getframe(1)
            for listener in self.listeners:
                listener.on_line(frame)
        return None

    @never_compiled
    def _on_return(self, code: CodeType, offset: int, value: object) -> None:
        __tracebackhide__ = True
        self._tell_return(sys._getframe(1), value, is_suspended=False)

    @never_compiled
    def _on_yield(self, code: CodeType, offset: int, value: object) -> None:
        __tracebackhide__ = True
        self._tell_return(sys._getframe(1), value, is_suspended=True)

    @never_compiled
    def _on_unwind(self, code: CodeType, offset: int, error: object) -> None:
        __tracebackhide__ = True
        if id(code) in self._codes:
            self._tell_return(sys._getframe(1), None, is_suspended=False)

    def _tell_return(self, frame: FrameType, value: object, *, is_suspended: bool) -> None:
        __tracebackhide__ = True
        if threading.get_ident() == self.thread:
            for listener in self.listeners:
                listener.on_return(frame, value, is_suspended=is_suspended)


def _line_at(code: CodeType, offset: int) -> int | None:
    return next((line for start, end, line in code.co_lines() if start <= offset < end), None)
