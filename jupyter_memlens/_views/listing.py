"""The source, with kept and peak memory beside each line."""

from __future__ import annotations

from itertools import groupby

from jupyter_memlens._recording import thresholds
from jupyter_memlens._report.model import Line, ReportData
from jupyter_memlens._units import format_bytes
from jupyter_memlens._views import wording
from jupyter_memlens._views.facts import link_to, size_span
from jupyter_memlens._views.sections import Excerpt, ListedLine, Section, Span

_KEY = (
    "Kept is what a line allocated and did not free, and peak is the most that it needed while it ran. Both include "
    "the functions that it calls."
)


def listing_section(data: ReportData) -> Section:
    marks = {}
    for finding in reversed(wording.split_findings(data)[0]):
        if finding.location:
            marks[finding.location.file, finding.location.line] = wording.place_label(finding).replace(" at", " here")
    excerpts = [
        Excerpt(title, [_listed(line, marks.get((line.file, line.line), "")) for line in lines])
        for title, lines in groupby(data.lines, _title)
    ]
    is_open = data.cause == "native" or data.loop is None
    is_of_iteration = data.loop is not None and (data.leak is not None or data.iterations >= thresholds.MIN_ITERATIONS)
    title = "Memory by line, in one iteration" if is_of_iteration else "Memory by line"
    return Section(excerpts=excerpts, title=title, is_open=is_open, key=_KEY)


def _title(line: Line) -> str:
    return f"{line.file}, {line.function}" if line.function else line.file


def _listed(line: Line, mark: str) -> ListedLine:
    kept = peak = Span("", "number")
    if line.kept_bytes:
        kept = Span(format_bytes(line.kept_bytes, signed=True), "number", line.kept_bytes)
    if line.peak_bytes:
        peak = size_span(line.peak_bytes, exact=line.exact)
    number = Span(f"{line.line:d}", "number", link=link_to(line))
    return ListedLine(number, line.source, kept, peak, mark, has_run=line.kept_bytes is not None)
