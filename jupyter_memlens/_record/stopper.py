"""Stopping a run at its limit: between iterations where that can be foreseen, and otherwise between lines."""

from __future__ import annotations

import statistics
import threading
from collections import defaultdict, deque
from types import FrameType
from typing import Any, NoReturn

from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._loops.tracker import LONGEST_STRIDE, LoopTracker, Subscriber
from jupyter_memlens._platform.runtime.events import CALLEES, LINES, NOTHING
from jupyter_memlens._platform.runtime.frames import frames_from
from jupyter_memlens._platform.runtime.main_thread import run_in_main
from jupyter_memlens._record.clean_up import CleanUpDetector, is_writing_file
from jupyter_memlens._record.guard import Guard
from jupyter_memlens._record.investigation.inspector import Instruments
from jupyter_memlens._record.investigation.investigator import Investigator
from jupyter_memlens._record.metering.stretches import StretchTimer
from jupyter_memlens._source.ownership import is_ours, is_users

_RISES_REMEMBERED = 3


class NextRise:
    """What a loop's next stretch will take: the way back up to its last peak, and what its peaks grow by."""

    def __init__(self) -> None:
        self._peaks: deque[int] = deque(maxlen=_RISES_REMEMBERED)
        self._growths = deque([0], maxlen=_RISES_REMEMBERED)

    def after(self, start: int, peak: int, end: int) -> int:
        """From resident memory over the stretch that has just ended. One large step predicts nothing."""
        growth = peak - self._peaks[-1] if self._peaks else end - start
        self._growths.append(max(0, growth))
        self._peaks.append(peak)
        if len(self._peaks) == 1:
            return 0
        usual_growth = statistics.median_low(self._growths)
        # Each remembered peak, as it would be next time.
        next_peaks = [earlier + age * usual_growth for age, earlier in enumerate(reversed(self._peaks), start=1)]
        return max(0, statistics.median_low(next_peaks) - end)


class LimitStopper(Subscriber):
    """It waits for the user's line to end, so that an optimiser's step is not left half done, unless it cannot.

    Until the real limit is near it leaves clean-up alone, and while a file is being written it waits for the end of
    the iteration.
    """

    activity = "guarding the limit"

    def __init__(
        self,
        guard: Guard,
        tracker: LoopTracker,
        timer: StretchTimer,
        investigator: Investigator,
        instruments: Instruments,
    ) -> None:
        self._guard = guard
        self._tracker = tracker
        self._timer = timer
        self._investigator = investigator
        self._events = instruments.events
        self._clean_up = CleanUpDetector(instruments.sources)
        self._rises: defaultdict[Loop, NextRise] = defaultdict(NextRise)

    def next_stride(self, loop: Loop, frame: FrameType) -> int:
        """Stops if another stretch like the last few would pass the limit."""
        __tracebackhide__ = True
        stretches = self._timer.of_loop[loop]
        if stretches.just_ended and stretches.window:
            ended = stretches.just_ended.window
            begun = stretches.window
            rise = self._rises[loop].after(ended.start.resident, ended.resident, begun.start.resident)
            if loop.count == loop.total:  # a called loop has one more tick, as it finds no further item
                rise = 0
            if self._guard.must_stop(rise) or self._guard.has_ignored_stop():
                self._stop_if_allowed(frame, is_saving=self._clean_up.is_cleaning_up(frame))
        return LONGEST_STRIDE

    def stop_if_due(self) -> None:
        """From the sampler's thread."""
        if not (self._guard.must_stop() or self._guard.has_ignored_stop()):
            return
        for loop in tuple(self._tracker.active):
            self._tracker.wake(loop)
        if self._events.thread == threading.main_thread().ident:
            run_in_main(self._stop_after_this_line)

    def _is_due(self) -> bool:
        return not self._tracker.is_over() and self._guard.must_stop()

    def _stop_after_this_line(self, frame: FrameType) -> None:
        __tracebackhide__ = True
        users = [caller for caller in frames_from(frame) if is_users(caller.f_code.co_filename)]
        if self._tracker.is_busy or is_ours(frame.f_code.co_filename) or not users or not self._is_due():
            return
        if self._is_saving(frame):
            self._stop_if_allowed(frame, is_saving=True)
        elif self._guard.is_past_reserve() or not self._events.add(self, users):
            self._stop(frame)

    def on_call(self, frame: FrameType) -> int:
        if is_ours(frame.f_code.co_filename):
            return NOTHING
        return LINES if is_users(frame.f_code.co_filename) else CALLEES

    def on_line(self, frame: FrameType) -> None:
        __tracebackhide__ = True
        if is_users(frame.f_code.co_filename) and not self._tracker.is_busy:
            self._events.remove(self)
            if self._is_due():
                self._stop_if_allowed(frame, is_saving=self._is_saving(frame))

    def on_return(self, frame: FrameType, value: Any, *, is_suspended: bool) -> None:
        pass

    def _is_saving(self, frame: FrameType) -> bool:
        return self._clean_up.is_cleaning_up(frame) or is_writing_file(frame)

    def _stop_if_allowed(self, frame: FrameType, *, is_saving: bool) -> None:
        __tracebackhide__ = True
        if not is_saving:
            self._stop(frame)
        if self._guard.must_cut_clean_up():
            self._stop(frame, cuts_clean_up=True)

    def _stop(self, frame: FrameType, *, cuts_clean_up: bool = False) -> NoReturn:
        __tracebackhide__ = True
        error = self._guard.trip(cuts_clean_up=cuts_clean_up)
        self._investigator.close_active(frame)
        raise error
