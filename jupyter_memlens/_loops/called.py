"""Finding and counting the loops in called code, such as `trainer.fit()` or a script.

The user's own code is listened to from the start, so its loops get exact counts. A library call is followed for a few
milliseconds, in case it calls the user back. After that, loops are found by sampling the stack, and their counts begin
late. Once a loop is settled, only its own frame is listened to. One that is too fast even for that ticks by the clock.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import dropwhile
from time import perf_counter
from types import CodeType, FrameType
from typing import Any

from jupyter_memlens._loops.allowance import FOR_COUNTING, FOR_SEARCHING, EventAllowance
from jupyter_memlens._loops.callbacks import CallbackLoop, as_callback
from jupyter_memlens._loops.open_loops import OpenLoops
from jupyter_memlens._loops.sampling import StackSampler
from jupyter_memlens._loops.statements import FrameLoops, LoopFinder
from jupyter_memlens._platform.runtime import debug
from jupyter_memlens._platform.runtime.events import CALLEES, LINES, NOTHING, STARTS, Events
from jupyter_memlens._platform.runtime.faults import Faults
from jupyter_memlens._platform.runtime.frames import (
    calling_frame,
    frames_from,
    frames_of,
    is_import,
    may_loop,
    without_recursion,
)
from jupyter_memlens._platform.runtime.training import is_plain_update, phase_of
from jupyter_memlens._source.ownership import Owner, is_ours, is_users, owner_of

_BATCH = 256  # events between two looks at the allowances
_EVENTS_OF_A_CHANGE = 50  # what it costs to learn a function, to enter or leave a loop, or to listen anew
_EVENTS_A_LIBRARY_CALL = 5000
_STRETCH_FOR_GROWTH = 10  # of the allowance for counting
_PRICE_OF_IDLE_EVENT = 4  # against the allowance
_TIMED_TICK_SECONDS = 0.04
_CHECK_SECONDS = 0.25
_BEFORE_A_LOOP_SECONDS = 0.08  # a loop may begin at any moment, however long the imports have taken


class CalledLoops:
    """`is_root` tells the frame that the run began in. Loops further out are not the run's."""

    def __init__(
        self,
        finder: LoopFinder,
        events: Events,
        faults: Faults,
        is_root: Callable[[FrameType], bool],
        is_growing: Callable[[], bool],
        wake_sampler: Callable[[], None],
    ) -> None:
        self._finder = finder
        self._tracker = finder.tracker
        self._events = events
        self._faults = faults
        self._is_root = is_root
        self._is_growing = is_growing
        self._wake_sampler = wake_sampler
        self._searching = EventAllowance(FOR_SEARCHING)
        self._counting = EventAllowance(FOR_COUNTING)
        self._open = OpenLoops(finder, events)
        self._with_lines = self._open.with_lines
        self._with_calls = self._open.with_calls
        self._sampler = StackSampler()
        self._sampled: dict[int, CodeType] = {}  # code that sampling has found a loop in, or on the way to one
        self._sampled_loops: set[int] = set()
        self._awaiting: set[int] = set()  # counted frames that an event loop is going to resume
        self._is_searching = True
        self._is_over = False
        self._events_left = _BATCH
        self._library_events_left = 0
        self._batch_began = perf_counter()
        self._changes = 0

    def start(self, running: FrameType | None = None) -> None:
        """`running` is a frame whose loops are still to come."""
        if running:
            self._open.open_frame(running)
        self._tracker.observers.append(self)
        self._events.add(self, [running] if running else [])

    def review(self) -> None:
        if self._open.by_frame:
            self._open.close_ended(_by_id(frames_from(calling_frame())))
        self._changes += 1
        self._is_searching |= self._allowance().spare() > 0
        self._listen_if_needed()

    def stop(self, error: BaseException | None) -> None:
        self._is_over = True
        frames = _by_id(frames_from(calling_frame()))
        if self._with_lines.keys() - frames.keys() and self in self._events.listeners:
            self._events.check_ending(error)
        self._events.remove(self)
        frames |= _by_id(frames_of(error.__traceback__ if error else None))
        for key in list(self._open.by_frame)[:1]:
            self._open.close(key, frames)

    def _listen_if_needed(self) -> None:
        may_find_more = self._tracker.wants_inner_loops and (self._is_searching or self._sampled)
        if self._is_over or not (self._with_lines or self._with_calls or may_find_more):
            self._events.remove(self)
        elif self not in self._events.listeners:
            self._events.add(self)
        elif may_find_more:
            self._events.ask_again()

    def on_call(self, frame: FrameType) -> int:
        __tracebackhide__ = True
        self._events_left -= 1
        if self._events_left < 0:
            self._pay(frame)
        if self._tracker.wants_inner_loops or self._with_calls or self._awaiting:
            return self._interest_in(frame)
        return NOTHING

    def on_line(self, frame: FrameType) -> None:
        __tracebackhide__ = True
        self._events_left -= 1
        loops = self._with_lines.get(id(frame))
        if loops and not loops.on_line(frame):
            with self._spending():
                self._open.note_gaps()
                loops.enter_or_leave(frame)
        if self._events_left < 0:
            self._pay(frame)

    def on_return(self, frame: FrameType, value: Any, *, is_suspended: bool) -> None:
        if is_suspended and id(frame) in self._with_lines:
            self._awaiting.add(id(frame))
        elif id(frame) in self._open.by_frame and not is_suspended:
            with self._spending():
                self._open.close(id(frame), {id(frame): frame})

    def _interest_in(self, frame: FrameType) -> int:
        __tracebackhide__ = True
        if self._awaiting:
            self._awaiting &= self._with_lines.keys()
            if id(frame) in self._awaiting:
                self._awaiting.remove(id(frame))
                return LINES
            if self._awaiting and not is_ours(frame.f_code.co_filename):
                return self._descend(frame.f_code)
        if not is_users(frame.f_code.co_filename):
            return self._interest_in_library(frame)
        if self._tracker.is_busy:  # a finaliser, or a --watch expression
            return STARTS
        callback = self._with_calls.get(id(frame.f_code))
        if callback and callback.is_calling(frame):
            callback.on_call(frame)
        elif self._tracker.wants_inner_loops and self._is_searching and _is_called_by_library(frame):
            with self._spending():
                callback = self._open_callback(frame)
        interest = STARTS if callback else NOTHING
        if not self._tracker.wants_inner_loops:
            return interest
        if self._open_if_it_loops(frame):
            return LINES
        if self._is_searching or id(frame.f_code) in self._sampled:
            return STARTS | self._descend(frame.f_code)
        return interest

    def _interest_in_library(self, frame: FrameType) -> int:
        code = frame.f_code
        is_sampled = id(code) in self._sampled and id(code) not in self._open.too_fast
        if is_sampled and self._tracker.wants_inner_loops:
            is_open = id(code) in self._sampled_loops and self._open_if_it_loops(frame)
            return LINES if is_open else self._descend(code)
        if not self._events.slows_other_code or is_ours(code.co_filename):
            return NOTHING  # its calls to the user's code are reported anyway
        innermost = self._open.innermost
        if isinstance(innermost, CallbackLoop) and innermost.awaits_call_from(frame):
            return self._descend(code)
        if not (self._is_searching and self._tracker.wants_inner_loops) or is_import(code):
            return NOTHING
        if _is_part_of_a_step(frame) and not self._finder.only:
            return NOTHING
        if frame.f_back and owner_of(frame.f_back.f_code.co_filename) is not Owner.LIBRARY and _runs_cells(code):
            return CALLEES  # the way to the script of a `%run`
        if frame.f_back and _runs_cells(frame.f_back.f_code):
            return NOTHING
        if not _is_called_by_library(frame):
            self._library_events_left = self._allowance_for_library()
        if self._library_events_left <= 0:
            return NOTHING
        self._library_events_left -= 1
        self._events_left += 1
        self._searching.spent += 1
        return self._descend(code)

    def _allowance_for_library(self) -> int:
        if self._finder.only:
            return sys.maxsize
        return min(_EVENTS_A_LIBRARY_CALL, int(self._searching.spare()))

    def _descend(self, code: CodeType) -> int:
        """A loop that makes no call would be slowed without any event to show the cost, so its lines are asked for."""
        return LINES if self._events.slows_other_code and may_loop(code) else CALLEES

    def _open_if_it_loops(self, frame: FrameType) -> bool:
        code = frame.f_code
        if not self._finder.knows(code):
            with self._spending():
                self._finder.headers_of(code)
        if self._is_over or id(code) in self._open.too_fast or not self._finder.headers_of(code):
            return False
        if self._finder.is_in_model(frame):
            return False
        self._open.open_frame(frame)
        return True

    def _open_callback(self, frame: FrameType, *, is_late: bool = False) -> CallbackLoop | None:
        statements = [key for key, each in self._open.by_frame.items() if isinstance(each, FrameLoops)]
        callback = None if self._finder.only else as_callback(frame, statements)
        if callback is None or (id(frame.f_code) in self._open.too_fast and not is_late):
            return None
        if self._finder.is_in_model(frame):
            return None
        earlier = self._open.by_frame.get(id(callback.library_call))
        if isinstance(earlier, CallbackLoop) and (earlier.code is frame.f_code or not earlier.yields_to_another()):
            return None
        loop = self._open.open_callback(frame, callback)
        if is_late or earlier:
            loop.counter.lose_count()
        return loop

    @contextlib.contextmanager
    def _spending(self) -> Iterator[None]:
        __tracebackhide__ = True
        self._changes += 1
        with self._faults.noted("following a loop", then=lambda: self.stop(None)):
            yield

    def _pay(self, frame: FrameType) -> None:
        with self._faults.noted("following a loop", then=lambda: self.stop(None)):
            events = _BATCH + _EVENTS_OF_A_CHANGE * self._changes
            seconds = perf_counter() - self._batch_began
            self._events_left, self._batch_began, self._changes = _BATCH, perf_counter(), 0
            self._open.note_gaps()
            if len(self._events.listeners) > 1:  # the other brings far more events, and has a limit of its own
                return
            self._allowance().spent += events * (_PRICE_OF_IDLE_EVENT if self._is_counting_idly() else 1)
            if self._is_too_dear(events, seconds):
                self._cut_cost(frame)
            elif self._is_crowding_out_calls(frame):
                self._is_searching = False
                if self._events.can_skip(frame):
                    self._events.unwatch(frame)

    def _is_counting_idly(self) -> bool:
        """Whether the events go to a library's inner loop that has iterations enough, and has kept nothing."""
        if len(self._tracker.active) < 2 or self._is_growing():
            return False
        innermost = self._tracker.active[-1]
        return innermost.is_in_library and innermost.is_settled

    def _is_crowding_out_calls(self, frame: FrameType) -> bool:
        """A first call may run long in libraries. Some events are kept for counting the next ones."""
        callbacks = self._with_calls.values()
        if not callbacks or self._finder.only or self._counting.spare() > 0:
            return False
        is_needed = self._is_users(frame) or id(frame) in self._with_lines
        return not (is_needed or any(callback.awaits_call_from(frame) for callback in callbacks))

    def _allowance(self) -> EventAllowance:
        return self._counting if self._tracker.active else self._searching

    def _is_too_dear(self, events: int, seconds: float) -> bool:
        if self._finder.only or self._allowance().left() >= 0:  # a chosen loop is always counted
            return False
        stretch = _STRETCH_FOR_GROWTH if self._is_growing() else 1
        return events > stretch * FOR_COUNTING.a_second * seconds and self._allowance().left(stretch) < 0

    def _cut_cost(self, frame: FrameType) -> None:
        """One step at a time, the least valuable first."""
        if self._is_searching and self._tracker.wants_inner_loops:
            debug.log("the search for loops has used its allowance, and goes on by sampling")
            self._is_searching = False
            if not self._is_needed_for_counting(frame):
                self._events.unwatch(frame)
        elif self._events.economise():
            return
        else:
            frame = self._source_of_events(frame)
            if self._is_needed_for_counting(frame) or not self._events.can_skip(frame):
                key = self._open.time_innermost()
                self._wake_sampler()  # its ticks come from there now
                frame = _by_id(frames_from(frame)).get(key or id(frame), frame)
            self._events.unwatch(frame)
        self._listen_if_needed()

    def _source_of_events(self, frame: FrameType) -> FrameType:
        """The nearest frame on the stack that can be skipped or is open. Its calls are no reason to give up a loop."""
        for caller in frames_from(frame):
            if self._events.can_skip(caller) or id(caller) in self._open.by_frame:
                return caller
        return frame

    def _is_needed_for_counting(self, frame: FrameType) -> bool:
        if self._awaiting:  # any frame of the event loop may be about to resume a counted one
            return True
        innermost = self._open.innermost
        return id(frame) in self._with_lines or (isinstance(innermost, CallbackLoop) and not innermost.is_timed)

    def wait(self) -> float | None:
        """Seconds until `sample` should run again, or None where there is no need. For the sampler's thread."""
        if self._is_over:
            return None
        if any(each.is_timed for each in list(self._open.by_frame.values())):
            return _TIMED_TICK_SECONDS if self._is_growing() else max(_TIMED_TICK_SECONDS, self._sampler.wait())
        if not self._tracker.active:
            return min(_BEFORE_A_LOOP_SECONDS, self._sampler.wait())
        if self._tracker.wants_inner_loops:
            return self._sampler.wait()
        return _CHECK_SECONDS if self._open.by_frame and self._events.slows_other_code else None

    def hurry(self) -> None:
        """Memory is moving, so a loop is worth finding soon."""
        self._sampler.hurry()

    def sample(self, frame: FrameType) -> None:
        """On the run's thread, wherever it happens to be."""
        __tracebackhide__ = True
        stack = without_recursion(list(frames_from(frame)), but=self._open.by_frame)
        root = next((at for at, each in enumerate(stack) if self._is_root(each)), None)
        if self._is_over or root is None or any(map(_is_at_work, stack[: root + 1])):
            return
        with self._faults.noted("looking for a loop", then=lambda: self.stop(None)):
            self._catch_up(_by_id(stack), frame)
            if self._tracker.wants_inner_loops:
                self._search(stack[root::-1])

    def _catch_up(self, stack: dict[int, FrameType], top: FrameType) -> None:
        __tracebackhide__ = True
        had_gap = self in self._events.listeners and self._events.check(
            stack[key] for key in self._with_lines if key in stack
        )
        self._open.close_ended(stack)
        for key, counting in list(self._open.by_frame.items()):
            if key in stack and (had_gap or counting.is_timed):
                counting.catch_up(stack[key], top)

    def _search(self, stack: list[FrameType]) -> None:
        """`stack` goes from the root inward."""
        __tracebackhide__ = True
        is_routine = bool(self._tracker.active) and not self._tracker.is_looking_inside
        lasting = self._sampler.lasting(stack, is_inside_a_loop=is_routine)
        innermost = self._open.innermost
        if isinstance(innermost, CallbackLoop) and not innermost.is_running_in(stack):
            if innermost.is_repeating or not lasting or not self._finder.sites_around(lasting[-1]):
                return
            self._open.close(next(reversed(self._open.by_frame)), {})  # it only set things up
        inside = self._inside_open_loops(stack)
        called_back = next((each for each in inside if _is_called_by_library(each) and self._is_users(each)), None)
        callback = as_callback(called_back, ()) if called_back else None
        for frame in inside:
            if callback and frame is callback.library_call and called_back and self._tracker.wants_inner_loops:
                self._open_callback(called_back, is_late=True)
                self._join(stack, called_back)
                break
            if frame in lasting and self._tracker.wants_inner_loops and self._finder.sites_around(frame):
                if self._finder.is_in_model(frame):
                    break
                loops = self._open.by_frame.get(id(frame)) or self._open.open_frame(frame)
                assert isinstance(loops, FrameLoops)
                if loops.join_late(frame):
                    self._join(stack, frame)
        if not self._is_searching and self._allowance().spare() > 0:
            self._is_searching = True
            self._listen_if_needed()

    @staticmethod
    def _is_users(frame: FrameType) -> bool:
        return is_users(frame.f_code.co_filename)

    def _inside_open_loops(self, stack: list[FrameType]) -> list[FrameType]:
        """With the innermost open frame itself, where it has not entered every loop that it is in."""
        innermost = self._open.innermost
        if isinstance(innermost, CallbackLoop):
            return list(dropwhile(lambda frame: frame.f_code is not innermost.code, stack))[1:]
        last = max((at for at, frame in enumerate(stack) if id(frame) in self._open.by_frame), default=0)
        return stack[last:]

    def _join(self, stack: list[FrameType], frame: FrameType) -> None:
        """From now on the calls that lead to it are followed, so that its next entry is seen from the start."""
        self._sampled_loops.add(id(frame.f_code))
        self._sampled.update((id(caller.f_code), caller.f_code) for caller in stack[: stack.index(frame) + 1])
        running = [caller for caller in stack if id(caller) in self._with_lines]
        if id(frame.f_code) not in self._open.too_fast and not self._events.add(self, running):
            self._open.time_innermost()


def _by_id(frames: Iterable[FrameType]) -> dict[int, FrameType]:
    return {id(frame): frame for frame in frames}


def _is_called_by_library(frame: FrameType) -> bool:
    return frame.f_back is not None and not is_users(frame.f_back.f_code.co_filename)


def _is_part_of_a_step(frame: FrameType) -> bool:
    """No loop of the run is in there. The callees of an update are asked about where another listener follows it."""
    return phase_of(frame.f_code) in ("forward", "backward") or is_plain_update(frame) or is_plain_update(frame.f_back)


def _runs_cells(code: CodeType) -> bool:
    return owner_of(code.co_filename) is Owner.MACHINERY or code.co_filename.endswith(("runpy.py", "runpy>"))


def _is_at_work(frame: FrameType) -> bool:
    """A pending call can come in the middle of our own code."""
    return is_ours(frame.f_code.co_filename)
