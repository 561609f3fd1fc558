"""The background thread: it catches peaks between ticks, watches the limit, and publishes the run so far."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter, process_time
from types import FrameType

from jupyter_memlens._budget import EARNED, Budget
from jupyter_memlens._diagnose.growth import rise
from jupyter_memlens._loops.called import QUICKEST_COUNTED, CalledLoops
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._loops.tracker import LoopTracker
from jupyter_memlens._platform.runtime.dynamo import mark_callbacks
from jupyter_memlens._platform.runtime.faults import Faults
from jupyter_memlens._platform.runtime.frames import users_lines
from jupyter_memlens._platform.runtime.main_thread import forget_pending_calls, run_in_main
from jupyter_memlens._platform.runtime.stacks import places_of
from jupyter_memlens._platform.runtime.tensors import tensor_class
from jupyter_memlens._platform.runtime.threads import UnlistedThread
from jupyter_memlens._record.guard import Guard
from jupyter_memlens._record.investigation.peaks import PeakRecorder
from jupyter_memlens._record.metering.loop_meter import LoopMeter
from jupyter_memlens._record.metering.meter import Meter
from jupyter_memlens._record.metering.timeline import BoundedTimeline
from jupyter_memlens._record.metering.windows import Window
from jupyter_memlens._record.stopper import LimitStopper
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import Row
from jupyter_memlens._recording.traces import CodeLine
from jupyter_memlens._source.ownership import is_ours
from jupyter_memlens._units import GB

_SHORTEST_WAIT = 0.002
_USUAL_WAIT = 0.02
_SPARSE_WAIT = 0.125
_LONGEST_WAIT = 0.5
_IDLE_WAIT = 1.0  # each waking finds the caches cold
_PUBLISH_SECONDS = 0.5
_PUBLISH_AT_LEAST_EVERY = 2.0
_IDLE_SHARE = 0.05  # of a core
_WAKING_SECONDS = 0.0001  # what the two threads pay for handing over the GIL, which no clock here shows
_SAMPLE_SECONDS = 0.0005
_STRETCH_FOR_PEAKS = 4
_MOST_OPENED = 3  # iterations of settled loops that are looked inside
_DEEPEST_STACK = 8
_FASTEST_FILL = 8 * GB  # a second


@dataclass(frozen=True)
class Watched:
    """The parts of a run that the sampler reads and prompts."""

    meter: Meter
    tracker: LoopTracker
    loop_meter: LoopMeter
    peaks: PeakRecorder
    guard: Guard
    stopper: LimitStopper


class Sampler:
    def __init__(self, watched: Watched, budget: Budget, faults: Faults, publish: Callable[[], None]) -> None:
        self._watched, self._budget, self._faults, self._publish = watched, budget, faults, publish
        self._meter, self._tracker, self._loop_meter = watched.meter, watched.tracker, watched.loop_meter
        self.timeline = BoundedTimeline()  # over time, for a run with no loop
        self.called_loops: CalledLoops | None = None
        self._watched_thread = threading.get_ident()
        self._is_main = self._watched_thread == threading.main_thread().ident
        self._opened: list[Window] = []
        self._window = self._meter.open_window()
        self._stopping = threading.Lock()  # lighter to wait on than an Event
        self._stopping.acquire()
        self._thread: UnlistedThread | None = None
        self._stack_sampled_at = self._published_at = 0.0
        self._activity = perf_counter(), process_time(), True  # when it was last judged, and whether it was busy
        self.add_row()

    def start(self) -> None:
        mark_callbacks()
        self._stack_sampled_at = self._published_at = perf_counter()
        self._thread = UnlistedThread(self._run)

    def stop(self) -> None:
        if self._stopping.locked():
            self._stopping.release()
        if self._thread:
            self._thread.join(timeout=5)
        forget_pending_calls()

    def add_row(self) -> None:
        reading, seconds = self._meter.recent(), perf_counter() - self._loop_meter.began
        window, self._window = self._window, self._meter.open_window()
        self._meter.close_window(window)
        is_rising = bool(self.timeline.rows) and rise(self.timeline.rows[-1].reading, reading) > thresholds.NOTABLE
        if self.called_loops and is_rising:
            self.called_loops.hurry()
        # While the run waits for a look at the heap, nothing grows, and that would pass for a plateau.
        x = max([seconds - self._meter.own_seconds, *(row.x for row in self.timeline.rows[-1:])])
        self.timeline.add(Row(x, seconds, self._meter.with_peaks(reading, window)))

    def _is_row_due(self) -> bool:
        last = self.timeline.rows[-1].seconds
        has_loop = any(loop.is_settled and self._is_followed(loop) for loop in tuple(self._tracker.active))
        interval = min(4, 1 + last / 4) if has_loop else min(0.25, 0.01 + last / 100)
        return perf_counter() - self._loop_meter.began - last >= interval

    def _is_followed(self, loop: Loop) -> bool:
        """Otherwise the report may have to go by time."""
        readings = self._loop_meter.readings.get(loop)
        is_too_fast = loop.is_called and (readings is None or readings.iteration_seconds < QUICKEST_COUNTED)
        return not (loop.is_timed or is_too_fast)

    def _run(self) -> None:
        wait = _SHORTEST_WAIT
        while not self._stopping.acquire(timeout=wait) and not self._tracker.is_over():
            wait, opened = _LONGEST_WAIT, len(self._opened)
            with self._faults.noted("sampling memory"):
                if not self._meter.is_busy:
                    self._sample()
                wait = min(self._wait(), self._sample_stack_if_due())
                if len(self._opened) > opened:  # the stack is wanted as soon as the run's thread has heard of it
                    wait = _USUAL_WAIT
            with self._faults.noted("showing the run so far"):
                self._publish_if_due()

    def _sample(self) -> None:
        with self._budget.sampling.timing():
            self._catch_peaks()
        self._budget.sampling.charge(_WAKING_SECONDS)
        if self._is_row_due():
            self.add_row()
        self._meter.mapped.follow(self._meter.memory)
        mark_callbacks()
        self._watched.stopper.stop_if_due()

    def _catch_peaks(self) -> None:
        readings = ((loop, self._loop_meter.readings.get(loop)) for loop in tuple(self._tracker.active))
        windows = [(loop, window, window.rise().size) for loop, each in readings if each and (window := each.window)]
        gauges = self._meter.sense()
        for loop, window, earlier in windows:
            if window.rise().size > max(earlier, thresholds.SMALLEST_SPIKE):
                window.stack = self._stack() or window.stack
            log = self._watched.peaks.logs.get(loop)
            if log and window.rise_at(gauges) > log.spike_level:
                self._loop_meter.wake(loop)
                if window.rise_at(gauges) > log.spike_level + thresholds.ALARM:
                    self._look_inside(loop, window)

    def _look_inside(self, loop: Loop, window: Window) -> None:
        """An iteration far above the others may be an evaluation that piles up graphs in a loop of its own."""
        is_new = window not in self._opened and len(self._opened) < _MOST_OPENED
        if is_new and loop.is_settled and self.called_loops and self._is_main and tensor_class() is not None:
            self._opened.append(window)
            self.called_loops.hurry()
            run_in_main(functools.partial(_open_from_outside, self._tracker, loop))

    def _stack(self) -> tuple[CodeLine, ...]:
        return tuple(reversed(users_lines(places_of(self._watched_thread))[:_DEEPEST_STACK]))

    def _sample_stack_if_due(self) -> float:
        """Returns the time until the next one. Only the main thread can be made to look at its own stack."""
        wait = self.called_loops.wait() if self.called_loops else None
        if self.called_loops is None or wait is None or not self._is_main:
            return _IDLE_WAIT
        if perf_counter() - self._stack_sampled_at >= wait - _SHORTEST_WAIT:
            self._stack_sampled_at = perf_counter()
            run_in_main(self.called_loops.sample)
        return max(_SHORTEST_WAIT, self._stack_sampled_at + wait - perf_counter())

    def _until_publishing(self) -> float:
        is_affordable = self._budget.publishing.has_credit(EARNED if self._budget.has_growth else 1)
        return self._published_at + (_PUBLISH_SECONDS if is_affordable else _PUBLISH_AT_LEAST_EVERY) - perf_counter()

    def _publish_if_due(self) -> None:
        if self._until_publishing() <= _USUAL_WAIT:
            self._published_at = perf_counter()
            with self._budget.publishing.timing():
                self._publish()

    def _wait(self) -> float:
        """Dense sampling is for iterations that work, and are long enough to have a peak that a sample could catch."""
        if not self._is_busy():
            wait = _LONGEST_WAIT if self._budget.has_growth else _IDLE_WAIT
        else:
            wait = _LONGEST_WAIT if self._has_quick_loop() else self._affordable_wait()
        if (until_publishing := self._until_publishing()) > _USUAL_WAIT:
            wait = min(wait, until_publishing)
        return max(_SHORTEST_WAIT, min(wait, self._watched.guard.slack() / _FASTEST_FILL))

    def _affordable_wait(self) -> float:
        """Peaks that stand out earn more samples, and so does growth that only these samples can show."""
        logs = [self._watched.peaks.logs.get(loop) for loop in tuple(self._tracker.active)]
        is_by_time = any(loop.is_timed for loop in tuple(self._tracker.active))
        has_spikes = any(log and log.has_spikes for log in logs)
        stretch = _STRETCH_FOR_PEAKS if has_spikes or (is_by_time and self._budget.has_growth) else 1
        if self._budget.sampling.has_credit(stretch):
            return _SHORTEST_WAIT
        return min(2 * _SPARSE_WAIT, _SAMPLE_SECONDS / (stretch * self._budget.sampling.allowance.share))

    def _has_quick_loop(self) -> bool:
        for loop in self._tracker.active[-1:]:
            is_young = perf_counter() - self._loop_meter.began < _LONGEST_WAIT  # it may yet prove too fast to count
            if loop.is_called and is_young:
                return False
            if loop.is_settled and self._is_followed(loop) and not self._loop_meter.is_dense(loop):
                return self._loop_meter.readings[loop].iteration_seconds < _SHORTEST_WAIT
        return False

    def _is_busy(self) -> bool:
        """A process that waits for its workers or a device is busy too."""
        judged_at, cpu_then, was_busy = self._activity
        elapsed = perf_counter() - judged_at
        if elapsed >= _SPARSE_WAIT:
            was_busy = process_time() - cpu_then > _IDLE_SHARE * elapsed
            self._activity = perf_counter(), process_time(), was_busy
        return was_busy or bool(self._meter.workers.total or self._meter.devices)


def _open_from_outside(tracker: LoopTracker, loop: Loop, frame: FrameType) -> None:
    if not is_ours(frame.f_code.co_filename):
        tracker.look_inside(loop)
