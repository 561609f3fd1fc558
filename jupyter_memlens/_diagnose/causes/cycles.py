"""`cycles`: garbage waiting for the collector."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memlens._diagnose.attribution import Attribution
from jupyter_memlens._diagnose.loop_memory import LoopMemory
from jupyter_memlens._recording import thresholds
from jupyter_memlens._report.model import Finding
from jupyter_memlens._units import format_bytes

_PLUMBING = ("dict", "list", "tuple", "cell", "function", "method", "set", "ReferenceType", "weakref", "frame")


def find_cycles(attribution: Attribution) -> Iterator[Finding]:
    if attribution.garbage > thresholds.NOTABLE:
        yield _garbage(attribution.memory, attribution.garbage)


def _garbage(memory: LoopMemory, size: float) -> Finding:
    summary = (
        f"Up to {format_bytes(size)}{memory.where} is no longer used, but stays in reference cycles until Python's "
        "garbage collector runs."
    )
    finding = memory.finding("cycles", False, summary, size, memory.trend.rate)
    finding.evidence.append(f"`gc.collect()` after the loop freed {format_bytes(memory.collected)}.")
    if memory.collected < size / 2:
        finding.evidence.append("Earlier in the loop, memory fell back each time that the collector ran.")
    garbage = memory.loop.collection.types if memory.loop.collection else {}
    telling = {name: count for name, count in garbage.items() if name not in _PLUMBING} or garbage
    if telling:
        listed = ", ".join(f"{name} ({count:,})" for name, count in list(telling.items())[:5])
        finding.evidence.append(f"The objects in the cycles, with their counts: {listed}.")
    finding.advice = (
        "If memory runs short, call `gc.collect()` every few iterations, or break the cycle by making one of its "
        "references a `weakref`. The collector counts objects, not bytes, so large ones pile up between its runs."
    )
    return finding
