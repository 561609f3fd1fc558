"""The one way in which the package starts a thread."""

from __future__ import annotations

import _thread
from collections.abc import Callable

from jupyter_memlens._platform.runtime.signals import signals_blocked


class UnlistedThread:
    """A thread that `threading` does not list, that the interpreter does not wait for, and that receives no signal.

    It starts as it is made. Its function must not call `threading.current_thread()`, which would list it.
    """

    def __init__(self, function: Callable[[], None]) -> None:
        self._running = _thread.allocate_lock()
        self._running.acquire()
        with signals_blocked():
            _thread.start_new_thread(self._run, (function,))

    def _run(self, function: Callable[[], None]) -> None:
        try:
            function()
        finally:
            self._running.release()

    def join(self, timeout: float) -> None:
        """Waits for the function to return, for at most so many seconds."""
        if self._running.locked() and self._running.acquire(timeout=timeout):
            self._running.release()
