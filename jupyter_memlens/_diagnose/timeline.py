"""The readings of a run, as the columns of its report."""

from __future__ import annotations

from itertools import pairwise

from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import DeviceReading
from jupyter_memlens._recording.run import Evidence
from jupyter_memlens._report.model import Timeline

_ALWAYS_SHOWN = ("private", "peak", "file-backed")


def timeline_of(evidence: Evidence) -> Timeline:
    rows = evidence.rows
    readings = [row.reading for row in rows]
    series = {
        "private": [each.private for each in readings],
        "shared": [each.shared for each in readings],
        "file-backed": [each.file_backed for each in readings],
        "workers": _joined_up([each.workers for each in readings]),
        "peak": [each.peak for each in readings],
    }
    if evidence.sees_heap:  # only its changes are known well, so it starts where private memory does
        series["live"] = [max(0, each.live - readings[0].live + readings[0].private) for each in readings]
    for device in readings[-1].devices:
        for name in DeviceReading._fields:
            series[f"{device} {name}"] = [getattr(each.on(device), name) for each in readings]
    return Timeline(
        axis=evidence.axis,
        x=[round(row.x, 3) for row in rows],
        seconds=[round(row.seconds, 3) for row in rows],
        series={name: each for name, each in series.items() if name in _ALWAYS_SHOWN or max(each) > thresholds.NOISE},
    )


def _joined_up(column: list[int]) -> list[int]:
    """Workers are read less often than the rest, and a repeated figure would draw as a plateau and a jump."""
    fresh = [at for at, size in enumerate(column) if at == 0 or size != column[at - 1]]
    joined = list(column)
    for first, last in pairwise(fresh):
        if column[first] and column[last]:
            step = (column[last] - column[first]) / (last - first)
            joined[first:last] = [round(column[first] + step * at) for at in range(last - first)]
    return joined
