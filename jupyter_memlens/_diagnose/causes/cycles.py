"""`cycles`: garbage waiting for the collector."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memlens._diagnose.attribution import Attribution
from jupyter_memlens._diagnose.device_evidence import DeviceEvidence
from jupyter_memlens._recording import thresholds
from jupyter_memlens._report.model import Finding
from jupyter_memlens._units import format_bytes

_PLUMBING = ("dict", "list", "tuple", "cell", "function", "method", "set", "ReferenceType", "weakref", "frame")


def find_cycles(shares: Attribution) -> Iterator[Finding]:
    if shares.garbage > thresholds.NOTABLE:
        yield _garbage(shares.memory, shares.garbage)


def _garbage(memory: DeviceEvidence, size: float) -> Finding:
    summary = (
        f"Up to {format_bytes(size)}{memory.where} is garbage in reference cycles, which waits for Python's collector."
    )
    finding = memory.finding("cycles", False, summary, size, memory.trend.rate)
    cleanup = memory.evidence.cleanup
    if cleanup and cleanup.collected and cleanup.collected > thresholds.NOTABLE:
        finding.evidence.append(f"gc.collect() after the loop freed {format_bytes(cleanup.collected)}.")
    else:
        finding.evidence.append("Memory fell back when the collector ran.")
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
