"""Find out whether a loop leaks memory, what holds it, which line stored it, and what to change.

In a notebook: `%load_ext jupyter_memlens`, then `%%memlens` on top of a cell. In a script: `with record():`.
"""

import importlib as _importlib
import typing as _typing

from jupyter_memlens import testing
from jupyter_memlens._frontends.api.record import record
from jupyter_memlens._frontends.api.report import Report
from jupyter_memlens._record.guard import MemoryLimitExceeded

if _typing.TYPE_CHECKING:
    from jupyter_memlens._frontends.api.kernel import cells, top, why
    from jupyter_memlens._frontends.api.reports import compare, last, load
    from jupyter_memlens._frontends.api.scan import scan

# A run does without these, so each is imported from its module when it is first asked for.
_MODULES = {
    "cells": "kernel",
    "top": "kernel",
    "why": "kernel",
    "scan": "scan",
    "compare": "reports",
    "last": "reports",
    "load": "reports",
}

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


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_importlib.import_module(f"{__name__}._frontends.api.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]


def load_ipython_extension(shell: object) -> None:
    from jupyter_memlens._frontends.notebook.extension import load_extension  # a script does without IPython

    load_extension(shell)


def unload_ipython_extension(shell: object) -> None:
    from jupyter_memlens._frontends.notebook.extension import unload_extension

    unload_extension(shell)
