"""`%memlens fix`: the last report's edit, with no extension."""

from __future__ import annotations

from jupyter_memlens._notebook.host import NotebookHost


def apply_last_fix(host: NotebookHost) -> str:
    """Returns what to tell the user."""
    raise ValueError("the last report has no edit.")
