"""What happens as loops begin, tick and end. Everything here runs on the user's thread, between iterations."""

from __future__ import annotations

import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from time import perf_counter
from types import CodeType, FrameType
from typing import Any, NamedTuple

from jupyter_memlens._evidence import Peak, Row
from jupyter_memlens._investigation.inspector import Lab
from jupyter_memlens._investigation.investigation import Study
from jupyter_memlens._investigation.variables import describe_iteration, measure
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._metering.meter import Levels, Meter, pressure
from jupyter_memlens._metering.timeline import with_peaks
from jupyter_memlens._metering.windows import RESIDENT, Window
from jupyter_memlens._recording.guard import Guard
from jupyter_memlens._runtime.faults import Faults
from jupyter_memlens._runtime.objects import frame_variables
from jupyter_memlens._units import MB

_LONGEST_STRIDE = 250_000
_TICK_SECONDS = 0.00025
_SHORTEST_MINOR_TICK = 0.001
_LONGEST_SILENCE = 0.75
_EXACT_READINGS = (1, 2, 5, 8)  # the early ones that a study goes by


class _Pace(NamedTuple):
    every_iteration_until: int
    readings_a_doubling: int  # of the count, at least
    share: float  # of the time


_LONG_AND_CALM = _Pace(9, 2, 0.002)
_CALM = _Pace(24, 3, 0.002)
_EVENTFUL = _Pace(128, 32, 0.02)
_TRACED = _Pace(sys.maxsize, 1, 1)


