"""Getting reports back, and comparing them."""

from __future__ import annotations

import os
import sys

from jupyter_memlens._api.host import Process
from jupyter_memlens._comparison import compare_runs
from jupyter_memlens._report import Report, as_report
from jupyter_memlens._storage.files import read_report
from jupyter_memlens._storage.journal import current_owner, latest


def last() -> Report:
    """The latest run of this notebook or folder, even if its process was killed. LookupError if there is none."""
    if Process.runs:
        return Process.runs[-1]
    found = latest(current_owner(vars(sys.modules["__main__"])))
    if found is None:
        raise LookupError("no run has been recorded here yet. Add %%memlens to a cell, or use record().")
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
    return as_report(compare_runs([run if isinstance(run, Report) else load(run) for run in runs or Process.runs]))
