"""Keeping a fixed leak fixed, in your own tests."""

from __future__ import annotations

import sys as _sys
from collections.abc import Callable as _Callable

from jupyter_memlens._frontends.api.assertion import check_step as _check_step
from jupyter_memlens._frontends.api.report import Report as _Report
from jupyter_memlens._recording.thresholds import MIN_ITERATIONS as _MIN_ITERATIONS
from jupyter_memlens._sizes import parse_allowance as _parse_allowance

__all__ = ["assert_no_leak"]


def assert_no_leak(step: _Callable[[], object], *, iterations: int = 40, allow: str = "1kB") -> _Report:
    """Call `step` that many times, and raise AssertionError with the diagnosis if memory leaks.

    `allow` is how much a call may keep. Graphs that pile up fail at any rate, and a container with a `maxlen` or a
    `maxsize` may fill up. An `async` step is run to its end, on an event loop of its own.
    """
    __tracebackhide__ = True
    if not callable(step):
        raise TypeError("assert_no_leak takes a function that runs one iteration: pass `step`, not `step()`.")
    if iterations < _MIN_ITERATIONS:
        raise ValueError(f"{iterations} iterations cannot tell a leak from warm-up. Give at least {_MIN_ITERATIONS}.")
    return _check_step(step, iterations, _parse_allowance(allow), _sys._getframe(1))