class Clock:
    def __init__(self, meter: Meter, lab: Lab, guard: Guard, faults: Faults, watches: Mapping[str, CodeType]) -> None:
        self._meter, self._lab, self._guard, self._faults = meter, lab, guard, faults
        self._watches = watches
        self._watch_errors: dict[str, str | None] = {}
        self.began = perf_counter()
        self.loops: list[Loop] = []
        self.active: list[Loop] = []  # outermost first
        self.studies: dict[Loop, Study] = {}
        self.on_settling: list[Callable[[], None]] = []  # called when `is_settled` may have changed
        self.is_ticking = False

    @property
    def is_settled(self) -> bool:
        return any(loop.is_settled for loop in self.active)

    def enter(self, loop: Loop, frame: FrameType, length: int | None) -> int:
        """Like `tick`, it returns the number of iterations until the next tick is due."""
        if not self._faults.is_elsewhere():
            with self._faults.noted("counting a loop"):
                self._enter(loop, length)
        return 1

    def _enter(self, loop: Loop, length: int | None) -> None:
        levels = self._meter.read(fresh=True) if loop.is_primary and not loop.count else self._meter.recent()
        loop.total = None if length is None else loop.count + length
        loop.ticked_at, loop.level = perf_counter(), pressure(levels)
        loop.window = self._meter.open_window()
        if not loop.timeline.rows:
            self.loops.append(loop)
            self._add_row(loop, levels, loop.window)
        self.active.append(loop)
        if loop.is_settled:
            self._announce()

    def tick(self, loop: Loop, count: int, frame: FrameType) -> int:
        """`count` iterations are over, and the next has not begun."""
        __tracebackhide__ = True
        if self._faults.is_elsewhere():
            return _LONGEST_STRIDE
        stride, need = _LONGEST_STRIDE, None
        try:
            self.is_ticking = True
            with self._faults.noted("reading memory"):
                need = self._tick(loop, count, frame)
                stride = self._stride(loop)
        finally:
            self.is_ticking = False
        if need is not None and self._guard.must_stop_before(loop, need):
            self.stop(frame)
        return stride

    def _tick(self, loop: Loop, count: int, frame: FrameType) -> int | None:
        """Returns how far resident memory rose since the last tick, where it was read."""
        was_settled, study = loop.is_settled, self.studies.get(loop)
        loop.count = count
        if loop.is_settled and not was_settled:
            self._announce()
        is_minor = not loop.is_primary and not (study and study.is_tracing)
        if is_minor and perf_counter() - loop.ticked_at < _SHORTEST_MINOR_TICK:
            return None
        if self._can_skip_reading(loop):
            return None
        if study:
            study.end_traced_iteration()
        window = self._take_reading(loop, frame, fresh=loop.is_primary and count in _EXACT_READINGS)
        if study is None and self._is_worth_studying(loop):
            study = self.studies[loop] = Study(loop, self._lab)
        if study:
            with self._faults.noted("looking at the heap", then=study.abandon):
                study.tick(frame)
        self._reopen_window(loop)
        return window.rise_of(RESIDENT) if window else None

    def _can_skip_reading(self, loop: Loop) -> bool:
        """With cold caches a reading costs the loop ten times what a peek at the resident set does."""
        if self._pace(loop) is not _LONG_AND_CALM or loop.count <= _LONG_AND_CALM.every_iteration_until:
            return False
        is_due = loop.count > 4 * loop.timeline.rows[-1].x or perf_counter() - loop.ticked_at > _LONGEST_SILENCE
        return not (is_due or loop.is_woken or self._meter.may_have_moved())

    def _take_reading(self, loop: Loop, frame: FrameType | None, fresh: bool) -> Window | None:
        levels = self._meter.read(fresh)
        window, elapsed = loop.window, perf_counter() - loop.ticked_at
        iterations = loop.count - int(loop.timeline.rows[-1].x)
        loop.seconds += elapsed
        loop.growth += pressure(levels) - loop.level
        loop.level = pressure(levels)
        loop.is_eventful |= len(loop.timeline.rows) > 1 and _has_moved(loop.timeline.rows[1].levels, levels)
        if window:
            self._add_row(loop, levels, window)
        if window and frame and iterations:
            loop.iteration_seconds = elapsed / iterations
            self._note_peak(loop, window, frame, is_one_iteration=iterations == 1 or loop.is_woken)
        return window

    def _reopen_window(self, loop: Loop) -> None:
        self._meter.close_window(loop.window)
        loop.window, loop.is_woken, loop.ticked_at = self._meter.open_window(), False, perf_counter()

    def _add_row(self, loop: Loop, levels: Levels, window: Window) -> None:
        levels = with_peaks(levels, self._meter.gauges, window.high)
        loop.timeline.add(Row(loop.count, perf_counter() - self.began, levels))

    def _note_peak(self, loop: Loop, window: Window, frame: FrameType, is_one_iteration: bool) -> None:
        size, exact, device = window.rise()
        if not is_one_iteration:  # which iteration it was is unknown, so look closer from now on
            loop.is_spiky |= size - (self._meter.gauges[RESIDENT] - window.start[RESIDENT]) > loop.peaks.spike_level
        elif loop.peaks.wants(size) and (loop.is_primary or loop.seconds > 0.02):
            variables = ChainMap(frame_variables(frame), frame.f_globals)
            quantities, sample = describe_iteration(loop.site, variables)
            watched = self._watched(variables)
            loop.peaks.add(
                Peak(
                    loop.count - 1, size, exact, device, quantities | watched, frozenset(watched), sample, window.stack
                )
            )

    def _watched(self, variables: Mapping[str, Any]) -> dict[str, float]:
        quantities: dict[str, float] = {}
        for text, code in self._watches.items():
            try:
                found = measure(text, eval(code, dict(variables)))
            except Exception as error:
                self._watch_errors.setdefault(text, f"{type(error).__name__}: {error}")
            else:
                quantities |= found
                self._watch_errors[text] = None if found else "its value has no number, length or shape"
        return quantities

    def watch_notes(self) -> list[str]:
        return [f"--watch {text} gave nothing to use ({why})." for text, why in list(self._watch_errors.items()) if why]

    def _pace(self, loop: Loop) -> _Pace:
        """Readings take a fixed share of the time, and a larger one while memory is on the move."""
        study = self.studies.get(loop)
        if study and study.is_tracing:
            return _TRACED
        if loop.is_eventful or loop.is_spiky or self._watches:
            return _EVENTFUL
        return _LONG_AND_CALM if loop.is_long else _CALM

    def _stride(self, loop: Loop) -> int:
        pace = self._pace(loop)
        if loop.count < pace.every_iteration_until:
            return 1
        affordable = _TICK_SECONDS / (pace.share * max(loop.iteration_seconds, 1e-8))
        return max(1, min(int(affordable), loop.count // pace.readings_a_doubling, _LONGEST_STRIDE))

    def _is_worth_studying(self, loop: Loop) -> bool:
        """An inner loop is, if the outer one will have too few iterations, or take too long to have them."""
        if loop.is_primary:
            return True
        if not (loop.seconds > 0.03 or loop.growth > 2 * MB):
            return False
        return not any(self._settles_soon(outer) for outer in loop.ancestors())

    def _settles_soon(self, loop: Loop) -> bool:
        is_quick = max(loop.iteration_seconds, perf_counter() - loop.ticked_at) < 2
        has_room = pressure(self._meter.recent()) - loop.level < 200 * MB
        return is_quick and has_room and (loop.count >= 3 if loop.total is None else loop.total >= 8)

    def leave(self, loop: Loop, count: int, frame: FrameType | None, result: Any = None) -> None:
        """`result` is a comprehension's value, which no variable has yet."""
        if self._faults.is_elsewhere() or loop not in self.active:
            return
        try:
            self.is_ticking = True
            with self._faults.noted("ending a loop"):
                self._leave(loop, count, frame, result)
        finally:
            self.is_ticking = False

    def _leave(self, loop: Loop, count: int, frame: FrameType | None, result: Any) -> None:
        self.active.remove(loop)
        loop.count, study = count, self.studies.get(loop)
        try:
            if study:
                study.end_traced_iteration()
            if loop.is_primary or study:
                self._meter.settle()
            if loop.is_primary or study or perf_counter() - loop.ticked_at > _SHORTEST_MINOR_TICK:
                self._take_reading(loop, frame, fresh=False)
            if study:
                study.close(frame, result)
        finally:
            self._meter.close_window(loop.window)
            if loop.is_settled:
                self._announce()

    def stop(self, frame: FrameType) -> None:
        """Ends the cell at the limit, after a last look while the locals of its functions still exist."""
        __tracebackhide__ = True
        error = self._guard.trip()
        for loop in self.active:
            if study := self.studies.get(loop):
                with self._faults.noted("looking at the heap"):
                    study.close(frame)
        raise error

    def _announce(self) -> None:
        for listener in self.on_settling:
            listener()


def _has_moved(earlier: Levels, now: Levels) -> bool:
    changes = (
        pressure(now) - pressure(earlier),
        *(now[name] - earlier[name] for name in ("private", "file-backed", "workers")),
    )
    return max(map(abs, changes)) > 3 * MB
