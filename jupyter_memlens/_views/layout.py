"""Which sections a report has, and in what order. Text, HTML and the interactive view only draw them."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memlens._report.model import ReportData
from jupyter_memlens._views import wording
from jupyter_memlens._views.anatomy import anatomy_sections
from jupyter_memlens._views.facts import finding_facts, keeper_fact, sentences
from jupyter_memlens._views.kernel import kernel_breakdowns
from jupyter_memlens._views.listing import listing_section
from jupyter_memlens._views.sections import Fact, Layout, Section, Span, Verdict
from jupyter_memlens._views.tables import findings_table, ranks_table, runs_table, tensors_table


def lay_out(data: ReportData) -> Layout:
    return Layout(
        verdict=verdict_of(data),
        answer=list(_answer(data)),
        notes=[sentences("note", data.notes)] if data.notes else [],
        # Tables wait for the end: rebuilt twice a second, they could not be sorted or opened.
        evidence=[] if data.status == "running" else list(_evidence(data)),
    )


def verdict_of(data: ReportData) -> Verdict:
    return Verdict(
        label=wording.label(data),
        tone=wording.tone(data),
        summary=data.summary,
        outlook=wording.outlook(data),
        ending=wording.ending(data),
        figures=wording.figures(data),
    )


def _answer(data: ReportData) -> Iterator[Section]:
    explained, remarks = wording.split_findings(data)
    findings = []
    for finding in explained:
        facts = finding_facts(finding, data)
        if finding is not explained[0]:
            facts.insert(0, Fact("next leak", [[Span(finding.summary, "strong")]], "heading"))
        if facts:
            findings.append(Section(facts))
    breakdowns = [*anatomy_sections(data), *(Section(breakdown=each) for each in kernel_breakdowns(data))]
    has_next_step = data.leak or data.status in ("limit", "out-of-memory")
    yield from findings + breakdowns if has_next_step else breakdowns + findings
    if data.kind == "why":
        yield from (Section([keeper_fact(finding)]) for finding in data.findings)
    if data.statements:
        yield Section([Fact("to free", [[Span(statement, "code")] for statement in data.statements], "statements")])
    if remarks:
        yield Section([sentences("also", [finding.summary for finding in remarks])])
    if data.ranks:
        yield Section(table=ranks_table(data))
    if data.runs:
        runs = [(wording.run_name(run, index), verdict_of(run)) for index, run in enumerate(data.runs)]
        yield Section(table=runs_table(data.runs), runs=runs)


def _evidence(data: ReportData) -> Iterator[Section]:
    if data.lines:
        yield listing_section(data)
    explained, remarks = wording.split_findings(data)
    findings = [finding for finding in data.findings if finding in explained or finding in remarks]
    if any(finding.cause != "none" for finding in findings):
        table = findings_table(findings, data)
        yield Section(table=table, title="Findings", count=len(findings), is_open=False, only_rearranges=True)
    if data.tensors:
        count = sum(group.count for group in data.tensors)
        is_open = data.kind == "scan"
        yield Section(table=tensors_table(data), title="Tensors with an autograd graph", count=count, is_open=is_open)
