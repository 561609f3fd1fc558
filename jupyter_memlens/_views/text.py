"""A report as plain text, for terminals, logs and assertion messages."""

from __future__ import annotations

from collections.abc import Container, Iterator
from itertools import groupby

from jupyter_memlens._report.model import Finding, Line, ReportData
from jupyter_memlens._units import format_bytes
from jupyter_memlens._views import wording
from jupyter_memlens._views.breakdown import Breakdown
from jupyter_memlens._views.kernel import KeeperChain, keepers_of
from jupyter_memlens._views.native import frame_row
from jupyter_memlens._views.presentation import breakdowns_of
from jupyter_memlens._views.wording import printable

_MARGIN = len("stored at  ")
_MAX_LINES = 12
_MAX_TENSORS = 50


def render_text(data: ReportData) -> str:
    explained, remarks = wording.split_findings(data)
    findings = [list(_finding(finding, data)) for finding in explained]
    breakdowns = list(map(_breakdown, breakdowns_of(data)))
    blocks = [
        _verdict(data),
        *(findings + breakdowns if data.leak else breakdowns + findings),
        *(_keeper(keeper) for keeper in keepers_of(data)),
        _labelled("to free", data.statements),
        _labelled("also", [finding.summary for finding in remarks]),
        *(_verdict(run, f"{wording.run_name(run, index)}  ") for index, run in enumerate(data.runs)),
        _lines(data),
        _tensors(data) if data.kind == "scan" else [],
        _labelled("note", data.notes) + _labelled("run", [_figures(data)]),
    ]
    return "\n\n".join("\n".join(printable(line).rstrip() for line in block) for block in blocks if block)


def progress_line(data: ReportData) -> str:
    """The state of a run in progress, short enough to redraw in place."""
    parts = [f"{value} {name}" for value, name in wording.figures(data) if not name.startswith("headroom")]
    return printable(f"memlens: {', '.join([*parts, wording.label(data).lower()])}")


def _figures(data: ReportData) -> str:
    return ", ".join(map(" ".join, wording.figures(data)))


def _verdict(data: ReportData, prefix: str = "") -> list[str]:
    head = f"{prefix}{wording.label(data)}  "
    below = (text for text in (wording.outlook(data), wording.ending(data)) if text)
    return [head + data.summary, *(" " * len(head) + text for text in below)]


def _labelled(label: str, lines: list[str]) -> list[str]:
    return [("" if index else label).ljust(_MARGIN) + line for index, line in enumerate(filter(None, lines))]


def _finding(finding: Finding, data: ReportData) -> Iterator[str]:
    if finding is not data.findings[0]:
        yield from _labelled("and", [finding.summary])
    if finding.holder:
        yield from _labelled("held by", [f"{finding.holder}     {wording.held(finding, data)}"])
    if at := finding.location:
        source = "" if finding.fix and at.source.strip() in finding.fix.old else at.source.strip()
        yield from _labelled(wording.place_label(finding), [wording.origin(at, finding.calls, data), source])
    yield from _labelled("why", wording.reasons(finding, data))
    yield from _labelled("C stack", _table(list(map(frame_row, finding.native_stack)), right=()))
    yield from _labelled("worst", _table([wording.outlier_row(o, finding) for o in finding.outliers], right={1}))
    if fix := finding.fix:
        elsewhere = not at or (at.file, at.line) != (fix.file, fix.line)
        yield from _labelled("caution", [fix.condition])
        yield from _labelled("fix", [f"at {wording.place(fix, data)}" if elsewhere else "", *wording.diff(fix)])
    yield from _labelled("advice", finding.advice.split("\n"))


def _keeper(keeper: KeeperChain) -> list[str]:
    rows = [[f"{'  ' * bool(at)}{hop.step}", hop.type, hop.reason] for at, hop in enumerate(keeper.hops)]
    return _labelled(keeper.size, _table(rows, right=()))


def _breakdown(breakdown: Breakdown) -> list[str]:
    rows = [[format_bytes(part.size), "  " * depth + part.name, part.detail] for depth, part in breakdown.outline()]
    return [f"{breakdown.title}: {breakdown.scale}", *_table(rows, right={0}), *breakdown.remarks]


def _lines(data: ReportData) -> list[str]:
    """The lines with the most memory, in source order."""
    ranked = sorted(data.lines, key=lambda line: (wording.stores(line, data), _weight(line)), reverse=True)
    chosen = {id(line) for line in ranked[:_MAX_LINES] if _weight(line)}
    rows = []
    for scope, lines in groupby((line for line in data.lines if id(line) in chosen), wording.scope):
        rows.append(["kept", "peak", "", scope])
        for line in lines:
            number = f"{'> ' if wording.stores(line, data) else ''}{line.line}"
            rows.append([*wording.line_sizes(line), number, line.source.strip()])
    return _table(rows, right={0, 1, 2})


def _weight(line: Line) -> int:
    return max(abs(line.kept_bytes or 0), line.peak_bytes or 0)


def _tensors(data: ReportData) -> list[str]:
    if not data.tensors:
        return []
    rows = _table(
        [wording.TENSOR_COLUMNS, *map(wording.tensor_row, data.tensors[:_MAX_TENSORS])], right=wording.TENSOR_NUMBERS
    )
    more = len(data.tensors) - _MAX_TENSORS
    return [*rows, f"and {more:,} more in the report's tensors"] if more > 0 else rows


def _table(rows: list[list[str]], right: Container[int]) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join((cell.rjust if index in right else cell.ljust)(widths[index]) for index, cell in enumerate(row))
        for row in rows
    ]
