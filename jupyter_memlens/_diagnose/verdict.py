"""From the evidence of a run to its report."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from jupyter_memlens._diagnose.attribution import Attribution
from jupyter_memlens._diagnose.causes.allocator import find_allocator
from jupyter_memlens._diagnose.causes.bounded import find_bounded
from jupyter_memlens._diagnose.causes.cycles import find_cycles
from jupyter_memlens._diagnose.causes.file_backed import find_file_backed
from jupyter_memlens._diagnose.causes.flat import flat_finding, ran_out_finding
from jupyter_memlens._diagnose.causes.graph import find_graphs
from jupyter_memlens._diagnose.causes.input_size import find_input_size
from jupyter_memlens._diagnose.causes.native import find_unheld
from jupyter_memlens._diagnose.causes.objects import find_objects, remarks_on_objects
from jupyter_memlens._diagnose.causes.out_of_memory import RELEASE_FIRST, advice_on_step, explain_shortage
from jupyter_memlens._diagnose.causes.workers import find_workers
from jupyter_memlens._diagnose.device_evidence import DeviceEvidence, evidence_by_device, unread_devices
from jupyter_memlens._diagnose.forecast import look_ahead
from jupyter_memlens._diagnose.holder_growth import proves_leak
from jupyter_memlens._diagnose.statements import describe_statements
from jupyter_memlens._diagnose.timeline import timeline_of
from jupyter_memlens._platform.runtime import debug
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.run import Evidence
from jupyter_memlens._report.model import Finding, ReportData
from jupyter_memlens._step.analysis.anatomy import anatomies_of, describe_step
from jupyter_memlens._units import format_bytes, format_seconds, plural

CAUSES: tuple[Callable[[Attribution], Iterable[Finding]], ...] = (
    find_graphs,
    find_objects,
    find_unheld,
    find_bounded,
    find_cycles,
    find_workers,
    find_file_backed,
    find_input_size,
    find_allocator,
)
_PILES = ("cycles", "bounded")


def diagnose(evidence: Evidence) -> ReportData:
    memories = evidence_by_device(evidence)
    report = ReportData(
        status=evidence.status,
        seconds=evidence.seconds,
        iterations=evidence.iterations,
        total_iterations=evidence.total,
        loop=evidence.loop,
        loop_names=list(evidence.loop_names),
        peak_bytes=memories[0].peak,
        tensors=evidence.tensors,
        lines=evidence.lines,
        timeline=timeline_of(evidence),
        notes=evidence.notes + _notes(evidence),
    )
    attributions = list(map(Attribution, memories))
    findings = _ranked([each for shares in attributions for find in CAUSES for each in _logged(find, shares)])
    if _can_judge(evidence, findings):
        _judge(report, attributions, findings)
    else:
        _withhold(report, attributions, findings)
        describe_statements(report, evidence.statements)
    # The step at the end of a leak is no larger than the others, and what looks like its graph may be the leak.
    report.anatomy = [each for each in anatomies_of(evidence) if each.basis == "measured" or not report.leak]
    if evidence.ran_out:
        _explain_running_out(report, memories)
    elif report.anatomy and not report.leak:
        _put_step_first(report)
    look_ahead(report, memories)
    return report


def _logged(find: Callable[[Attribution], Iterable[Finding]], shares: Attribution) -> list[Finding]:
    findings = list(find(shares))
    if shares.memory.evidence.status != "running":
        found = "; ".join(each.summary for each in findings) or "ruled out"
        debug.log(f"{find.__name__} on {shares.memory.device}: {found}")
    return findings


def _can_judge(evidence: Evidence, findings: list[Finding]) -> bool:
    """A short loop is judged where a holder proves a leak, or where the growth has used up the memory."""
    if evidence.steps >= thresholds.MIN_ITERATIONS:
        return True
    if evidence.ran_out and evidence.steps >= thresholds.MIN_ITERATIONS_WITH_PROOF:
        return True
    proven = {each.holder for each in evidence.holdings if proves_leak(each, evidence.steps)}
    return any(finding.leak and finding.holder in proven for finding in findings[:1])


def _judge(report: ReportData, attributions: list[Attribution], findings: list[Finding]) -> None:
    report.findings = [*findings] or [flat_finding(attributions[0].memory)]
    report.findings += [remark for shares in attributions for remark in remarks_on_objects(shares, findings)]
    top = report.findings[0]
    report.leak, report.cause, report.summary = top.leak, top.cause, top.summary
    leaks = [finding for finding in findings if finding.leak and finding.device == top.device]
    report.bytes_per_iteration = sum(finding.bytes_per_iteration for finding in leaks or [top])
    if not report.leak:
        _keep_open_questions_open(report, attributions, findings)


def _keep_open_questions_open(report: ReportData, attributions: list[Attribution], findings: list[Finding]) -> None:
    shares = max(attributions, key=Attribution.open_question)
    if rate := shares.open_question():
        why = "is still being looked for" if report.status == "running" else "was not found. A longer run may find it"
        report.leak, report.cause, report.findings = None, "none", findings
        report.bytes_per_iteration = shares.memory.per_iteration(rate)
        report.summary = f"Memory grows {shares.memory.rate_text(rate).removeprefix('+')}, and what keeps it {why}."
    elif report.status != "finished" and not any(each.cause == "input-size" for each in findings):
        for memory in (each.memory for each in attributions):
            if memory.trend.may_step_again and memory.change >= thresholds.ALARM:
                _too_soon_after_a_step(report, memory)


def _too_soon_after_a_step(report: ReportData, memory: DeviceEvidence) -> None:
    report.leak, report.cause, report.findings = None, "none", list(_grown_so_far(memory))
    when = memory.moment_text(memory.trend.levels_off_at or 0)
    report.summary = (
        f"Memory{memory.where} rose {format_bytes(memory.change)} after {when}, and the run has not lasted long "
        "enough since to tell whether that repeats."
    )


def _ranked(findings: list[Finding]) -> list[Finding]:
    """Leaks first, then by size."""
    leaked = {finding.device: finding.kept_bytes for finding in findings if finding.leak}
    named = {finding.holder for finding in findings if finding.leak}

    def is_explained_by_a_leak(finding: Finding) -> bool:
        if finding.cause == "input-size":
            return finding.kept_bytes <= 2.5 * leaked.get(finding.device, 0)
        return finding.cause == "bounded" and finding.holder is not None and finding.holder in named

    findings = [each for each in findings if not (is_explained_by_a_leak(each) or _is_slight_part(each, findings))]
    return sorted(findings, key=lambda each: (not each.leak, _is_by_product(each, findings), -each.kept_bytes))


def _is_slight_part(finding: Finding, findings: list[Finding]) -> bool:
    """Of a holder that has more on another device, as the nodes of a GPU's graphs are on the host."""
    if finding.holder is None or finding.kept_bytes >= thresholds.NOTABLE:
        return False
    elsewhere = [each for each in findings if each.holder == finding.holder and each.device != finding.device]
    return any(thresholds.A_GOOD_PART * each.kept_bytes > finding.kept_bytes for each in elsewhere)


