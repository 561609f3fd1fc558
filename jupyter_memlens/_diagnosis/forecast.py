"""When a run meets its nearest limit, and whether its loop finishes first."""

from __future__ import annotations

from jupyter_memlens._diagnosis.pool import Pool
from jupyter_memlens._model import Forecast
from jupyter_memlens._units import format_bytes, format_roughly, format_seconds


def forecast(pool: Pool, rate: float) -> Forecast | None:
    """`rate` is that of the leaks, along the timeline's axis."""
    evidence = pool.evidence
    headroom = next((each for each in evidence.headrooms if each.device == pool.device), None)
    if headroom is None:
        return None
    level = evidence.rows[-1].levels.get("private" if pool.is_host else f"{pool.device} allocated", 0)
    size = max(0, headroom.size)
    result = Forecast(headroom.limit, level + size, size, f"{format_bytes(size)} of headroom is left.")
    if rate <= 0:
        return result
    recent = evidence.rows[len(evidence.rows) // 2], evidence.rows[-1]
    left = size / rate
    result.seconds_left = left * (recent[1].seconds - recent[0].seconds) / max(1e-9, recent[1].x - recent[0].x)
    when = format_seconds(result.seconds_left)
    if evidence.axis != "second":
        result.iterations_left = round(size / pool.per_iteration(rate))
        when = f"{format_roughly(left)} {evidence.axis}s ({when})"
    what = {"--limit": "--limit is reached", "the machine": "memory runs out"}.get(headroom.limit)
    result.summary = f"At this rate {what or f'the memory of {headroom.limit} runs out'} in about {when}"
    if evidence.total and result.iterations_left is not None:
        result.finishes_first = evidence.total - evidence.iterations <= result.iterations_left
        if evidence.total > evidence.iterations:
            result.summary += (
                ", after the loop has finished" if result.finishes_first else ", before the loop can finish"
            )
    result.summary += ", or sooner, since the growth is speeding up." if pool.trend.accelerates else "."
    return result
