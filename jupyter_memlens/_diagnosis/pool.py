"""The evidence about one kind of memory, the host's or a device's, with the judgements that every cause needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from jupyter_memlens._diagnosis.trend import Trend, find_trend
from jupyter_memlens._evidence import HOST, MIN_ITERATIONS, Evidence, Holding
from jupyter_memlens._model import Cause, Finding, Location
from jupyter_memlens._units import MB, format_bytes, format_seconds, plural

ALARM = 20 * MB  # steady growth beyond this is a leak
NOTABLE = 10 * MB
_FEWEST_WHEN_STOPPED = 4
_UNITS = {"iteration": "an iteration", "step": "a step", "second": "a second"}


def pools_of(evidence: Evidence) -> list[Pool]:
    devices = [name.removesuffix(" allocated") for name in evidence.rows[-1].levels if name.endswith(" allocated")]
    return [Pool(evidence, device) for device in (HOST, *devices)]


def can_judge(evidence: Evidence) -> bool:
    """Growth that has used up the memory needs fewer iterations to be believed."""
    ran_out = evidence.status in ("limit", "out-of-memory")
    return evidence.steps >= (_FEWEST_WHEN_STOPPED if ran_out else MIN_ITERATIONS)


def place_at(finding: Finding, stack: list[Location]) -> None:
    if stack:
        *finding.calls, finding.location = stack


class Pool:
    def __init__(self, evidence: Evidence, device: str) -> None:
        self.evidence, self.device = evidence, device
        self.is_host = device == HOST
        self.rows = evidence.rows[1:] or evidence.rows  # the first iteration is warm-up
        self.span = evidence.rows[-1].x - evidence.rows[0].x
        self.holdings = [holding for holding in evidence.holdings if holding.device == device]
        self.where = "" if self.is_host else f" on {device}"

    def change(self, *names: str) -> int:
        """Of these series together, from the end of warm-up to the last reading."""
        first, last = self.rows[0].levels, self.rows[-1].levels
        return sum(last.get(name, 0) - first.get(name, 0) for name in names)

    def trend_of(self, level: Callable[[dict[str, int]], float]) -> Trend:
        return find_trend([row.x for row in self.rows], [level(row.levels) for row in self.rows])

    @cached_property
    def _alive(self) -> tuple[str, Trend]:
        """Live bytes, unless memory that bypasses malloc, or is touched late, shows more growth."""
        name = "live" if self.is_host else f"{self.device} allocated"
        live = self.trend_of(lambda levels: levels.get(name, 0))
        beyond = min(self.change("resident"), self.change("private")) - self.change("live")
        if self.is_host and beyond > max(NOTABLE, 0.3 * live.grown):
            return "resident", self._resident_trend()
        return name, live

    def _resident_trend(self) -> Trend:
        """That level also rises as trimmed pages leave the heap, so memory or address space has to have risen too."""
        trend = self.trend_of(lambda levels: levels["resident"])
        most = max(self._newly_claimed, self.change("private", "shared"))
        share = most / trend.grown if trend.grown > most else 1
        return replace(trend, rise=min(trend.rise, most), grown=share * trend.grown, rate=share * trend.rate)

    @property
    def series(self) -> str:
        return self._alive[0]

    @property
    def trend(self) -> Trend:
        return self._alive[1]

    @property
    def overestimate(self) -> float:
        """Python's small objects are counted at a typical size. They may be smaller, as the resident set then shows."""
        live, heap, resident = map(self.change, ("live", "heap", "resident"))
        return max(0, min(live - resident, 0.75 * (live - heap)))

    @cached_property
    def _newly_claimed(self) -> float:
        """Steady growth that took new address space, and so cannot be memory that malloc had free."""
        return self.trend_of(lambda levels: levels["claimed"]).grown

    @property
    def retouched(self) -> float:
        """The most of the series' rise that can be malloc's free pages, resident again after a trim."""
        if self.series != "resident":
            return 0
        last = self.rows[-1].levels
        free = last["private"] + last["shared"] - last["resident"]
        return max(0, min(free, self.change("resident") - self._newly_claimed))

    def is_alarming(self, grown: float, rate: float, *, at_least: float = MB) -> bool:
        """It has passed the mark, or will over the loop's known length."""
        ahead = max(0, (self.evidence.total_steps or 0) - self.evidence.steps) if self.evidence.axis != "second" else 0
        return grown >= ALARM or (grown >= at_least and grown + rate * ahead >= ALARM)

    def keeps_growing(self, holding: Holding) -> bool:
        """By the timeline where the holding is large enough to show in it, else by its own pace."""
        trend, grown, pace = self.trend, holding.rate * self.span, holding.pace
        if self.is_host and self._grows_unseen(holding):
            return True
        if grown > NOTABLE and grown > 4 * (trend.grown + trend.swing + abs(trend.rise)):
            return False  # the process has not grown to match, so these objects were alive already
        shows = trend.is_growing and grown >= 0.25 * trend.grown and trend.grown >= 0.25 * grown
        if shows or (trend.is_growing and holding.unsized and self.is_alarming(trend.grown, trend.rate)):
            return pace is None or pace > 0.1 or not holding.exact
        if pace is None:
            return trend.grown >= grown / 4 or (grown < NOTABLE and holding.new_items >= 3)
        return pace >= 0.85 or (pace >= 0.5 and trend.grown >= grown / 4)

    def _grows_unseen(self, holding: Holding) -> bool:
        """Into memory that malloc had kept, or by a result an iteration that other threads had made ahead."""
        evidence = self.evidence
        if not NOTABLE < holding.grown < 2 * evidence.net_growth:
            return False
        if holding.pace is None:
            return 0.9 * evidence.steps <= holding.new_items <= evidence.steps
        return evidence.misses_reuse and holding.pace >= 0.85

    def kept_now(self, holding: Holding) -> int:
        since = 0 if holding.seen_at is None or holding.pace == 0 else self.evidence.steps - holding.seen_at
        kept = holding.kept + round(holding.rate * since)
        return min(kept, holding.capacity or kept) if since else holding.kept

    def per_iteration(self, rate: float) -> float:
        evidence = self.evidence
        return 0.0 if evidence.axis == "second" else rate * evidence.steps / max(1, evidence.iterations)

    def rate_text(self, rate: float) -> str:
        return f"{format_bytes(rate, signed=True)} {_UNITS[self.evidence.axis]}"

    def moment_text(self, x: float) -> str:
        return format_seconds(x) if self.evidence.axis == "second" else plural(round(x), self.evidence.axis)

    def growth_text(self, rate: float, size: float) -> str:
        """Such as "+4.3 MB an iteration, 172 MB after 40 iterations"."""
        return f"{self.rate_text(rate)}, {format_bytes(size)} after {self.moment_text(self.evidence.rows[-1].x)}"

    def finding(self, cause: Cause, leak: bool, summary: str, size: float, rate: float = 0) -> Finding:
        return Finding(cause, leak, summary, round(size), self.per_iteration(rate), device=self.device)

    def held_finding(self, cause: Cause, leak: bool, summary: str, holding: Holding) -> Finding:
        finding = self.finding(cause, leak, summary, self.kept_now(holding), holding.rate)
        finding.exact = holding.exact and finding.kept_bytes == holding.kept
        finding.holder, finding.path, finding.saved = holding.holder, holding.hops, holding.saved
        if store := holding.store:
            finding.location, finding.calls = store.location, store.calls
            if store.other_thread:
                finding.evidence.append("Another thread makes the store. The line shown hands it the work.")
            elif not store.observed:
                finding.evidence.append("The storing line was read from the source, not seen running.")
        return finding
