"""The one place that observers report loops to, and that tells subscribers. It runs on the user's thread."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import FrameType
from typing import Any, Protocol

from jupyter_memlens._loops.loop import Loop, Unnamed
from jupyter_memlens._platform.runtime import debug
from jupyter_memlens._platform.runtime.collector import collector_paused
from jupyter_memlens._platform.runtime.faults import Faults, drop_inner_frames
from jupyter_memlens._platform.runtime.signals import DeferredSignals

LONGEST_STRIDE = 250_000
_DEEPEST = 6  # loops inside each other; a recursive function would have one for each call


class Subscriber:
    """At a tick, every subscriber gets `on_tick` before any gets `next_stride`. Leaving a loop is a tick too."""

    activity = "counting a loop"  # for the note about a fault

    def on_enter(self, loop: Loop) -> None:
        pass

    def on_tick(self, loop: Loop, frame: FrameType | None, *, is_last: bool) -> None:
        """`loop.count` iterations are over, and the next has not begun."""

    def next_stride(self, loop: Loop, frame: FrameType) -> int:
        """The most iterations that may pass before the next tick."""
        return LONGEST_STRIDE

    def on_leave(self, loop: Loop, frame: FrameType | None) -> None:
        pass


class LoopObserver(Protocol):
    """Finds loops in its own way, and counts each entry into one with an `IterationCounter`."""

    def review(self) -> None:
        """Called when `wants_inner_loops` changes, an outermost loop begins, or an inner loop may have ended unseen."""

    def stop(self, error: BaseException | None) -> None:
        """Leaves the loops that are still open, and finds no more."""


class LoopTracker:
    def __init__(self, faults: Faults) -> None:
        self._faults = faults
        self._pid = os.getpid()
        self._wakers: dict[Loop, Callable[[], None]] = {}
        self._opened: set[Loop] = set()
        self._is_closed = False
        self.subscribers: list[Subscriber] = []
        self.observers: list[LoopObserver] = []
        self.loops: list[Loop] = []
        self.active: list[Loop] = []  # outermost first
        self.unnamed: dict[Loop, Unnamed] = {}
        self.wants_inner_loops = True
        self.is_busy = False

    def is_over(self) -> bool:
        """The run has ended, or this is a forked copy of it."""
        return self._is_closed or os.getpid() != self._pid

    def enter(self, loop: Loop, length: int | None, wake: Callable[[], None], unnamed: Unnamed) -> None:
        if self.is_over():
            return
        if loop not in self.loops:
            self.loops.append(loop)
            debug.log(f"found the {loop}")
        loop.total = None if length is None else loop.count + length
        self._wakers[loop] = wake
        self.active.append(loop)
        self.unnamed[loop] = unnamed
        self._tell(lambda subscriber: subscriber.on_enter(loop))
        self._review_depth()
        if loop.parent is None and not loop.is_called:
            self._review()

    def tick(self, loop: Loop, count: int, frame: FrameType) -> int:
        """Returns the number of iterations until the next tick is due."""
        __tracebackhide__ = True
        if self.is_over():
            return LONGEST_STRIDE
        if self.active[-1:] != [loop]:
            self._review()
        self._opened.discard(loop)
        loop.count = count
        self._tell(lambda subscriber: subscriber.on_tick(loop, frame, is_last=False))
        strides = self._tell(lambda subscriber: subscriber.next_stride(loop, frame))
        self._review_depth()
        return min(strides, default=LONGEST_STRIDE)

    def leave(self, loop: Loop, count: int, frame: FrameType | None) -> None:
        if self.is_over() or loop not in self.active:
            return
        if self.active[-1] is not loop:
            self._review()
        self.active.remove(loop)
        self._opened.discard(loop)
        self._wakers.pop(loop, None)
        loop.count = count
        # A collection between the last checkpoint and the last snapshot would free the loop's garbage unmeasured.
        with collector_paused():
            try:
                self._tell(lambda subscriber: subscriber.on_tick(loop, frame, is_last=True))
            finally:
                self._tell(lambda subscriber: subscriber.on_leave(loop, frame))
                self.unnamed.pop(loop, None)
                self._review_depth()

    def lose_count(self, loop: Loop, *, count: int = 0, estimated: int = 0, is_timed: bool = False) -> None:
        """Iterations have gone unseen. `estimated` of the `count` that it has reached stand for them."""
        if loop.is_exact:
            debug.log(f"the count of the {loop} is a lower bound from iteration {loop.count}")
        loop.is_exact = False
        loop.count = max(loop.count, count)
        loop.estimated += estimated
        loop.is_timed |= is_timed

    def wake(self, loop: Loop) -> None:
        """Asks for a tick after the current iteration. Any thread may."""
        if wake := self._wakers.get(loop):
            wake()

    def look_inside(self, loop: Loop) -> None:
        """Until its current iteration ends, the loops inside a settled one are looked for after all."""
        if loop in self.active and not self.is_busy:
            self._opened.add(loop)
            self.wake(loop)
            self._review_depth()

    @property
    def is_looking_inside(self) -> bool:
        return bool(self._opened)

    def stop_observers(self, error: BaseException | None) -> None:
        while self.observers:
            self.observers.pop().stop(error)

    def close(self) -> None:
        self._is_closed = True
        self.stop_observers(None)
        self.unnamed.clear()

    def _tell(self, event: Callable[[Subscriber], Any]) -> list[Any]:
        __tracebackhide__ = True
        answers = []
        was_busy = self.is_busy
        with DeferredSignals():
            try:
                self.is_busy = True
                for subscriber in self.subscribers:
                    try:
                        answers.append(event(subscriber))
                    except Exception as error:
                        self._faults.record(subscriber.activity, error)
            except BaseException as error:
                drop_inner_frames(error)
                raise
            finally:
                self.is_busy = was_busy
        return answers

    def _review_depth(self) -> None:
        is_wanted = all(not loop.is_settled or loop in self._opened for loop in self.active)
        is_wanted &= len(self.active) < _DEEPEST
        if is_wanted != self.wants_inner_loops:
            self.wants_inner_loops = is_wanted
            self._review()

    def _review(self) -> None:
        for observer in tuple(self.observers):
            observer.review()
