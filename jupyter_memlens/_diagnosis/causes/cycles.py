"""`cycles`: garbage waiting for the collector."""

from __future__ import annotations

from itertools import pairwise

from jupyter_memlens._diagnosis.pool import NOTABLE, Pool
from jupyter_memlens._model import Finding
from jupyter_memlens._units import format_bytes

_PLUMBING = ("dict", "list", "tuple", "cell", "function", "method", "set", "ReferenceType", "weakref", "frame")
_SHORTEST_TOOTH = 3


def collected_during_run(pool: Pool) -> float:
    """The largest fall that ended a steady climb just as the collector found garbage."""
    largest, climbed = 0.0, 0
    for earlier, later in pairwise(row.levels for row in pool.rows):
        fall = earlier.get(pool.series, 0) - later.get(pool.series, 0)
        if pool.series == "resident":  # a heap trim lowers that too, and frees nothing
            fall = min(fall, max(0, earlier["claimed"] - later["claimed"]))
        if fall > NOTABLE and climbed >= _SHORTEST_TOOTH and later["collected"] > earlier["collected"]:
            largest = max(largest, fall)
        climbed = climbed + 1 if fall < -pool.trend.swing / 1000 else 0
    return largest if largest > pool.trend.swing / 2 else 0


def cycles_finding(pool: Pool, size: float) -> Finding:
    summary = (
        f"Up to {format_bytes(size)}{pool.where} is garbage in reference cycles, which waits for Python's collector."
    )
    finding = pool.finding("cycles", False, summary, size, pool.trend.rate)
    cleanup = pool.evidence.cleanup
    if cleanup and cleanup.collected > NOTABLE:
        finding.evidence.append(f"gc.collect() after the loop freed {format_bytes(cleanup.collected)}.")
    else:
        finding.evidence.append("Memory fell back each time that the collector ran.")
    garbage = cleanup.garbage if cleanup else {}
    telling = {name: count for name, count in garbage.items() if name not in _PLUMBING} or garbage
    if telling:
        listed = ", ".join(f"{name} ({count:,})" for name, count in list(telling.items())[:5])
        finding.evidence.append(f"Types in the cycles: {listed}.")
    finding.advice = (
        "The collector counts objects, not bytes, so large ones can pile up between its runs. "
        "Break the cycle (a weakref for the reference back), or call gc.collect() every few iterations."
    )
    return finding
