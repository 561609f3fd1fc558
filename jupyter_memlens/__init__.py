"""Find out whether a loop leaks memory, what holds it, which line stored it, and what to change.

In a notebook: `%load_ext jupyter_memlens`, then `%%memlens` on top of a cell. In a script: `with record():`.
"""

from . import testing
from ._api.record import record
from ._api.reports import compare, last, load
from ._api.scan import scan
from ._recording.guard import MemoryLimitExceeded
from ._report import Report

__all__ = ["MemoryLimitExceeded", "Report", "compare", "last", "load", "record", "scan", "testing"]


def load_ipython_extension(shell: object) -> None:
    from ._notebook.extension import load_extension  # a script does without IPython

    load_extension(shell)


def unload_ipython_extension(shell: object) -> None:
    from ._notebook.extension import unload_extension

    unload_extension(shell)
