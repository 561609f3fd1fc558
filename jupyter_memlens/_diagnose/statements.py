"""What a cell kept and where it peaked, where there is no repetition to tell a leak by."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, groupby

from jupyter_memlens._diagnose.loop_verdict import NO_LOOP, SAME_SIZE, too_few_iterations
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.run import Recording
from jupyter_memlens._recording.statements import KeptName, Statement
from jupyter_memlens._report.model import Finding, Line, ReportData
from jupyter_memlens._units import MB, format_bytes

_WORTH_TELLING = 2 * MB  # readings of a statement that does nothing differ by a fraction of this
_SEE_TOP = "`%memlens top` shows how much deleting it would free."
_A_SPIKE = 0.1  # of the peak, that is gone again at the end
_UNEXPLAINED = 0.2  # of what was kept


def describe_statements(report: ReportData, recording: Recording) -> None:
    """Where a loop that was too short to judge has found holders of its own, they say more."""
    statements = list(recording.statements)
    if not statements:
        _add_names(report, () if recording.step_parts else recording.names)
        return
    kept = sum(statement.kept for statement in statements)
    height, top = _highest(statements, kept)
    findings = [*map(_name_finding, recording.names), *_unnamed_finding(recording, kept)]
    sees_malloc = any(reading.pools for reading in recording.checkpoints[-1:])
    summary = _kept_text(kept, recording.names, sees_malloc=sees_malloc)
    if top:
        findings.append(_peak_finding(top))
        if sees_malloc and abs(kept) < _WORTH_TELLING and not recording.names:
            summary = "The cell kept no memory."
        summary += (
            f" Memory was highest during line {top.line}, at {_at_least(height, top)} more than when the cell began."
        )
    if _has_no_loop(report, recording):
        report.summary = summary
        report.loop = None
        report.iterations = 0
        report.total_iterations = None
        report.notes = [*recording.notes, NO_LOOP]
    elif findings and not any(finding.holder for finding in report.findings):
        report.summary = f"{too_few_iterations(report.iterations)} {summary}"
    else:
        return
    report.findings = findings + [finding for finding in report.findings if not finding.holder]
    if report.findings and not report.lines:
        report.lines = [_line(list(group)) for _, group in groupby(statements, key=lambda each: each.line)]


def _has_no_loop(report: ReportData, recording: Recording) -> bool:
    """A few turns of a loop inside a library, as in reading a file, are not a loop to the user."""
    if report.loop is None:
        return True
    return not report.findings and all(loop.is_in_library for loop in recording.loops)


def _add_names(report: ReportData, names: Sequence[KeptName]) -> None:
    """For code with no loop that was not measured statement by statement, such as a script."""
    if report.loop is None:
        report.findings[:0] = map(_name_finding, names)


def _kept_text(kept: int, names: Sequence[KeptName], *, sees_malloc: bool) -> str:
    if kept <= -_WORTH_TELLING:
        return f"The cell freed {format_bytes(-kept)}."
    if kept < _WORTH_TELLING:
        return _unchanged_text(names, sees_malloc=sees_malloc)
    if not names:
        return f"The cell kept {format_bytes(kept)}, but not in a variable that it names."
    if len(names) == 1 and abs(names[0].size - kept) < _UNEXPLAINED * kept:
        return f"The cell kept {format_bytes(kept)}, in `{names[0].holder}`."
    return f"The cell kept {format_bytes(kept)}, and `{names[0].holder}` holds the most."


def _unchanged_text(names: Sequence[KeptName], *, sees_malloc: bool) -> str:
    unchanged = "Memory use did not change" if sees_malloc else SAME_SIZE
    if names:
        return f"{unchanged}{_in_place_of(names[0])}."
    if sees_malloc:
        return f"{unchanged}."
    return f"{unchanged}, but older variables may have grown into freed memory: `%memlens top` shows their sizes."


def _in_place_of(name: KeptName) -> str:
    if name.is_rebound:
        return f": the new `{name.holder}` replaced an old one of the same size"
    return f": `{name.holder}` holds {format_bytes(name.size)}, in memory that had been freed before"


def _name_finding(name: KeptName) -> Finding:
    where = "" if name.device == HOST else f" on {name.device}"
    evidence = ["Most of it is the autograd graph behind the tensor."] * name.has_graph
    evidence += ["It replaced the variable's old value."] * name.is_rebound
    origin = f", from line {name.statement.line}" if name.statement else ""
    return Finding(
        cause="objects",
        leak=False,
        summary=f"`{name.holder}` holds {format_bytes(name.size)}{where}{origin}.",
        kept_bytes=name.size,
        device=name.device,
        holder=name.holder,
        location=name.statement.location if name.statement else None,
        evidence=evidence,
        advice=_SEE_TOP if name.statement else "",
    )


def _unnamed_finding(recording: Recording, kept: int) -> list[Finding]:
    rest = kept - sum(name.size for name in recording.names)
    if rest < max(_WORTH_TELLING, _UNEXPLAINED * kept):
        return []

    def unnamed(statement: Statement) -> int:
        return statement.kept - sum(name.size for name in recording.names if name.statement == statement)

    most = max(recording.statements, key=unnamed)
    summary = f"{format_bytes(rest)} of it, mostly from line {most.line}, is in no variable that the cell names."
    why = (
        "That is usual for imports, a library's cache, garbage that has not been collected yet, and what a called "
        "function stores elsewhere. `%memlens top` looks in every variable."
    )
    return [Finding("none", False, summary, rest, exact=False, location=most.location, evidence=[why])]


def _heights(statements: list[Statement]) -> list[tuple[int, Statement]]:
    """Each one's peak above the level at which the first began."""
    levels = accumulate((statement.kept for statement in statements), initial=0)
    return [(level + each.peak, each) for level, each in zip(levels, statements, strict=False)]


def _highest(statements: list[Statement], kept: int) -> tuple[int, Statement | None]:
    """No statement where the cell ends about as high as it ever was."""
    rising = [pair for pair in _heights(statements) if pair[1].peak >= _WORTH_TELLING]
    height, top = max(rising, key=lambda pair: pair[0], default=(0, None))
    return height, top if height - max(0, kept) >= max(_WORTH_TELLING, _A_SPIKE * height) else None


def _peak_finding(top: Statement) -> Finding:
    summary = f"Line {top.line} by itself needed {_at_least(top.peak, top)} while it ran: `{top.location.source}`"
    return Finding("none", False, summary, exact=top.is_peak_exact, device=top.device, location=top.location)


def _at_least(size: int, statement: Statement) -> str:
    return f"{'' if statement.is_peak_exact else 'at least '}{format_bytes(size)}"


def _line(statements: list[Statement]) -> Line:
    """Of those that share one."""
    sizes = sum(statement.kept for statement in statements), max(height for height, _ in _heights(statements))
    kept, peak = (size if abs(size) >= _WORTH_TELLING / 4 else 0 for size in sizes)
    at = statements[0].location
    return Line(at.file, at.line, at.source, None, kept, peak, all(statement.is_peak_exact for statement in statements))
