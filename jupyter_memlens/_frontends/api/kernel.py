"""Questions about the whole process, with no recording."""

from __future__ import annotations

import contextlib
import datetime
import gc
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

from jupyter_memlens._frontends.api.host import Host, Process, ScanProgress
from jupyter_memlens._frontends.api.report import Report, as_report
from jupyter_memlens._heap.modules import current_modules
from jupyter_memlens._heap.reader import ObjectReader
from jupyter_memlens._heap.retention.answers import top_report, variable_report, why_report, why_unnamed_report
from jupyter_memlens._heap.retention.expressions import evaluate, spelled, why_gone
from jupyter_memlens._heap.retention.query import RetentionQuery
from jupyter_memlens._heap.retention.ranking import member_roots
from jupyter_memlens._heap.retention.regions import Regions
from jupyter_memlens._heap.retention.remainder import read_totals
from jupyter_memlens._heap.retention.unnamed import lost_weights
from jupyter_memlens._heap.roots import Root, locals_of, open_figures, users_modules
from jupyter_memlens._platform.probes.limits import LimitProbe
from jupyter_memlens._platform.runtime.arrays import items_of, listed, sparing_arrays
from jupyter_memlens._platform.runtime.frames import frame_variables
from jupyter_memlens._platform.runtime.interpreter import CALLER_KEEPS_ARGUMENTS
from jupyter_memlens._report.model import ReportData


def top(name: str | None = None) -> Report:
    """Variables by what dropping them would free; with `name`, what is inside that variable.

    It runs none of your code and keeps nothing alive.
    """
    if name is not None and not isinstance(name, str):
        raise TypeError('top takes the name of a variable, as in top("results"), not its value.')
    frame = sys._getframe(1)
    return top_in(frame.f_globals, name, frame)


def why(obj: object) -> Report:
    """Every path that keeps this object's memory alive, and the statements that free it."""
    frame = sys._getframe(1)
    with sparing_arrays():
        target = Root("", "member", listed([obj]), passing=int(CALLER_KEEPS_ARGUMENTS))
        del obj
        return _answer(frame.f_globals, [frame], [target], lambda regions: why_report(regions, 0))


def cells() -> Report:
    """Memory by cell, since `%memlens auto on`. LookupError where cells have not been watched."""
    if Process.cells is None:
        raise LookupError("no cells have been watched. In a notebook, run `%memlens auto on` first.")
    return as_report(Process.cells())


@sparing_arrays()
def top_in(namespace: Mapping[str, Any], name: str | None, frame: FrameType | None = None) -> Report:
    frames = [frame] if frame else []
    if name is None:
        with contextlib.closing(ScanProgress(Process.host)) as progress:
            return top_of_all(namespace, frames, Process.host, progress)
    values = listed([evaluate(name, _visible(namespace, frame))])
    name = spelled(name)
    members = member_roots(name, values.pop(), ObjectReader(current_modules()))
    report = _answer(namespace, frames, members, lambda regions: variable_report(regions, 0))
    report.title = name
    return report


@sparing_arrays()
def top_of_all(
    namespace: Mapping[str, Any], frames: Sequence[FrameType], host: Host, progress: Callable[[int], None]
) -> Report:
    """`frames` are running on this thread, and their variables count too."""
    gc.collect()
    totals = read_totals()
    roots = [*_all_roots(namespace, frames, host), *lost_weights(namespace)]
    query = RetentionQuery(roots, [namespace], LimitProbe().read().headroom, progress, is_about_first=False)
    report = _timed(query, lambda regions: top_report(regions, totals, in_notebook=host.is_notebook))
    report.title = "all variables"
    return report


@sparing_arrays()
def why_in(namespace: Mapping[str, Any], expression: str) -> Report:
    if missing := why_gone(expression, namespace):
        gc.collect()
        report = _answer(namespace, [], lost_weights(namespace), lambda regions: why_unnamed_report(regions, missing))
        report.summary = f"`{expression.strip()}` is gone. {report.summary}"
        return report
    values = listed([evaluate(expression, namespace)])
    target = Root(spelled(expression), "member", values)
    return _answer(namespace, [], [target], lambda regions: why_report(regions, 0))


def _visible(namespace: Mapping[str, Any], frame: FrameType | None) -> Mapping[str, Any]:
    return dict(items_of(namespace)) | frame_variables(frame) if frame else namespace


def _all_roots(namespace: Mapping[str, Any], frames: Sequence[FrameType], host: Host) -> list[Root]:
    in_functions = [root for frame in frames for root in locals_of(frame)]
    return [*in_functions, *host.roots(namespace), *users_modules(namespace), *open_figures()]


def _answer(
    namespace: Mapping[str, Any],
    frames: Sequence[FrameType],
    asked: list[Root],
    report_on: Callable[[Regions], ReportData],
) -> Report:
    """The question is about the first of `asked`, if there is one."""
    gc.collect()  # garbage would count as a keeper of whatever it refers to
    roots = [*asked, *_all_roots(namespace, frames, Process.host)]
    with contextlib.closing(ScanProgress(Process.host)) as progress:
        return _timed(
            RetentionQuery(roots, [namespace], LimitProbe().read().headroom, progress, bool(asked)), report_on
        )


def _timed(query: RetentionQuery, report_on: Callable[[Regions], ReportData]) -> Report:
    began = time.perf_counter()
    started = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
    report = query.answer(report_on)
    report.started = started
    report.seconds = time.perf_counter() - began
    return as_report(report)
