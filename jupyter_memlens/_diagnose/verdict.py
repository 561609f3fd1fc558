"""From the recording of a run to its report. It is pure, so a saved recording replays to the same report."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memlens._diagnose.balance import balances_of, unexplained_in
from jupyter_memlens._diagnose.forecast import look_ahead
from jupyter_memlens._diagnose.loop_memory import unread_devices
from jupyter_memlens._diagnose.loop_verdict import LoopVerdict, judge_loop
from jupyter_memlens._diagnose.running_out import explain_running_out
from jupyter_memlens._diagnose.statements import describe_statements
from jupyter_memlens._diagnose.timeline import timeline_of
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.run import LoopRecording, Recording
from jupyter_memlens._report.model import Finding, ReportData
from jupyter_memlens._step.analysis.anatomy import anatomies_of, describe_step
from jupyter_memlens._units import format_bytes, plural


def diagnose(recording: Recording) -> ReportData:
    loops = recording.loops or [LoopRecording("second", recording.samples)]
    verdicts = [judge_loop(recording, loop) for loop in loops]
    main, *others = _by_importance(verdicts)
    report = _report_on(recording, main)
    for verdict in others:
        _add_other_loop(report, verdict)
    report.balance = balances_of(recording, [found for verdict in verdicts for found in verdict.attributions])
    if not main.is_judged and recording.status != "running":
        describe_statements(report, recording)
    if report.leak is False and recording.status == "finished":
        _doubt_if_unexplained(report, main)
    # The step at the end of a leak is no larger than the others, and what looks like its graph may be the leak.
    report.anatomy = [anatomy for anatomy in anatomies_of(recording) if anatomy.basis == "measured" or not report.leak]
    if recording.ran_out:
        explain_running_out(report, main.memories)
    elif report.anatomy and not report.leak:
        _put_step_first(report)
    look_ahead(report, main.memories)
    return report


def _by_importance(verdicts: list[LoopVerdict]) -> list[LoopVerdict]:
    """Leaks, then open questions, then other causes of growth. Where none has any, the run's main loop leads."""

    def rank(verdict: LoopVerdict) -> tuple[bool, bool, bool, bool, int]:
        is_leak = bool(verdict.leak)
        is_notable = is_leak or verdict.has_open_question or verdict.cause != "none"
        # Two loops that take turns both see a holder grow, and only one is seen to store in it.
        stores_here = is_leak and any(map(_is_seen_storing, _leaking_holdings(verdict)))
        kept = max(1, verdict.loop.kept) if is_notable else 0
        return not verdict.loop.is_set_up, is_leak, stores_here, verdict.has_open_question, kept

    return sorted(verdicts, key=rank, reverse=True)


def _leaking_holdings(verdict: LoopVerdict) -> list[Holding]:
    leaking = {finding.holder for finding in verdict.findings if finding.leak}
    return [holding for holding in verdict.loop.holdings if holding.holder in leaking]


def _is_seen_storing(holding: Holding) -> bool:
    return holding.store is not None and holding.store.observed


def _report_on(recording: Recording, verdict: LoopVerdict) -> ReportData:
    loop = verdict.loop
    return ReportData(
        status=recording.status,
        title=recording.title,
        started=recording.started,
        seconds=recording.seconds,
        leak=verdict.leak,
        cause=verdict.cause,
        summary=verdict.summary,
        ending=recording.ending,
        iterations=loop.iterations,
        counted_all=loop.is_exact or loop.location is None,
        total_iterations=loop.total,
        loop=loop.location,
        loop_names=list(loop.names),
        bytes_per_iteration=verdict.bytes_per_iteration,
        peak_bytes=verdict.memories[0].peak,
        rank=recording.rank,
        findings=list(verdict.findings),
        tensors=list(recording.tensors),
        lines=list(loop.lines),
        timeline=timeline_of(verdict.memories[0]),
        notes=[*recording.notes, *loop.notes, *_notes_on(loop), *_notes_on_start(verdict)],
        sources=list(recording.sources),
    )


