"""Readings at the ticks of each loop, and how often to take them."""

from __future__ import annotations

from dataclasses import dataclass, field
from time import perf_counter
from types import FrameType
from typing import NamedTuple

from jupyter_memlens._budget import Account
from jupyter_memlens._diagnose.growth import has_moved
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._loops.tracker import LoopTracker, Subscriber
from jupyter_memlens._record.metering.meter import Meter
from jupyter_memlens._record.metering.timeline import BoundedTimeline
from jupyter_memlens._record.metering.windows import Window
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import Reading, Row

_TICK_SECONDS = 0.00025  # the least that a reading costs a loop, with the caches that it cools
_SHORTEST_MINOR_TICK = 0.001
_LONGEST_SILENCE = 1.0
_EXACT_READINGS = (1, 2, 5, 8)  # the early ones that an investigation goes by


class _Pace(NamedTuple):
    every_iteration_until: int
    readings_a_doubling: int  # of the count, at least
    share: float  # of the time


_SPARSE = _Pace(9, 2, 0.0008)
_CALM = _Pace(24, 3, 0.002)
_EVENTFUL = _Pace(128, 32, 0.02)


class Stretch(NamedTuple):
    """The iterations between two readings."""

    window: Window
    is_one_iteration: bool


@dataclass(eq=False)
class LoopReadings:
    timeline: BoundedTimeline = field(default_factory=BoundedTimeline)
    seconds: float = 0.0
    iteration_seconds: float = 0.0
    growth: int = 0  # over all its entries
    at_entry: Reading = Reading()  # noqa: RUF009
    count_at_entry: int = 0
    latest: Reading = Reading()  # noqa: RUF009
    read_at: float = 0.0
    window: Window | None = None  # since the latest reading
    just_read: Stretch | None = None  # None where this tick had no reading
    is_eventful: bool = False  # memory has moved since its first iteration
    is_woken: bool = False  # the sampler has seen this iteration peak
    is_part_of_step: bool = False  # it runs inside a model, in a run that is about one step

    @property
    def rows(self) -> list[Row]:
        return self.timeline.rows

    @property
    def seconds_so_far(self) -> float:
        return self.seconds + (perf_counter() - self.read_at if self.window else 0)


class LoopMeter(Subscriber):
    """Readings take a fixed share of the time, and a larger one while memory is on the move."""

    activity = "reading memory"

    def __init__(self, meter: Meter, tracker: LoopTracker, account: Account) -> None:
        self._meter, self._tracker, self._account = meter, tracker, account
        self.began = perf_counter()
        self.readings: dict[Loop, LoopReadings] = {}
        self._dense: set[Loop] = set()

    def read_densely(self, loop: Loop) -> None:
        self._dense.add(loop)

    def is_dense(self, loop: Loop) -> bool:
        return loop in self._dense

    def wake(self, loop: Loop) -> None:
        """Asks for a reading after the current iteration. Any thread may."""
        self.readings[loop].is_woken = True
        self._tracker.wake(loop)

    def on_enter(self, loop: Loop) -> None:
        readings = self.readings.setdefault(loop, LoopReadings())
        is_first = not readings.rows
        reading = self._meter.read(fresh=True) if is_first and loop.is_primary else self._meter.recent()
        readings.at_entry = readings.latest = reading
        readings.count_at_entry, readings.just_read = loop.count, None
        window = self._open_window(readings)
        if is_first:
            self._add_row(loop, reading, window)

    def on_tick(self, loop: Loop, frame: FrameType | None, *, is_last: bool) -> None:
        readings = self.readings[loop]
        readings.just_read = None
        if self._is_reading_due(loop, readings, is_last):
            with self._account.timing():
                self._record(loop, self._read(loop, readings, is_last))

    def _read(self, loop: Loop, readings: LoopReadings, is_last: bool) -> Reading:
        if is_last and (loop.is_primary or readings.is_eventful):
            return self._meter.settle()
        if loop.is_primary and loop.count in _EXACT_READINGS:
            return self._meter.read_exactly()
        return self._meter.read()

    def next_stride(self, loop: Loop, frame: FrameType) -> int:
        readings, pace = self.readings[loop], self._pace(loop)
        if readings.just_read:
            self._open_window(readings)
        if loop.count < pace.every_iteration_until:
            return 1
        cost = min(max(_TICK_SECONDS, 2 * self._account.last_cost), 4 * _TICK_SECONDS)
        affordable = cost / (pace.share * max(readings.iteration_seconds, 1e-8))
        return max(1, min(int(affordable), loop.count // pace.readings_a_doubling))

    def on_leave(self, loop: Loop, frame: FrameType | None) -> None:
        readings = self.readings[loop]
        self._meter.close_window(readings.window)
        readings.window = None

    def _pace(self, loop: Loop) -> _Pace:
        readings = self.readings[loop]
        if loop in self._dense or readings.is_eventful:
            is_slight = loop.is_in_library and readings.growth < thresholds.ALARM
            return _CALM if is_slight else _EVENTFUL
        is_affordable = loop.count < _CALM.every_iteration_until or self._account.has_credit()
        return _CALM if is_affordable and not (loop.is_in_library or loop.is_long) else _SPARSE

    def _is_reading_due(self, loop: Loop, readings: LoopReadings, is_last: bool) -> bool:
        silence = perf_counter() - readings.read_at
        is_entered_again = loop.is_called and readings.count_at_entry > 0
        if silence < _SHORTEST_MINOR_TICK and (is_entered_again or not loop.is_primary):
            return False
        if is_last or self._pace(loop) is not _SPARSE or loop.count <= _SPARSE.every_iteration_until:
            return True
        if loop.count > 4 * readings.rows[-1].x or silence > _LONGEST_SILENCE or readings.is_woken:
            return True
        return self._meter.may_have_moved()  # with cold caches, a tenth of the cost of a reading

    def _record(self, loop: Loop, reading: Reading) -> None:
        readings = self.readings[loop]
        elapsed, iterations = perf_counter() - readings.read_at, loop.count - int(readings.rows[-1].x)
        readings.seconds += elapsed
        readings.growth += reading.in_use - readings.latest.in_use
        readings.latest, readings.read_at = reading, perf_counter()
        if len(readings.rows) > 1 and not readings.is_eventful:
            readings.is_eventful = has_moved(readings.rows[1].reading, reading, in_library=loop.is_in_library)
        if readings.window:
            self._add_row(loop, reading, readings.window)
        if readings.window and iterations:
            readings.iteration_seconds = elapsed / iterations
            readings.just_read = Stretch(readings.window, iterations == 1 or readings.is_woken)

    def _open_window(self, readings: LoopReadings) -> Window:
        self._meter.close_window(readings.window)
        readings.window, readings.is_woken, readings.read_at = self._meter.open_window(), False, perf_counter()
        return readings.window

    def _add_row(self, loop: Loop, reading: Reading, window: Window) -> None:
        row = Row(loop.count, perf_counter() - self.began, self._meter.with_peaks(reading, window))
        self.readings[loop].timeline.add(row)
