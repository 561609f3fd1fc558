"""The background thread. It feeds only the chart, the guard and lower bounds on peaks, and publishes the run so far."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter, process_time
from types import FrameType

from jupyter_memlens._diagnose.growth import rise
from jupyter_memlens._loops.called import CalledLoops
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
from jupyter_memlens._record.metering.gauge import Gauge
from jupyter_memlens._record.metering.loop_checkpoints import Checkpointer
from jupyter_memlens._record.metering.stretches import StretchTimer
from jupyter_memlens._record.metering.timeline import BoundedTimeline
from jupyter_memlens._record.metering.windows import Window
from jupyter_memlens._record.model_inputs import describe_model_call
from jupyter_memlens._record.peaks import PeakRecorder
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
_WAIT_BY_ROOT = 0.04  # times the root of the seconds since the latest loop began, so that its start is sampled densely
_DENSER_FOR_SPIKES = 8
_MOST_OPENED = 3  # iterations of settled loops that are looked inside
_DEEPEST_STACK = 8
_FASTEST_FILL = 8 * GB  # a second


@dataclass(frozen=True)
class Watched:
    """The parts of a run that the sampler reads and prompts."""

    gauge: Gauge
    tracker: LoopTracker
    checkpointer: Checkpointer
    timer: StretchTimer
    peaks: PeakRecorder
    guard: Guard
    elapsed: Callable[[], float]


class Sampler:
    def __init__(self, watched: Watched, stopper: LimitStopper, faults: Faults, publish: Callable[[], None]) -> None:
        self._watched = watched
        self._stopper = stopper
        self._faults = faults
        self._publish = publish
        self._gauge = watched.gauge
        self._tracker = watched.tracker
        self._timer = watched.timer
        self.timeline = BoundedTimeline()  # over time, for a run with no loop
        self.called_loops: CalledLoops | None = None
        self._watched_thread = threading.get_ident()
        self._is_main = self._watched_thread == threading.main_thread().ident
        self._opened: list[Window] = []
        self._window = self._gauge.open_window()
        self._sleeping = threading.Lock()  # lighter to wait on than an Event
        self._sleeping.acquire()
        self._is_stopped = False
        self._thread: UnlistedThread | None = None
        self._stack_sampled_at = self._published_at = 0.0
        self._activity = perf_counter(), process_time(), True  # when it was last judged, and whether it was busy
        self.add_row()

    def start(self) -> None:
        mark_callbacks()
        self._stack_sampled_at = self._published_at = perf_counter()
        self._thread = UnlistedThread(self._run)

    def wake(self) -> None:
        """Ends the present wait, from any thread."""
        with contextlib.suppress(RuntimeError):  # it has been woken already
            self._sleeping.release()

    def stop(self) -> None:
        self._is_stopped = True
        self.wake()
        if self._thread:
            self._thread.join(timeout=5)
        forget_pending_calls()

    def add_row(self) -> None:
        """With the gauge's latest levels."""
        reading = self._gauge.as_reading()
        seconds = self._watched.elapsed()
        window, self._window = self._window, self._gauge.open_window()
        self._gauge.close_window(window)
        rows = self.timeline.rows
        if self.called_loops and rows and rise(rows[-1].reading, reading) > thresholds.NOTABLE:
            self.called_loops.hurry()
        self.timeline.add(Row(seconds if rows else 0, seconds, self._gauge.with_peaks(reading, window)))

    def _is_row_due(self) -> bool:
        last = self.timeline.rows[-1].seconds
        has_loop = any(loop.is_settled for loop in tuple(self._tracker.active))
        interval = min(4, 1 + last / 4) if has_loop else min(0.25, 0.01 + last / 100)
        return self._watched.elapsed() - last >= interval

    def _run(self) -> None:
        wait = _SHORTEST_WAIT
        while True:
            self._sleeping.acquire(timeout=wait)
            if self._is_stopped or self._tracker.is_over():
                return
            wait = _LONGEST_WAIT
            opened = len(self._opened)
            with self._faults.noted("sampling memory"):
                if not self._gauge.is_paused:
                    self._sample()
                wait = min(self._wait(), self._sample_stack_if_due())
                if len(self._opened) > opened:  # the stack is wanted as soon as the run's thread has heard of it
                    wait = _USUAL_WAIT
            with self._faults.noted("showing the run so far"):
                self._publish_if_due()

    def _sample(self) -> None:
        self._catch_peaks()
        self._gauge.workers.sample()
        if self._is_row_due():
            self.add_row()
        self._watched.checkpointer.mapped.follow(self._gauge.as_reading())
        mark_callbacks()
        self._stopper.stop_if_due()

    def _catch_peaks(self) -> None:
        stretches = ((loop, self._timer.of_loop.get(loop)) for loop in tuple(self._tracker.active))
        windows = [(loop, window, window.rise().size) for loop, each in stretches if each and (window := each.window)]
        levels = self._gauge.sample()
        for loop, window, earlier in windows:
            if window.rise().size > max(earlier, thresholds.SMALLEST_SPIKE):
                window.stack = self._stack() or window.stack
            log = self._watched.peaks.logs.get(loop)
            is_spike = log is not None and window.rise_at(levels) > log.spike_level
            if is_spike:
                self._timer.end_after_spike(loop)
            if (
                self._is_main
                and tensor_class()
                and self._watched.peaks.wants_model_inputs(loop, window, is_spike=is_spike)
            ):
                run_in_main(functools.partial(self._note_model_inputs, window))
            if log and window.rise_at(levels) > log.spike_level + thresholds.ALARM:
                self._look_inside(loop, window)

    def _note_model_inputs(self, window: Window, frame: FrameType) -> None:
        """On the run's thread."""
        if not (self._tracker.is_busy or is_ours(frame.f_code.co_filename)):
            with self._faults.noted("describing an iteration"):
                window.model_inputs = window.model_inputs or describe_model_call(frame)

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
        """A run whose memory stands still is shown ever less often."""
        interval = _PUBLISH_SECONDS
        if not self._watched.checkpointer.is_any_moving():
            interval = max(interval, min(_PUBLISH_AT_LEAST_EVERY, self._watched.elapsed() / 2))
        return self._published_at + interval - perf_counter()

    def _publish_if_due(self) -> None:
        if self._until_publishing() <= _USUAL_WAIT:
            self._published_at = perf_counter()
            self._publish()
            for loop in tuple(self._tracker.active):  # so that the next view has its count
                self._tracker.wake(loop)

    def _wait(self) -> float:
        """Dense sampling is for iterations that work, and are long enough to have a peak that a sample could catch."""
        if not self._is_busy():
            wait = _IDLE_WAIT
        elif self._has_quick_loop():
            wait = _LONGEST_WAIT
        else:
            wait = self._wait_for_peaks()
        if (until_publishing := self._until_publishing()) > _USUAL_WAIT:
            wait = min(wait, until_publishing)
        return max(_SHORTEST_WAIT, min(wait, self._watched.guard.slack() / _FASTEST_FILL))

    def _wait_for_peaks(self) -> float:
        wait = min(2 * _SPARSE_WAIT, _WAIT_BY_ROOT * math.sqrt(perf_counter() - self._timer.latest_new_loop_at))
        logs = [self._watched.peaks.logs.get(loop) for loop in tuple(self._tracker.active)]
        if any(log and log.has_spikes for log in logs):
            return wait / _DENSER_FOR_SPIKES
        return wait

    def _has_quick_loop(self) -> bool:
        for loop in self._tracker.active[-1:]:
            stretches = self._timer.of_loop.get(loop)
            if stretches and loop.is_settled and not stretches.is_dense:
                return stretches.iteration_seconds < _SHORTEST_WAIT
        return False

    def _is_busy(self) -> bool:
        """A process that waits for its workers or a device is busy too."""
        judged_at, cpu_then, was_busy = self._activity
        elapsed = perf_counter() - judged_at
        if elapsed >= _SPARSE_WAIT:
            was_busy = process_time() - cpu_then > _IDLE_SHARE * elapsed
            self._activity = perf_counter(), process_time(), was_busy
        return was_busy or bool(self._gauge.workers.total or self._gauge.devices)


def _open_from_outside(tracker: LoopTracker, loop: Loop, frame: FrameType) -> None:
    if not is_ours(frame.f_code.co_filename):
        tracker.look_inside(loop)
