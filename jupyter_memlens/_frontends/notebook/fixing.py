"""`%memlens fix`: the last report's edit, with no extension."""

from __future__ import annotations

from jupyter_memlens._fixes.applying import edit_file, edited_text, overlap
from jupyter_memlens._frontends.api.host import Process
from jupyter_memlens._frontends.api.reports import last
from jupyter_memlens._frontends.notebook.host import NotebookHost
from jupyter_memlens._report.model import Fix, ReportData
from jupyter_memlens._source.identity import source_of
from jupyter_memlens._views import wording


def apply_last_fix(host: NotebookHost) -> str:
    """Returns what to tell the user. ValueError where there is an edit that cannot be made."""
    report = Process.scan_since_run or last()
    offered = [finding.fix for finding in report.findings if finding.fix]
    if not offered:
        return _printable([_why_no_edit(report)])
    fixes = _made_together(offered)
    diff = [line for fix in fixes for line in (f"{fix.file}:{fix.line}", *_with_condition(fix), "")]
    try:
        outcome = _apply(host, report, fixes)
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


def _apply(host: NotebookHost, report: ReportData, fixes: list[Fix]) -> str:
    label = fixes[0].file
    source = source_of(report, label)
    if source and source.path:
        try:
            edit_file(source.path, fixes)
        except OSError as error:
            raise ValueError(f"{source.path} cannot be edited ({error.strerror})") from None
        return f"Applied to {source.path}."
    text = source and (source.text or host.cell_with(source.digest))
    if not text:
        raise ValueError(f"neither the report nor IPython's history has the text of {label}")
    host.shell.set_next_input(edited_text(text, fixes))
    return f"The next input is {label} with the edit, to take its place."


def _why_no_edit(report: ReportData) -> str:
    leak = next((finding for finding in report.findings if finding.leak), None)
    if leak is None:
        return f"There is no edit to make, since no leak was found. {report.summary}"
    if leak.cause != "graph":
        reason = "only a kept autograd graph can be mended without changing what the code does"
    elif leak.location is None:
        reason = "the line that keeps the graphs was not found"
    else:
        reason = "none could be shown to free the graphs and keep the results the same"
    return f"There is no edit to make: {reason}. {leak.summary} {' '.join(leak.advice.split())}"


def _printable(lines: list[str]) -> str:
    return "\n".join(map(wording.printable, lines))
