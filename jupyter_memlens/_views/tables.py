"""The tables of a report: its findings, its tensors, and the runs that it compares."""

from __future__ import annotations

from dataclasses import replace

from jupyter_memlens._report.model import Finding, ReportData, TensorGroup
from jupyter_memlens._units import format_bytes
from jupyter_memlens._views import wording
from jupyter_memlens._views.facts import finding_facts, sentences, size_span, tensor_facts
from jupyter_memlens._views.sections import Column, Row, Span, Table

_FINDING_COLUMNS = [
    Column("Finding"),
    Column("Cause", needs="medium"),
    Column("Leak", needs="narrow"),
    Column("Device", needs="medium"),
    Column("Kept", is_number=True),
    Column("Per iteration", is_number=True, needs="narrow"),
]
# Sizes come first, since a narrow page cuts off the right side.
_TENSOR_COLUMNS = [
    Column("Holder"),
    Column("Keeps alive", is_number=True),
    Column("Own data", is_number=True),
    Column("Tensors", is_number=True, needs="narrow"),
    Column("Graphs of", needs="narrow"),
    Column("Shape", needs="medium"),
    Column("dtype", needs="wide"),
    Column("Device", needs="medium"),
    Column("grad_fn", needs="wide"),
]
_RUN_COLUMNS = [
    Column("Run"),
    Column("Verdict", needs="narrow"),
    Column("Cause", needs="medium"),
    Column("Iterations", is_number=True, needs="medium"),
    Column("Leak per iteration", is_number=True),
    Column("Process peak", is_number=True),
]


def findings_table(findings: list[Finding], data: ReportData) -> Table:
    return Table("findings", _FINDING_COLUMNS, [_finding_row(finding, data) for finding in findings])


def tensors_table(data: ReportData) -> Table:
    return Table("tensors", _TENSOR_COLUMNS, [_tensor_row(group, data) for group in data.tensors])


def runs_table(runs: list[ReportData]) -> Table:
    return Table("runs", _RUN_COLUMNS, [_run_row(run, index) for index, run in enumerate(runs)])


def ranks_table(data: ReportData) -> Table:
    rows = []
    for rank in data.ranks:
        run = ReportData(status=rank.status, leak=rank.leak, loop=data.loop)
        cells = [
            Span(f"rank {rank.rank}", size=rank.rank),
            Span(wording.STATES[rank.status]),
            Span(wording.label(run), "badge", tone=wording.tone(run)),
            size_span(rank.peak_bytes),
        ]
        rows.append(Row(cells, [sentences("what", [rank.summary])]))
    return Table(
        "ranks", [Column("Rank"), Column("Ending"), Column("Verdict"), Column("Process peak", is_number=True)], rows
    )


def _finding_row(finding: Finding, data: ReportData) -> Row:
    cells = [
        Span(finding.holder, "code") if finding.holder else Span(finding.summary, "prose"),
        Span(finding.cause),
        Span("yes", "alarm") if finding.leak else Span("no"),
        Span(finding.device),
        size_span(finding.kept_bytes),
        _rate(finding.bytes_per_iteration),
    ]
    return Row(cells, [sentences("what", [finding.summary]), *finding_facts(finding, data)])


def _tensor_row(group: TensorGroup, data: ReportData) -> Row:
    cells = [
        Span(group.holder, "code"),
        size_span(group.pinned_bytes, exact=group.exact),
        size_span(group.own_bytes),
        _count(group.count),
        Span("many steps", "alarm") if group.piles_up else Span("one step"),
        Span(_shape_text(group.shape)),
        Span(group.dtype),
        Span(group.device),
        Span(group.grad_fn),
    ]
    return Row(cells, tensor_facts(group, data))


def _run_row(run: ReportData, index: int) -> Row:
    cells = [
        Span(wording.run_name(run, index)),
        Span(wording.label(run), "badge", tone=wording.tone(run)),
        Span(run.cause),
        _count(run.iterations),
        _leak_rate(run),
        size_span(run.peak_bytes),
    ]
    untitled = replace(run, title="")  # places name their cell: "cell line 5" would mean the comparison's own
    facts = [fact for finding in wording.split_findings(run)[0] for fact in finding_facts(finding, untitled)]
    return Row(cells, [sentences("what", [run.summary]), *facts])


def _leak_rate(run: ReportData) -> Span:
    if run.leak is None:
        return Span("unknown", "number")
    return _rate(run.bytes_per_iteration) if run.leak else Span("none", "number")


def _shape_text(shape: list[int] | None) -> str:
    if shape is None:
        return "mixed"
    return "x".join(map(str, shape)) or "scalar"


def _count(count: int) -> Span:
    return Span(f"{count:,}", "number", count)


def _rate(size: float) -> Span:
    return Span(format_bytes(size, signed=True), "number", size)
