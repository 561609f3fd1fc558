"""Loops that live in a library and call the user's function, as in `groupby().apply(f)`. Each call is an iteration."""

from __future__ import annotations

import inspect
from collections.abc import Container
from itertools import takewhile
from types import CodeType, FrameType
from typing import NamedTuple

from jupyter_memlens._loops.counter import IterationCounter
from jupyter_memlens._platform.runtime.frames import RESUMABLE, frame_variables, frames_from, function_of, is_import
from jupyter_memlens._platform.runtime.objects import bases_of, class_variables, owner_of_class
from jupyter_memlens._recording.traces import CodeLine
from jupyter_memlens._source.loops import LoopSite
from jupyter_memlens._source.ownership import Owner, is_users, owner_of, package_of

_TAKES_OVER_AFTER = 2  # calls of another function, where the first one has stopped being called


class Callback(NamedTuple):
    """A call from a library to the user's code."""

    library_call: FrameType  # the outermost frame of the library's: the loop lasts until that returns
    started_by: CodeLine


def as_callback(frame: FrameType, loop_frames: Container[int]) -> Callback | None:
    """None for a function that is one part of a step, as the methods of a framework's classes are."""
    code = frame.f_code
    caller = frame.f_back
    if caller is None or is_users(caller.f_code.co_filename) or not _may_be_a_step(code):
        return None
    if package_of(caller.f_code.co_filename) == "torch" or _is_framework_hook(frame):
        return None
    between = list(takewhile(lambda each: not is_users(each.f_code.co_filename), frames_from(caller)))
    user = between[-1].f_back
    inside = list(takewhile(lambda each: id(each) not in loop_frames, between))
    if user is None or not inside or not all(map(may_host_loop, inside)):
        return None
    return Callback(inside[-1], CodeLine(user.f_code.co_filename, user.f_lineno, function_of(user.f_code)))


def _may_be_a_step(code: CodeType) -> bool:
    is_special = code.co_name.startswith(("__", "<")) and code.co_name not in ("__call__", "<lambda>")
    return not (is_special or code.co_flags & RESUMABLE) and bool(code.co_flags & inspect.CO_OPTIMIZED)


def may_host_loop(frame: FrameType) -> bool:
    """What runs under an import, or while output is shown, is no loop of the user's."""
    return owner_of(frame.f_code.co_filename) is not Owner.MACHINERY and not is_import(frame.f_code)


def _is_framework_hook(frame: FrameType) -> bool:
    """A method of a class that derives from a library's. A framework calls several of those in each step."""
    code = frame.f_code
    instance = frame_variables(frame).get(code.co_varnames[0]) if code.co_argcount else None
    bases = bases_of(type(instance))
    if not any(code.co_name in class_variables(base) for base in bases if owner_of_class(base) is Owner.USER):
        return False
    return any(owner_of_class(base) is Owner.LIBRARY for base in bases)


class CallbackLoop:
    """The calls that one library call makes to one function."""

    def __init__(self, code: CodeType, library_call: FrameType, counter: IterationCounter) -> None:
        self.code = code
        self.counter = counter
        self.frame_code = library_call.f_code
        self._library_call = id(library_call)
        self.is_timed = self.is_repeating = False
        self._other_calls = 0

    @property
    def is_settled(self) -> bool:
        return self.counter.loop is not None and self.counter.loop.is_settled

    def counters(self) -> list[IterationCounter]:
        return [self.counter]

    def is_calling(self, frame: FrameType) -> bool:
        """Whether the library itself has made this call, with none of the user's code between."""
        caller = frame.f_back
        while caller and not is_users(caller.f_code.co_filename):
            if id(caller) == self._library_call:
                return True
            caller = caller.f_back
        return False

    def awaits_call_from(self, frame: FrameType) -> bool:
        """Once it is settled, nothing inside the function is reported."""
        return not self.is_timed and (self.is_settled or self.is_calling(frame))

    def is_running_in(self, stack: list[FrameType]) -> bool:
        return any(frame.f_code is self.code for frame in stack)

    def on_call(self, frame: FrameType) -> None:
        __tracebackhide__ = True
        self.is_repeating, self._other_calls = self.counter.loop is not None, 0
        self.counter.count(frame)

    def yields_to_another(self) -> bool:
        """At a call of some other function. The first one to be called may only have set things up."""
        self._other_calls += 1
        return self._other_calls >= _TAKES_OVER_AFTER and not self.is_settled

    def catch_up(self, library_call: FrameType, top: FrameType) -> None:
        __tracebackhide__ = True
        self.counter.catch_up(top if self.is_timed else None)

    def leave_all(self, frame: FrameType | None) -> None:
        self.counter.close(frame)


def site_of_function(code: CodeType) -> LoopSite:
    """Its locals are the temporaries of an iteration, and its arguments the items."""
    first = code.co_firstlineno
    last = max((line for *_, line in code.co_lines() if line), default=first)
    arguments = code.co_varnames[: code.co_argcount]
    names = frozenset(code.co_varnames + code.co_names)
    return LoopSite(first, first, first, last, arguments, (), frozenset(code.co_varnames), names, names)
