"""Counting a loop's iterations in C, with a call into Python only between strides of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from itertools import chain, compress, repeat
from time import perf_counter
from types import FrameType
from typing import Any

from jupyter_memlens._loops.loop import Loop, Unnamed
from jupyter_memlens._loops.strides import RangeStride, Stride
from jupyter_memlens._loops.tracker import LONGEST_STRIDE, LoopTracker
from jupyter_memlens._platform.runtime.frames import calling_frame
from jupyter_memlens._platform.runtime.thread_state import untraced

_PLAIN_ITERATORS = {id(type(iter(items))) for items in (range(1), [0], (0,))}


class IterationCounter:
    """One entry into a loop. It is passed once an iteration, before the next item is fetched."""

    def __init__(self, tracker: LoopTracker, find_loop: Callable[[FrameType], Loop], length: int | None) -> None:
        self._tracker = tracker
        self._find_loop = find_loop
        self._length = length
        self.loop: Loop | None = None
        self.unnamed = Unnamed()
        self._token: Any = True  # what each pass yields: the user's iterator, where it is advanced after the pass
        self._passed = 0
        self._stride = Stride()
        self._is_open = True
        self._passed_at_entry = self._unseen = 0
        self._ticked_at = self._seconds_seen = 0.0

    def count(self, frame: FrameType | None = None) -> None:
        """For an observer that is in Python anyway."""
        __tracebackhide__ = True
        if not next(self._stride.passes, False):
            next(self._begin_stride(frame))

    def lose_count(self) -> None:
        if self.loop:
            self._tracker.lose_count(self.loop)

    def catch_up(self, timed_in: FrameType | None) -> None:
        """Adds the iterations that, at its pace so far, have gone by unseen. With a frame, it ticks at once."""
        __tracebackhide__ = True
        if self.loop is None:
            return
        seen = self.loop.count - self._unseen - self._passed_at_entry
        expected = self.loop.count + int((perf_counter() - self._ticked_at) * seen / (self._seconds_seen or math.inf))
        self._end_stride()
        missed = max(timed_in is not None, expected - self._passed)
        self._passed += missed
        self._unseen += missed
        self._tracker.lose_count(self.loop, count=self._passed, estimated=missed, is_timed=timed_in is not None)
        if timed_in:
            self._tracker.tick(self.loop, self._passed, timed_in)
        self._ticked_at = perf_counter()

    def around(self, iterator: Iterator[Any]) -> Iterator[Any]:
        """The same items. Nothing here keeps an item, calls `__iter__` again or adds a frame to a traceback."""
        if id(type(iterator)) in _PLAIN_ITERATORS:
            return compress(iterator, self._all_passes())  # quicker, and nobody can tell when these advance
        self._token = self.unnamed.iterator = iterator
        return map(next, self._all_passes())

    def beside(self, iterator: Iterator[Any], ended: list[bool]) -> Iterator[Any]:
        """Like `around`, but only the result holds the iterator. `ended` gains an item when that runs out."""
        items = map(next, compress(repeat(iterator), self._all_passes()))
        self._end_stride()
        return chain(items, iter(functools.partial(ended.append, True), None))

    def as_function(self) -> Callable[[], object]:
        """To be called as each iteration begins. An exception from it ends it for good."""
        return self._all_passes().__next__

    def empty_tuples(self) -> Iterator[Any]:
        """For `for () in ...`, which binds no name, in place of a `while`. It is quicker than a call."""
        self._token = ()
        return self._all_passes()

    def close(self, frame: FrameType | None, *, found_no_item: bool = False) -> None:
        """`found_no_item` tells that the last pass began no iteration."""
        if not self._is_open:
            return
        self._is_open = False
        self._end_stride()
        if self.loop:
            self._tracker.leave(self.loop, self._passed - found_no_item, frame)

    def close_as_exhausted(self) -> None:
        self.close(calling_frame(), found_no_item=self._token is not True)

    def release(self) -> None:
        """Drops the user's objects. The loop may be closed later."""
        self._end_stride()
        self._token = True
        self.unnamed.iterator = self.unnamed.result = None

    def _all_passes(self) -> Iterator[Any]:
        return chain.from_iterable(iter(untraced(self._begin_stride), None))

    def _begin_stride(self, frame: FrameType | None = None) -> Iterator[Any]:
        __tracebackhide__ = True
        if not self._is_open:
            return repeat(self._token)
        size = self._tick(frame or calling_frame())
        self._stride = Stride(self._token, size)
        return self._stride.passes

    def _tick(self, frame: FrameType) -> int:
        """Tells the tracker of the count, and returns the size of the next stride."""
        __tracebackhide__ = True
        self._end_stride()
        if self.loop is None:
            self.loop = self._find_loop(frame)
            self._passed = self._passed_at_entry = self.loop.count
            size = 1
            self._tracker.enter(self.loop, self._length, self._cut_stride, self.unnamed)
        else:
            self._seconds_seen += perf_counter() - self._ticked_at
            size = self._tracker.tick(self.loop, self._passed, frame)
        self._ticked_at = perf_counter()
        return size

    def _cut_stride(self) -> None:
        self._stride.cut()

    def _end_stride(self) -> None:
        stride, self._stride = self._stride, Stride()
        self._passed += stride.passed()


class RangeCounter(IterationCounter):
    """Counts a loop over a `range` by handing out its slices, which costs least. It relies on the GIL."""

    def __init__(
        self, tracker: LoopTracker, find_loop: Callable[[FrameType], Loop], length: int | None, numbers: range
    ) -> None:
        super().__init__(tracker, find_loop, length)
        self._latest = RangeStride(numbers, 0)

    def around(self, iterator: Iterator[Any]) -> Iterator[Any]:
        return chain.from_iterable(iter(untraced(self._next_slice), None))

    def _next_slice(self) -> Iterator[int] | None:
        __tracebackhide__ = True
        rest = self._latest.rest()
        if not rest:
            return None
        size = self._tick(calling_frame()) if self._is_open else LONGEST_STRIDE
        self._stride = self._latest = RangeStride(rest, size)
        return self._latest.passes
