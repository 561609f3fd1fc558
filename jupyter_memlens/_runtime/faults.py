"""A fault of the profiler's becomes a note in the report, and never reaches the user's code."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable
from types import TracebackType

_MOST_NOTES = 12


class Faults:
    def __init__(self) -> None:
        self.notes: list[str] = []
        self.is_over = False
        self._pid = os.getpid()

    def is_elsewhere(self) -> bool:
        """The run has ended, or this is a forked copy of it."""
        return self.is_over or os.getpid() != self._pid

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < _MOST_NOTES:
            self.notes.append(text)

    def noted(self, activity: str, then: Callable[[], None] | None = None) -> _Noted:
        return _Noted(self, activity, then)


class _Noted:
    """A class rather than a generator, since it runs at every tick."""

    def __init__(self, faults: Faults, activity: str, then: Callable[[], None] | None) -> None:
        self._faults, self._activity, self._then = faults, activity, then

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if not isinstance(error, Exception):
            if trace:  # an interrupt: our frames would clutter its traceback, and keep a scan's objects alive
                trace.tb_next = None
            return False
        frame, line = list(traceback.walk_tb(trace))[-1]
        where = f"{os.path.basename(frame.f_code.co_filename)}:{line}"
        self._faults.note(
            f"memlens failed while {self._activity} ({type(error).__name__}: {error}, at {where}). "
            "Your code was not affected, but this report may be incomplete."
        )
        if self._then:
            self._then()
        return True
