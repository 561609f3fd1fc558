"""The growth test: which reading shows what is alive, whether it keeps rising, and whether that matters."""

from __future__ import annotations

import enum
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jupyter_memlens._diagnose.trend import Trend, find_trend
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import HOST, Reading, Row


class Series(enum.Enum):
    ALLOCATED = enum.auto()
    OCCUPIED = enum.auto()  # for host memory that bypasses the allocators that can be read, or is written late


class MemoryChange(NamedTuple):
    """The difference between two checkpoints."""

    allocated: int = 0
    occupied: int = 0
    resident: int = 0
    on_devices: int = 0

    @classmethod
    def between(cls, first: Reading, last: Reading) -> MemoryChange:
        return cls(*(getattr(last, name) - getattr(first, name) for name in cls._fields))

    def plus(self, other: MemoryChange) -> MemoryChange:
        return MemoryChange(*map(operator.add, self, other))

    @property
    def outside_allocators(self) -> int:
        """What came or went beside their figures. It is 0 within the error of those figures."""
        least = max(thresholds.UNHELD_FLOOR, thresholds.A_GOOD_PART * self.allocated)
        gained = min(self.occupied, self.resident) - self.allocated
        if gained > least:
            return gained
        # What is allocated and not yet written takes no pages, and is no loss.
        lost = min(0, self.allocated) - self.occupied
        return -lost if lost > least else 0

    @property
    def on_host(self) -> int:
        return self.allocated + self.outside_allocators

    @property
    def total(self) -> int:
        return self.on_host + self.on_devices


@dataclass(frozen=True)
class Growth:
    device: str
    series: Series
    trend: Trend

    def level(self, reading: Reading) -> int:
        if self.device != HOST:
            return reading.on(self.device).allocated
        return reading.allocated if self.series is Series.ALLOCATED else reading.occupied


def after_warm_up(rows: Sequence[Row]) -> Sequence[Row]:
    """Without the row from before the first iteration."""
    if len(rows) > 1 and rows[0].x == 0:
        return rows[1:]
    return rows


def devices_in(rows: Sequence[Row]) -> list[str]:
    return [HOST, *rows[-1].reading.devices]


def trend_of(rows: Sequence[Row], level: Callable[[Reading], float]) -> Trend:
    return find_trend([row.x for row in rows], [level(row.reading) for row in rows])


def measure_growth(rows: Sequence[Row], device: str) -> Growth:
    series = Series.ALLOCATED
    if device == HOST and MemoryChange.between(rows[0].reading, rows[-1].reading).outside_allocators > 0:
        series = Series.OCCUPIED
    return Growth(device, series, trend_of(rows, Growth(device, series, Trend()).level))


def is_growing(rows: Sequence[Row]) -> bool:
    trends = (measure_growth(rows, device).trend for device in devices_in(rows))
    return any(trend.grown >= thresholds.MIN_GROWTH_TO_INSPECT for trend in trends)


def rise(first: Reading, last: Reading) -> int:
    """How much more is alive, on the host and the devices together."""
    return MemoryChange.between(first, last).total


def rise_by_device(first: Reading, last: Reading) -> Counter[str]:
    rises = Counter({HOST: MemoryChange.between(first, last).on_host})
    for name, device in last.devices.items():
        rises[name] = device.allocated - first.on(name).allocated
    return rises


def movement(first: Reading, last: Reading) -> int:
    """The largest change of any kind. A fall in the workers is only their end, as after each epoch."""
    change = MemoryChange.between(first, last)
    either_way = (change.allocated, change.occupied, change.on_devices, last.file_backed - first.file_backed)
    return max(last.workers - first.workers, *map(abs, either_way))


def is_alarming(grown: float, still_to_come: float, *, floor: float = thresholds.NOISE) -> bool:
    """It has passed the mark, or has passed the floor and will pass the mark."""
    return grown >= thresholds.ALARM or (grown >= floor and grown + still_to_come >= thresholds.ALARM)


def unexplained_part(grown: float, missing: float) -> float:
    """`missing` bytes of a growth have no known cause. A small part is only the error of the other figures."""
    return missing if missing > thresholds.A_GOOD_PART * grown else 0


def pace_of(history: Sequence[tuple[int, int]], rate: float, top_rate: float) -> float | None:
    """A holder's late growth over its early growth, from its bytes by iteration. None where there are too few."""
    (first_count, first), *between, (count, kept) = history
    fair_stretch = max(2, count // 4)
    middle_count, middle = next((each for each in reversed(between) if count - each[0] >= fair_stretch), history[0])
    # Two looks may fall within one tooth of a sawtooth, so its average has to have kept up too.
    kept_up = max(0.0, 1.2 * rate / max(1, top_rate))
    if middle <= first:
        was_emptied = any(size > first for at, size in between if at < middle_count)
        return kept_up if was_emptied else None
    early = (middle - first) / max(1, middle_count - first_count)
    late = (kept - middle) / (count - middle_count)
    return max(0.0, min(late / early, kept_up))
