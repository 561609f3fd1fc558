"""Getting reports back, and comparing them."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from pathlib import Path

from jupyter_memlens._frontends.api.host import Process
from jupyter_memlens._frontends.api.report import Report, as_report
from jupyter_memlens._report.comparison import compare_runs
from jupyter_memlens._report.storage.files import read_report
from jupyter_memlens._report.storage.journal import find_run, latest
from jupyter_memlens._report.storage.owner import current_owner


def last() -> Report:
    """The latest run of this notebook or folder, even if its process was killed. LookupError if there is none."""
    if Process.runs:
        return Process.runs[-1]
    found = latest(current_owner(vars(sys.modules["__main__"])))
    if found is None:
        raise LookupError("no run has been recorded here yet. Add %%memlens to a cell, or use record().")
    return as_report(found)


def introduced(report: Report) -> Report:
    """With a sentence that says which run it is, for a reader who has not just watched it."""
    when = report.started[:19].replace("T", " at ")
    state = " It is still running." if report.status == "running" else ""
    return replace(report, introduction=f"This is the run of {report.title} that began on {when}.{state}")


def recover(title: str, started: str) -> Report:
    """For the view of a run that the page has lost track of: js/recovery.js calls it."""
    found = find_run(title, started)
    if found is None:
        raise LookupError("This machine has no journal of that run.")
    return as_report(found)


def load(path: str | os.PathLike[str]) -> Report:
    """Read a saved report, JSON or HTML. It runs no code; a file that is no report gets a ValueError."""
    return as_report(read_report(path))


def compare(*runs: Report | str | os.PathLike[str]) -> Report:
    """Did the fix work? It takes reports or files, the earlier first, or the files of a job's ranks.

    With no arguments, it compares the last two runs.
    """
    if not runs and len(Process.runs) < 2:
        raise ValueError("there are not two runs to compare yet. Profile the cell before and after the fix.")
    for run in runs:
        if not isinstance(run, Report | str | os.PathLike):
            raise TypeError(f"compare takes reports or the names of their files, not a {type(run).__name__}.")
    return as_report(compare_runs([_named(run) for run in runs or Process.runs]))


def _named(run: Report | str | os.PathLike[str]) -> Report:
    """As the user knows it: by its file or its variable."""
    if not isinstance(run, Report):
        return replace(load(run), name=Path(run).stem)
    variables = list(vars(sys.modules["__main__"]).items())
    names = (name for name, value in variables if value is run and not str(name).startswith("_"))
    return replace(run, name=next(names, ""))
