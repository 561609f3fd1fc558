"""Holding signals back while our code runs, so that an exception from a handler is raised in the user's code.

A signal has two handlers. The system calls one that is written in C, and where that is the interpreter's, it has the
Python one called later. We exchange only the Python one, and only behind the interpreter's own.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` makes an enum of every answer, which is 20 times slower
import contextlib
import ctypes
import functools
import signal
import sys
import threading
from collections.abc import Iterator
from itertools import compress
from typing import Any

_NUMBERS = sorted(map(int, signal.valid_signals()))
_SIGACTION_BYTES = 256  # more than any system's `struct sigaction`

if sys.platform != "win32":
    _sigaction = ctypes.PyDLL(None).sigaction
    _getsig = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))


class DeferredSignals:
    """Handlers run as the block ends. Ctrl+C gets through unless `interrupts`, since nothing of ours catches it."""

    __slots__ = "_handlers", "_interrupts", "_received"

    def __init__(self, *, interrupts: bool = False) -> None:
        self._interrupts = interrupts
        self._handlers: dict[int, Any] = {}
        self._received: dict[int, Any] = {}

    def __enter__(self) -> None:
        if threading.get_ident() != threading.main_thread().ident:
            return
        try:
            for number in compress(_NUMBERS, map(callable, map(_signal.getsignal, _NUMBERS))):
                handler = _signal.getsignal(number)
                is_wanted = self._interrupts or handler is not signal.default_int_handler
                if is_wanted and is_handled_by_python(number):
                    self._handlers[number] = handler
                    _exchange_handler(number, self._received.__setitem__)
        except BaseException:  # from a handler whose turn had not come
            self.deliver()
            raise

    def __exit__(self, *_: object) -> None:
        __tracebackhide__ = True
        self.deliver()

    def deliver(self) -> None:
        """Every handler is back in place before the first one runs."""
        __tracebackhide__ = True
        if not self._handlers:
            return
        number, handler = self._handlers.popitem()
        try:
            _restore(number, handler)
        finally:
            self.deliver()
        if number in self._received:
            del self._received[number]
            handler(number, sys._getframe())


@contextlib.contextmanager
def signals_blocked() -> Iterator[None]:
    """Blocks every signal in this thread, and so for good in any thread that it starts meanwhile."""
    if sys.platform == "win32":  # it has no masks, and gives signals to a thread of their own
        yield
        return
    mask = _signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        _signal.pthread_sigmask(signal.SIG_BLOCK, _NUMBERS)
        yield
    finally:
        _signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def has_default_action(number: int) -> bool:
    """Whether nobody handles or ignores a signal. `signal.getsignal` does not know what C code has set."""
    return _signal.getsignal(number) is _signal.SIG_DFL and _getsig(number) is None


def is_handled_by_python(number: int) -> bool:
    """Whether the signal goes to its Python handler, and not to one that C code has set since. For the main thread."""
    if sys.platform == "win32":  # C code uses console handlers there, which are apart from signals
        return True
    return bool(_getsig(number) == _interpreters_handler())


@functools.cache
def _interpreters_handler() -> int:
    """The address of the interpreter's C handler, learnt on a signal that nobody uses. -1 if there is no such."""
    for number in filter(has_default_action, (signal.SIGURG, signal.SIGWINCH, signal.SIGCONT)):
        try:
            _signal.signal(number, slice)  # does nothing with its two arguments, as the default action does nothing
            return int(_getsig(number))
        finally:
            _signal.signal(number, _signal.SIG_DFL)
    return -1


def _exchange_handler(number: int, handler: Any) -> None:
    """Sets the Python handler, and keeps the flags, such as `siginterrupt`'s, which `signal.signal` resets."""
    if sys.platform == "win32":
        _signal.signal(number, handler)
        return
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    _sigaction(number, None, action)
    try:
        _signal.signal(number, handler)
    finally:
        _sigaction(number, action, None)


def _restore(number: int, handler: Any) -> None:
    try:
        _exchange_handler(number, handler)
    except BaseException:  # a handler that is back already has raised
        _exchange_handler(number, handler)
        raise
