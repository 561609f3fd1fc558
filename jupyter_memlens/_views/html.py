"""A report's layout drawn as static HTML.

It keeps to what Jupyter's sanitiser lets through in an untrusted notebook: tables, details, literal inline styles and
an image as a data URI. Text takes the page's colour and fills are translucent, so it suits any theme.
"""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from html import escape
from itertools import groupby

from jupyter_memlens._report.model import Fix, ReportData
from jupyter_memlens._units import format_bytes
from jupyter_memlens._views import wording
from jupyter_memlens._views.breakdown import Breakdown, Segment
from jupyter_memlens._views.charts import charts_of
from jupyter_memlens._views.layout import lay_out
from jupyter_memlens._views.sections import GRIDS, Excerpt, Fact, Section, Span, Table, Verdict
from jupyter_memlens._views.svg import WIDTH, render_svg

_MAX_ROWS = 100
_TONES = {"leak": "#c62f2f", "fine": "#1a7f45", "unknown": "#69707a", "info": "#1f6fd0"}
_HUES = ("#1f6fd0", "#b86200", "#0f836c", "#9546c2", "#c2417f", "#737d10", "#0b7f9e", "#96603a")
_GREYS = ("rgba(128,136,144,0.45)", "rgba(128,136,144,0.28)")
_MUTED = "color:#80868f"
_MONO = "font-family:Menlo,Consolas,monospace;font-size:12px;white-space:pre-wrap"
_WRAPPED = f"{_MONO};word-break:break-all"  # a line of code may have no space at which to wrap
_CELL = "padding:2px 14px 2px 0;border:none;vertical-align:top;max-width:none"
_BACKTICKS = re.compile("`([^`]+)`")


def render_html(data: ReportData) -> str:
    layout = lay_out(data)
    parts = [
        _verdict(layout.verdict),
        f'<div style="{_MUTED}">{_text(" · ".join(map(" ".join, layout.verdict.figures)))}</div>',
        *_sections([*layout.answer, Section(layout.notes)]),
        *_charts(data),
        *_sections(layout.evidence),
    ]
    # The classes keep MathJax from reading the text between two dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore" data-memlens-iterations="{data.iterations:d}" '
        f'style="border-left:4px solid {_TONES[layout.verdict.tone]};padding:4px 12px;font-size:13px;line-height:1.5">'
        f"{''.join(parts)}</div>"
    )


def _text(text: str) -> str:
    return escape(wording.printable(text))


def _code(text: str) -> str:
    return f'<span style="{_MONO}">{_text(text)}</span>'


def _source(text: str) -> str:
    return f'<span style="{_WRAPPED}">{_text(text)}</span>'


def _prose(text: str) -> str:
    return _BACKTICKS.sub(rf'<span style="{_MONO}">\1</span>', "<br>".join(map(_text, text.split("\n"))))


def _verdict(verdict: Verdict) -> str:
    badge = f"background-color:{_TONES[verdict.tone]};color:#fff;padding:2px 7px;border-radius:4px;font-size:11px"
    # The extension rewrites the parts that have a class, when the kernel dies.
    lines = {"memlens-outlook": verdict.outlook, "memlens-ending": verdict.ending}
    below = "".join(f'<div class="{name}">{_prose(text)}</div>' for name, text in lines.items() if text)
    label = f'<b class="memlens-label" style="{badge}">{verdict.label}</b>'
    return f"<div>{label} &nbsp;<b>{_prose(verdict.summary)}</b></div>{below}"


def _span(span: Span) -> str:
    match span.style:
        case "prose":
            return _prose(span.text)
        case "strong":
            return f"<b>{_prose(span.text)}</b>"
        case "muted":
            return f'<span style="{_MUTED}">{_text(span.text)}</span>'
        case "code":
            return _code("  " * span.indent + span.text)
        case "holder":
            return f"<b>{_code(span.text)}</b> &nbsp; "
        case "source":
            return _source(span.text)
    return _text(span.text)


def _table(rows: Iterable[str], margin: int = 6) -> str:
    style = f"margin:{margin}px 0;border:none;border-collapse:collapse;table-layout:auto;font-size:13px;color:inherit"
    body = "".join(rows)
    return f'<table style="{style}">{body}</table>' if body else ""


def _row(cells: Iterable[str], right: tuple[int, ...] = (), fill: str = "transparent") -> str:
    aligns = ("text-align:left", "text-align:right;white-space:nowrap")
    body = "".join(f'<td style="{_CELL};{aligns[index in right]}">{cell}</td>' for index, cell in enumerate(cells))
    return f'<tr style="background-color:{fill}">{body}</tr>'


def _muted(markup: str) -> str:
    return f'<span style="{_MUTED};white-space:nowrap">{markup}</span>'


def _labelled(rows: Iterable[tuple[str, str]]) -> str:
    return _table(_row([_muted(label), content]) for label, content in rows)


def _details(summary: str, body: str, is_open: bool = False) -> str:
    return f"<details{' open' * is_open}><summary>{summary}</summary>{body}</details>"


