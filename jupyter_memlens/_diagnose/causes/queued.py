"""`bounded`: the inputs and results of computations that JAX has queued, and not yet finished."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memlens._diagnose.attribution import Attribution
from jupyter_memlens._recording import thresholds
from jupyter_memlens._report.model import Finding
from jupyter_memlens._units import format_bytes


def find_queued(attribution: Attribution) -> Iterator[Finding]:
    if attribution.queued > thresholds.NOTABLE:
        summary = (
            f"The loop ran ahead of JAX, whose unfinished work held {format_bytes(attribution.queued)}. "
            "That was freed as JAX caught up."
        )
        finding = attribution.memory.finding("bounded", False, summary, attribution.queued)
        finding.advice = "To keep the queue short, call `jax.block_until_ready(...)` on a result of each step."
        yield finding
