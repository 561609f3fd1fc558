"""When a run meets its nearest limit, and whether its loop finishes first."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter

from jupyter_memlens._diagnose.growth import trend_of
from jupyter_memlens._diagnose.loop_memory import LoopMemory
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import HOST, THROTTLE, Reading
from jupyter_memlens._report.limit_names import within_limit
from jupyter_memlens._report.model import Finding, Forecast, ReportData
from jupyter_memlens._units import format_bytes, format_roughly, format_seconds

_OPEN_FILES = "the limit on open files"
_SHARED_MEMORY = "/dev/shm"
_MOST_COPIES = 3  # of a holder that are alive at a peak
_FASTER = 1.1  # times the leak's rate, from which a forecast has to say why it differs
_WHAT_HAPPENS = {
    _OPEN_FILES: "the process has too many open files (ulimit -n)",
    THROTTLE: "the container begins to throttle the process",
}


def look_ahead(report: ReportData, memories: list[LoopMemory]) -> None:
    """Adds the trend line, and the forecast of whichever memory runs out first."""
    device = report.findings[0].device if report.findings else HOST
    shown = next((memory for memory in memories if memory.device == device), memories[0])
    rates = {memory.device: _rate_of_leaks(report, memory) for memory in memories}
    if rates[shown.device] and (shown.is_host or f"{shown.device} allocated" in report.timeline.series):
        _draw_trend(report, shown, rates[shown.device])
    failed = [memory for memory in memories if report.out_of_memory and memory.device == report.out_of_memory.device]
    forecasts = [_forecast(each, rates[each.device], report) for each in failed or memories]
    if rates[HOST] and not memories[0].recording.ran_out:
        forecasts += _forecasts_of_shared(memories[0], rates[HOST])
    report.forecast = min(filter(None, forecasts), key=_urgency, default=None)


def _urgency(forecast: Forecast) -> tuple[float, float]:
    """The time that is left and, where nothing grows, the share that is free."""
    seconds = math.inf if forecast.seconds_left is None else forecast.seconds_left
    return seconds, forecast.headroom_bytes / max(1, forecast.limit_bytes)


def _rate_of_leaks(report: ReportData, memory: LoopMemory) -> float:
    """Along the timeline's axis."""
    leaks = [finding for finding in report.findings if finding.leak and finding.device == memory.device]
    leaks = [leak for leak in leaks if not _is_copy_that_fits(leak, memory)]
    if not (report.leak and leaks):
        return 0
    if memory.loop.axis == "second":
        rate = sum(leak.kept_bytes for leak in leaks) / max(1e-9, memory.span)
    else:
        rate = sum(leak.bytes_per_iteration for leak in leaks) / memory.per_iteration(1)
    return max(rate, memory.trend.rate) if memory.trend.accelerates else rate


def _is_copy_that_fits(leak: Finding, memory: LoopMemory) -> bool:
    """Workers stop growing once each has copied the whole container."""
    sizes = [each.size for each in memory.recording.inside_workers.copied if each.holder == leak.holder]
    if not (sizes and leak.cause == "workers" and memory.headroom):
        return False
    return len(leak.pids) * sizes[0] - leak.kept_bytes < memory.headroom.size


