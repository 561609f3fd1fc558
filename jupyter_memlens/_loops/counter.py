"""Counting a loop's iterations in C, with a call into Python only between strides of them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from itertools import chain, compress, repeat
from operator import length_hint
from types import FrameType
from typing import TYPE_CHECKING, Any

from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._source.files import PACKAGE

if TYPE_CHECKING:
    from jupyter_memlens._loops.tracker import Clock


_PLAIN_ITERATORS = {id(type(iter(items))) for items in (range(1), [0], (0,))}


class Gate:
    """One entry into a loop. It is passed once an iteration, before the next item is fetched."""

    def __init__(self, clock: Clock, find_loop: Callable[[FrameType], Loop], length: int | None) -> None:
        self._clock = clock
        self._find_loop = find_loop
        self._length = length
        self._loop: Loop | None = None
        self._token: Any = True  # what each pass yields: the user's iterator, where it is advanced after the pass
        self._passed = 0
        self._stride: tuple[int, Iterator[Any], list[Any]] = 0, iter(()), []  # its size, what is left, what was cut
        self._is_open = True

    def around(self, iterator: Iterator[Any]) -> Iterator[Any]:
        """The same items. Nothing here keeps an item, calls `__iter__` again or adds a frame to a traceback."""
        if id(type(iterator)) in _PLAIN_ITERATORS:
            return compress(iterator, self._passes())  # the fastest way, and nobody can tell when these are advanced
        self._token = iterator
        return map(next, self._passes())

    def turnstile(self) -> Callable[[], object]:
        """To be called as each iteration begins."""
        return self._passes().__next__

    def empty_tuples(self) -> Iterator[Any]:
        """For `for () in ...`, which binds no name, in place of a `while`. It is quicker than a turnstile."""
        self._token = ()
        return self._passes()

    def _passes(self) -> Iterator[Any]:
        return chain.from_iterable(iter(self._next_stride, None))

    def _next_stride(self) -> Iterator[Any]:
        __tracebackhide__ = True
        if not self._is_open:
            return repeat(self._token)
        frame = _users_frame()
        self._count_stride()
        if self._loop is None:
            self._loop = self._find_loop(frame)
            self._passed = self._loop.count
            self._loop.wake = self._cut_stride
            size = self._clock.enter(self._loop, frame, self._length)
        else:
            size = self._clock.tick(self._loop, self._passed, frame)
        stride = repeat(self._token, size)
        self._stride = size, stride, []
        return stride

    def _cut_stride(self) -> None:
        _, left, cut = self._stride
        cut.extend(left)  # one C call, so the loop's thread sees all of it or none

    def _count_stride(self) -> None:
        (size, left, cut), self._stride = self._stride, (0, iter(()), [])
        self._passed += size - length_hint(left) - len(cut)

    def close(self, frame: FrameType | None, *, exhausted: bool = False, result: Any = None) -> None:
        """`exhausted` tells that the loop ran to its end."""
        if not self._is_open:
            return
        found_no_item = exhausted and self._token is not True
        self._is_open = False
        self._count_stride()
        if (loop := self._loop) is not None:
            loop.wake = lambda: None
            self._clock.leave(loop, self._passed - found_no_item, frame, result)

    def close_as_exhausted(self) -> None:
        self.close(_users_frame(), exhausted=True)

    def let_go(self) -> None:
        """Drops the iterator, and leaves the loop to be closed later."""
        self._count_stride()
        self._token = True


def _users_frame() -> FrameType:
    """The caller's caller, or the one beyond where that is `step()`."""
    frame = sys._getframe(2)
    return (
        frame.f_back
        if frame.f_back and frame.f_code.co_name == "step" and frame.f_code.co_filename.startswith(PACKAGE)
        else frame
    )