def _is_by_product(finding: Finding, findings: list[Finding]) -> bool:
    """Memory that is kept free after a large input, or around a pile of its own order of size, is their doing."""
    return finding.cause == "allocator" and any(
        other.cause == "input-size" or (other.cause in _PILES and finding.kept_bytes < 4 * other.kept_bytes)
        for other in findings
        if other.device == finding.device
    )


def _withhold(report: ReportData, attributions: list[Attribution], findings: list[Finding]) -> None:
    evidence = attributions[0].memory.evidence
    report.findings = [each for each in findings if each.cause == "file-backed"]
    report.findings += [replace(each, leak=False) for each in findings if each.cause == "workers" and each.holder]
    report.findings += [each for shares in attributions for each in _grown_so_far(shares.memory)]
    change = _change_text([shares.memory for shares in attributions])
    if evidence.status == "running":
        report.summary = f"Watching. A verdict needs {thresholds.MIN_ITERATIONS} iterations."
    elif evidence.loop is None:
        report.summary = (
            f"{change} in {format_seconds(evidence.seconds)}. No loop was found, and only repetition tells a leak "
            "from work."
        )
    else:
        report.summary = (
            f"{change}, but {plural(evidence.iterations, 'iteration')} cannot tell a leak from warm-up. "
            f"Run at least {thresholds.MIN_ITERATIONS}, and better 30."
        )


