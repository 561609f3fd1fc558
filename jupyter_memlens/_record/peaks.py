"""Noting how high each iteration peaks, and what it was working on."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Mapping
from types import CodeType, FrameType
from typing import Any

from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._loops.tracker import Subscriber
from jupyter_memlens._platform.runtime.frames import frame_variables
from jupyter_memlens._platform.runtime.objects import class_name
from jupyter_memlens._record.iteration_inputs import describe_iteration, measure
from jupyter_memlens._record.metering.gauge import Gauge
from jupyter_memlens._record.metering.peak_log import PeakLog
from jupyter_memlens._record.metering.stretches import StretchTimer
from jupyter_memlens._record.metering.windows import Window
from jupyter_memlens._recording.run import Peak

_MOST_ASKED = 32  # samples of a loop's stack for the inputs of its model, at spikes and again elsewhere
_SLOW_LOOP_SECONDS = 0.02  # a library has many small loops, and describing an iteration costs more than they do


class PeakRecorder(Subscriber):
    """`watches` are the expressions of --watch, by their text."""

    activity = "describing an iteration"

    def __init__(self, gauge: Gauge, timer: StretchTimer, watches: Mapping[str, CodeType]) -> None:
        self._gauge = gauge
        self._timer = timer
        self._watches = watches
        self._watch_errors: dict[str, str | None] = {}
        self._asked: Counter[tuple[Loop, bool]] = Counter()
        self.logs: dict[Loop, PeakLog] = {}

    def on_enter(self, loop: Loop) -> None:
        self.logs.setdefault(loop, PeakLog())
        if self._watches:
            self._timer.make_dense(loop)

    def on_tick(self, loop: Loop, frame: FrameType | None, *, is_last: bool) -> None:
        stretches = self._timer.of_loop[loop]
        log = self.logs[loop]
        if frame is None or stretches.just_ended is None or loop.is_timed:
            return
        window, is_one_iteration = stretches.just_ended
        rise = window.rise()
        is_slow_enough = loop.is_primary or stretches.seconds > _SLOW_LOOP_SECONDS
        kept = self._gauge.levels.resident - window.start.resident
        if loop.count > 1 and log.stands_out(rise.size - kept):  # the next spike is to be told from its neighbours
            self._timer.make_dense(loop)
        if is_one_iteration and log.wants(rise.size, is_minor=not loop.is_primary) and is_slow_enough:
            variables = ChainMap(frame_variables(frame), frame.f_globals)
            quantities, sample = describe_iteration(loop.site, variables)
            watched = self._evaluate_watches(variables)
            of_model = frozenset(window.model_inputs.keys() - quantities.keys())
            quantities = window.model_inputs | quantities | watched
            log.add(Peak(loop.count - 1, *rise, quantities, frozenset(watched), sample, window.stack, of_model))

    def wants_model_inputs(self, loop: Loop, window: Window, *, is_spike: bool) -> bool:
        """At a spike, and in some other iterations to compare it with. For the sampler's thread."""
        if window.model_inputs or not loop.is_primary:
            return False
        self._asked[loop, is_spike] += 1
        return self._asked[loop, is_spike] <= _MOST_ASKED

    def _evaluate_watches(self, variables: Mapping[str, Any]) -> dict[str, float]:
        quantities: dict[str, float] = {}
        for text, code in self._watches.items():
            try:
                found = measure(text, eval(code, dict(variables)))
            except Exception as error:  # the user's expression has failed
                self._watch_errors.setdefault(text, f"it raised {class_name(type(error))}")
            else:
                quantities |= found
                self._watch_errors[text] = None if found else "its value has no number, length or shape"
        return quantities

    def notes(self) -> list[str]:
        return [f"--watch {text} gave nothing to use ({why})." for text, why in list(self._watch_errors.items()) if why]
