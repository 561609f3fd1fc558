"""The check behind `testing.assert_no_leak`."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Sequence
from operator import attrgetter
from types import FrameType

from jupyter_memlens._frontends.api.event_loop import OwnEventLoop
from jupyter_memlens._frontends.api.host import Process
from jupyter_memlens._frontends.api.record import RecordedBlock
from jupyter_memlens._frontends.api.report import Report
from jupyter_memlens._record.metering.call_growth import CallGrowth
from jupyter_memlens._record.plugins import Options
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._units import format_bytes


def check_step(step: Callable[[], object], iterations: int, allowed: int, caller: FrameType) -> Report:
    """Raises AssertionError if a call keeps more than `allowed` bytes, or graphs pile up."""
    __tracebackhide__ = True
    growth = CallGrowth(iterations)
    # A sampler's own allocations would land in the calls' readings.
    recording = RecordedBlock(Options(has_sampler=False), None, quiet=True, roots={"step": step}, caller=caller)
    with contextlib.closing(OwnEventLoop()) as event_loop, recording as run:
        for index in run.track(range(iterations)):
            growth.begin_call(index)
            result = step()  # from this frame, since what other functions of ours call is not traced
            if inspect.isgenerator(result) or inspect.isasyncgen(result):
                raise TypeError("The step returned a generator, whose code has not run. Pass one that uses it up.")
            if inspect.isawaitable(result):
                with event_loop.ready_to_run() as loop:
                    loop.run_until_complete(result)
            del result
            growth.end_call(index)
    if failure := _failure(run.report, Process.holdings, growth, allowed):
        raise AssertionError(f"\n{failure}")
    return run.report


def _failure(report: Report, holdings: Sequence[Holding], growth: CallGrowth, allowed: int) -> str | None:
    has_graphs = any(finding.leak and finding.cause == "graph" for finding in report.findings)
    is_allowed = 0 < report.bytes_per_iteration <= allowed
    if has_graphs or (report.leak is not False and not is_allowed):
        return str(report)
    growing = [holding for holding in holdings if not holding.has_stopped]
    unbounded = [holding for holding in growing if holding.capacity is None]
    kept = growth.bytes_per_call() - sum(holding.rate for holding in growing if holding.capacity is not None)
    if not growth.sees_malloc:
        kept = max(kept, sum(holding.rate for holding in unbounded))
    if kept <= allowed:
        return None
    lines = [f"LEAK  Each call keeps {format_bytes(kept)}, and {format_bytes(allowed)} is allowed."]
    largest = max(unbounded, key=attrgetter("rate"), default=None)
    if largest and largest.rate > thresholds.A_GOOD_PART * kept:
        lines.append(f"`{largest.holder}` grows {format_bytes(largest.rate)} a call.")
    lines.append("More iterations give a fuller diagnosis. If the growth is intended, raise `allow`.")
    return "\n      ".join(lines)
