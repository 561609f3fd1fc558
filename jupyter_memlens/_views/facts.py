"""A finding or a group of tensors as labelled facts: who holds it, where it is stored, why, and what to do."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from jupyter_memlens._report.model import Finding, Fix, Line, Location, NativeFrame, Outlier, ReportData, TensorGroup
from jupyter_memlens._units import format_bytes
from jupyter_memlens._views import wording
from jupyter_memlens._views.sections import Fact, FactKind, Link, Span

_ONE_STEP = "This is only the latest step's graph, which is freed when the tensor is next replaced."


def sentences(label: str, texts: Iterable[str], kind: FactKind = "lines") -> Fact:
    return Fact(label, [[Span(text, "prose")] for text in texts if text], kind)


def size_span(size: float, *, exact: bool = True) -> Span:
    return Span(wording.size(size, exact), "number", size)


def finding_facts(finding: Finding, data: ReportData) -> list[Fact]:
    facts = []
    if finding.holder:
        facts.append(Fact("held by", [[Span(finding.holder, "holder"), Span(wording.held(finding), "muted")]]))
    facts += [
        _origin(wording.place_label(finding), finding, finding.calls, data),
        sentences("why", finding.evidence, "list"),
        Fact("C stack", list(map(_frame_row, finding.native_stack)), "frames"),
        Fact("worst", [_outlier_row(outlier, finding.quantity) for outlier in finding.outliers], "worst"),
        *_edit(finding, data),
        sentences("advice", finding.advice.split("\n")),
        *_trail(finding),
    ]
    return [fact for fact in facts if fact.rows]


def tensor_facts(group: TensorGroup, data: ReportData) -> list[Fact]:
    facts = [_origin("stored at", group, [], data), *_edit(group, data), *_trail(group)]
    if not group.piles_up:
        facts.append(sentences("note", [_ONE_STEP]))
    return [fact for fact in facts if fact.rows]


def keeper_fact(finding: Finding) -> Fact:
    """One path that keeps an object alive, with the reason for each hop."""
    rows = []
    for depth, hop in enumerate(finding.path):
        step = Span(hop.step, "code", indent=1) if depth else Span(hop.step, "holder")
        rows.append([step, Span(hop.type, "muted"), Span(hop.reason, "prose")])
    return Fact(format_bytes(finding.kept_bytes), rows, "hops")


def link_to(where: Location | Line) -> Link:
    return Link(where.file, where.line, where.source)


def _origin(label: str, item: Finding | TensorGroup, calls: list[Location], data: ReportData) -> Fact:
    """experiment.py:38 in Test.run, called from cell line 5"""
    location = item.location
    if location is None:
        return Fact(label, [])
    place = [Span(wording.place(location, data), link=link_to(location))]
    if location.function:
        place += [Span(" in "), Span(location.function, "code")]
    for call in reversed(calls):
        is_detail = call is not calls[0]
        place.append(Span(", called from ", is_detail=is_detail))
        place.append(Span(wording.place(call, data), link=link_to(call), is_detail=is_detail))
    source = location.source.strip()
    if not source or (item.fix and source in item.fix.old):
        return Fact(label, [place])
    return Fact(label, [place, [Span(source, "source")]])


def _edit(item: Finding | TensorGroup, data: ReportData) -> Iterator[Fact]:
    if item.fix is None:
        return
    if item.fix.condition:
        yield Fact("caution", [[Span(item.fix.condition, "strong")]], "condition")
    place = Span(f"at {wording.place(item.fix, data)}", "muted", is_detail=_is_at(item.fix, item.location))
    yield Fact("fix", [[place]], "edit", item.fix)


def _is_at(fix: Fix, location: Location | None) -> bool:
    return location is not None and (location.file, location.line) == (fix.file, fix.line)


def _trail(item: Finding | TensorGroup) -> Iterator[Fact]:
    hops = []
    for depth, hop in enumerate(item.path):
        what = hop.type if hop.count == 1 else f"{hop.count:,} \N{MULTIPLICATION SIGN} {hop.type}"
        hops.append([Span(hop.step, "code", indent=depth), Span(what, "muted"), size_span(hop.kept_bytes)])
    yield Fact("path", hops, "trail", is_detail=True)
    nodes = []
    for saved in item.saved:
        count = Span(f"{saved.count:,} \N{MULTIPLICATION SIGN}", "muted")
        nodes.append([Span(saved.operation, "code"), count, size_span(saved.kept_bytes)])
    yield Fact("saved by", nodes, "trail", is_detail=True)


def _frame_row(frame: NativeFrame) -> list[Span]:
    place = os.path.basename(frame.file or "")
    if place and frame.line:
        place += f":{frame.line}"
    return [Span(frame.function, "code"), Span(place, "muted"), Span(os.path.basename(frame.library or ""), "muted")]


def _outlier_row(outlier: Outlier, quantity: str | None) -> list[Span]:
    value = "" if outlier.value is None else f"{quantity or 'size'} = {outlier.value:,.10g}"
    return [
        Span(f"iteration {outlier.iteration:,}"),
        size_span(outlier.peak_bytes, exact=outlier.exact),
        Span(value, "code"),
        Span(outlier.sample or "", "code"),
    ]
