"""`%memlens fix`: the edit of the report that was shown last."""

from __future__ import annotations

import functools

from jupyter_memlens._fixes.applying import edited_text
from jupyter_memlens._frontends.api.fixing import apply_fixes
from jupyter_memlens._frontends.api.host import Process
from jupyter_memlens._frontends.api.reports import last
from jupyter_memlens._frontends.notebook.host import NotebookHost
from jupyter_memlens._report.model import Fix, SourceFile


def apply_last_fix(host: NotebookHost) -> str:
    """Returns what to tell the user. ValueError where there is an edit that cannot be made."""
    return apply_fixes(Process.shown_since_run or last(), functools.partial(_edit_cell, host))


def _edit_cell(host: NotebookHost, source: SourceFile | None, label: str, fixes: list[Fix]) -> str:
    text = source and (source.text or host.cell_with(source.digest))
    if not text:
        raise ValueError(f"neither the report nor IPython's history has the text of {label}")
    host.shell.set_next_input(edited_text(text, fixes))
    return f"The next input is {label} with the edit, to take its place."
