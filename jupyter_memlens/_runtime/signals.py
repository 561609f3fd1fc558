"""Holding signals back while our code runs, so that an exception from a handler is raised in the user's code."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` makes an enum of every answer, which is 20 times slower
import _thread
import signal
import sys
import threading
from collections.abc import Callable
from itertools import compress
from typing import Any

_NUMBERS = sorted(map(int, signal.valid_signals()))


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
                if self._interrupts or handler is not signal.default_int_handler:
                    self._handlers[number] = handler
                    _signal.signal(number, self._received.__setitem__)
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


def start_unlisted_thread(function: Callable[[], None]) -> None:
    """One that `threading` does not count, that nothing waits for, and that no signal is delivered to."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _NUMBERS)
    try:
        _thread.start_new_thread(function, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _restore(number: int, handler: Any) -> None:
    try:
        _signal.signal(number, handler)
    except BaseException:  # a handler that is back already has raised
        _signal.signal(number, handler)
        raise
