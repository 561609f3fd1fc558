"""A fault of the profiler's becomes a note in the report, and never reaches the user's code.

With MEMLENS_STRICT=1, as in the tests, it is raised as well.
"""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable

from jupyter_memlens._platform.runtime import debug
from jupyter_memlens._platform.runtime.signals import DeferredSignals

_MOST_NOTES = 12


class Faults:
    def __init__(self, *, is_strict: bool = True) -> None:
        self._is_strict = is_strict  # in another process, a raised fault would reach no test
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < _MOST_NOTES:
            self.notes.append(text)

    def noted(self, activity: str, then: Callable[[], None] | None = None) -> _Noted:
        """A block whose exceptions are all ours. `then` runs after one."""
        return _Noted(self, activity, then)

    def record(self, activity: str, error: Exception) -> None:
        self.note(
            f"{describe_fault(activity, error)} Your code was not affected, but this report may be incomplete. "
            "MEMLENS_DEBUG=1 shows the traceback."
        )
        if debug.is_on():
            debug.log(f"failed while {activity}:\n{''.join(traceback.format_exception(error))}")
        if self._is_strict and os.environ.get("MEMLENS_STRICT") == "1":
            raise error


def describe_fault(activity: str, error: Exception) -> str:
    """A sentence with the error's type and place. Its text may quote the user's data."""
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    where = f"{os.path.basename(frame.f_code.co_filename)}:{line}"
    return f"memlens failed while {activity} ({type(error).__name__} at {where})."


class _Noted(DeferredSignals):
    """A class rather than a generator, since it runs at every tick."""

    __slots__ = "_activity", "_faults", "_then"

    def __init__(self, faults: Faults, activity: str, then: Callable[[], None] | None) -> None:
        super().__init__()
        self._faults, self._activity, self._then = faults, activity, then

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:  # type: ignore[override]
        __tracebackhide__ = True
        try:
            return self._handle(error)
        finally:
            self.deliver()

    def _handle(self, error: BaseException | None) -> bool:
        if not isinstance(error, Exception):
            drop_inner_frames(error)
            return False
        self._faults.record(self._activity, error)
        if self._then:
            self._then()
        return True


def drop_inner_frames(error: BaseException | None) -> None:
    """Of an interrupt: our frames would clutter its traceback, and keep a scan's objects alive."""
    if error and error.__traceback__:
        error.__traceback__.tb_next = None
