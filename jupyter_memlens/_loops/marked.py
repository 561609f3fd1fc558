"""The loop that the user marks with `track()` or `step()`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from types import FrameType
from typing import TypeVar

from jupyter_memlens._loops.counter import IterationCounter
from jupyter_memlens._loops.lengths import length_of
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._loops.tracker import LoopTracker
from jupyter_memlens._platform.runtime.frames import calling_frame
from jupyter_memlens._platform.runtime.thread_state import untraced
from jupyter_memlens._source.files import Sources
from jupyter_memlens._source.loops import LoopSite, loops_around

T = TypeVar("T")


class MarkedLoop:
    def __init__(self, tracker: LoopTracker, sources: Sources) -> None:
        self._tracker = tracker
        self._sources = sources
        self._loop: Loop | None = None
        self._counter: IterationCounter | None = None
        self._is_stepping = False
        tracker.observers.append(self)

    def track(self, iterable: Iterable[T]) -> Iterator[T]:
        self._is_stepping = False
        return _Tracked.of(self._new_counter(length_of(iterable)), iter(iterable))

    def step(self) -> None:
        __tracebackhide__ = True
        if self._counter is None or not self._is_stepping:
            self._counter, self._is_stepping = self._new_counter(None), True
        self._counter.count()

    def review(self) -> None:
        """No loop is counted inside it."""

    def stop(self, error: BaseException | None) -> None:
        if self._counter:
            self._counter.close(calling_frame())

    def _new_counter(self, length: int | None) -> IterationCounter:
        self.stop(None)
        self._counter = IterationCounter(self._tracker, self._find_loop, length)
        return self._counter

    def _find_loop(self, frame: FrameType) -> Loop:
        if self._loop is None:
            line = frame.f_lineno
            around = loops_around(self._sources[frame.f_code.co_filename].tree, line)
            site = around[-1] if around else LoopSite(line, line, line, line)
            self._loop = Loop(site, frame.f_code, None, is_chosen=True)
        return self._loop


class _Tracked(chain):  # type: ignore[type-arg]
    """A C iterator, so that it adds no frame and keeps no item."""

    _counter: IterationCounter

    @classmethod
    def of(cls, counter: IterationCounter, iterator: Iterator[T]) -> _Tracked:
        tracked = cls(counter.around(iterator), iter(untraced(counter.close_as_exhausted), None))
        tracked._counter = counter
        return tracked

    def __del__(self) -> None:
        self._counter.release()  # after a `break`, the user's iterator is freed when it would have been
