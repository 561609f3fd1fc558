"""The background thread: it catches peaks between ticks, watches the limit, and publishes the run so far."""

from __future__ import annotations

import threading
from collections.abc import Callable
from time import perf_counter

from jupyter_memlens._evidence import CodeLine, Row
from jupyter_memlens._loops.tracker import Clock
from jupyter_memlens._metering.budget import Pacer
from jupyter_memlens._metering.meter import Meter
from jupyter_memlens._metering.peaks import SMALLEST_SPIKE
from jupyter_memlens._metering.timeline import Timeline, with_peaks
from jupyter_memlens._recording.guard import Guard
from jupyter_memlens._recording.stopper import Brake
from jupyter_memlens._runtime.dynamo import mark_callbacks
from jupyter_memlens._runtime.faults import Faults
from jupyter_memlens._runtime.objects import places_of, users_lines
from jupyter_memlens._units import GB

_SHORTEST_WAIT = 0.002
_USUAL_WAIT = 0.0125
_LONGEST_WAIT = _PUBLISH_EVERY = 0.5
_DEEPEST_STACK = 8
_FASTEST_FILL = 8 * GB  # a second


class Sampler:
    def __init__(self, clock: Clock, meter: Meter, guard: Guard, brake: Brake, faults: Faults) -> None:
        self._clock, self._meter, self._guard, self._brake, self._faults = clock, meter, guard, brake, faults
        self.timeline = Timeline()  # over time, for a run with no loop
        self.publish: Callable[[], None] = lambda: None
        self.supervise: Callable[[], None] = lambda: None
        self._watched_thread = threading.get_ident()
        self._window = meter.open_window()
        self._pacer = Pacer(0.04, 0.004)
        self._stopping = threading.Lock()  # lighter to wait on than an Event
        self._stopping.acquire()
        self._thread = threading.Thread(target=self._run, name="memlens-sampler", daemon=True)
        self._next_row = 0.0
        self.add_row()

    def start(self) -> None:
        mark_callbacks()
        self._thread.start()

    def stop(self) -> None:
        if self._stopping.locked():
            self._stopping.release()
        if self._thread.is_alive():
            self._thread.join(timeout=5)

    def add_row(self) -> None:
        levels, seconds = self._meter.recent(), perf_counter() - self._clock.began
        window, self._window = self._window, self._meter.open_window()
        self._meter.close_window(window)
        self.timeline.add(Row(seconds, seconds, with_peaks(levels, self._meter.gauges, window.high)))
        has_loop = any(loop.is_settled and loop.can_be_followed for loop in self._clock.active)
        self._next_row = perf_counter() + (1 if has_loop else min(0.25, 0.01 + seconds / 100))

    def _run(self) -> None:
        published, wait = perf_counter(), _SHORTEST_WAIT
        while not self._stopping.acquire(timeout=wait) and not self._faults.is_over:
            wait = _LONGEST_WAIT
            with self._faults.noted("sampling memory"):
                if not self._meter.is_busy:
                    self._sample()
                wait = self._wait()
            if perf_counter() - published >= _PUBLISH_EVERY - _USUAL_WAIT:
                published = perf_counter()
                with self._faults.noted("showing the run so far"):
                    self.supervise()
                    self.publish()

    def _sample(self) -> None:
        with self._pacer.timing():
            self._catch_peaks()
        if perf_counter() >= self._next_row:
            self.add_row()
        self._meter.mapped.follow(self._meter.memory)
        mark_callbacks()
        if self._guard.slack() < 0 and self._guard.is_armed:
            self._brake.pull()

    def _catch_peaks(self) -> None:
        windows = [(loop, loop.window, loop.window.rise()[0]) for loop in tuple(self._clock.active) if loop.window]
        gauges = self._meter.sense()
        for loop, window, earlier in windows:
            is_up_now = any(
                gauges.get(name, 0) - start > loop.peaks.spike_level for name, start in window.start.items()
            )
            if window.rise()[0] > max(earlier, SMALLEST_SPIKE):
                window.stack = self._stack() or window.stack
            if is_up_now:
                loop.is_woken = True
                loop.wake()

    def _stack(self) -> tuple[CodeLine, ...]:
        return tuple(reversed(users_lines(places_of(self._watched_thread))[:_DEEPEST_STACK]))

    def _wait(self) -> float:
        """Dense sampling is for iterations long enough to have a peak that a sample could catch."""
        loop = self._clock.active[-1] if self._clock.active else None
        is_steady = loop and loop.is_settled and loop.can_be_followed and not loop.is_spiky
        is_quick = loop and is_steady and loop.iteration_seconds < _SHORTEST_WAIT
        wait = _LONGEST_WAIT if is_quick else _SHORTEST_WAIT if self._pacer.is_due() else _USUAL_WAIT
        return max(_SHORTEST_WAIT, min(wait, self._guard.slack() / _FASTEST_FILL))
