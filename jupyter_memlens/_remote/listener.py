"""A thread in each process that `multiprocessing` forks, asleep until the parent asks what is growing there.

A signal would need no thread, but it interrupts system calls, and not all C code retries them.
"""

from __future__ import annotations

import contextlib
import os
import sys

from jupyter_memlens._platform.runtime import interpreter
from jupyter_memlens._platform.runtime.main_thread import forget_pending_calls
from jupyter_memlens._platform.runtime.threads import UnlistedThread
from jupyter_memlens._remote.investigation import WorkerInvestigation
from jupyter_memlens._remote.messages import Channel, address_of


def can_listen() -> bool:
    return sys.platform == "linux" and interpreter.IS_KNOWN


def listen_in_future_workers() -> None:
    """Before any run, since a pool or a persistent DataLoader is often made in an earlier cell."""
    if can_listen():
        os.register_at_fork(after_in_child=_start)


def _start() -> None:
    forker = sys._getframe().f_back
    if forker is None or forker.f_globals.get("__name__") != "multiprocessing.popen_fork":
        return
    forget_pending_calls()
    parent = os.getppid()
    with contextlib.suppress(OSError, RuntimeError):  # out of descriptors or threads: the worker goes without
        server = Channel.create()
        with server.as_socket() as listening:
            listening.bind(address_of(os.getpid(), parent))
            listening.listen()
        UnlistedThread(lambda: _serve(server, parent))


def _serve(server: Channel, parent: int) -> None:
    """Nothing that goes wrong here may show in the worker's output."""
    with contextlib.suppress(Exception):
        while server.wait():
            with contextlib.closing(server.accept()) as connection:
                if connection.peer() == parent:
                    WorkerInvestigation(connection).follow()
