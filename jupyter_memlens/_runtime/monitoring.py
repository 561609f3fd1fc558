"""Feeding `HiddenLoops` from `sys.monitoring`, on Python 3.12 and later, where code that has no loop runs untouched."""

from __future__ import annotations

import sys
import threading
from types import CodeType, FrameType
from typing import Any

from jupyter_memlens._loops.called import HiddenLoops
from jupyter_memlens._loops.tracker import Clock
from jupyter_memlens._runtime.dynamo import never_compiled
from jupyter_memlens._runtime.faults import Faults

_monitoring: Any = getattr(sys, "monitoring", None)
_UNASSIGNED_TOOLS = (4, 3)
_BATCH = 4096
_LINE_SECONDS = 1e-6


def free_tool() -> int | None:
    return next((tool for tool in _UNASSIGNED_TOOLS if _monitoring and _monitoring.get_tool(tool) is None), None)


class MonitoredFollower:
    def __init__(self, loops: HiddenLoops, clock: Clock, faults: Faults, tool: int) -> None:
        self._loops, self._clock, self._faults, self._tool = loops, clock, faults, tool
        self._thread = threading.get_ident()
        self._codes: dict[int, CodeType] = {}
        self._lines = 0
        self._is_over = self._is_muted = False
        events = _monitoring.events
        self._callbacks = {
            events.PY_START: self._on_start,
            events.LINE: self._on_line,
            events.JUMP: self._on_jump,
            events.PY_RETURN: self._on_return,
            events.PY_UNWIND: self._on_return,
        }

    def start(self, running: list[FrameType]) -> None:
        _monitoring.use_tool_id(self._tool, "memlens")
        for event, callback in self._callbacks.items():
            _monitoring.register_callback(self._tool, event, callback)
        _monitoring.set_events(self._tool, _monitoring.events.PY_START | _monitoring.events.PY_UNWIND)
        _monitoring.restart_events()  # an earlier run has disabled the functions that it saw
        for frame in running:
            self._on_start(frame.f_code, 0)

    def on_settling(self) -> None:
        if self._is_muted and not self._clock.is_settled and not self._is_over:
            self._is_muted = False
            for code in self._codes.values():
                self._listen_to(code)

    def supervise(self) -> None:
        """Nothing can get stuck here."""

    def close(self) -> None:
        if self._is_over or _monitoring.get_tool(self._tool) != "memlens":
            return
        self._is_over = True
        _monitoring.set_events(self._tool, 0)
        for code in self._codes.values():
            _monitoring.set_local_events(self._tool, code, 0)
        for event in self._callbacks:
            _monitoring.register_callback(self._tool, event, None)
        _monitoring.free_tool_id(self._tool)

    @never_compiled
    def _on_start(self, code: CodeType, offset: int) -> Any:
        with self._faults.noted("looking for a loop", then=self.close):
            if not self._faults.is_elsewhere() and self._loops.headers_of(code):
                self._codes[id(code)] = code
                self._listen_to(code)
        return _monitoring.DISABLE

    def _listen_to(self, code: CodeType) -> None:
        events = _monitoring.events
        has_one_liner = any(site.body_start == site.line for site in self._loops.headers_of(code).values())
        _monitoring.set_local_events(self._tool, code, events.LINE | events.PY_RETURN | events.JUMP * has_one_liner)

    @never_compiled
    def _on_line(self, code: CodeType, line: int) -> None:
        __tracebackhide__ = True
        self._follow(sys._getframe(1), line)

    @never_compiled
    def _on_jump(self, code: CodeType, source: int, target: int) -> Any:
        """A loop on one line has no line events, only its jump back."""
        __tracebackhide__ = True
        frame = sys._getframe(1)
        site = self._loops.headers_of(code).get(frame.f_lineno)
        if target > source or site is None or site.body_start != site.line:
            return _monitoring.DISABLE
        return self._follow(frame, site.line)

    def _follow(self, frame: FrameType, line: int) -> None:
        __tracebackhide__ = True
        self._lines += 1
        if not self._lines % _BATCH and self._loops.costs_too_much(_BATCH * _LINE_SECONDS):
            self._loops.lose_count(for_good=True)
            self.close()
        elif threading.get_ident() == self._thread:
            try:
                self._follow_or_mute(frame, line)
            except Exception:
                with self._faults.noted("following a loop", then=self.close):
                    raise

    def _follow_or_mute(self, frame: FrameType, line: int) -> None:
        __tracebackhide__ = True
        if id(frame) in self._loops.running or not self._clock.is_settled:
            self._loops.on_line(frame, line)
        elif all(loop.code is not frame.f_code for loop in self._clock.active):
            self._is_muted = True
            _monitoring.set_local_events(self._tool, frame.f_code, 0)

    @never_compiled
    def _on_return(self, code: CodeType, offset: int, value: object) -> None:
        if id(code) in self._codes and threading.get_ident() == self._thread:
            self._loops.on_return(sys._getframe(1))
