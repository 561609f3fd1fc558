"""Which loops get an investigation, and when each one moves on."""

from __future__ import annotations

from collections import Counter
from time import perf_counter
from types import FrameType

from jupyter_memlens._budget import EARNED
from jupyter_memlens._diagnose.growth import rise
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._loops.tracker import LONGEST_STRIDE, LoopTracker, Subscriber
from jupyter_memlens._platform.runtime.tensors import tensor_class
from jupyter_memlens._record.investigation.inspector import Instruments
from jupyter_memlens._record.investigation.investigation import Investigation
from jupyter_memlens._record.investigation.phases import Phase, Tracing, baseline, close, is_hurried
from jupyter_memlens._record.metering.loop_meter import LoopMeter
from jupyter_memlens._recording import thresholds
from jupyter_memlens._units import MB

_WARM_UP = 2  # iterations before the first look
_SLOW_LOOP_SECONDS = 0.03
_QUICK_ITERATION_SECONDS = 2
_ROOMY = 200 * MB  # an outer iteration that takes less can be waited for
_MOST_INNER_CLOSINGS = 2  # thorough looks at a loop inside one that is judged itself


class Investigator(Subscriber):
    activity = "looking at the heap"

    def __init__(self, tracker: LoopTracker, loop_meter: LoopMeter, instruments: Instruments) -> None:
        self._tracker, self._readings, self._instruments = tracker, loop_meter.readings, instruments
        self._phases: dict[Loop, Phase] = {}
        self._failed: set[Loop] = set()
        self._closings: Counter[Loop] = Counter()

    @property
    def investigations(self) -> dict[Loop, Investigation]:
        return {loop: phase.investigation for loop, phase in list(self._phases.items())}

    def on_tick(self, loop: Loop, frame: FrameType | None, *, is_last: bool) -> None:
        if phase := self._phases.get(loop):
            phase.end_iteration()
        self._instruments.backward.end_iteration(loop)

    def next_stride(self, loop: Loop, frame: FrameType) -> int:
        phase, readings = self._phases.get(loop), self._readings[loop]
        if loop in self._failed or not (readings.just_read or isinstance(phase, Tracing)):
            return LONGEST_STRIDE
        self._instruments.budget.has_growth |= readings.growth > thresholds.NOTABLE and loop.count > _WARM_UP
        with self._instruments.faults.noted(self.activity, then=lambda: self._give_up(loop)):
            if phase:
                self._phases[loop] = phase.advance(frame)
            elif self._is_worth_investigating(loop):
                self._phases[loop] = baseline(loop, readings, self._instruments, frame)
        return 1 if isinstance(self._phases.get(loop), Tracing) else LONGEST_STRIDE

    def on_leave(self, loop: Loop, frame: FrameType | None) -> None:
        self._close(loop, frame)

    def close_active(self, frame: FrameType) -> None:
        """Before the run is stopped, while the locals of its functions still exist."""
        for loop in self._tracker.active:
            with self._instruments.faults.noted(self.activity):
                self.on_tick(loop, frame, is_last=True)
                self._close(loop, frame)

    def stop(self) -> None:
        self._phases = {loop: phase.finish() for loop, phase in self._phases.items()}

    def _close(self, loop: Loop, frame: FrameType | None) -> None:
        if phase := self._phases.get(loop):
            self._phases[loop] = phase.finish()
            if self._is_worth_closing(phase.investigation, frame):
                self._closings[loop] += 1
                close(phase.investigation, frame)
        self._watch_graphs_left_by(loop, frame)

    def _watch_graphs_left_by(self, loop: Loop, frame: FrameType | None) -> None:
        """The same function may be called for evaluation here and for training there, so every caller's counts."""
        for each in self.investigations.values():
            graphs = [holding for holding in each.holdings if holding.is_graph and holding.is_owned]
            if graphs and each.loop.site is loop.site:
                scope = self._instruments.inspector.scope(loop, frame)
                self._instruments.backward.watch_leftovers(scope, graphs + each.carriers)

    def _give_up(self, loop: Loop) -> None:
        self._failed.add(loop)
        if phase := self._phases.get(loop):
            self._phases[loop] = phase.finish()

    def _is_worth_closing(self, investigation: Investigation, frame: FrameType | None) -> bool:
        loop = investigation.loop
        has_variables = frame is not None or self._tracker.unnamed[loop].result is not None
        if loop in self._failed or not has_variables or not investigation.has_something_to_explain():
            return False
        if loop.parent is None and not self._closings[loop]:
            return True
        if self._is_inside_judged_loop(loop) and self._closings[loop] >= _MOST_INNER_CLOSINGS:
            return False
        return self._instruments.budget.explaining.has_credit()

    def _is_worth_investigating(self, loop: Loop) -> bool:
        readings = self._readings[loop]
        iterations = loop.count - readings.count_at_entry
        grown = rise(readings.at_entry, readings.latest)
        if loop.count < _WARM_UP and not (loop.parent is None and is_hurried(loop, grown)):
            return False
        if loop.is_in_library and loop.total is not None and loop.total < thresholds.MIN_ITERATIONS_WITH_PROOF:
            return False
        if loop.is_primary and (loop.is_chosen or not loop.is_called or self._instruments.budget.glances.has_credit()):
            return True
        if iterations < _WARM_UP and loop.parent is not None:
            return False
        if self._is_inside_judged_loop(loop):
            is_piling_up = grown > thresholds.MOVED and tensor_class() is not None
            return is_piling_up and self._instruments.budget.glances.has_credit(EARNED)
        return readings.seconds > _SLOW_LOOP_SECONDS or readings.growth > thresholds.SUSPICIOUS

    def _is_inside_judged_loop(self, loop: Loop) -> bool:
        """An outer loop will have iterations enough, and soon."""
        return any(map(self._settles_soon, loop.ancestors()))

    def _settles_soon(self, loop: Loop) -> bool:
        readings = self._readings[loop]
        seconds = max(readings.iteration_seconds, perf_counter() - readings.read_at)
        has_room = rise(readings.latest, self._instruments.meter.recent()) < _ROOMY
        is_long_enough = loop.count >= 3 if loop.total is None else loop.total >= thresholds.MIN_ITERATIONS
        return loop.is_settled or (seconds < _QUICK_ITERATION_SECONDS and has_room and is_long_enough)
