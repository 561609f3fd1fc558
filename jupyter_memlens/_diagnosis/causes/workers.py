"""`workers`: child processes grow."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memlens._diagnosis import thresholds
from jupyter_memlens._diagnosis.attribution import Attribution
from jupyter_memlens._diagnosis.device_evidence import DeviceEvidence
from jupyter_memlens._diagnosis.trend import Trend, find_trend
from jupyter_memlens._model import Finding
from jupyter_memlens._units import format_bytes


def _trend(memory: DeviceEvidence) -> Trend:
    """Workers are read less often than the process, so a repeated figure is no reading. Nor is their absence."""
    points = [(row.x, row.reading.workers) for row in memory.rows if row.reading.workers]
    fresh = [point for at, point in enumerate(points) if at == 0 or point[1] != points[at - 1][1]]
    if memory.last.workers and fresh[-1] != points[-1] and memory.evidence.status != "running":
        fresh.append(points[-1])
    while len(fresh) > 1 and fresh[-1][1] < 0.7 * fresh[-2][1]:  # they were shutting down
        fresh.pop()
    fresh = _bridged(fresh)
    return find_trend([x for x, _ in fresh], [size for _, size in fresh])


def _bridged(points: list[tuple[float, int]]) -> list[tuple[float, int]]:
    """A long gap would pass for a single step. It is filled in where it keeps up the pace of the readings before it."""
    if len(points) < 3:
        return points
    at = max(range(2, len(points)), key=lambda at: points[at][0] - points[at - 1][0])
    (first_x, first), (start_x, start), (end_x, end) = points[0], points[at - 1], points[at]
    before, across = (start - first) / (start_x - first_x), (end - start) / (end_x - start_x)
    if not 0 < before / 4 < across < 4 * before:
        return points
    between = [(start_x + (end_x - start_x) * part / 8, start + (end - start) * part // 8) for part in range(1, 8)]
    return [*points[:at], *between, *points[at:]]


def find_workers(shares: Attribution) -> Iterator[Finding]:
    memory = shares.memory
    trend = _trend(memory) if memory.is_host and memory.evidence.workers else Trend()
    if trend.grown < thresholds.ALARM:
        return
    growing = sorted((each for each in memory.evidence.workers if each.private > 0), key=lambda each: -each.private)
    size = max(trend.grown, trend.rise)
    rate = size / memory.span
    finding = memory.finding(
        "workers", True, f"Worker processes keep growing: {memory.growth_text(rate, size)}.", size, rate
    )
    finding.exact = False
    finding.evidence += [f"Process {each.pid} ({each.name}) grew {format_bytes(each.private)}." for each in growing[:8]]
    if sum(each.anonymous for each in growing) < sum(each.private for each in growing) / 2:
        finding.evidence.append("It is copy-on-write: they copy the pages that they touch, so their RSS stays flat.")
        finding.advice = (
            "Reading a Python object writes its reference count, so each worker ends up with a copy of the dataset. "
            "Keep the data in numpy arrays, tensors or Arrow tables rather than in lists or dicts."
        )
    else:
        finding.evidence.append("It is their own memory, not pages copied from this process.")
        finding.advice = (
            "The code that they run keeps memory. Profile it in this process (num_workers=0) to get the holder and the "
            "line, or restart them now and then (maxtasksperchild, persistent_workers=False)."
        )
    yield finding
