"""The reports about a whole kernel, as the views draw them: `top`, `why` and `cells`."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memlens._report.model import CellMemory, Finding, Part, ReportData
from jupyter_memlens._units import MB, format_bytes, plural
from jupyter_memlens._views.breakdown import Breakdown, Segment

_HOST = "cpu"
_A_SPIKE = 1.2  # times what a cell kept
_MOST_NAMES = 4
_SHARED = "A row with several names is freed only when you delete all of them."


def kernel_breakdowns(data: ReportData) -> list[Breakdown]:
    if data.kind == "top":
        return list(_by_holder(data))
    return list(_by_cell(data.cells))


def _place(device: str) -> str:
    return "Host memory" if device == _HOST else device


def _by_holder(data: ReportData) -> Iterator[Breakdown]:
    devices = [finding.device for finding in data.findings] + [part.device for part in data.remainder]
    for device in dict.fromkeys(devices):
        rows = [_holder_row(finding) for finding in data.findings if finding.device == device]
        rest = [part for part in data.remainder if part.device == device]
        remarks = [_SHARED] * any(finding.shared_with for finding in data.findings if finding.device == device)
        yield Breakdown(_place(device), rows + [_segment(part, is_remainder=True) for part in rest], remarks=remarks)


def _holder_row(finding: Finding) -> Segment:
    names = [finding.holder or "", *finding.shared_with]
    listed = ", ".join(names)
    if len(names) > _MOST_NAMES + 1:
        listed = f"{', '.join(names[:_MOST_NAMES])} and {len(names) - _MOST_NAMES:,} more"
    return Segment(listed, finding.kept_bytes, "; ".join(finding.evidence), parts=list(map(_segment, finding.parts)))


def _segment(part: Part, *, is_remainder: bool = False) -> Segment:
    return Segment(part.name, part.kept_bytes, part.detail, is_remainder, list(map(_segment, part.parts)))


def _by_cell(cells: list[CellMemory]) -> Iterator[Breakdown]:
    for device in dict.fromkeys(cell.device for cell in cells):
        rows = [_cell_row(cell) for cell in cells if cell.device == device]
        yield Breakdown(f"{_place(device)} added by each cell", rows)


def _cell_row(cell: CellMemory) -> Segment:
    facts = [f"`{cell.source}`"]
    if cell.runs > 1:
        facts.append(plural(cell.runs, "run"))
    if cell.peak_bytes > max(MB, _A_SPIKE * cell.kept_bytes):
        facts.append(f"needed {format_bytes(cell.peak_bytes)} while it ran")
    return Segment(cell.cell, cell.kept_bytes, ", ".join(facts), parts=list(map(_segment, cell.parts)))