def _sections(sections: list[Section]) -> Iterator[str]:
    """Facts that follow each other share one table, so that their labels line up."""
    shown = (section for section in sections if not section.only_rearranges)
    for has_facts, group in groupby(shown, key=lambda section: bool(section.facts)):
        if has_facts:
            yield _labelled(row for section in group for row in _facts(section.facts))
        else:
            yield from map(_section, group)


def _section(section: Section) -> str:
    body = ""
    if section.runs:
        body = _labelled((_text(name), _verdict(verdict)) for name, verdict in section.runs)
    elif section.breakdown:
        body = _breakdown(section.breakdown)
    elif section.excerpts:
        body = f'{_listing(section.excerpts)}<div style="{_MUTED}">{_text(section.key)}</div>'
    elif section.table:
        body = _grid(section.table)
    return _details(section.title, body, section.is_open) if section.title else body


def _facts(facts: list[Fact]) -> Iterator[tuple[str, str]]:
    yield from ((_text(fact.label), _fact(fact)) for fact in facts if not fact.is_detail)
    if details := [(_text(fact.label), _fact(fact)) for fact in facts if fact.is_detail]:
        yield "", _details("Path to the memory", _labelled(details))


def _fact(fact: Fact) -> str:
    if fact.kind in GRIDS:
        return _table(map(_row_of_spans, fact.rows), margin=0)
    lines = ["".join(_span(span) for span in row if not span.is_detail) for row in fact.rows]
    return "<br>".join(lines) + (_diff(fact.fix) if fact.fix else "")


def _row_of_spans(spans: list[Span]) -> str:
    return _row(map(_span, spans), tuple(index for index, span in enumerate(spans) if span.style == "number"))


def _diff(fix: Fix) -> str:
    fills = {"-": "rgba(230,70,70,0.16)", "+": "rgba(40,170,90,0.18)"}
    return "".join(
        f'<div style="{_WRAPPED};padding:1px 6px;background-color:{fills[line[0]]}">{_text(line)}</div>'
        for line in wording.diff(fix)
    )


def _breakdown(breakdown: Breakdown) -> str:
    whole = max(1, breakdown.total, breakdown.limit or 0) if breakdown.is_near_limit else max(1, breakdown.total)
    outline = list(breakdown.outline())
    outermost = [part for depth, part in outline if depth == 0]
    colours = {id(part): _colour(part, index) for index, part in enumerate(outermost)}
    bar = "".join(_block(colours[id(part)], f"{99.9 * max(0, part.size) / whole:.2f}%", 22) for part in outermost)
    rows = [
        _row(
            [
                _block(colours[id(part)], "10px", 10) if depth == 0 else "",
                format_bytes(part.size),
                _code("  " * depth + part.name),
                _prose(part.detail),
            ],
            right=(1,),
        )
        for depth, part in outline
    ]
    remarks = "".join(f"<div>{_prose(text)}</div>" for text in breakdown.remarks)
    return (
        f'<div style="margin:8px 0 2px 0"><b>{_text(breakdown.title)}</b> &nbsp; {_text(breakdown.scale)}</div>'
        f'<div style="line-height:0;background-color:rgba(128,136,144,0.09)">{bar}</div>{_table(rows)}{remarks}'
    )


def _colour(part: Segment, index: int) -> str:
    palette = _GREYS if part.is_remainder else _HUES
    return palette[index % len(palette)]


def _block(colour: str, width: str, height: int) -> str:
    return f'<span style="display:inline-block;width:{width};height:{height}px;background-color:{colour}"></span>'


def _charts(data: ReportData) -> Iterator[str]:
    for chart in charts_of(data):
        yield _image(render_svg(chart), f"Chart of memory: {chart.title.lower()}, by {chart.x_label}")


def _image(svg: str, description: str) -> str:
    source = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
    style = "max-width:100%;margin:4px 0;background-color:transparent"
    return f'<div><img src="{source}" alt="{_text(description)}" width="{WIDTH}" style="{style}"></div>'


def _listing(excerpts: list[Excerpt]) -> str:
    rows = []
    for excerpt in excerpts:
        rows.append(_row([_muted("kept"), _muted("peak"), "", f"<b>{_text(excerpt.title)}</b>"], (0, 1)))
        for line in excerpt.lines:
            number = f"▶ {line.number.text}" if line.mark else line.number.text
            cells = [line.kept.text, line.peak.text, _muted(number), _source(line.source)]
            rows.append(_row(cells, (0, 1, 2), "rgba(230,150,30,0.2)" if line.mark else "transparent"))
    return _table(rows)


def _grid(table: Table) -> str:
    numbers = tuple(index for index, column in enumerate(table.columns) if column.is_number)
    rows = [_row((_muted(column.name.lower()) for column in table.columns), numbers)]
    rows += [_row_of_spans(row.cells) for row in table.rows[:_MAX_ROWS]]
    more = len(table.rows) - _MAX_ROWS
    return _table(rows) + (f"<div>and {more:,} more in the report's {table.name}</div>" if more > 0 else "")
