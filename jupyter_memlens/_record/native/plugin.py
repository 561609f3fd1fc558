"""Finding the C stack behind memory that no Python object holds."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType

from jupyter_memlens._diagnose.attribution import Attribution
from jupyter_memlens._diagnose.growth import rise
from jupyter_memlens._diagnose.loop_memory import LoopMemory
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._loops.tracker import LONGEST_STRIDE
from jupyter_memlens._platform.runtime import debug
from jupyter_memlens._platform.runtime.dynamo import never_compiled
from jupyter_memlens._record.native.capture import Capture, load_memray
from jupyter_memlens._record.native.stacks import piling_stacks
from jupyter_memlens._record.plugins import RecorderPlugin, Run
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.native import NativeCapture
from jupyter_memlens._recording.readings import HOST, Reading
from jupyter_memlens._recording.run import Recording
from jupyter_memlens._units import MB, format_bytes

_LONG_CAPTURE = 4  # iterations, at least; the short one has one
_WAIT_FOR_TRACE = 3  # iterations
_MOST_CAPTURES = 6  # a loop that is left in the middle of one gets another
_READING_BYTES = 500 * MB
_TOO_SOON = "The loop ended before its C stacks were recorded. Give it about 10 more iterations."
_NOT_SEEN = (
    "memray saw no allocation that accounts for it. It misses a malloc that Python calls through ctypes, "
    "and memory that a library had reserved earlier."
)


@dataclass
class _Stretch:
    """The iterations that one capture covers."""

    loop: Loop
    path: Path
    count_before: int
    reading_before: Reading
    iterations: int = 0
    grown: int = 0


class NativeStacks(RecorderPlugin):
    """Once growth is unexplained it records one iteration, and then a few."""

    activity = "recording native stacks"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._memray = load_memray()
        self._pid = os.getpid()
        self._folder: Path | None = None
        self._running: tuple[Capture, _Stretch] | None = None
        self._done: list[_Stretch] = []
        self._captures_left = _MOST_CAPTURES
        self._traced_at: dict[Loop, int] = {}
        self._why_none = _TOO_SOON

    @never_compiled
    def next_stride(self, loop: Loop, frame: FrameType) -> int:
        if self._running and self._running[1].loop is loop and self._has_enough(self._running[1]):
            self._end()
        if self._captures_left and not self._running and self._is_due(loop):
            self._begin(loop)
        if self._running and self._running[1].loop is loop:
            return max(1, (loop.count - self._running[1].count_before) // 2)
        return 1 if self._captures_left and loop in self._traced_at else LONGEST_STRIDE

    def on_leave(self, loop: Loop, frame: FrameType | None) -> None:
        if self._running and self._running[1].loop is loop:
            self._end()

    def stop(self, error: BaseException | None) -> None:
        if self._running:
            self._end()

    def _is_due(self, loop: Loop) -> bool:
        """After the line tracer, whose readings memray would disturb, unless the loop will not last that long."""
        if self._done:
            return loop is self._done[0].loop
        investigation = self._run.investigator.investigations.get(loop)
        if investigation is None or not investigation.has_surveyed:
            return False
        if investigation.has_traced_unexplained:
            self._traced_at.setdefault(loop, loop.count)
        is_ending = loop.parent is None and loop.total is not None and loop.total - loop.count <= 1 + _LONG_CAPTURE
        return is_ending or loop.count >= self._traced_at.get(loop, loop.count) + _WAIT_FOR_TRACE

    def _has_enough(self, stretch: _Stretch) -> bool:
        """Growth may come on every Nth iteration only, so the long capture goes on until it has some."""
        self._measure(stretch)
        if not self._done:
            return stretch.iterations > 0
        short = self._done[0]
        if stretch.iterations > max(_LONG_CAPTURE, stretch.count_before):  # the growth has stopped
            return True
        return stretch.iterations >= _LONG_CAPTURE and stretch.grown > short.grown + thresholds.MOVED

    def _measure(self, stretch: _Stretch) -> None:
        stretch.iterations = stretch.loop.count - stretch.count_before
        stretch.grown = rise(stretch.reading_before, self._run.checkpointer.of_loop[stretch.loop].latest)

    def _begin(self, loop: Loop) -> None:
        self._captures_left -= 1
        if sys.getprofile() is not None:
            self._give_up("Another profiler was running, which memray would have displaced. Run without it.")
            return
        self._folder = self._folder or Path(tempfile.mkdtemp(prefix="memlens-"))
        path = self._folder / f"{len(self._done)}.bin"
        reading = self._run.checkpointer.of_loop[loop].latest
        try:
            with self._run.instruments.reader.own_work():
                self._running = Capture(self._memray, path), _Stretch(loop, path, loop.count, reading)
        except (RuntimeError, OSError) as error:
            self._give_up(f"memray could not start: {error}.")

    def _give_up(self, why: str) -> None:
        self._captures_left, self._why_none = 0, why

    def _end(self) -> None:
        assert self._running
        (capture, stretch), self._running = self._running, None
        with self._run.instruments.reader.own_work():
            capture.close()
        self._measure(stretch)
        debug.log(f"recorded C stacks over {stretch.iterations} iterations, which kept {format_bytes(stretch.grown)}")
        if stretch.iterations > sum(each.iterations for each in self._done):
            self._done.append(stretch)
        if len(self._done) == 2:
            self._captures_left = 0

    def add_to(self, recording: Recording) -> Recording:
        hosts = (LoopMemory(recording, loop, HOST) for loop in recording.loops)
        if recording.status == "running" or not any(Attribution(host).unexplained for host in hosts):
            return replace(recording, native=NativeCapture())
        return replace(recording, native=self._read())

    def _read(self) -> NativeCapture:
        if len(self._done) < 2:
            return NativeCapture(why_none=self._why_none)
        headroom = self._run.guard.headroom()
        if headroom.limit != "--limit" and headroom.size < _READING_BYTES:
            return NativeCapture(why_none="Too little memory was left to read the C stacks. Stop sooner with --limit.")
        short, long = self._done
        stacks = piling_stacks(self._memray, short.path, long.path)
        return NativeCapture(stacks, long.iterations - short.iterations, _NOT_SEEN)

    def close(self) -> None:
        if os.getpid() != self._pid:
            return
        if self._running:
            self._running[0].close()
            self._running = None
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
