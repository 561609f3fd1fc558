"""Stopping a run before it meets its limit."""

from __future__ import annotations

from time import perf_counter

from jupyter_memlens._evidence.readings import HOST, Headroom
from jupyter_memlens._metering.meter import Meter
from jupyter_memlens._probes.limits import LimitProbe
from jupyter_memlens._sizes import parse_limit
from jupyter_memlens._units import MB, format_bytes

_REREAD_SECONDS = 0.5
_REREAD_BYTES = 16 * MB


class MemoryLimitExceeded(BaseException):
    """The run was stopped just short of its memory limit. Like an interrupt, `except Exception` lets it through."""

    __module__ = "jupyter_memlens"

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback: the line that was running is not at fault."""
        return [f"{type(self).__name__}: {self}"]


class Guard:
    """`limit` is as the user typed it. With none, the real limit is guarded where meeting it means being killed."""

    def __init__(self, meter: Meter, limit: str | None) -> None:
        self._meter = meter
        self._probe = LimitProbe()
        self.machine_bytes = self._probe.machine_bytes
        self._real = self._probe.read(), meter.used, perf_counter()
        real = self._real[0]
        self._limit = None if limit is None else _checked(limit, real.total, meter.used)
        self._guards_real = real.kills and (limit is None or self._limit is not None)
        # The reserves leave room for the diagnosis. A run that begins inside one may still use half of what is left.
        self._real_reserve = min(max(48 * MB, real.total // 50), 400 * MB, real.headroom // 2)
        self._reserve = min(max(32 * MB, self._limit // 50), (self._limit - meter.used) // 2) if self._limit else 0
        self._used_at_stop: int | None = None

    def _real_headroom(self) -> int:
        real, used_then, read_at = self._real
        used = self._meter.used
        if abs(used - used_then) > _REREAD_BYTES or perf_counter() - read_at > _REREAD_SECONDS:
            self._real = real, used_then, _ = self._probe.read(), used, perf_counter()
        return real.headroom - (used - used_then)

    def headroom(self) -> Headroom:
        """To the nearest limit on the host."""
        size = self._real_headroom()
        if self._limit is not None and self._limit - self._meter.used < size:
            return Headroom("--limit", HOST, self._limit - self._meter.used)
        return Headroom(self._real[0].name, HOST, size)

    def slack(self) -> float:
        """What the run may still take before it is stopped."""
        under_limit = self._limit - self._reserve - self._meter.used if self._limit else float("inf")
        return min(under_limit, self._real_headroom() - self._real_reserve) if self._guards_real else under_limit

    def is_past_reserve(self) -> bool:
        """So close that the run cannot wait for its line to end."""
        return self.slack() < -(self._reserve or self._real_reserve) / 2

    def must_stop(self, next_rise: int = 0) -> bool:
        """After a stop the user's `finally` blocks may save their work, unless memory goes on growing meanwhile."""
        if self._used_at_stop is None:
            return self.slack() < next_rise
        grown = self._meter.used - self._used_at_stop
        if self._guards_real and self._real_headroom() < self._real_reserve / 2:
            return grown > self._real_reserve / 4
        # Saving may take a copy of all that is held. More than that is a loop that has swallowed the stop.
        return self._limit is not None and grown > self._used_at_stop

    def trip(self) -> MemoryLimitExceeded:
        self._used_at_stop = self._meter.used
        nearest = self.headroom().limit
        if nearest == "--limit":
            limit, remedy = f"--limit {format_bytes(self._limit or 0)}", "Raise --limit"
        else:
            limit, remedy = f"the {format_bytes(self._real[0].total)} that {nearest} has", "Pass --limit off"
        return MemoryLimitExceeded(f"stopped short of {limit}. {remedy} to run on.")


def _checked(text: str, total: int, used: int) -> int | None:
    limit = parse_limit(text, total)
    if limit is not None and limit <= used:
        raise ValueError(
            f"the limit of {format_bytes(limit)} is below the {format_bytes(used)} that this process and its workers "
            "hold already. It counts all their memory, not only what the run adds: give a larger one."
        )
    return limit
