"""A report's layout drawn as plain text, for terminals, logs and assertion messages."""

from __future__ import annotations

from collections.abc import Container, Iterator

from jupyter_memlens._report.model import ReportData
from jupyter_memlens._units import format_bytes
from jupyter_memlens._views import wording
from jupyter_memlens._views.breakdown import Breakdown
from jupyter_memlens._views.layout import lay_out
from jupyter_memlens._views.sections import GRIDS, Excerpt, Fact, ListedLine, Section, Span, Table, Verdict
from jupyter_memlens._views.wording import printable

_MARGIN = len("stored at  ")
_MAX_LINES = 12
_MAX_ROWS = 50
_WORTH_A_LINE = 0.1  # of the most that any line has kept


def render_text(data: ReportData) -> str:
    layout = lay_out(data)
    figures = ", ".join(map(" ".join, layout.verdict.figures))
    blocks = [_verdict(layout.verdict)]
    for section in layout.answer + layout.evidence:
        blocks += _section(section)
    blocks.append(_facts(layout.notes) + _labelled("run", [figures]))
    return "\n\n".join("\n".join(printable(line).rstrip() for line in block) for block in blocks if block)


def progress_line(data: ReportData) -> str:
    """The state of a run in progress, short enough to redraw in place."""
    shown = [(value, name) for value, name in wording.figures(data) if not name.startswith("left ")]
    parts = [f"{value} {name.removesuffix(' RAM of the whole process')}" for value, name in shown]
    return printable(f"memlens: {', '.join([*parts, wording.label(data).lower()])}")


def _verdict(verdict: Verdict, prefix: str = "") -> list[str]:
    head = f"{prefix}{verdict.label}  "
    below = filter(None, (verdict.outlook, verdict.ending))
    return [head + verdict.summary, *(" " * len(head) + text for text in below)]


def _section(section: Section) -> Iterator[list[str]]:
    """Blocks of lines. Text cannot fold, so a table that starts folded is left out."""
    if section.runs:
        yield from (_verdict(verdict, f"{name}  ") for name, verdict in section.runs)
    elif section.breakdown:
        yield _breakdown(section.breakdown)
    elif section.excerpts:
        yield _listing(section.excerpts, section.title, section.key)
    elif section.table and section.is_open:
        yield _table(section.table)
    else:
        yield _facts(section.facts)


def _facts(facts: list[Fact]) -> list[str]:
    return [line for fact in facts if not fact.is_detail for line in _labelled(fact.label, _fact(fact))]


def _fact(fact: Fact) -> list[str]:
    if fact.kind in GRIDS:
        right = {index for index, span in enumerate(fact.rows[0]) if span.style == "number"} if fact.rows else set()
        return _columns([["  " * span.indent + span.text for span in row] for row in fact.rows], right)
    lines = ["".join(_span(span) for span in row if not span.is_detail) for row in fact.rows]
    return lines + wording.diff(fact.fix) if fact.fix else lines


def _span(span: Span) -> str:
    return f"{span.text}     " if span.style == "holder" else span.text


def _labelled(label: str, lines: list[str]) -> list[str]:
    return [("" if index else label).ljust(_MARGIN) + line for index, line in enumerate(filter(None, lines))]


def _breakdown(breakdown: Breakdown) -> list[str]:
    rows = [[format_bytes(part.size), "  " * depth + part.name, part.detail] for depth, part in breakdown.outline()]
    return [f"{breakdown.title}: {breakdown.scale}", *_columns(rows, right={0}), *breakdown.remarks]


def _listing(excerpts: list[Excerpt], title: str, key: str) -> list[str]:
    """The lines with the most memory, in source order."""
    lines = [line for excerpt in excerpts for line in excerpt.lines if line.mark or _weight(line)]
    most_kept = max((abs(line.kept.size) for line in lines), default=0)
    least = _WORTH_A_LINE * (most_kept or max(map(_weight, lines), default=0))
    lines = [line for line in lines if line.mark or _weight(line) >= least]
    ranked = sorted(lines, key=lambda line: (bool(line.mark), _weight(line)), reverse=True)
    chosen = set(map(id, ranked[:_MAX_LINES]))
    rows = []
    for excerpt in excerpts:
        shown = [line for line in excerpt.lines if id(line) in chosen]
        if shown:
            rows.append(["kept", "peak", "", excerpt.title])
        for line in shown:
            source = f"{line.source.strip()}    <- {line.mark}" if line.mark else line.source.strip()
            rows.append([line.kept.text, line.peak.text, line.number.text, source])
    return [f"{title}:", *_columns(rows, right={0, 1, 2}), key] if rows else []


def _weight(line: ListedLine) -> float:
    return max(abs(line.kept.size), line.peak.size)


def _table(table: Table) -> list[str]:
    rows = [[column.name.lower() for column in table.columns]]
    rows += [[cell.text for cell in row.cells] for row in table.rows[:_MAX_ROWS]]
    lines = _columns(rows, right={index for index, column in enumerate(table.columns) if column.is_number})
    if len(table.rows) > _MAX_ROWS:
        lines.append(f"and {len(table.rows) - _MAX_ROWS:,} more in the report's {table.name}")
    return lines


def _columns(rows: list[list[str]], right: Container[int]) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join((cell.rjust if index in right else cell.ljust)(widths[index]) for index, cell in enumerate(row))
        for row in rows
    ]
