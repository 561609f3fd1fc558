"""How high memory goes between two ticks of a loop, for the peaks and the guard."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from types import FrameType
from typing import NamedTuple

from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._loops.tracker import LONGEST_STRIDE, LoopTracker, Subscriber
from jupyter_memlens._record.metering.gauge import Gauge
from jupyter_memlens._record.metering.loop_checkpoints import Checkpointer
from jupyter_memlens._record.metering.windows import Window
from jupyter_memlens._recording import thresholds

_FIRST_SINGLY = 24  # iterations that are each a stretch, which show what peak is usual
_USUAL_SECONDS = 0.25  # of a stretch after those
_DENSE_SECONDS = 0.01  # where peaks stand out, or --watch asks for them
_SHORTEST_SECONDS = 0.001  # for a minor loop


class Stretch(NamedTuple):
    """The iterations between two ticks."""

    window: Window
    is_one_iteration: bool


@dataclass(eq=False)
class LoopStretches:
    window: Window | None = None  # of the one that is running
    began: float = 0.0
    count_before: int = 0
    just_ended: Stretch | None = None  # None where it runs on past this tick
    seconds: float = 0.0  # of all that have ended
    iteration_seconds: float = 0.0
    entries: int = 0
    is_dense: bool = False
    has_spiked: bool = False  # the sampler has seen this iteration peak

    @property
    def seconds_so_far(self) -> float:
        return self.seconds + (perf_counter() - self.began if self.window else 0)


class StretchTimer(Subscriber):
    activity = "reading memory"

    def __init__(self, gauge: Gauge, tracker: LoopTracker, checkpointer: Checkpointer) -> None:
        self._gauge = gauge
        self._tracker = tracker
        self._checkpoints = checkpointer.of_loop
        self.of_loop: dict[Loop, LoopStretches] = {}
        self.latest_new_loop_at = perf_counter()
        self.wake_sampler: Callable[[], None] = lambda: None

    def make_dense(self, loop: Loop) -> None:
        """Shortens the loop's stretches from now on. The sampler may be in a long wait, if the loop is quick."""
        stretches = self.of_loop[loop]
        if not stretches.is_dense:
            stretches.is_dense = True
            self.wake_sampler()

    def end_after_spike(self, loop: Loop) -> None:
        """Ends the stretch with the iteration that is running. Any thread may."""
        stretches = self.of_loop[loop]
        if not stretches.has_spiked and (window := stretches.window):
            window.model_inputs = {}  # they may be those of an earlier iteration of the stretch
        stretches.has_spiked = True
        self._tracker.wake(loop)

    def on_enter(self, loop: Loop) -> None:
        stretches = self.of_loop.setdefault(loop, LoopStretches())
        stretches.entries += 1
        stretches.just_ended = None
        if stretches.entries == 1 and loop.parent is None:
            self.latest_new_loop_at = perf_counter()
        if perf_counter() - self._gauge.read_at > _SHORTEST_SECONDS:
            self._gauge.read()
        self._begin(loop)

    def on_tick(self, loop: Loop, frame: FrameType | None, *, is_last: bool) -> None:
        stretches = self.of_loop[loop]
        stretches.just_ended = None
        seconds = perf_counter() - stretches.began
        iterations = loop.count - stretches.count_before
        is_minor = stretches.entries > 1 or not loop.is_primary
        if stretches.window is None or not iterations or (is_minor and seconds < _SHORTEST_SECONDS):
            return
        if not self._checkpoints[loop].is_fresh:
            self._gauge.read()
        stretches.iteration_seconds = seconds / iterations
        stretches.just_ended = Stretch(stretches.window, iterations == 1 or stretches.has_spiked)
        self._end(stretches)

    def next_stride(self, loop: Loop, frame: FrameType) -> int:
        stretches = self.of_loop[loop]
        if stretches.window is None:
            self._begin(loop)
        is_routine = (loop.is_in_library or loop.is_long) and not stretches.is_dense
        if loop.count < (thresholds.MIN_ITERATIONS if is_routine else _FIRST_SINGLY):
            return 1
        if is_routine or not stretches.iteration_seconds:
            return LONGEST_STRIDE
        seconds = _DENSE_SECONDS if stretches.is_dense else _USUAL_SECONDS
        return max(1, int(seconds / stretches.iteration_seconds))

    def on_leave(self, loop: Loop, frame: FrameType | None) -> None:
        if self.of_loop[loop].window:
            self._end(self.of_loop[loop])

    def _begin(self, loop: Loop) -> None:
        stretches = self.of_loop[loop]
        self._gauge.close_window(stretches.window)
        stretches.began = perf_counter()
        stretches.count_before = loop.count
        stretches.has_spiked = False
        stretches.window = self._gauge.open_window()

    def _end(self, stretches: LoopStretches) -> None:
        self._gauge.close_window(stretches.window)
        stretches.seconds = stretches.seconds_so_far
        stretches.window = None
