"""Watching a run over time while it has no loop, and its code is called by threads or by an event loop."""

from __future__ import annotations

import threading
from dataclasses import replace

from jupyter_memlens._platform.runtime.every_thread import open_every_thread
from jupyter_memlens._platform.runtime.frames import calling_frame
from jupyter_memlens._platform.runtime.stacks import places_of
from jupyter_memlens._record.metering.checkpoints import CheckpointReader
from jupyter_memlens._record.over_time import OverTime
from jupyter_memlens._record.plugins import RecorderPlugin, Run
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.run import Recording
from jupyter_memlens._source.ownership import Owner, owner_of

_SERVING = ("run_forever", "run_until_complete", "serve_forever")
_RUNNER = "runners.py"  # asyncio's, which is all that shows of an event loop that is written in C


class CalledBackCode(RecorderPlugin):
    activity = "watching over time"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._thread = threading.get_ident()
        self._earlier_threads = set() if run.options.is_attached else set(map(id, threading.enumerate()))
        self._threads = open_every_thread()
        self._over_time: OverTime | None = None
        self._is_over = False
        self._has_left = False

    def sample(self) -> None:
        if self._over_time or self._is_over or not self._is_serving():
            return
        run = self._run
        gauge = run.instruments.gauge
        reader = CheckpointReader(gauge)
        faults = run.instruments.faults
        self._over_time = OverTime(
            run.setting, gauge, run.guard, reader, self._threads, faults, run.elapsed, self._is_serving
        )
        self._over_time.start()

    def _is_serving(self) -> bool:
        """Whether no loop is being counted, and the run has threads of its own or is inside an event loop."""
        if self._run.tracker.active:
            return False
        if any(map(self._is_runs_own, threading.enumerate())):
            return True
        origin = self._run.setting.origin
        is_in_event_loop = False
        for code, _ in places_of(self._thread):
            if (code.co_filename, code.co_name) == origin:
                break
            if owner_of(code.co_filename) is Owner.PYTHON:
                is_in_event_loop |= code.co_name in _SERVING or code.co_filename.endswith(_RUNNER)
        return is_in_event_loop

    def _is_runs_own(self, thread: threading.Thread) -> bool:
        if thread.ident is None or thread.ident == self._thread:
            return False
        return id(thread) not in self._earlier_threads

    def stop(self, error: BaseException | None) -> None:
        self._is_over = self._has_left = True
        if self._over_time:
            self._over_time.leave(calling_frame())

    def add_to(self, recording: Recording) -> Recording:
        """It leads where the run has no loop to judge."""
        if self._over_time is None:
            return recording
        is_final = self._has_left and recording.status != "running"
        loop = self._over_time.finished() if is_final else self._over_time.so_far()
        if loop is None:
            return recording
        if any(other.steps >= thresholds.MIN_ITERATIONS for other in recording.loops):
            return replace(recording, loops=[*recording.loops, loop])
        return replace(recording, loops=[loop, *recording.loops])

    def close(self) -> None:
        self._is_over = True
        if self._over_time:
            self._over_time.close()
