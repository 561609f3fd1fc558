"""Getting the main thread to run something at its next bytecode, without taking a signal from the user."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from operator import attrgetter
from types import FrameType

from jupyter_memlens._platform.runtime.dynamo import never_compiled
from jupyter_memlens._platform.runtime.frames import frames_from, is_import
from jupyter_memlens._platform.runtime.interpreter import IS_KNOWN
from jupyter_memlens._platform.runtime.thread_state import RecursionRoom, untraced
from jupyter_memlens._source.ownership import PACKAGE, is_ours

Call = Callable[[FrameType], None]

_FRONT_ENDS = (f"{PACKAGE}_frontends", f"{PACKAGE}__main__")

_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)
# A ctypes callback would swallow exceptions. `PyObject_IsTrue` has a pending call's signature, and passes them on.
_IS_TRUE = ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p)


class _PendingCalls:
    """At most one is with the interpreter at a time.

    Python 3.11 spins for ever at the start of a traced function if a call is added while another is running.
    """

    def __init__(self) -> None:
        self.waiting: list[Call] = []
        self.is_scheduled = False
        self.room: RecursionRoom | None = None  # of the main thread, which alone can tell where that is
        self._untraced_run = untraced(self.run)
        self.note_room()

    __bool__ = property(attrgetter("_untraced_run"))

    def note_room(self) -> None:
        if self.room is None and threading.get_ident() == threading.main_thread().ident:
            self.room = RecursionRoom()

    def forget_room(self) -> None:
        """The thread that has forked is the child's main one."""
        self.room = None

    @never_compiled
    def run(self) -> bool:
        __tracebackhide__ = True
        try:
            self.note_room()
            if self.room and self.room.is_short():
                return False
            calls, self.waiting = self.waiting, []
            for call in calls:
                call(sys._getframe(1))
        finally:
            self.is_scheduled = False
        return False


_pending = _PendingCalls()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pending.forget_room)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_pending))  # a call may be pending when this module is reloaded


def run_in_main(call: Call) -> None:
    """The call gets the interrupted frame, and an exception from it is raised there.

    Near the recursion limit it waits until the next request.
    """
    if not IS_KNOWN:
        return
    if call not in _pending.waiting:
        _pending.waiting.append(call)
    if not _pending.is_scheduled and not (_pending.room and _pending.room.is_short()):
        _pending.is_scheduled = True
        if _add_pending_call(_IS_TRUE, id(_pending)) != 0:
            _pending.is_scheduled = False


def forget_pending_calls() -> None:
    """Between runs. An interrupt at the very start of a call would otherwise leave it scheduled for good."""
    _pending.waiting.clear()
    _pending.is_scheduled = False


def is_pending_call(frame: FrameType) -> bool:
    return frame.f_code is _PendingCalls.run.__code__


def is_good_moment(frame: FrameType) -> bool:
    """Whether a frame is outside any import and any work of ours. A front end further out only runs the user's."""
    for caller in frames_from(frame):
        filename = caller.f_code.co_filename
        if is_import(caller.f_code) or (
            is_ours(filename) and (caller is frame or not filename.startswith(_FRONT_ENDS))
        ):
            return False
    return True
