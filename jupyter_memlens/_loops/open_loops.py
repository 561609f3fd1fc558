"""The frames of called code whose loops are being counted."""

from __future__ import annotations

from collections.abc import Mapping
from types import CodeType, FrameType

from jupyter_memlens._loops.callbacks import Callback, CallbackLoop, site_of_function
from jupyter_memlens._loops.statements import FrameLoops, LoopFinder
from jupyter_memlens._platform.runtime import debug
from jupyter_memlens._platform.runtime.events import Events
from jupyter_memlens._platform.runtime.frames import RESUMABLE, function_of
from jupyter_memlens._source.loops import LoopSite

Counting = FrameLoops | CallbackLoop


class OpenLoops:
    def __init__(self, finder: LoopFinder, events: Events) -> None:
        self._finder = finder
        self._events = events
        self._gaps = events.gaps
        self._function_sites: dict[int, tuple[CodeType, LoopSite]] = {}  # the code is kept for the sake of its id
        self.by_frame: dict[int, Counting] = {}  # by the frame's id, outermost first
        self.with_lines: dict[int, FrameLoops] = {}  # those of them that are counted from line events
        self.with_calls: dict[int, CallbackLoop] = {}  # those that are counted from calls, by the id of the code
        self.too_fast: set[int] = set()  # the ids of code that has had to be timed
        events.vital_frames = self.by_frame

    @property
    def innermost(self) -> Counting | None:
        return next(reversed(self.by_frame.values()), None)

    def open_frame(self, frame: FrameType) -> FrameLoops:
        self.close(id(frame), {})  # an earlier frame at this address has ended unseen
        self.by_frame[id(frame)] = loops = FrameLoops(frame.f_code, self._finder, self._events)
        loops.is_timed = id(frame.f_code) in self.too_fast
        if not loops.is_timed:
            self.with_lines[id(frame)] = loops
        return loops

    def open_callback(self, frame: FrameType, callback: Callback) -> CallbackLoop:
        code = frame.f_code
        key = id(callback.library_call)
        self.close(key, {})
        _, site = self._function_sites.setdefault(id(code), (code, site_of_function(code)))
        counter = self._finder.counter_for(site, frame, callback.started_by)
        self.by_frame[key] = loop = CallbackLoop(code, callback.library_call, counter)
        loop.is_timed = id(code) in self.too_fast
        if not loop.is_timed:
            self.with_calls[id(code)] = loop
        self._events.watch_return(callback.library_call)
        loop.on_call(frame)
        return loop

    def close(self, key: int, frames: Mapping[int, FrameType]) -> None:
        """That frame's loops and all inside them. `frames` are those whose variables can still be read, by id."""
        self.note_gaps()
        while key in self.by_frame:
            inner, counting = self.by_frame.popitem()
            self._stop_listening(inner, counting)
            frame = frames.get(inner)
            counting.leave_all(frame if frame and frame.f_code is counting.frame_code else None)

    def close_ended(self, stack: Mapping[int, FrameType]) -> None:
        """Those that have returned unseen. A coroutine is off the stack while it waits."""
        for key, counting in self.by_frame.items():
            is_running = key in stack and stack[key].f_code is counting.frame_code
            may_be_waiting = counting.frame_code.co_flags & RESUMABLE and not counting.is_timed
            if not (is_running or may_be_waiting):
                for counter in counting.counters():
                    counter.lose_count()
                self.close(key, {})
                return

    def note_gaps(self) -> None:
        if self._gaps != self._events.gaps:
            self._gaps = self._events.gaps
            for counting in self.by_frame.values():
                for counter in counting.counters():
                    counter.lose_count()

    def time_innermost(self) -> int | None:
        """Stops counting the innermost frame that is still counted, and gives its id."""
        key = next((key for key, each in reversed(self.by_frame.items()) if not each.is_timed), None)
        if key is None:
            return None
        counting = self.by_frame[key]
        debug.log(f"{function_of(counting.code)} is too fast to count")
        self.too_fast.add(id(counting.code))
        if isinstance(counting, CallbackLoop) and not counting.is_settled:
            counting.counter.lose_count()
            self.close(key, {})
            return key
        counting.is_timed = True
        self._stop_listening(key, counting)
        for counter in counting.counters():
            counter.lose_count()
        return key

    def _stop_listening(self, key: int, counting: Counting) -> None:
        self.with_lines.pop(key, None)
        if self.with_calls.get(id(counting.code)) is counting:
            del self.with_calls[id(counting.code)]
