"""The growth test: which reading shows what is alive, whether it keeps rising, and whether that matters."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from jupyter_memlens._diagnose.trend import Trend, find_trend
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import HOST, Reading, Row


class Series(enum.Enum):
    LIVE = enum.auto()
    OCCUPIED = enum.auto()  # for memory that bypasses malloc, or is touched late
    ALLOCATED = enum.auto()  # on a device


@dataclass(frozen=True)
class Growth:
    device: str
    series: Series
    trend: Trend

    def level(self, reading: Reading) -> int:
        if self.series is Series.ALLOCATED:
            return reading.on(self.device).allocated
        return reading.live if self.series is Series.LIVE else reading.occupied


def after_warm_up(rows: Sequence[Row]) -> Sequence[Row]:
    return rows[1:] or rows


def devices_in(rows: Sequence[Row]) -> list[str]:
    return [HOST, *rows[-1].reading.devices]


def trend_of(rows: Sequence[Row], level: Callable[[Reading], float]) -> Trend:
    return find_trend([row.x for row in rows], [level(row.reading) for row in rows])


def measure_growth(rows: Sequence[Row], device: str) -> Growth:
    if device != HOST:
        return Growth(device, Series.ALLOCATED, trend_of(rows, lambda reading: reading.on(device).allocated))
    first, last = rows[0].reading, rows[-1].reading
    if not _beyond_live(first, last):
        return Growth(HOST, Series.LIVE, trend_of(rows, attrgetter("live")))
    # That level also rises as trimmed pages leave the heap, so memory or address space has to have risen too.
    trend = trend_of(rows, attrgetter("occupied"))
    most = max(newly_claimed(rows), last.resident - first.resident)
    share = most / trend.grown if trend.grown > most else 1
    trend = replace(trend, rise=min(trend.rise, most), grown=share * trend.grown, rate=share * trend.rate)
    return Growth(HOST, Series.OCCUPIED, trend)


def is_growing(rows: Sequence[Row]) -> bool:
    return any(
        measure_growth(rows, device).trend.grown >= thresholds.MIN_GROWTH_TO_INSPECT for device in devices_in(rows)
    )


def rise(first: Reading, last: Reading) -> int:
    """Of all that is alive, by the series that `measure_growth` would go by."""
    return last.in_use - first.in_use + _beyond_live(first, last)


def _beyond_live(first: Reading, last: Reading) -> int:
    live = last.live - first.live
    beyond = min(last.occupied - first.occupied, last.private - first.private) - live
    return beyond if beyond > max(thresholds.UNHELD_FLOOR, thresholds.A_GOOD_PART * live) else 0


def overestimate(first: Reading, last: Reading) -> float:
    """Python's small objects are counted at a typical size. They may be smaller, as the resident set then shows."""
    live, heap = last.live - first.live, last.heap - first.heap
    return max(0, min(live - (last.occupied - first.occupied), 0.75 * (live - heap)))


def newly_claimed(rows: Sequence[Row]) -> float:
    """Steady growth that took new address space, and so cannot be memory that malloc had free."""
    return trend_of(rows, attrgetter("claimed")).grown


def has_moved(first: Reading, last: Reading, *, in_library: bool) -> bool:
    """In any way, which is short of growing. A framework's memory is never quite still, its resident part least."""
    least, resident = (thresholds.UNHELD_FLOOR, thresholds.ALARM) if in_library else (thresholds.MOVED,) * 2
    in_workers = last.workers - first.workers  # a fall is only their end, as after each epoch
    others = abs(last.private - first.private), abs(last.file_backed - first.file_backed), in_workers
    return abs(last.in_use - first.in_use) > least or max(others) > resident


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
