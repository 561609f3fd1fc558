"""A report as static HTML.

It keeps to what Jupyter's sanitiser lets through in an untrusted notebook: tables, details, literal inline styles and
an image as a data URI. Text takes the page's colour and fills are translucent, so it suits any theme.
"""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from html import escape
from itertools import groupby

from jupyter_memlens._report.model import Finding, Fix, ReportData, TensorGroup
from jupyter_memlens._units import format_bytes
from jupyter_memlens._views import wording
from jupyter_memlens._views.breakdown import Breakdown, Segment
from jupyter_memlens._views.charts import charts_of
from jupyter_memlens._views.kernel import KeeperChain, keepers_of
from jupyter_memlens._views.native import frame_row
from jupyter_memlens._views.presentation import breakdowns_of
from jupyter_memlens._views.svg import WIDTH, render_svg

_MAX_TENSORS = 100
_TONES = {"leak": "#c62f2f", "fine": "#1a7f45", "unknown": "#69707a", "info": "#1f6fd0"}
_HUES = ("#1f6fd0", "#b86200", "#0f836c", "#9546c2", "#c2417f", "#737d10", "#0b7f9e", "#96603a")
_GREYS = ("rgba(128,136,144,0.45)", "rgba(128,136,144,0.28)")
_MUTED = "color:#80868f"
_MONO = "font-family:Menlo,Consolas,monospace;font-size:12px;white-space:pre-wrap"
_WRAPPED = f"{_MONO};word-break:break-all"  # a line of code may have no space at which to wrap
_CELL = "padding:2px 14px 2px 0;border:none;vertical-align:top;max-width:none"
_BACKTICKS = re.compile("`([^`]+)`")


def render_html(data: ReportData) -> str:
    explained, remarks = wording.split_findings(data)
    rows = [row for finding in explained for row in _finding(finding, data)]
    rows += [(_text(keeper.size), _hops(keeper)) for keeper in keepers_of(data)]
    rows += [("to free it", "<br>".join(map(_code, data.statements)))] if data.statements else []
    rows += [("also", _prose(finding.summary)) for finding in remarks]
    rows += [(_text(wording.run_name(run, index)), _verdict(run)) for index, run in enumerate(data.runs)]
    rows += [("note", _prose(note)) for note in data.notes]
    breakdowns = list(map(_breakdown, breakdowns_of(data)))
    parts = [
        _verdict(data),
        f'<div style="{_MUTED}">{_text(" · ".join(map(" ".join, wording.figures(data))))}</div>',
        *([_labelled(rows), *breakdowns] if data.leak else [*breakdowns, _labelled(rows)]),
        *_charts(data),
        _lines(data),
        _tensors(data),
    ]
    # The classes keep MathJax from reading the text between two dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore" data-memlens-iterations="{data.iterations:d}" '
        f'style="border-left:4px solid {_tone(data)};padding:4px 12px;font-size:13px;line-height:1.5">'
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


def _tone(data: ReportData) -> str:
    return _TONES[wording.tone(data)]


def _verdict(data: ReportData) -> str:
    badge = f"background-color:{_tone(data)};color:#fff;padding:2px 7px;border-radius:4px;font-size:11px"
    below = "".join(f"<div>{_prose(text)}</div>" for text in (wording.outlook(data), wording.ending(data)) if text)
    return f'<div><b style="{badge}">{wording.label(data)}</b> &nbsp;<b>{_prose(data.summary)}</b></div>{below}'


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


def _finding(finding: Finding, data: ReportData) -> Iterator[tuple[str, str]]:
    if finding is not data.findings[0]:
        yield "and", f"<b>{_prose(finding.summary)}</b>"
    if finding.holder:
        yield "held by", f"<b>{_code(finding.holder)}</b> &nbsp; {_text(wording.held(finding, data))}"
    if at := finding.location:
        source = "" if finding.fix and at.source.strip() in finding.fix.old else f"<br>{_source(at.source.strip())}"
        yield wording.place_label(finding), _text(wording.origin(at, finding.calls, data)) + source
    if reasons := wording.reasons(finding, data):
        yield "why", "<br>".join(map(_prose, reasons))
    if finding.native_stack:
        yield "C stack", _table(_row(map(_code, frame_row(frame))) for frame in finding.native_stack)
    if finding.outliers:
        yield "worst", _table(_row(map(_text, wording.outlier_row(o, finding)), (1,)) for o in finding.outliers)
    if finding.fix and finding.fix.condition:
        yield "caution", f"<b>{_prose(finding.fix.condition)}</b>"
    if finding.fix:
        yield "fix", _diff(finding.fix, data)
    if finding.advice:
        yield "advice", _prose(finding.advice)
    if finding.path or finding.saved:
        yield "", _details("Path to the memory", _path(finding))


def _diff(fix: Fix, data: ReportData) -> str:
    fills = {"-": "rgba(230,70,70,0.16)", "+": "rgba(40,170,90,0.18)"}
    return _muted(_text(wording.place(fix, data))) + "".join(
        f'<div style="{_WRAPPED};padding:1px 6px;background-color:{fills[line[0]]}">{_text(line)}</div>'
        for line in wording.diff(fix)
    )


def _path(item: Finding | TensorGroup) -> str:
    hops = [[_code(hop.step), _text(hop.type), f"{hop.count:,}", format_bytes(hop.kept_bytes)] for hop in item.path]
    saved = [[_code(s.operation), "saved for backward", f"{s.count:,}", format_bytes(s.kept_bytes)] for s in item.saved]
    return _table(_row(cells, (2, 3)) for cells in hops + saved)


def _hops(keeper: KeeperChain) -> str:
    cells = (
        [_code(hop.step), f'<span style="{_MUTED}">{_text(hop.type)}</span>', _prose(hop.reason)] for hop in keeper.hops
    )
    return _table(map(_row, cells), margin=0)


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


def _lines(data: ReportData) -> str:
    if not data.lines or data.status == "running":
        return ""
    rows = []
    for scope, lines in groupby(data.lines, wording.scope):
        rows.append(_row([_muted("kept"), _muted("peak"), "", f"<b>{_text(scope)}</b>"], (0, 1)))
        for line in lines:
            marked = wording.stores(line, data)
            cells = [*wording.line_sizes(line), _muted(f"{'▶ ' * marked}{line.line:d}"), _source(line.source)]
            rows.append(_row(cells, (0, 1, 2), "rgba(230,150,30,0.2)" if marked else "transparent"))
    return _details("Memory by line", _table(rows), is_open=data.cause == "native" or data.loop is None)


def _tensors(data: ReportData) -> str:
    if not data.tensors:
        return ""
    numbers = wording.TENSOR_NUMBERS
    rows = [_row(map(_muted, wording.TENSOR_COLUMNS), numbers)]
    for group in data.tensors[:_MAX_TENSORS]:
        holder, *cells = wording.tensor_row(group)
        rows.append(_row([_code(holder), *map(_text, cells)], numbers))
    more = len(data.tensors) - _MAX_TENSORS
    rest = f"<div>and {more:,} more in the report's tensors</div>" if more > 0 else ""
    return _details("Tensors with grad history", _table(rows) + rest, is_open=data.kind == "scan")
