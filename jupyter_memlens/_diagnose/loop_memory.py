"""One loop's use of one kind of memory, the host's or a device's, and the findings' common parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from jupyter_memlens._diagnose.growth import (
    Growth,
    after_warm_up,
    devices_in,
    is_alarming,
    measure_growth,
)
from jupyter_memlens._diagnose.trend import Trend
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.compilations import CompiledFunction
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.readings import HOST, DeviceReading, Headroom
from jupyter_memlens._recording.run import LoopRecording, Recording
from jupyter_memlens._report.model import Cause, Finding, Location
from jupyter_memlens._units import format_bytes, format_seconds, plural

LINE_FROM_SOURCE = "That line was found by reading the code, and was not seen running."
_AGREES = 0.2  # a rate and a total that differ by more are not shown as if one followed from the other


def memories_of(recording: Recording, loop: LoopRecording) -> list[LoopMemory]:
    """The host's first."""
    read = [LoopMemory(recording, loop, device) for device in devices_in(loop.rows)]
    return read + [LoopMemory(recording, _as_if_read(loop, device), device) for device in unread_devices(loop)]


def unread_devices(loop: LoopRecording) -> list[str]:
    """Those that holders have tensors on, and that give no readings."""
    held = {device for holding in loop.holdings for device in holding.by_device}
    return sorted(held.difference(devices_in(loop.rows)))


def _as_if_read(loop: LoopRecording, device: str) -> LoopRecording:
    """With the timeline that the device's growing holders imply."""
    rate = 0.0
    for holding in loop.holdings:
        if device in holding.by_device and not holding.temporary and holding.keeps_pace(thresholds.SLOWED_PACE):
            rate += holding.on(device).rate
    rows = []
    for row in loop.rows:
        level = round(rate * row.x)
        rows.append(row._replace(reading=row.reading._replace(devices={device: DeviceReading(level, level, level)})))
    return replace(loop, rows=rows)


def place_at(finding: Finding, stack: Sequence[Location]) -> None:
    if stack:
        *finding.calls, finding.location = stack


class LoopMemory:
    def __init__(self, recording: Recording, loop: LoopRecording, device: str) -> None:
        self.recording = recording
        self.loop = loop
        self.device = device
        self.is_host = device == HOST
        self.rows = after_warm_up(loop.rows)
        self.first = self.rows[0].reading
        self.last = self.rows[-1].reading
        self.span = loop.rows[-1].x
        self.sees_malloc = bool(self.last.pools)
        self.holdings = [holding.on(device) for holding in loop.holdings if device in holding.by_device]
        self.where = "" if self.is_host else f" on {device}"

    @cached_property
    def growth(self) -> Growth:
        return measure_growth(self.rows, self.device)

    @property
    def trend(self) -> Trend:
        return self.growth.trend

    @property
    def change(self) -> int:
        """Of what is alive, from the end of warm-up to the last reading."""
        return self.growth.level(self.last) - self.growth.level(self.first)

    @property
    def peak(self) -> int:
        readings = (row.reading for row in self.loop.rows)
        return max(reading.peak if self.is_host else reading.on(self.device).peak for reading in readings)

    @property
    def headroom(self) -> Headroom | None:
        return min(
            (headroom for headroom in self.recording.headrooms if headroom.device == self.device),
            key=_size,
            default=None,
        )

    @property
    def collected(self) -> int:
        """What the collector freed when we ran it."""
        return self.loop.collection.freed.get(self.device, 0) if self.loop.collection else 0

    @cached_property
    def compiled_functions(self) -> list[CompiledFunction]:
        """Those that were compiled after the loop's warm-up. Compiled code lies on the host."""
        functions = self.recording.compiled if self.is_host else ()
        return [each for each in functions if each.last > self.first.compiled and each.first <= self.last.compiled]

    def is_alarming(self, grown: float, *, floor: float = thresholds.NOISE) -> bool:
        """It has passed the mark, or will over the loop's known length."""
        loop = self.loop
        ahead = 0 if loop.axis == "second" else max(0, (loop.total_steps or 0) - loop.steps)
        return is_alarming(grown, grown / max(1, self.span) * ahead, floor=floor)

    def kept_now(self, holding: Holding) -> int:
        if holding.progress.seen_at is None or holding.has_stopped or holding.progress.seen_at == self.loop.steps:
            return holding.kept
        kept = holding.kept + round(holding.rate * (self.loop.steps - holding.progress.seen_at))
        return min(kept, holding.capacity or kept)

    def per_iteration(self, rate: float) -> float:
        loop = self.loop
        if loop.axis == "second":
            return 0.0
        return rate * loop.steps / max(1, loop.iterations) if loop.axis == "step" else rate

    def rate_text(self, rate: float) -> str:
        return f"{format_bytes(rate)} per {self.loop.axis}"

    def moment_text(self, x: float) -> str:
        return format_seconds(x) if self.loop.axis == "second" else plural(round(x), self.loop.axis)

    def rate_within(self, rate: float, size: float) -> float:
        """A slope from part of the run can come to more than the whole has gained."""
        return size / self.span if rate * self.span > (1 + _AGREES) * size else rate

    def growth_text(self, rate: float, size: float) -> str:
        """Such as "4.3 MB per iteration, 172 MB after 40 iterations"."""
        rate = self.rate_within(rate, size)
        length = self.moment_text(self.loop.rows[-1].x)
        if rate * self.span < (1 - _AGREES) * size:
            return f"{self.rate_text(rate)} over {length}, and {format_bytes(size)} with what it held before the loop"
        return f"{self.rate_text(rate)}, {format_bytes(size)} after {length}"

    def finding(self, cause: Cause, leak: bool, summary: str, size: float, rate: float = 0) -> Finding:
        rate = self.per_iteration(self.rate_within(rate, size))
        return Finding(cause, leak, summary, round(size), rate, device=self.device)

    def held_finding(self, cause: Cause, leak: bool, summary: str, holding: Holding) -> Finding:
        finding = self.finding(cause, leak, summary, self.kept_now(holding), holding.rate)
        finding.exact = holding.exact and finding.kept_bytes == holding.kept
        finding.holder, finding.path, finding.saved = holding.holder, holding.hops, holding.saved
        if store := holding.store:
            finding.location, finding.calls = store.location, store.calls
            if store.other_thread:
                finding.evidence.append("Another thread stores the values. The line shown gives that thread its work.")
            elif not store.observed:
                finding.evidence.append(LINE_FROM_SOURCE)
        return finding


def _size(headroom: Headroom) -> int:
    return headroom.size
