"""Giving a doorbell to each worker that `multiprocessing` or joblib starts while a run is recorded."""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import sys
from typing import Any, ClassVar

from jupyter_memlens._platform.runtime import interpreter
from jupyter_memlens._platform.runtime.main_thread import forget_pending_calls
from jupyter_memlens._remote import doorbell
from jupyter_memlens._remote.channel import Switchboard
from jupyter_memlens._remote.injection import doorbell_source

_KEY = "jupyter_memlens"


def can_reach_workers() -> bool:
    return interpreter.IS_KNOWN and hasattr(socket, "AF_UNIX") and hasattr(os, "register_at_fork")


class NewWorkers:
    """Each new `Process` copies the settings of the current one, and a spawned worker unpickles them, this included."""

    current: ClassVar[NewWorkers | None] = None

    def __init__(self) -> None:
        self._pid = os.getpid()
        self.switchboard: Switchboard | None = None  # made for the first worker

    def open(self) -> None:
        if can_reach_workers():
            NewWorkers.current = _process_settings()[_KEY] = self
            _watch_forks()

    def close(self) -> None:
        if NewWorkers.current is self:
            NewWorkers.current = None
            _process_settings().pop(_KEY, None)
        switchboard, self.switchboard = self.switchboard, None
        if switchboard and os.getpid() == self._pid:
            switchboard.close()

    def opened_switchboard(self) -> Switchboard | None:
        """None once it is closed, and where there is no room for a socket."""
        if self.switchboard is None and NewWorkers.current is self and os.getpid() == self._pid:
            with contextlib.suppress(OSError):
                self.switchboard = Switchboard()
        return self.switchboard

    def __reduce__(self) -> tuple[Any, ...]:
        switchboard = self.opened_switchboard()
        if switchboard is None:
            return bool, ()
        return exec, (doorbell_source("start", switchboard.address), {})


def _process_settings() -> dict[str, Any]:
    import multiprocessing  # its import binds `__mp_main__`, so it waits until the script is `__main__`

    settings: dict[str, Any] = vars(multiprocessing.current_process())["_config"]
    return settings


@functools.cache
def _watch_forks() -> None:
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)


def _is_forking_worker() -> bool:
    forker = sys._getframe(1).f_back
    return forker is not None and str(forker.f_globals.get("__name__")).endswith(".popen_fork")


def _before_fork() -> None:
    if NewWorkers.current and _is_forking_worker():
        NewWorkers.current.opened_switchboard()


def _in_child() -> None:
    forget_pending_calls()
    if NewWorkers.current and NewWorkers.current.switchboard and _is_forking_worker():
        doorbell.start(NewWorkers.current.switchboard.address)
