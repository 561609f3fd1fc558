"""`%memlens fix` and `memlens fix`: making a report's edit, with no extension."""

from __future__ import annotations

from collections.abc import Callable

from jupyter_memlens._fixes.applying import edit_file, overlap
from jupyter_memlens._report.model import Fix, ReportData, SourceFile
from jupyter_memlens._source.identity import source_of
from jupyter_memlens._views import wording

EditCell = Callable[[SourceFile | None, str, list[Fix]], str]  # given its source and its label; says what it has done


def apply_fixes(report: ReportData, edit_cell: EditCell | None) -> str:
    """Returns what to tell the user. ValueError where there is an edit that cannot be made."""
    offered = [finding.fix for finding in report.findings if finding.fix]
    if report.kind == "scan":  # one finding may stand for several holders
        offered += [group.fix for group in report.tensors if group.fix and group.fix not in offered]
    if not offered:
        return _printable([_why_no_edit(report)])
    fixes = _made_together(offered)
    diff = [line for fix in fixes for line in (f"{fix.file}:{fix.line}", *_with_condition(fix), "")]
    try:
        outcome = _apply(report, fixes, edit_cell)
    except ValueError as error:
        refusal = f"{error}, so nothing was changed. Profile it again, or see to this by hand:"
        raise ValueError(_printable([refusal, *diff[:-1]])) from None
    afterwards = dict.fromkeys(fix.afterwards for fix in fixes)
    others = [f"The edit at {fix.file}:{fix.line} is still to be made." for fix in offered if fix not in fixes]
    return _printable([*diff, " ".join([outcome, *afterwards, *others])])


def _with_condition(fix: Fix) -> list[str]:
    return [fix.condition, *wording.diff(fix)] if fix.condition else wording.diff(fix)


def _made_together(offered: list[Fix]) -> list[Fix]:
    """The first, and those beside it in its cell or file."""
    fixes: list[Fix] = []
    for fix in offered:
        if fix.file == offered[0].file and not any(overlap(fix, other) for other in fixes):
            fixes.append(fix)
    return sorted(fixes, key=lambda fix: fix.line)


def _apply(report: ReportData, fixes: list[Fix], edit_cell: EditCell | None) -> str:
    label = fixes[0].file
    source = source_of(report, label)
    if source and source.path:
        try:
            edit_file(source.path, fixes)
        except OSError as error:
            raise ValueError(f"{source.path} cannot be edited ({error.strerror})") from None
        return f"Applied to {source.path}."
    if edit_cell is None:
        raise ValueError(f"{label} is a notebook's cell, which `%memlens fix` in that notebook can edit")
    return edit_cell(source, label, fixes)


def _why_no_edit(report: ReportData) -> str:
    leak = next((finding for finding in report.findings if finding.leak), None)
    if leak is None:
        return f"There is no edit to make, since no leak was found. {report.summary}"
    if leak.cause != "graph":
        reason = "memlens edits code only to free autograd graphs, where the results stay the same"
    elif leak.location is None:
        reason = "the line that keeps the graphs was not found"
    else:
        reason = "none could be shown to free the graphs and keep the results the same"
    return f"There is no edit to make: {reason}. {leak.summary} {' '.join(leak.advice.split())}"


def _printable(lines: list[str]) -> str:
    return "\n".join(map(wording.printable, lines))
