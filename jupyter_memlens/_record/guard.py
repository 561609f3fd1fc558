"""Stopping a run before it meets its limit."""

from __future__ import annotations

import math
from time import perf_counter

from jupyter_memlens._platform.probes.limits import Limit, LimitProbe
from jupyter_memlens._platform.probes.neighbours import largest_other_processes
from jupyter_memlens._record.metering.gauge import Gauge
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import HOST, Headroom
from jupyter_memlens._report.limit_names import within_limit
from jupyter_memlens._sizes import parse_limit
from jupyter_memlens._units import MB, format_bytes

_REREAD_SECONDS = 0.5
_REREAD_BYTES = 16 * MB
_WORTH_NAMING = 0.02  # of the limit, in another process
_CUT_SHORT = "This stop may have cut clean-up short: check any file that was being written."


class MemoryLimitExceeded(BaseException):
    """The run was stopped just short of its memory limit. Like an interrupt, `except Exception` lets it through."""

    __module__ = "jupyter_memlens"

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback: the line that was running is not at fault."""
        return [f"{type(self).__name__}: {self}"]


class Guard:
    """`limit` is as the user typed it. With none, the real limit is guarded where meeting it means being killed."""

    def __init__(self, gauge: Gauge, limit: str | None) -> None:
        self._gauge = gauge
        self._probe = LimitProbe()
        self.machine_bytes = self._probe.machine_bytes
        self._real = self._probe.read(), gauge.used, perf_counter()
        real = self._real[0]
        self._limit = None if limit is None else _checked(limit, real.total, gauge.used)
        self._guards_real = real.kills and (limit is None or self._limit is not None)
        # The reserves leave room for the diagnosis. A run that begins inside one may still use half of what is left.
        self._real_reserve = min(max(48 * MB, real.total // 50), 400 * MB)
        self._usual_level = gauge.used  # the run's highest, while there was room or others were taking it
        self._capacity_then = real.headroom + gauge.used  # for the run, beside what others held
        self._reserve = min(max(32 * MB, self._limit // 50), (self._limit - gauge.used) // 2) if self._limit else 0
        self._used_at_stop: int | None = None
        self._has_cut_short = False
        self._note_on_others: str | None = None

    def notes(self) -> list[str]:
        notes = [self._note_on_others] if self._note_on_others else []
        return [*notes, _CUT_SHORT] if self._has_cut_short else notes

    def _real_headroom(self) -> int:
        real, used_then, read_at = self._real
        used = self._gauge.used
        if abs(used - used_then) > _REREAD_BYTES or perf_counter() - read_at > _REREAD_SECONDS:
            self._real = real, used_then, _ = self._probe.read(), used, perf_counter()
        return real.headroom - (used - used_then)

    def headroom(self) -> Headroom:
        """To the nearest limit on the host."""
        size = self._real_headroom()
        if self._limit is not None and self._limit - self._gauge.used < size:
            return Headroom("--limit", HOST, self._limit - self._gauge.used)
        return Headroom(self._real[0].name, HOST, size)

    def _slack_to_limit(self) -> float:
        return self._limit - self._reserve - self._gauge.used if self._limit else math.inf

    def _slack_to_real_limit(self, reserve: int) -> float:
        """Others can use up the room too. The run is only stopped for what it has itself added to its usual level."""
        if not self._guards_real:
            return math.inf
        headroom = self._real_headroom()
        growth = self._gauge.used - self._usual_level
        return max(headroom - reserve, (headroom - growth) / 2, thresholds.ALARM - growth)

    def slack(self) -> float:
        """What the run may still take before it is stopped."""
        return min(self._slack_to_limit(), self._slack_to_real_limit(self._real_reserve))

    def is_past_reserve(self) -> bool:
        """So close that the run cannot wait for its line to end."""
        if self._slack_to_limit() < -self._reserve / 2:
            return True
        slack = self._slack_to_real_limit(self._real_reserve)
        return slack < 0 and self._real_headroom() < -slack

    def must_stop(self, next_rise: int = 0) -> bool:
        """Whether the run is about to meet a limit. After a stop, only the real one counts."""
        self.follow_room(next_rise)
        if self._used_at_stop is None:
            return self.slack() < next_rise
        return self.must_cut_clean_up()

    def must_cut_clean_up(self) -> bool:
        """Whether the real limit is so near that code which is saving its work would be killed in any case."""
        if self._used_at_stop is not None and self._gauge.used - self._used_at_stop <= self._real_reserve / 4:
            return False
        return self._slack_to_real_limit(self._real_reserve // 2) < 0

    def has_ignored_stop(self) -> bool:
        """Whether the run has gone on under --limit after its stop, until it holds twice as much."""
        if self._limit is None or self._used_at_stop is None:
            return False
        return self._gauge.used > 2 * self._used_at_stop

    def follow_room(self, next_rise: int = 0) -> None:
        """Keeps the run's usual level up to date, and notes who has the memory where that is not the run."""
        if not self._guards_real:
            return
        headroom = self._real_headroom()
        used = self._gauge.used
        taken_by_others = self._capacity_then - (headroom + used)
        if headroom - next_rise >= 2 * self._real_reserve:
            self._usual_level, self._capacity_then = max(self._usual_level, used + next_rise), headroom + used
        elif taken_by_others > max(0, used - self._usual_level):
            self._usual_level, self._capacity_then = max(self._usual_level, used), headroom + used
        if headroom < self._real_reserve and self.slack() >= 0 and self._note_on_others is None:
            self._note_on_others = _note_on_others(self._real[0], self._gauge.used)

    def trip(self, *, cuts_clean_up: bool = False) -> MemoryLimitExceeded:
        """The error with which to stop the run."""
        real = self._real[0]
        if self.headroom().limit == "--limit" and not cuts_clean_up:
            limit = f"at your --limit of {format_bytes(self._limit or 0)}"
            remedy = "Raise --limit"
        else:
            limit = f"just short of the {format_bytes(real.total)} that {real.name} has"
            remedy = "Pass --limit off"
        message = f"stopped {limit}. {remedy} to let it run on."
        if cuts_clean_up or self._used_at_stop is not None:
            self._has_cut_short = True
            message += f" {_CUT_SHORT}"
        self._used_at_stop = self._gauge.used
        return MemoryLimitExceeded(message)


def _note_on_others(limit: Limit, used: int) -> str:
    others = largest_other_processes(same_cgroup=limit.name == "the cgroup")
    large = [other for other in others if other.size > _WORTH_NAMING * limit.total]
    named = ", ".join(f"{other.name} (pid {other.pid}) holds {format_bytes(other.size)}" for other in large)
    return (
        f"Only {format_bytes(max(0, limit.headroom))} of {format_bytes(limit.total)} was left "
        f"{within_limit(limit.name)}, while this run held {format_bytes(used)}. "
        "memlens stops a run only for its own growth. "
        + (f"Of the other processes, {named}." if large else "No other process that can be seen from here is large.")
    )


def _checked(text: str, total: int, used: int) -> int | None:
    limit = parse_limit(text, total)
    if limit is not None and limit <= used:
        raise ValueError(
            f"the limit of {format_bytes(limit)} is below the {format_bytes(used)} that this process and its workers "
            "hold already. It counts all their memory, not only what the run adds: give a larger one."
        )
    return limit
