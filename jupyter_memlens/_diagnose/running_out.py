"""The verdict on a run that has met its limit, or whose allocation has failed."""

from __future__ import annotations

from jupyter_memlens._diagnose.causes.flat import ran_out_finding
from jupyter_memlens._diagnose.causes.out_of_memory import advice_on_step, explain_shortage
from jupyter_memlens._diagnose.loop_memory import LoopMemory
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._report.model import Finding, ReportData
from jupyter_memlens._step.analysis.anatomy import describe_step


def explain_running_out(report: ReportData, memories: list[LoopMemory]) -> None:
    recording = memories[0].recording
    shortage = recording.shortage
    device = shortage.refusal.device if shortage else HOST
    finding = explain_shortage(report, recording, shortage) if shortage else ran_out_finding(memories[0])
    if any(finding.leak and (finding.device == device or not shortage) for finding in report.findings):
        report.findings += [finding] if shortage else []
        return
    if anatomy := next((each for each in report.anatomy if each.device == device), None):
        finding.summary += f" {describe_step(anatomy)}"
        finding.advice = finding.advice if shortage else advice_on_step(recording, anatomy)
    if report.leak:  # elsewhere, and not what ended the run
        report.findings.append(finding)
        report.summary = f"{finding.summary} {report.summary}"
    else:
        _blame_running_out(
            report, finding, next((memory for memory in memories if memory.device == device), memories[0])
        )


def _blame_running_out(report: ReportData, finding: Finding, memory: LoopMemory) -> None:
    """Where growth that is not understood has led up to it, there is no all-clear."""
    causes = [each for each in report.findings if each.cause != "none" and each.device == finding.device]
    if report.leak is False and not causes and memory.change < thresholds.ALARM:
        report.cause, report.findings, report.summary = (
            "none",
            [finding],
            f"{finding.summary} Memory was not growing before that, so it is not a leak.",
        )
    elif report.leak is False and causes and causes[0].kept_bytes >= memory.change / 2:
        has_step = any(anatomy.device == finding.device for anatomy in report.anatomy)  # whose advice says most
        report.findings = [finding, *causes] if has_step else [*causes, finding]
        report.summary = f"{finding.summary} {causes[0].summary}"
    else:
        report.leak, report.cause, report.findings = None, "none", [finding, *causes]
        report.summary = " ".join([finding.summary, *(cause.summary for cause in causes[:1] if cause.holder)])
