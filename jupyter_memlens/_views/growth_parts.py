"""A run's growth on one device, split at each row of its timeline into the parts that its report names.

Only the sum of what is in use is read at every row. The findings give each holder's size at the end, so what they
leave is taken to have come first, as warm-up does, and the holders share the rest in proportion.
"""

from __future__ import annotations

from typing import NamedTuple

from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._report.model import Finding, ReportData, Timeline

CACHED = "freed, cached by torch"
MAPPED = "mapped files"
GREY = 6  # its place in the palette
_MOST_HOLDERS = 3
_LONGEST_NAME = 40
_WITHOUT_HOLDER = {
    "native": "outside Python's objects",
    "cycles": "garbage in cycles",
    "recompilation": "compiled code",
    "graph": "autograd graphs",
    "objects": "objects with no variable",
}
_HOLDER_HUES = (0, 3, 4)


class GrowthPart(NamedTuple):
    name: str
    sizes: list[int]  # at each row
    hue: int
    is_in_use: bool = True  # by what the run has done


class Levels(NamedTuple):
    """Of one device, at each row."""

    in_use: list[int]
    taken: list[int]  # from the system: what is in use, and what the allocators keep for reuse
    above: list[int]  # how much higher it has been since the row before


def devices_of(timeline: Timeline) -> list[str]:
    return [HOST, *(name.removesuffix(" allocated") for name in timeline.series if name.endswith(" allocated"))]


def levels_of(timeline: Timeline, device: str) -> Levels:
    def column(name: str) -> list[int]:
        return timeline.series.get(name) or [0] * len(timeline.x)

    if device == HOST:
        taken = [private + shared for private, shared in zip(column("private"), column("shared"), strict=True)]
        return Levels(timeline.series.get("live", taken), taken, _excess(column("peak"), column("private")))
    in_use = column(f"{device} allocated")
    return Levels(in_use, timeline.series.get(f"{device} reserved", in_use), _excess(column(f"{device} peak"), in_use))


def growth_parts(data: ReportData, device: str) -> list[GrowthPart]:
    """From the bottom of the stack to its top. None is negative."""
    levels = levels_of(data.timeline, device)
    lowest = min(levels.in_use)
    start = levels.in_use.index(lowest)
    if levels.in_use[0] - lowest < thresholds.NOTABLE:
        start = 0
    grown = [max(0, level - levels.in_use[start]) for level in levels.in_use]
    earlier = grown[:start] + [0] * (len(grown) - start)
    in_use = _excess(grown, earlier)
    slack = [taken - used for taken, used in zip(levels.taken, levels.in_use, strict=True)]
    free = _excess(slack, [slack[0]] * len(slack))
    if device == HOST:
        in_use, free = _with_pools_free(data, in_use, free)
    holders = _holder_parts(data, device, in_use)
    other = in_use
    for holder in holders:
        other = _excess(other, holder.sizes)
    parts = [
        *holders,
        GrowthPart("other memory in use", other, GREY) if holders else GrowthPart("memory in use", other, 0),
        GrowthPart("held before the loop, then freed", earlier, 7, is_in_use=False),
        GrowthPart("freed, not yet returned" if device == HOST else CACHED, free, 1, is_in_use=False),
    ]
    if device == HOST:
        parts.append(GrowthPart(MAPPED, _above_start(data.timeline, "file-backed"), 2, is_in_use=False))
        parts.append(GrowthPart("worker processes", _above_start(data.timeline, "workers"), 5))
    return parts


def _with_pools_free(data: ReportData, in_use: list[int], free: list[int]) -> tuple[list[int], list[int]]:
    """A library's pool shows what is free in it only after the run, so until then that counts as in use."""
    found = sum(each.kept_bytes for each in data.findings if (each.cause, each.device) == ("allocator", HOST))
    share = min(1, max(0, found - max(free)) / max(1, *in_use))
    moved = [round(share * size) for size in in_use]
    return _excess(in_use, moved), [one + other for one, other in zip(free, moved, strict=True)]


def _holder_parts(data: ReportData, device: str, in_use: list[int]) -> list[GrowthPart]:
    if data.leak is None:  # nothing says when they got their memory
        return []
    sizes: dict[str, float] = {}
    for finding in data.findings:
        name = _name_of(finding)
        if name and finding.device == device and len(sizes) < _MOST_HOLDERS:
            sizes.setdefault(name, _gained(finding, data))
    held = sum(sizes.values())
    if held < thresholds.NOISE:
        return []
    # A leak is largest at the end, whatever else came and went before.
    rest = max(0, (in_use[-1] if data.leak else max(in_use)) - held)
    shares = [min(1, max(0, level - rest) / held) for level in in_use]
    return [
        GrowthPart(name, [round(size * share) for share in shares], hue)
        for (name, size), hue in zip(sizes.items(), _HOLDER_HUES, strict=False)
    ]


def _name_of(finding: Finding) -> str | None:
    """None for a finding whose memory is no part of what this process has in use."""
    if finding.cause not in (*_WITHOUT_HOLDER, "bounded"):
        return None
    if finding.holder is None:
        return _WITHOUT_HOLDER.get(finding.cause)
    if len(finding.holder) > _LONGEST_NAME:
        return f"{finding.holder[: _LONGEST_NAME - 3]}..."
    return finding.holder


def _gained(finding: Finding, data: ReportData) -> float:
    """A holder may have had some of its memory before the loop."""
    by_rate = finding.bytes_per_iteration * data.iterations
    if finding.cause != "cycles" and 0 < by_rate < 0.8 * finding.kept_bytes:
        return by_rate
    return finding.kept_bytes


def _above_start(timeline: Timeline, name: str) -> list[int]:
    values = timeline.series.get(name) or [0] * len(timeline.x)
    return _excess(values, [values[0]] * len(values))


def _excess(values: list[int], floors: list[int]) -> list[int]:
    return [max(0, value - floor) for value, floor in zip(values, floors, strict=True)]
