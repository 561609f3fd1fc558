"""From the evidence of a run to its report."""

from __future__ import annotations

from itertools import pairwise

from jupyter_memlens._diagnosis.attribution import Attribution
from jupyter_memlens._diagnosis.causes.allocator import find_allocator
from jupyter_memlens._diagnosis.causes.file_backed import find_file_backed
from jupyter_memlens._diagnosis.causes.flat import flat_finding, peak_of, ran_out_finding
from jupyter_memlens._diagnosis.causes.input_size import find_input_size
from jupyter_memlens._diagnosis.causes.workers import find_workers
from jupyter_memlens._diagnosis.forecast import forecast
from jupyter_memlens._diagnosis.pool import NOTABLE, Pool, can_judge, pools_of
from jupyter_memlens._evidence import MIN_ITERATIONS, Evidence
from jupyter_memlens._model import Finding, ReportData, Timeline
from jupyter_memlens._units import format_bytes, format_seconds, plural

_PILES = ("cycles", "bounded")
_ALWAYS_SHOWN = ("private", "peak", "file-backed")
_ONLY_FOR_DIAGNOSIS = ("resident", "claimed", "heap", "collected")


def diagnose(evidence: Evidence) -> ReportData:
    pools = pools_of(evidence)
    report = ReportData(
        status=evidence.status,
        seconds=evidence.seconds,
        iterations=evidence.iterations,
        total_iterations=evidence.total,
        loop=evidence.loop,
        peak_bytes=peak_of(pools[0]),
        tensors=evidence.tensors,
        lines=evidence.lines,
        timeline=_timeline(evidence),
        notes=evidence.notes + _notes(evidence),
    )
    (_judge if can_judge(evidence) else _withhold)(report, pools)
    if evidence.status in ("limit", "out-of-memory") and not report.leak:
        _explain_running_out(report, pools[0])
    _look_ahead(report, pools)
    return report


def _judge(report: ReportData, pools: list[Pool]) -> None:
    attributions = list(map(Attribution, pools))
    findings = [finding for each in attributions for finding in each.findings()]
    others = [
        find_workers(pools[0]),
        find_file_backed(pools[0]),
        *map(find_input_size, pools),
        *map(find_allocator, pools),
    ]
    findings = _ranked(findings + list(filter(None, others)))
    report.findings = findings or [flat_finding(pools[0])]
    report.findings += [remark for each in attributions for remark in each.remarks(findings)]
    top = report.findings[0]
    report.leak, report.cause, report.summary = top.leak, top.cause, top.summary
    leaks = [finding for finding in findings if finding.leak and finding.device == top.device]
    report.bytes_per_iteration = sum(finding.bytes_per_iteration for finding in leaks or [top])
    unsettled = max(attributions, key=Attribution.open_question)
    if not report.leak and (rate := unsettled.open_question()):
        report.leak, report.cause, report.findings = None, "none", findings
        report.bytes_per_iteration = unsettled.pool.per_iteration(rate)
        why = "is still being looked for" if report.status == "running" else "was not found. A longer run may find it"
        report.summary = f"Memory grows {unsettled.pool.rate_text(rate).removeprefix('+')}, and what keeps it {why}."


def _ranked(findings: list[Finding]) -> list[Finding]:
    """Leaks first, then by size."""
    leaky = {finding.device: finding.kept_bytes for finding in findings if finding.leak}
    findings = [
        each for each in findings if each.cause != "input-size" or each.kept_bytes > 2.5 * leaky.get(each.device, 0)
    ]
    return sorted(findings, key=lambda each: (not each.leak, _is_by_product(each, findings), -each.kept_bytes))


def _is_by_product(finding: Finding, findings: list[Finding]) -> bool:
    """Memory that is kept free after a large input, or around a pile of its own order of size, is their doing."""
    return finding.cause == "allocator" and any(
        other.cause == "input-size" or (other.cause in _PILES and finding.kept_bytes < 4 * other.kept_bytes)
        for other in findings
        if other.device == finding.device
    )


