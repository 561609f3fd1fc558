"""Calls, lines and returns of one thread, whichever way the interpreter reports them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from types import FrameType
from typing import Any, Protocol

from jupyter_memlens._platform.runtime.thread_state import RecursionRoom

# What a listener wants of a call. They are bits of a plain int, since enum flags are too slow for every call.
NOTHING = 0
STARTS = 1  # later calls of the same code
CALLEES = 2  # the calls that it makes
LINES = 4  # its lines, its return and the calls that it makes


class Listener(Protocol):
    """It also gets the events that other listeners want, and must keep no frame beyond its return."""

    def on_call(self, frame: FrameType) -> int: ...
    def on_line(self, frame: FrameType) -> None: ...
    def on_return(self, frame: FrameType, value: Any, *, is_suspended: bool) -> None: ...


class Events:
    """The base of the sources of events. By itself it has none, as on an interpreter that is not known."""

    slows_other_code = False  # code that nobody listens to runs slower while events are on

    def __init__(self) -> None:
        self.listeners: tuple[Listener, ...] = ()
        self.thread = threading.get_ident()
        self.room = RecursionRoom()
        self.was_refused = False  # a debugger or a coverage tool has the place
        self.gaps = 0  # how often events may have gone unreported
        self.vital_frames: Collection[int] = ()  # the ids of those in which a gap does harm

    def add(self, listener: Listener, running: Iterable[FrameType] = ()) -> bool:
        """False where there can be no events. `running` are frames whose lines are wanted."""
        return False

    def remove(self, listener: Listener) -> None:
        pass

    def wrap_iterator(self, frame: FrameType, wrap: Callable[[Iterator[Any]], Iterator[Any]]) -> bool:
        """At the line event of a `for`: puts another iterator in its place. False where that cannot be done."""
        return False

    def pause_until_loop_ends(self) -> None:
        """At a line event in a loop whose iterator is wrapped, unless another listener needs events."""

    def watch_return(self, frame: FrameType) -> None:
        """Reports the return of a running frame, without its lines."""

    def can_skip(self, frame: FrameType) -> bool:
        """Whether `unwatch` would end the events that a frame gives rise to."""
        return True

    def unwatch(self, frame: FrameType) -> None:
        """Nobody wants anything more of a running frame."""

    def ask_again(self) -> None:
        """A listener may want code that it has turned down."""

    def check(self, running: Iterable[FrameType]) -> bool:
        """Now and then, from the thread itself. True where events had stopped, and have been started again."""
        return False

    def check_ending(self, error: BaseException | None) -> None:
        """Counts a gap if events had stopped before the error that ended the run."""

    def economise(self) -> bool:
        """True where it has gone over to a cheaper way that may leave gaps."""
        return False

    def close(self) -> None:
        for listener in self.listeners:
            self.remove(listener)
