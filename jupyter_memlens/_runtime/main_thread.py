"""Getting the main thread to run something at its next bytecode, without taking a signal from the user."""

from __future__ import annotations

import ctypes
import sys
from collections import deque
from collections.abc import Callable
from types import FrameType

from jupyter_memlens._runtime.dynamo import never_compiled

Errand = Callable[[FrameType], None]

_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)
# A ctypes callback would swallow exceptions. `PyObject_IsTrue` has a pending call's signature, and passes them on.
_IS_TRUE = ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p)


class _Errands:
    def __init__(self) -> None:
        self.waiting: deque[Errand] = deque()

    @never_compiled
    def __bool__(self) -> bool:
        __tracebackhide__ = True
        if self.waiting:
            self.waiting.popleft()(sys._getframe(1))
        return False


_errands = _Errands()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_errands))  # a call may be pending when this module is reloaded


def run_in_main(errand: Errand) -> None:
    """The errand gets the interrupted frame, and an exception from it is raised there."""
    if errand not in _errands.waiting:
        _errands.waiting.append(errand)
        if _add_pending_call(_IS_TRUE, id(_errands)) != 0:
            _errands.waiting.remove(errand)
