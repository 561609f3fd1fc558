"""The checkpoints of a run and of each of its loops, taken when their schedules say."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import NamedTuple

from jupyter_memlens._diagnose.growth import MemoryChange, rise
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._loops.tracker import Subscriber
from jupyter_memlens._record.metering.checkpoints import CheckpointReader
from jupyter_memlens._record.metering.gauge import Gauge
from jupyter_memlens._record.metering.mapped_files import MappedFiles
from jupyter_memlens._record.metering.schedule import Allowance, LoopSchedule
from jupyter_memlens._record.metering.timeline import MOST_ROWS, BoundedTimeline
from jupyter_memlens._record.metering.windows import Window
from jupyter_memlens._recording.readings import Reading, Row


class HiddenCollection(NamedTuple):
    """A collection of ours in the middle of a loop. The checkpoints go on counting what it freed."""

    iterations: int
    reading: Reading
    freed: Counter[str]  # by device


@dataclass(eq=False)
class LoopCheckpoints:
    schedule: LoopSchedule
    timeline: BoundedTimeline = field(default_factory=BoundedTimeline)
    latest: Reading = Reading()  # noqa: RUF009
    count: int = 0  # at the latest one
    is_fresh: bool = False  # the latest one is of this tick
    change: MemoryChange = field(
        default_factory=MemoryChange
    )  # by its iterations after the first, and not between two entries
    entries: int = 0
    count_at_entry: int = 0
    at_entry: Reading | None = None  # the first one since
    window: Window | None = None  # since the latest one
    latest_sample: Row | None = None  # since the latest one, for the chart
    nest: list[LoopCheckpoints] = field(default_factory=list)  # of all the loops within the same outermost one
    hidden: list[HiddenCollection] = field(default_factory=list)

    def note_hidden_collection(self, freed: Counter[str]) -> None:
        for each in self.nest:
            each.hidden.append(HiddenCollection(each.count, each.latest, freed))

    @property
    def rows(self) -> list[Row]:
        return self.timeline.rows

    @property
    def kept(self) -> int:
        return self.change.total

    def rise_since_entry(self) -> int:
        return rise(self.at_entry, self.latest) if self.at_entry else 0


class Checkpointer(Subscriber):
    """`elapsed` gives the seconds that each row is labelled with, for the chart and the forecast."""

    activity = "reading memory"

    def __init__(self, reader: CheckpointReader, gauge: Gauge, elapsed: Callable[[], float]) -> None:
        self._reader = reader
        self._gauge = gauge
        self._elapsed = elapsed
        self._allowance = Allowance()
        self.mapped = MappedFiles(gauge.as_reading())
        self.of_loop: dict[Loop, LoopCheckpoints] = {}
        self.of_run: list[Reading] = []

    def is_any_moving(self) -> bool:
        return any(taken.schedule.is_moving(loop.count) for loop, taken in list(self.of_loop.items()))

    def take_for_run(self) -> Reading:
        """A checkpoint outside any loop."""
        reading = self._reader.read()
        self.mapped.follow(reading)
        self._add_to_run(reading)
        return reading

    def _add_to_run(self, reading: Reading) -> None:
        if len(self.of_run) >= MOST_ROWS:
            del self.of_run[1:-1:2]
        self.of_run.append(reading)

    def on_enter(self, loop: Loop) -> None:
        if loop not in self.of_loop:
            is_essential = loop.is_chosen or not (loop.is_called or loop.parent)
            nest = self.of_loop[loop.parent].nest if loop.parent in self.of_loop else []
            nest.append(LoopCheckpoints(LoopSchedule(self._allowance, is_essential=is_essential), nest=nest))
            self.of_loop[loop] = nest[-1]
        taken = self.of_loop[loop]
        taken.entries += 1
        taken.count_at_entry = loop.count
        taken.at_entry = None
        taken.is_fresh = False
        if taken.schedule.wants_entry(loop.count, taken.entries):
            self._take(loop, is_entry=True)
            if loop.parent is None:
                self._add_to_run(taken.latest)

    def on_tick(self, loop: Loop, frame: FrameType | None, *, is_last: bool) -> None:
        taken = self.of_loop[loop]
        schedule = taken.schedule
        taken.is_fresh = False
        if is_last:
            if schedule.wants_exit(loop.count, taken.entries):
                self._take(loop)
                if loop.parent is None:
                    self._add_to_run(taken.latest)
        elif schedule.wants_tick(loop.count, loop.total) or self._has_risen(loop):
            self._take(loop)
        elif taken.rows and loop.count > taken.count:
            sample = self._gauge.as_reading()
            sample = sample._replace(private=sample.private - self._reader.own_private)
            window = taken.window or Window(self._gauge.levels)
            taken.latest_sample = Row(loop.count, self._elapsed(), self._gauge.with_peaks(sample, window))

    def _has_risen(self, loop: Loop) -> bool:
        """The first iteration of each entry is a tick, which is worth no reading where a loop has many entries."""
        taken = self.of_loop[loop]
        if loop.count == taken.count_at_entry + 1 and not taken.schedule.wants_rss(loop.count):
            return False
        return taken.schedule.note_rss(loop.count, self._reader.read_rss())

    def next_stride(self, loop: Loop, frame: FrameType) -> int:
        return max(1, self.of_loop[loop].schedule.next_tick(loop.total) - loop.count)

    def on_leave(self, loop: Loop, frame: FrameType | None) -> None:
        taken = self.of_loop[loop]
        self._gauge.close_window(taken.window)
        taken.window = None
        taken.latest_sample = None

    def _take(self, loop: Loop, *, is_entry: bool = False) -> None:
        taken = self.of_loop[loop]
        reading = self._reader.read_with_workers()
        self.mapped.follow(reading)
        if taken.count and not is_entry:
            taken.change = taken.change.plus(MemoryChange.between(taken.latest, reading))
        if not (is_entry and taken.rows):  # the row for this count is the one from the last exit
            window = taken.window or Window(self._gauge.levels)
            taken.timeline.add(Row(loop.count, self._elapsed(), self._gauge.with_peaks(reading, window)))
        taken.schedule.note_checkpoint(loop.count, reading, self._reader.latest_rss, self._reader.cost)
        taken.latest = reading
        taken.count = loop.count
        taken.is_fresh = True
        taken.at_entry = taken.at_entry or reading
        taken.latest_sample = None
        self._gauge.close_window(taken.window)
        taken.window = self._gauge.open_window()
