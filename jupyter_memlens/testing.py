"""Keeping a fixed leak fixed, in your own tests."""

from __future__ import annotations

import sys as _sys
from collections.abc import Callable as _Callable

from jupyter_memlens._api.record import Recording as _Recording
from jupyter_memlens._diagnosis.thresholds import MIN_ITERATIONS as _MIN_ITERATIONS
from jupyter_memlens._recording.supplements import Options as _Options
from jupyter_memlens._report import Report as _Report

__all__ = ["assert_no_leak"]


def assert_no_leak(step: _Callable[[], object], *, iterations: int = 40) -> _Report:
    """Call `step` that many times, and raise AssertionError with the diagnosis if memory leaks.

    Graphs that pile up fail at any rate, and other growth once it passes about 20 MB: raise `iterations` for a slow
    leak. Growth that cannot be explained fails too.
    """
    __tracebackhide__ = True
    if not callable(step):
        raise TypeError("assert_no_leak takes a function that runs one iteration: pass `step`, not `step()`.")
    if iterations < _MIN_ITERATIONS:
        raise ValueError(f"{iterations} iterations cannot tell a leak from warm-up. Give at least {_MIN_ITERATIONS}.")
    with _Recording(_Options(), None, quiet=True, roots={"step": step}, caller=_sys._getframe(1)) as run:
        for _ in run.track(range(iterations)):
            step()
    if run.report.leak is not False:
        raise AssertionError(f"\n{run.report}")
    return run.report