def _withhold(report: ReportData, pools: list[Pool]) -> None:
    evidence = pools[0].evidence
    first, last = (row.levels["private"] + row.levels["shared"] for row in (evidence.rows[0], evidence.rows[-1]))
    change = (
        f"Memory changed by {format_bytes(last - first, signed=True)} and peaked at {format_bytes(report.peak_bytes)}"
    )
    if evidence.status == "running":
        report.summary = f"Watching. A verdict needs {MIN_ITERATIONS} iterations."
    elif evidence.loop is None:
        report.summary = (
            f"{change} in {format_seconds(evidence.seconds)}. No loop ran, and only repetition tells a leak from work."
        )
    else:
        report.summary = (
            f"{change}, but {plural(evidence.iterations, 'iteration')} cannot tell a leak from warm-up. "
            f"Run at least {MIN_ITERATIONS}, and better 30."
        )
    report.findings = list(filter(None, [find_file_backed(pools[0])]))
    for holding in evidence.holdings:
        if holding.is_owned and holding.grown > NOTABLE:
            summary = f"`{holding.holder}` has grown {format_bytes(holding.grown)} so far."
            report.findings.append(
                pools[0].held_finding("graph" if holding.is_graph else "objects", False, summary, holding)
            )


def _explain_running_out(report: ReportData, pool: Pool) -> None:
    finding = ran_out_finding(pool)
    causes = [each for each in report.findings if each.cause != "none"]
    report.findings = [*causes, finding] if report.leak is False else [finding, *causes]
    report.summary = finding.summary + (
        f" {causes[0].summary}" if causes else " No steady growth led up to it." * (report.leak is False)
    )


def _look_ahead(report: ReportData, pools: list[Pool]) -> None:
    device = report.findings[0].device if report.findings else pools[0].device
    pool = next((each for each in pools if each.device == device), pools[0])
    rate = 0.0
    if report.leak:
        leaks = [each for each in report.findings if each.leak and each.device == device]
        average = sum(each.kept_bytes for each in leaks) / max(1e-9, pool.span)
        rate = report.bytes_per_iteration / pool.per_iteration(1) if pool.per_iteration(1) else average
        rate = max(rate, pool.trend.rate) if pool.trend.accelerates else rate
        _draw_trend(report, pool, rate)
        if pool.is_host:  # the limit is on what is resident, which fragmentation makes grow faster than the leak
            rate = max(rate, pool.trend_of(lambda levels: levels["private"] + levels["shared"]).rate)
    report.forecast = forecast(pool, rate)


def _draw_trend(report: ReportData, pool: Pool, rate: float) -> None:
    """Along the series that shows the leak best."""
    series = report.timeline.series
    names = [name for name in ("private", "shared", "workers") if name in series] if pool.is_host else [pool.series]
    shown = series[max(names, key=lambda name: series[name][-1] - series[name][min(1, len(series[name]) - 1)])]
    first, last = pool.rows[len(pool.rows) // 2 if pool.trend.accelerates else 0].x, pool.rows[-1].x
    report.timeline.trend = [[first, max(0, round(shown[-1] - rate * (last - first)))], [last, shown[-1]]]


def _notes(evidence: Evidence) -> list[str]:
    if evidence.step_loop is None:
        return []
    return [
        f"The loop has too few iterations to judge by, so the verdict counts the {plural(evidence.steps, 'step')} of "
        f"the loop at {evidence.step_loop.file}:{evidence.step_loop.line}."
    ]


def _timeline(evidence: Evidence) -> Timeline:
    rows = evidence.rows
    names = [
        name for name in rows[-1].levels if name not in _ONLY_FOR_DIAGNOSIS and (name != "live" or evidence.sees_heap)
    ]
    series = {name: [row.levels.get(name, 0) for row in rows] for name in names}
    if "live" in series:  # only its changes are known well, so it starts where private memory does
        offset = series["private"][0] - series["live"][0]
        series["live"] = [max(0, size + offset) for size in series["live"]]
    series["workers"] = _joined_up(series["workers"])
    return Timeline(
        axis=evidence.axis,
        x=[round(row.x, 3) for row in rows],
        seconds=[round(row.seconds, 3) for row in rows],
        series={name: column for name, column in series.items() if name in _ALWAYS_SHOWN or max(column) > NOTABLE / 10},
    )


def _joined_up(column: list[int]) -> list[int]:
    """Workers are read less often than the rest, and a repeated figure would draw as a plateau and a jump."""
    fresh = [at for at, size in enumerate(column) if at == 0 or size != column[at - 1]]
    joined = list(column)
    for first, last in pairwise(fresh):
        if column[first] and column[last]:
            step = (column[last] - column[first]) / (last - first)
            joined[first:last] = [round(column[first] + step * at) for at in range(last - first)]
    return joined
