"""Sharing the thread's one trace function among our listeners, and leaving it alone where it is someone else's."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, Protocol

from jupyter_memlens._runtime.dynamo import never_compiled
from jupyter_memlens._runtime.objects import frames_from


class Listener(Protocol):
    def on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        """A global trace function. It returns `Tracing.on_event` for a frame that it wants."""

    def on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        """Also gets the frames that other listeners want."""


def _is_ours(function: object) -> bool:
    return type(getattr(function, "__self__", None)).__module__.startswith("jupyter_memlens")


def _stop_in_child() -> None:
    if _is_ours(sys.gettrace()):
        sys.settrace(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_in_child)  # a DataLoader's workers would be traced for life


class Tracing:
    def __init__(self) -> None:
        self.listeners: tuple[Listener, ...] = ()
        self.thread = threading.get_ident()
        self.is_on_main_thread = threading.current_thread() is threading.main_thread()
        self.was_refused = False

    def add(self, listener: Listener, running: Iterable[FrameType] = ()) -> bool:
        """False where a debugger or a coverage tool is tracing."""
        if not self._is_free():
            self.was_refused = True
            return False
        if listener not in self.listeners:
            self.listeners = (*self.listeners, listener)
        for frame in running:
            frame.f_trace = self.on_event
        self.install()
        return True

    def remove(self, listener: Listener) -> None:
        if listener in self.listeners:
            self.listeners = tuple(each for each in self.listeners if each is not listener)
            self.install()

    def close(self) -> None:
        self.listeners = ()
        self.install()

    def _is_free(self) -> bool:
        return threading.get_ident() == self.thread and (sys.gettrace() is None or _is_ours(sys.gettrace()))

    def install(self) -> None:
        if not self._is_free():
            return
        if self.listeners:
            sys.settrace(self.listeners[0].on_call if len(self.listeners) == 1 else self._on_call)
        elif sys.gettrace() is not None:
            sys.settrace(None)
            for frame in frames_from(sys._getframe()):
                if _is_ours(frame.f_trace):
                    frame.f_trace = None

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Our own work runs at twice the speed untraced."""
        if not _is_ours(sys.gettrace()):
            yield
            return
        try:
            sys.settrace(None)
            yield
        finally:
            self.install()

    @never_compiled
    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        wanted = [listener.on_call(frame, event, argument) for listener in self.listeners]
        return self.on_event if any(wanted) else None

    @never_compiled
    def on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        __tracebackhide__ = True
        for listener in self.listeners:
            listener.on_event(frame, event, argument)
