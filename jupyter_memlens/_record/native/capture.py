"""Recording allocations with memray, which is an optional extra."""

from __future__ import annotations

import importlib
import sys
from pathlib import Path
from typing import Any

from jupyter_memlens._platform.runtime.signals import signals_blocked

_RARELY = 60_000  # milliseconds between memray's own readings of RSS, which are of no use here


def load_memray() -> Any:
    """ValueError with the remedy where there is none."""
    if sys.platform == "win32":
        raise ValueError("--native needs memray, which runs on Linux and macOS only. Use WSL, or leave out --native.")
    try:
        return importlib.import_module("memray")
    except ImportError as error:
        raise ValueError(
            f"--native needs memray, which cannot be imported ({error}). Install it with: pip install memray"
        ) from None


class Capture:
    """It records from its making until `close`. RuntimeError where memray is recording for someone else."""

    def __init__(self, memray: Any, path: Path) -> None:
        self._tracker = memray.Tracker(
            destination=memray.FileDestination(path, overwrite=True),
            native_traces=True,
            memory_interval_ms=_RARELY,
            file_format=memray.FileFormat.AGGREGATED_ALLOCATIONS,
        )
        with signals_blocked():  # it starts a thread
            self._tracker.__enter__()
        # Its profile function only gives Python stacks. It slows every call, and makes numpy's `resize` refuse.
        sys.setprofile(None)

    def close(self) -> None:
        self._tracker.__exit__(None, None, None)