def _change_text(memories: list[DeviceEvidence]) -> str:
    """Of the memory that changed most."""

    def change(memory: DeviceEvidence) -> int:
        start = memory.evidence.rows[0].reading
        if memory.is_host:
            return memory.last.resident - start.resident
        return memory.last.on(memory.device).allocated - start.on(memory.device).allocated

    memory = max(memories, key=lambda each: abs(change(each)))
    size = format_bytes(change(memory), signed=True)
    return f"Memory{memory.where} changed by {size} and peaked at {format_bytes(memory.peak)}"


def _grown_so_far(memory: DeviceEvidence) -> Iterator[Finding]:
    for holding in memory.holdings:
        if holding.is_owned and holding.grown > thresholds.NOTABLE:
            summary = f"`{holding.holder}` has grown {format_bytes(holding.grown)} so far."
            finding = memory.held_finding("graph" if holding.is_graph else "objects", False, summary, holding)
            finding.kept_bytes = holding.kept
            yield finding


def _put_step_first(report: ReportData) -> None:
    """Whoever asks for one step's anatomy does not need to hear that one step is too few to show a leak."""
    step = describe_step(report.anatomy[0])
    is_too_short = report.leak is None and report.iterations < thresholds.MIN_ITERATIONS
    report.summary = step if is_too_short else f"{step} {report.summary}"


def _explain_running_out(report: ReportData, memories: list[DeviceEvidence]) -> None:
    evidence, shortage = memories[0].evidence, memories[0].evidence.shortage
    device = shortage.refusal.device if shortage else HOST
    finding = explain_shortage(report, evidence, shortage) if shortage else ran_out_finding(memories[0])
    if any(each.leak and (each.device == device or not shortage) for each in report.findings):
        report.findings += [finding] if shortage else []
        return
    if anatomy := next((each for each in report.anatomy if each.device == device), None):
        finding.summary += f" {describe_step(anatomy)}"
        finding.advice = finding.advice if shortage else f"{advice_on_step(anatomy)} {RELEASE_FIRST}"
    if report.leak:  # elsewhere, and not what ended the run
        report.findings.append(finding)
        report.summary = f"{finding.summary} {report.summary}"
    else:
        _blame_running_out(report, finding, next((each for each in memories if each.device == device), memories[0]))


def _blame_running_out(report: ReportData, finding: Finding, memory: DeviceEvidence) -> None:
    """Where growth that is not understood has led up to it, there is no all-clear."""
    causes = [each for each in report.findings if each.cause != "none" and each.device == finding.device]
    if report.leak is False and not causes and memory.change < thresholds.ALARM:
        report.cause, report.findings, report.summary = (
            "none",
            [finding],
            f"{finding.summary} No steady growth led up to it.",
        )
    elif report.leak is False and causes and causes[0].kept_bytes >= memory.change / 2:
        report.findings, report.summary = [*causes, finding], f"{finding.summary} {causes[0].summary}"
    else:
        report.leak, report.cause, report.findings = None, "none", [finding, *causes]
        report.summary = " ".join([finding.summary, *(each.summary for each in causes[:1] if each.holder)])


def _notes(evidence: Evidence) -> list[str]:
    notes = [
        f"The memory of {device} cannot be read, so it is judged by what the variables hold there, with no forecast."
        for device in unread_devices(evidence)
    ]
    if evidence.step_loop:
        notes.append(
            f"The loop has too few iterations to judge by, so the verdict counts the {plural(evidence.steps, 'step')} "
            f"of the loop at {evidence.step_loop.file}:{evidence.step_loop.line}."
        )
    return notes
