"""Investigating code that has no loop, such as a server's handlers or a worker's tasks, by the time that it works.

That time is counted as if it were a loop's iterations, so the schedule, the snapshots and the diagnosis are the usual
ones. Time in which none of the user's code runs is left out: a server that nobody calls has not levelled off.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from time import perf_counter
from types import FrameType

from jupyter_memlens._loops.loop import Loop, Unnamed
from jupyter_memlens._loops.tracker import LoopTracker
from jupyter_memlens._platform.runtime.events import Events
from jupyter_memlens._platform.runtime.every_thread import Event, EveryThread
from jupyter_memlens._platform.runtime.faults import Faults
from jupyter_memlens._platform.runtime.main_thread import is_good_moment, run_in_main
from jupyter_memlens._platform.runtime.threads import UnlistedThread
from jupyter_memlens._record.gathering import Gatherer
from jupyter_memlens._record.guard import Guard
from jupyter_memlens._record.investigation.backward import BackwardObserver
from jupyter_memlens._record.investigation.inspector import HeapInspector, Instruments, Setting
from jupyter_memlens._record.investigation.investigator import Investigator
from jupyter_memlens._record.metering.checkpoints import CheckpointReader
from jupyter_memlens._record.metering.gauge import Gauge
from jupyter_memlens._record.metering.loop_checkpoints import Checkpointer
from jupyter_memlens._record.metering.stretches import StretchTimer
from jupyter_memlens._record.metering.timeline import BoundedTimeline
from jupyter_memlens._record.peaks import PeakRecorder
from jupyter_memlens._record.sampler import Watched
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.run import LoopRecording
from jupyter_memlens._recording.traces import Trace
from jupyter_memlens._source.loops import LoopSite

_UNIT_SECONDS = 0.02  # of work, that count as one iteration
_LONGEST_TURN = 50  # units
_TURN_SHARE = 0.03  # of the count so far
_PATIENCE_SECONDS = 0.3  # for the main thread, which alone can read its functions' variables


class OverTime:
    """Make it on the run's thread. `is_wanted` tells, on any thread, whether the present moment is its to watch."""

    def __init__(
        self,
        setting: Setting,
        gauge: Gauge,
        guard: Guard,
        reader: CheckpointReader,
        threads: EveryThread,
        faults: Faults,
        elapsed: Callable[[], float],
        is_wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        self._threads = threads
        self._faults = faults
        self._is_wanted = is_wanted
        self._tracker = tracker = LoopTracker(faults)
        inspector = HeapInspector(setting, reader, tracker, lambda: guard.headroom().size, faults)
        self._backward = BackwardObserver()
        instruments = Instruments(inspector, reader, gauge, Events(), self._backward, setting.sources, faults, threads)
        checkpointer = Checkpointer(reader, gauge, elapsed)
        self._investigator = Investigator(tracker, checkpointer, instruments)
        tracker.subscribers += [self._investigator, checkpointer]
        timer = StretchTimer(gauge, tracker, checkpointer)
        watched = Watched(gauge, tracker, checkpointer, timer, PeakRecorder(gauge, timer, {}), guard, elapsed)
        self._gatherer = Gatherer(watched, BoundedTimeline(), self._investigator, instruments)
        code = OverTime.__init__.__code__
        self._loop = Loop(LoopSite(0, 0, 0, 0), code, None, is_exact=False, is_timed=True, is_over_time=True)
        self._count = 0  # that the next tick is to have
        self._worked_at: float | None = None  # when another thread than the main one did, with no tick since
        self._ticking = threading.Lock()
        self._stopping = threading.Lock()
        self._stopping.acquire()
        self._thread: UnlistedThread | None = None

    @property
    def count(self) -> int:
        return self._loop.count

    def start(self) -> None:
        self._thread = UnlistedThread(self._run)

    def _run(self) -> None:
        """Each turn counts once the user's code has been seen to run in it."""
        units = 1
        while not self._stopping.acquire(timeout=units * _UNIT_SECONDS) and not self._tracker.is_over():
            with self._faults.noted("watching over time"):
                if self._is_wanted() and not self._ticking.locked():
                    self._count = self._loop.count + units
                    self._take_turn()
                else:
                    self._threads.remove(self._on_work)
            units = max(1, min(_LONGEST_TURN, round(_TURN_SHARE * self._loop.count)))

    def _take_turn(self) -> None:
        if self._worked_at is None:
            self._threads.add(self._on_work)
        if not self._threads.is_available:  # a debugger has the place, so all time counts
            self._worked_at = self._worked_at or perf_counter()
        if self._worked_at is None:
            return
        if perf_counter() - self._worked_at < _PATIENCE_SECONDS:
            run_in_main(self._tick_on_main)
        else:
            self._count += round(_PATIENCE_SECONDS / _UNIT_SECONDS)
            self._tick(None)

    def _on_work(self, frame: FrameType, event: Event) -> None:
        __tracebackhide__ = True
        if threading.get_ident() == threading.main_thread().ident:
            self._tick_on_main(frame)
        else:
            self._threads.remove(self._on_work)
            self._worked_at = perf_counter()
            run_in_main(self._tick_on_main)

    def _tick_on_main(self, frame: FrameType) -> None:
        __tracebackhide__ = True
        if is_good_moment(frame):
            self._tick(frame)

    def _tick(self, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        if not self._ticking.acquire(blocking=False):
            return
        try:
            self._threads.remove(self._on_work)
            self._worked_at = None
            if not self._tracker.loops:
                self._tracker.enter(self._loop, None, lambda: None, Unnamed())
            elif self._count > self._loop.count:
                self._loop.estimated = self._count
                self._tracker.tick(self._loop, self._count, frame or sys._getframe())
        finally:
            self._ticking.release()

    def so_far(self) -> LoopRecording | None:
        """None until there has been work enough to judge."""
        return self._if_long_enough(self._gatherer.loops_so_far)

    def traces(self) -> list[Trace]:
        return [trace for found in self._investigator.investigations.values() for trace in list(found.traces)]

    def leave(self, frame: FrameType) -> None:
        """On the run's thread, as the user's code ends."""
        self._stop_thread()
        if self._ticking.acquire(blocking=False):  # not where a signal has come in the middle of a tick
            self._tracker.leave(self._loop, self._loop.count, frame)
        self.close()

    def finished(self) -> LoopRecording | None:
        """Takes the last snapshots, which may be long."""
        return self._if_long_enough(self._gatherer.finished_loops)

    def _if_long_enough(self, record: Callable[[], list[LoopRecording]]) -> LoopRecording | None:
        if self._loop.count < thresholds.MIN_ITERATIONS:
            return None
        return next((loop for loop in record() if loop.rows), None)

    def close(self) -> None:
        """From any thread."""
        self._stop_thread()
        self._tracker.close()
        self._investigator.stop()
        self._threads.close()
        self._backward.close()

    def _stop_thread(self) -> None:
        thread, self._thread = self._thread, None
        if thread:
            self._stopping.release()
            thread.join(timeout=5)