def _draw_trend(report: ReportData, memory: LoopMemory, rate: float) -> None:
    """Along the series that shows the leak best, until that falls: workers end, and a pile may be dropped."""
    series = report.timeline.series
    names = ("private", "shared", "workers") if memory.is_host else (f"{memory.device} allocated",)
    columns = [series[name] for name in names if name in series]
    shown = max(columns, key=lambda column: max(column) - column[min(1, len(column) - 1)], default=[0])
    near_top = max(shown) - thresholds.NOTABLE
    last, level = max(point for point in zip(report.timeline.x, shown, strict=False) if point[1] > near_top)
    first = min(last, memory.rows[len(memory.rows) // 2 if memory.trend.accelerates else 0].x)
    report.timeline.trend = [[first, max(0, round(level - rate * (last - first)))], [last, level]]


def _forecast(memory: LoopMemory, rate: float, report: ReportData) -> Forecast | None:
    headroom = memory.headroom
    if headroom is None:
        return None
    level = memory.last.private if memory.is_host else memory.last.on(memory.device).allocated
    size = max(0, headroom.size)
    forecast = Forecast(
        headroom.limit, level + size, size, f"{format_bytes(size)} is left {within_limit(headroom.limit)}."
    )
    if memory.recording.ran_out:
        return replace(forecast, summary="")
    if rate <= 0:
        return forecast
    leaks = sum(finding.leak and finding.device == memory.device for finding in report.findings)
    rate, lead = _rate_towards_limit(memory, rate, leaks)
    return _with_ending(forecast, memory, max(0, size - _working_room(memory)), rate, lead)


def _rate_towards_limit(memory: LoopMemory, leak_rate: float, leaks: int) -> tuple[float, str]:
    """How fast the limit comes nearer, and the words that begin the forecast, which explain a faster rate."""
    resident_rate = trend_of(memory.rows, attrgetter("resident")).rate if memory.is_host else 0
    level_rate = max(leak_rate, resident_rate)
    # A holder that is copied as it grows, as by `torch.cat`, has a peak that grows faster than it does.
    rate = max(level_rate, min(_MOST_COPIES * level_rate, _rate_of_peaks(memory)))
    if memory.trend.accelerates:
        return rate, f"Lately, memory has grown by {memory.rate_text(rate)}. At that rate,"
    if rate < _FASTER * leak_rate:
        together = f"The {leaks} leaks add up to {memory.rate_text(leak_rate)}. At that rate,"
        return rate, together if leaks > 1 else "At this rate,"
    if rate > _FASTER * level_rate:
        return rate, f"With its temporary copies, it takes {memory.rate_text(rate)}. At that rate,"
    who = f"The {leaks} leaks, of {format_bytes(leak_rate)} together, also trap" if leaks > 1 else "The leak also traps"
    trapped = f"{format_bytes(rate - leak_rate)} of freed memory"
    return rate, f"{who} {trapped}, which makes {memory.rate_text(rate)}. At that rate,"


def _rate_of_peaks(memory: LoopMemory) -> float:
    if memory.is_host:
        return trend_of(memory.rows, attrgetter("peak")).rate
    return trend_of(memory.rows, lambda reading: reading.on(memory.device).peak).rate


def _forecasts_of_shared(memory: LoopMemory, leak_rate: float) -> Iterator[Forecast]:
    """Batches that are kept from DataLoader workers meet these limits long before that of memory.

    One that nobody has read is not resident here, and shows only by its open file.
    """
    limits = memory.recording.shared_limits
    rows = [row for row in memory.rows if row.reading.open_files]
    files_rate = trend_of(rows, attrgetter("open_files")).rate
    rate = leak_rate if files_rate else trend_of(rows, attrgetter("shared")).rate
    if limits is None or rate <= 0:
        return
    rooms = {_SHARED_MEMORY: limits.free_bytes}
    if files_rate:
        files_left = limits.open_files - rows[-1].reading.open_files - files_rate * (memory.span - rows[-1].x)
        rooms[_OPEN_FILES] = max(0, round(files_left / files_rate * rate))
    for limit, room in rooms.items():
        yield _with_ending(
            Forecast(limit, round(rate * memory.span) + room, room, ""), memory, room, rate, "At this rate,"
        )


def _working_room(memory: LoopMemory) -> int:
    """How far an iteration rises above the level at its end. A run dies there, and not between iterations."""

    def rise(reading: Reading) -> int:
        if memory.is_host:
            return reading.peak - reading.private
        return reading.on(memory.device).peak - reading.on(memory.device).allocated

    # The host's early peaks may be warm-up. A device's are needed, since below an old record samples catch few.
    rows = memory.rows[len(memory.rows) // 2 :] if memory.is_host else memory.rows[1:]
    return max((rise(row.reading) for row in rows), default=0)


def _with_ending(forecast: Forecast, memory: LoopMemory, room: int, rate: float, lead: str) -> Forecast:
    loop = memory.loop
    left = room / rate
    earlier = loop.rows[len(loop.rows) // 2]
    latest = loop.rows[-1]
    forecast.seconds_left = left * (latest.seconds - earlier.seconds) / max(1e-9, latest.x - earlier.x)
    when = format_seconds(forecast.seconds_left)
    if loop.axis != "second":
        forecast.iterations_left = round(room / memory.per_iteration(rate))
        when = f"{format_roughly(left)} more {loop.axis}s ({when})"
    used_up = f"the {format_bytes(room)} that is left {within_limit(forecast.limit)} runs out"
    forecast.summary = f"{lead} {_WHAT_HAPPENS.get(forecast.limit, used_up)} in about {when}"
    if loop.total and forecast.iterations_left is not None:
        forecast.finishes_first = loop.total - loop.iterations <= forecast.iterations_left
        if loop.total > loop.iterations and memory.recording.status != "error":
            forecast.summary += ". The loop ends first" if forecast.finishes_first else ", before the loop can finish"
    forecast.summary += "."
    if memory.trend.accelerates:
        forecast.summary += " The growth is speeding up, so memory may run out sooner."
    return forecast
