"""Find out whether a loop leaks memory, what holds it, which line stored it, and what to change.

In a notebook: `%load_ext jupyter_memlens`, then `%%memlens` on top of a cell. In a script: `with record():`.
"""

from jupyter_memlens import testing
from jupyter_memlens._frontends.api.kernel import cells, top, why
from jupyter_memlens._frontends.api.record import record
from jupyter_memlens._frontends.api.report import Report
from jupyter_memlens._frontends.api.reports import compare, last, load
from jupyter_memlens._frontends.api.scan import scan
from jupyter_memlens._record.guard import MemoryLimitExceeded

__all__ = [
    "MemoryLimitExceeded",
    "Report",
    "cells",
    "compare",
    "last",
    "load",
    "record",
    "scan",
    "testing",
    "top",
    "why",
]


def load_ipython_extension(shell: object) -> None:
    from jupyter_memlens._frontends.notebook.extension import load_extension  # a script does without IPython

    load_extension(shell)


def unload_ipython_extension(shell: object) -> None:
    from jupyter_memlens._frontends.notebook.extension import unload_extension

    unload_extension(shell)
