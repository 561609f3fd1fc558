"""Running a function in a copy of this process, whose side effects end with it."""

from __future__ import annotations

import contextlib
import gc
import os
import pickle
import select
import signal
import sys
import time
import warnings
from collections.abc import Callable
from typing import NoReturn, TypeVar

from jupyter_memlens._runtime.isolation import isolate

T = TypeVar("T")


def can_fork() -> bool:
    """macOS has the call, but its system libraries are not safe in a child."""
    return sys.platform == "linux" and hasattr(os, "fork")


def run_forked(function: Callable[[], T], timeout: float, *, is_isolated: bool = False) -> T | None:
    """None where the child could not start, failed or hung. A function that runs user code has to be isolated."""
    reading, writing = os.pipe()
    child = None
    with open(reading, "rb", buffering=0) as source, open(writing, "wb") as sink:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about threads; the child takes no lock, and has a time limit
                child = os.fork()
            if child == 0:
                _answer(function, sink.fileno(), is_isolated)
            sink.close()
            return pickle.loads(_read_all(source.fileno(), time.monotonic() + timeout))  # type: ignore[no-any-return]
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        finally:
            if child == 0:
                os._exit(1)
            if child:
                with contextlib.suppress(OSError):
                    os.kill(child, signal.SIGKILL)
                    os.waitpid(child, 0)


def _answer(function: Callable[[], object], descriptor: int, is_isolated: bool) -> NoReturn:
    gc.disable()  # the user's finalisers must not run a second time
    if is_isolated:
        isolate(descriptor)
    with open(descriptor, "wb", closefd=False) as sink:
        pickle.dump(function(), sink)
    os._exit(0)


def _read_all(descriptor: int, deadline: float) -> bytes:
    poller = select.poll()
    poller.register(descriptor)
    parts = []
    while poller.poll(1000 * max(0.0, deadline - time.monotonic())) and (part := os.read(descriptor, 1 << 16)):
        parts.append(part)
    return b"".join(parts)
