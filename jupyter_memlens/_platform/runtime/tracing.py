"""Events from a trace function, before Python 3.12.

A trace function slows all Python code, listened to or not. So it is switched off for each call that nobody wants, and
an object hung on the callee's frame switches it back on as that frame is freed. A frame that outlives its call, as one
in a traceback does, leaves a gap in the events. Gaps are always noticed, and `check` ends them.

A `for` loop can do without tracing altogether: its iterator is wrapped in one that counts, and that switches tracing
back on when the loop lets go of it.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat
from operator import attrgetter, methodcaller
from types import CodeType, FrameType
from typing import Any

from jupyter_memlens._platform.runtime import debug, trace_function
from jupyter_memlens._platform.runtime.dynamo import never_compiled
from jupyter_memlens._platform.runtime.events import CALLEES, LINES, Events, Listener
from jupyter_memlens._platform.runtime.frames import (
    RESUMABLE,
    ends_handler,
    frames_from,
    frames_of,
    function_of,
    is_iterating,
    is_suspending,
    is_traced,
    replace_iterator,
)
from jupyter_memlens._platform.runtime.main_thread import is_pending_call
from jupyter_memlens._source.ownership import is_ours


class TraceEvents(Events):
    slows_other_code = True

    def __init__(self) -> None:
        super().__init__()
        self._switch_on = trace_function.installer_of(self._on_call)
        self._actions: dict[tuple[int, int], Callable[[], None]] = {}
        self._called_at = 0  # the caller's instruction when tracing was last switched off
        self._resumed_at: list[tuple[CodeType, int]] = []  # the running instruction each time that a marker was freed
        finaliser = _finaliser(self._actions, self._resumed_at.append)
        self._marker = type("Marker", (), {"__slots__": (), "__del__": finaliser, "__call__": _ignore})
        self._wrapper = type("Counted", (chain,), {"__del__": _finaliser(self._actions, bool)})
        self._wrapper_in_use: weakref.ref[Any] | None = None
        self._expects_kept_frames = self._has_met_kept_frame = self._is_thrifty = False

    def add(self, listener: Listener, running: Iterable[FrameType] = ()) -> bool:
        if not self._is_free():
            self.was_refused = True
            return False
        if self._would_break_a_caller() or self.room.is_short():
            return False
        if listener not in self.listeners:
            self.listeners = (*self.listeners, listener)
        self._restart(running)
        return True

    def remove(self, listener: Listener) -> None:
        if listener not in self.listeners:
            return
        self.listeners = tuple(each for each in self.listeners if each is not listener)
        if self.listeners:
            return
        self._actions.clear()
        if self._is_free():
            sys.settrace(None)
            for frame in frames_from(sys._getframe()):
                if trace_function.is_own(frame.f_trace):
                    frame.f_trace = None
        self._resumed_at.clear()

    def wrap_iterator(self, frame: FrameType, wrap: Callable[[Iterator[Any]], Iterator[Any]]) -> bool:
        def wrapper_of(iterator: Iterator[Any]) -> Any:
            wrapper = self._wrapper(wrap(iterator))
            self._wrapper_in_use = weakref.ref(wrapper)
            return wrapper

        return replace_iterator(frame, wrapper_of)

    def pause_until_loop_ends(self) -> None:
        if len(self.listeners) == 1:
            sys.settrace(None)

    def watch_return(self, frame: FrameType) -> None:
        if not is_traced(frame):
            frame.f_trace = self._on_end

    def can_skip(self, frame: FrameType) -> bool:
        """A frame that has no trace function is only just being called, and so its caller is the busy one."""
        return is_traced(frame) and not (frame.f_code.co_flags & RESUMABLE or self._expects_kept_frames)

    def unwatch(self, frame: FrameType) -> None:
        if self._is_free() and len(self.listeners) == 1 and is_traced(frame):
            frame.f_trace = None
            if frame.f_back and not frame.f_code.co_flags & RESUMABLE:
                frame.f_trace = self._switch_off(frame.f_back)

    def check(self, running: Iterable[FrameType]) -> bool:
        """This call may itself have been switched off, so only a marker further up explains why tracing is."""
        if not self.listeners or sys.gettrace() is not None or self._has_marker(frames_from(sys._getframe())):
            return False
        if (self._wrapper_in_use and self._wrapper_in_use()) or self._would_break_a_caller():
            return False
        debug.log("tracing had stayed off after a call")
        self.gaps += 1
        if self.vital_frames and sys.exc_info()[1] is None:  # a handler has its frames only until it ends
            self._expects_kept_frames = self._has_met_kept_frame = True
        self._restart(running)
        return True

    def check_ending(self, error: BaseException | None) -> None:
        self._check_resumption()
        frames = frames_of(error.__traceback__ if error else None)
        was_raised_here = any(is_ours(frame.f_code.co_filename) for frame in frames)
        if not (was_raised_here or self._has_marker(frames)):
            self.gaps += 1

    def economise(self) -> bool:
        was_staying_on = self._expects_kept_frames
        self._expects_kept_frames, self._is_thrifty = False, True
        return was_staying_on and not self._has_met_kept_frame

    def _is_free(self) -> bool:
        is_foreign = sys.gettrace() is not None and not trace_function.is_own(sys.gettrace())
        return threading.get_ident() == self.thread and not is_foreign

    def _would_break_a_caller(self) -> bool:
        return any(trace_function.would_break(frame.f_code) for frame in frames_from(sys._getframe()))

    def _has_marker(self, frames: Iterable[FrameType]) -> bool:
        return any(type(frame.f_trace) is self._marker for frame in frames)

    def _restart(self, running: Iterable[FrameType]) -> None:
        self._actions.clear()
        sys.settrace(None)
        self._check_resumption()
        for frame in frames_from(sys._getframe()):
            if type(frame.f_trace) is self._marker:
                frame.f_trace = None
        for frame in running:
            frame.f_trace = self._on_event
        self._resumed_at.clear()
        self._actions[self.thread, id(None)] = self._switch_on
        pending_call = next(filter(is_pending_call, frames_from(sys._getframe())), None)
        if pending_call and pending_call.f_back:  # tracing is not safe in one, so it begins as that ends
            pending_call.f_trace = self._switch_off(pending_call.f_back)
        else:
            self._switch_on()

    def _check_resumption(self) -> None:
        """A marker that is freed neither at its own call nor by a handler's end has been kept for a while."""
        for code, offset in self._resumed_at:
            if offset != self._called_at and not ends_handler(code, offset):
                debug.log(f"a frame was kept until {function_of(code)} let it go, with tracing off meanwhile")
                self.gaps += 1
        self._resumed_at.clear()

    @never_compiled
    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        __tracebackhide__ = True
        if self._resumed_at:
            self._check_resumption()
        if (self.room.is_short() or trace_function.would_break(frame.f_code)) and frame.f_back:
            return self._switch_off(frame.f_back)
        interest, listeners = 0, self.listeners
        for listener in listeners:
            interest |= listener.on_call(frame)
        if interest & LINES or (listeners is not self.listeners and frame.f_trace):  # a listener has just added it
            return self._on_event
        if sys.gettrace() is None:  # a listener has just switched it off further out
            return None
        if interest & CALLEES or frame.f_code.co_flags & RESUMABLE or not (caller := frame.f_back):
            return None
        if self._expects_kept_frames and not is_ours(frame.f_code.co_filename):
            return self._on_event  # the lines tell the listeners what staying on costs
        return self._switch_off(caller)

    def _switch_off(self, caller: FrameType) -> Any:
        sys.settrace(None)
        self._called_at = caller.f_lasti
        return self._marker()

    @never_compiled
    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        __tracebackhide__ = True
        if self._resumed_at:
            self._check_resumption()
        if event == "line":
            for listener in self.listeners:
                listener.on_line(frame)
        elif event == "return":
            is_suspended = is_suspending(frame)
            for listener in self.listeners:
                listener.on_return(frame, argument, is_suspended=is_suspended)
        elif id(frame) in self.vital_frames and not (self._is_thrifty or is_iterating(frame)):
            self._expects_kept_frames = True  # it may catch the exception, and keep it

    @never_compiled
    def _on_end(self, frame: FrameType, event: str, argument: Any) -> None:
        __tracebackhide__ = True
        if event == "return":
            self._on_event(frame, event, argument)


@never_compiled
def _ignore(marker: object, frame: FrameType, event: str, argument: Any) -> None:
    pass


def _finaliser(actions: dict[tuple[int, int], Callable[[], None]], note: Callable[[Any], object]) -> Any:
    """Made of C parts, since Python code in a finaliser would swallow an interrupt.

    It notes where it runs, and looks up what to do by thread and trace function, so that it displaces nobody else's.
    """
    place = zip(iter(threading.get_ident, None), map(id, iter(sys.gettrace, ...)), strict=True)
    acting = map(methodcaller("__call__"), map(actions.get, place, repeat(int)))
    noting = map(note, map(attrgetter("f_code", "f_lasti"), iter(sys._getframe, None)))
    return staticmethod(zip(noting, acting, strict=True).__next__)
