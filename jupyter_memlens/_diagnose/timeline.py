"""The readings of a loop, as the columns of its report."""

from __future__ import annotations

from jupyter_memlens._diagnose.loop_memory import LoopMemory
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import DeviceReading, Row
from jupyter_memlens._report.model import Timeline

_ALWAYS_SHOWN = ("private", "peak", "file-backed")


def timeline_of(host: LoopMemory) -> Timeline:
    loop = host.loop
    rows = list(loop.rows)
    if loop.latest_sample:
        rows.append(_to_draw(loop.latest_sample, rows[-1]))
    readings = [row.reading for row in rows]
    series = {
        "private": [reading.private for reading in readings],
        "shared": [reading.shared for reading in readings],
        "file-backed": [reading.file_backed for reading in readings],
        "workers": [reading.workers for reading in readings],
        "peak": [reading.peak for reading in readings],
    }
    start = readings[0]
    if start.pools:  # only its changes are known well, so it starts where private memory does
        offset = start.private - host.growth.level(start)
        series["live"] = [max(0, host.growth.level(reading) + offset) for reading in readings]
    for device in readings[-1].devices:
        for name in DeviceReading._fields:
            series[f"{device} {name}"] = [getattr(reading.on(device), name) for reading in readings]
    return Timeline(
        axis=loop.axis,
        x=[round(row.x, 3) for row in rows],
        seconds=[round(row.seconds, 3) for row in rows],
        series={
            name: sizes for name, sizes in series.items() if name in _ALWAYS_SHOWN or max(sizes) > thresholds.NOISE
        },
    )


def _to_draw(sample: Row, checkpoint: Row) -> Row:
    """A sample has no allocators' figures, so what is in use waits where the last checkpoint left it."""
    return sample._replace(reading=sample.reading._replace(pools=checkpoint.reading.pools))
