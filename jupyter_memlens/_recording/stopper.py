"""Stopping a run at its limit in the middle of an iteration, or where it has no loop."""

from __future__ import annotations

from types import FrameType
from typing import Any

from jupyter_memlens._loops.tracker import Clock
from jupyter_memlens._recording.guard import Guard
from jupyter_memlens._runtime.dynamo import never_compiled
from jupyter_memlens._runtime.faults import Faults
from jupyter_memlens._runtime.main_thread import run_in_main
from jupyter_memlens._runtime.objects import frames_from
from jupyter_memlens._runtime.tracing import Tracing
from jupyter_memlens._source.files import PACKAGE, is_users


class Brake:
    """It waits for the user's line to end, so that an optimiser's step is not left half done, unless it cannot."""

    def __init__(self, clock: Clock, guard: Guard, tracing: Tracing, faults: Faults) -> None:
        self._clock, self._guard, self._tracing, self._faults = clock, guard, tracing, faults

    def pull(self) -> None:
        """From the sampler's thread."""
        for loop in tuple(self._clock.active):
            loop.wake()
        if self._tracing.is_on_main_thread:
            run_in_main(self._engage)

    def _is_due(self) -> bool:
        return not self._faults.is_elsewhere() and self._guard.is_armed and self._guard.slack() < 0

    def _engage(self, frame: FrameType) -> None:
        __tracebackhide__ = True
        frames = list(frames_from(frame))
        users = [each for each in frames if is_users(each.f_code.co_filename)]
        if self._clock.is_ticking or frame.f_code.co_filename.startswith(PACKAGE) or not users or not self._is_due():
            return
        if self._guard.is_past_reserve() or not self._tracing.add(self, users):
            self._clock.stop(frame)

    @never_compiled
    def on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        return self._tracing.on_event if is_users(frame.f_code.co_filename) else None

    def on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        __tracebackhide__ = True
        if event == "line":
            self._tracing.remove(self)
            if self._is_due():
                self._clock.stop(frame)