def _add_other_loop(report: ReportData, verdict: LoopVerdict) -> None:
    """Its leaks that are not reported yet, or else one finding for what it keeps."""
    loop = verdict.loop
    location = loop.step_location or loop.location
    place = f"{location.file}:{location.line}" if location else ""
    if verdict.leak and not loop.is_set_up:
        leaks = [finding for finding in verdict.findings if finding.leak and _is_news(finding, report, loop)]
        for finding in leaks:
            finding.evidence.append(f"This is in another loop, at {place}." if place else "This is outside the loop.")
            finding.bytes_per_iteration = 0  # the report's iterations are those of its own loop
        position = sum(finding.leak for finding in report.findings)
        report.findings[position:position] = leaks
    elif location and loop.kept > thresholds.NOTABLE:
        top = verdict.findings[0] if verdict.findings else Finding("none", False, "")
        if top.holder is None or top.holder not in {finding.holder for finding in report.findings}:
            where = f" in `{top.holder}`" if top.holder else ""
            when = "once, before the later loop began" if loop.is_set_up else "with no sign of a leak"
            if verdict.leak is None and not loop.is_set_up:
                when = "but it ran too few iterations to tell whether that is a leak"
            summary = f"The loop at {place} kept {format_bytes(loop.kept)}{where}, {when}."
            report.findings.append(Finding("none", False, summary, loop.kept, holder=top.holder, location=location))


def _is_news(finding: Finding, report: ReportData, loop: LoopRecording) -> bool:
    """A loop that is entered again also sees what the others keep between its entries."""
    if finding.holder is None:
        return loop.kept >= thresholds.A_GOOD_PART * finding.kept_bytes
    return finding.holder not in {known.holder for known in report.findings}


def _doubt_if_unexplained(report: ReportData, verdict: LoopVerdict) -> None:
    """A healthy loop gives no all-clear to a run that has grown elsewhere, with nothing to show for it."""
    for balance in report.balance:
        in_loop = sum(found.unexplained for found in verdict.attributions if found.memory.device == balance.device)
        outside = unexplained_in(balance) - in_loop
        if outside >= thresholds.ALARM:
            where = "" if balance.device == HOST else f" on {balance.device}"
            report.leak = None
            report.cause = "none"
            report.summary = (
                f"The loop does not leak, but memory{where} grew {format_bytes(outside)} outside it, and no variable "
                "holds that. To judge that code, profile it by itself, in a loop."
            )


def _put_step_first(report: ReportData) -> None:
    """Whoever asks for one step's anatomy does not need to hear that one step is too few to show a leak."""
    step = describe_step(report.anatomy[0])
    is_too_short = report.leak is None and report.iterations < thresholds.MIN_ITERATIONS
    if report.cause == "bounded" and report.findings[0].saved:  # these graphs are the step's activations
        report.cause = "none"
        report.summary = "Memory does not keep growing."
        report.findings = []
        report.lines = []
    report.summary = step if is_too_short else f"{step} {report.summary}"


def _notes_on(loop: LoopRecording) -> list[str]:
    notes = [
        f"memlens cannot read how full {device} is, so it counts only what your variables hold there."
        for device in unread_devices(loop)
    ]
    if loop.step_location:
        notes.append(
            f"A step is one iteration of the inner loop at {loop.step_location.file}:{loop.step_location.line}, "
            f"which ran {plural(loop.steps, 'time')} in all."
        )
    return notes


def _notes_on_start(verdict: LoopVerdict) -> Iterator[str]:
    """A rerun often frees the last run's data first, and the process then grows less than the leak."""
    if not verdict.leak:
        return
    for memory in verdict.memories:
        levels = [memory.growth.level(row.reading) for row in memory.loop.rows]
        freed = levels[0] - min(levels[:-1], default=levels[0])
        if freed > thresholds.ALARM and levels[-1] > min(levels):
            yield (
                f"The loop first freed {format_bytes(freed)}{memory.where} that was held before it began, such as an "
                "earlier run's data. The growth is counted from there."
            )
