"""Feeding `HiddenLoops` from a trace function, before Python 3.12.

A trace function slows all Python code, by a fifth in a training step. So once a loop is established, tracing is
switched off for each call that the loop makes, and an object hung on the callee's frame switches it back on as that
frame is freed.
"""

from __future__ import annotations

import dis
import functools
import inspect
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Iterable
from types import FrameType
from typing import Any

from jupyter_memlens._evidence import MIN_ITERATIONS
from jupyter_memlens._loops.called import HiddenLoops
from jupyter_memlens._loops.tracker import Clock
from jupyter_memlens._runtime.dynamo import never_compiled
from jupyter_memlens._runtime.faults import Faults
from jupyter_memlens._runtime.main_thread import run_in_main
from jupyter_memlens._runtime.objects import frames_from
from jupyter_memlens._runtime.tracing import Tracing

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_YIELDS = {dis.opmap[name] for name in ("YIELD_VALUE", "YIELD_FROM") if name in dis.opmap}
_RECORDING = os.path.dirname(__file__)
_BATCH = 4096
_CALL_SECONDS = 0.35e-6
_LINE_SECONDS = 1.5e-6
_PROBATION_ITERATIONS = 100
_PROBATION_SECONDS = 2


class TracedFollower:
    def __init__(self, loops: HiddenLoops, clock: Clock, tracing: Tracing, faults: Faults) -> None:
        self._loops, self._clock, self._tracing, self._faults = loops, clock, tracing, faults
        self._calls = self._lines = 0
        self._is_settled = self._is_over = False
        self._may_switch_off = tracing.is_on_main_thread
        self._is_switching = False
        self._on_trial: list[weakref.ref[Any]] = []
        # No Python code runs in this finaliser, so it cannot swallow an interrupt.
        switch_on = staticmethod(functools.partial(sys.settrace, self._switch_off))
        self._switch: Any = type("Switch", (), {"__slots__": (), "__del__": switch_on, "__call__": _Marker.__call__})

    def start(self, running: list[FrameType]) -> None:
        self._tracing.add(self, running)

    def on_settling(self) -> None:
        settled = next((loop for loop in self._clock.active if loop.is_settled), None)
        self._is_settled, self._is_switching = settled is not None, False
        if settled and not settled.is_hidden:
            self._tracing.remove(self)
        elif not self._is_over:
            self._tracing.add(self)

    def close(self) -> None:
        self._is_over, self._is_switching = True, False
        self._switch.__del__ = staticmethod(int)
        self._tracing.remove(self)

    @never_compiled
    def on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._calls += 1
        if not self._calls % _BATCH:
            self._count_cost(_BATCH * _CALL_SECONDS)
        if id(frame) in self._loops.running:  # a coroutine that resumes
            return self._tracing.on_event
        if self._is_settled:
            return self._try_switch(frame)
        if self._clock.is_ticking:
            return None
        with self._faults.noted("looking for a loop", then=self.close):
            return self._tracing.on_event if self._loops.headers_of(frame.f_code) else None

    def _try_switch(self, frame: FrameType) -> Any:
        """A trial, with tracing left on: does this loop's code let go of the frames that it calls?"""
        is_direct = id(frame.f_back) in self._loops.running and not frame.f_code.co_flags & _RESUMABLE
        if not (is_direct and self._may_switch_off and len(self._tracing.listeners) == 1):
            return None
        marker = _Marker()
        frame.f_trace_lines = False
        self._on_trial.append(weakref.ref(marker))
        return marker

    def on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        __tracebackhide__ = True
        try:
            if event == "line":
                self._on_line(frame)
            elif event == "return" and not _is_awaiting(frame):
                self._loops.on_return(frame)
        except Exception:
            with self._faults.noted("following a loop", then=self.close):
                raise

    def _on_line(self, frame: FrameType) -> None:
        __tracebackhide__ = True
        self._loops.on_line(frame, frame.f_lineno)
        if self._on_trial:
            self._judge_trial(frame)
        self._lines += 1
        if not self._lines % _BATCH:
            self._count_cost(_BATCH * _LINE_SECONDS)

    def _judge_trial(self, frame: FrameType) -> None:
        if id(frame) not in self._loops.running:
            return
        self._on_trial = [marker for marker in self._on_trial if marker()]
        if sys.exc_info()[1] is not None:  # it holds its frames until the handler ends
            return
        self._may_switch_off &= not frame.f_code.co_flags & _RESUMABLE and not self._on_trial
        self._on_trial.clear()
        loop = next((loop for loop in self._clock.active if loop.is_settled), None)
        if loop and self._may_switch_off and len(self._tracing.listeners) == 1:
            has_lasted = loop.count >= 2 * MIN_ITERATIONS and (loop.is_long or loop.seconds > _PROBATION_SECONDS)
            if has_lasted or loop.count >= _PROBATION_ITERATIONS:
                # The usual trace function comes back whenever the listeners change, and with it a short new trial.
                self._is_switching = True
                sys.settrace(self._switch_off)
                frame.f_trace = self._on_loops_own_event

    @never_compiled
    def _switch_off(self, frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_flags & _RESUMABLE:
            return None
        sys.settrace(None)
        caller = frame.f_back
        if id(caller) in self._loops.running or caller is None or _is_rightly_traced(caller):
            return self._switch()
        self._stop_switching()  # a frame was freed late, and the iterations since its call went unseen
        return None

    @never_compiled
    def _on_loops_own_event(self, frame: FrameType, event: str, argument: Any) -> None:
        """The shortest way to the count, for the frame that runs the loop."""
        __tracebackhide__ = True
        if not (event == "line" and self._is_switching and self._loops.counted_quickly(frame)):
            self._tracing.on_event(frame, event, argument)

    def _count_cost(self, seconds: float) -> None:
        if threading.get_ident() != self._tracing.thread:  # a kept frame was freed in another thread
            sys.settrace(None)
        elif self._loops.costs_too_much(seconds):
            self._loops.lose_count(for_good=True)
            self.close()

    def supervise(self) -> None:
        """From the sampler's thread. A frame that something has kept after all never switches tracing back on."""
        if self._is_switching:
            run_in_main(self._recover)

    def _has_switch(self, frames: Iterable[FrameType]) -> bool:
        return any(type(frame.f_trace) is self._switch for frame in frames)

    def _recover(self, frame: FrameType) -> None:
        is_in_our_code = any(each.f_code.co_filename.startswith(_RECORDING) for each in frames_from(frame))
        is_in_callee = self._has_switch(frames_from(sys._getframe()))  # this errand may be the callee
        is_handling_error = sys.exc_info()[1] is not None
        if self._is_switching and sys.gettrace() is None and not (is_in_our_code or is_in_callee or is_handling_error):
            self._stop_switching()

    def check_ending(self, error: BaseException | None) -> None:
        """Tracing is rightly off only if the error that ended the run holds the last call's frame."""
        failed_in = (frame for frame, _ in traceback.walk_tb(error.__traceback__ if error else None))
        if self._is_switching and not self._has_switch(failed_in):
            self._loops.lose_count(for_good=False)

    def _stop_switching(self) -> None:
        self._may_switch_off = False
        self._loops.lose_count(for_good=False)
        if threading.get_ident() == self._tracing.thread:
            self._is_switching = False
            self._switch.__del__ = staticmethod(int)
            self._tracing.install()


class _Marker:
    """Takes the place of a frame's trace function, and so lives exactly as long as the frame."""

    @never_compiled
    def __call__(self, frame: FrameType, event: str, argument: Any) -> None:
        pass


def _is_rightly_traced(frame: FrameType) -> bool:
    """A generator, or a function in which a signal handler or an errand runs just ahead of the call event."""
    code = frame.f_code
    return bool(code.co_flags & _RESUMABLE) or code.co_code[frame.f_lasti] == dis.opmap.get("RESUME")


def _is_awaiting(frame: FrameType) -> bool:
    if not frame.f_code.co_flags & inspect.CO_COROUTINE:
        return False
    # Python 3.10 steps back from YIELD_FROM, so as to run it again.
    ahead = 2 if sys.version_info < (3, 11) else 0
    return bool(_YIELDS.intersection(frame.f_code.co_code[frame.f_lasti : frame.f_lasti + ahead + 1 : 2]))
