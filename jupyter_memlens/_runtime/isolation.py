"""Cutting a forked child off from the outside, for user code that runs there a second time. Linux only."""

from __future__ import annotations

import ctypes
import io
import logging
import mmap
import os
import signal
import sys
import threading
import warnings
from pathlib import Path
from typing import Any

_OUTWARD_EVENTS = ("socket.", "subprocess.", "shutil.", "sqlite3.", "os.system", "os.exec", "os.posix_spawn", "os.fork")
_CHANGING_EVENTS = ("os.remove", "os.rename", "os.rmdir", "os.truncate", "os.kill", "os.link", "os.symlink")


def isolate(kept_descriptor: int) -> None:
    """From here on the process prints, logs, writes and sends nothing, except through that descriptor."""
    sys.settrace(None)
    sys.stdout = sys.stderr = io.StringIO()
    sys.dont_write_bytecode = True
    logging.disable()
    warnings.simplefilter("ignore")
    threading.Thread.start = _refuse  # type: ignore[method-assign, assignment]
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {kept_descriptor}:
        os.dup2(nowhere, descriptor)
    _protect_shared_memory()
    sys.addaudithook(_audit)


def _protect_shared_memory() -> None:
    """A fork does not copy it. A write now ends the process, with no core dump."""
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGSEGV, libc._exit)
    for mapping in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, _ = mapping.split(maxsplit=2)
        if permissions == b"rw-s":
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.PROT_READ)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    is_writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and type(arguments[0]) is not int
    if is_writing or event.startswith(_OUTWARD_EVENTS + _CHANGING_EVENTS):
        _refuse()


def _refuse(*_: object) -> None:
    raise PermissionError("a dry run changes nothing outside itself")
