"""Looking for retained graphs, with no recording."""

from __future__ import annotations

import contextlib
import datetime
import sys
import time
from collections import ChainMap
from dataclasses import replace
from types import FrameType

from jupyter_memlens._diagnose.scan import diagnose_scan
from jupyter_memlens._fixes.fixing import store_of
from jupyter_memlens._fixes.stores.facts import SourceFacts
from jupyter_memlens._frontends.api.host import Process, ScanProgress
from jupyter_memlens._frontends.api.report import Report, as_report
from jupyter_memlens._heap.listing import list_tensors
from jupyter_memlens._heap.retention.expressions import evaluate, spelled
from jupyter_memlens._heap.scope import Scope
from jupyter_memlens._heap.snapshot import Limits, Snapshot, take_snapshot
from jupyter_memlens._platform.probes.heap import trim_heap
from jupyter_memlens._platform.probes.limits import LimitProbe
from jupyter_memlens._platform.runtime import torch_version
from jupyter_memlens._platform.runtime.faults import Faults
from jupyter_memlens._platform.runtime.frames import frame_variables
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.paths import overlap
from jupyter_memlens._source.identity import identified

LIMITS = Limits(work=50_000_000, extrapolate=False)
_UNCHANGED = 0.9  # of its size
_LARGE = 200_000  # objects


def scan(name: str | None = None) -> Report:
    """The tensors that still carry grad history, under every variable or only under `name`.

    `name` is a variable, followed by any attributes and constant indexes.

    It runs none of your code, changes no tensor and keeps nothing alive.
    """
    frame = sys._getframe(1)
    return scan_scope(Scope(frame.f_globals, [frame], list_roots=Process.host.roots), name)


def scan_scope(scope: Scope, name: str | None) -> Report:
    began = time.perf_counter()
    started = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
    if name is not None:
        scope = _scope_of(name, scope)
        name = spelled(name)
    faults = Faults()
    snapshot = _take(scope, faults)
    facts = SourceFacts(Process.host.sources(), _filename(scope.frames))
    found = [
        (group, _explained(holding, facts) if group.piles_up else holding) for group, holding in list_tensors(snapshot)
    ]
    report = diagnose_scan(found, _kept_by_host(scope, snapshot))
    report.notes += faults.notes
    report.title, report.started, report.seconds = name or "all variables", started, time.perf_counter() - began
    if snapshot.interrupted:
        report.status = "interrupted"
    if torch_version.is_too_old():
        report.notes.append(torch_version.too_old_note())
        report.leak = report.leak or None
    elif snapshot.interrupted or snapshot.root.total.partial:
        why = "was interrupted" if snapshot.interrupted else "met its limit of objects, time or free memory"
        report.notes.append(f"The scan {why} after {snapshot.objects:,} objects, so its sizes are lower bounds.")
        if not report.leak:
            report.leak = None
    Process.shown_since_run = as_report(identified(report, facts.sources))  # for `%memlens fix`
    return Process.shown_since_run


def size_kept_by_host(scope: Scope) -> int:
    """What results, printed text and the last error keep beyond the variables."""
    return sum(_kept_by_host(scope, _take(scope, Faults())).values())


def _kept_by_host(scope: Scope, snapshot: Snapshot) -> dict[str, int]:
    of_host = scope.kept_by_host()
    return {step.name: node.total.everything for step, node in snapshot.root.children.items() if step in of_host}


def _explained(holding: Holding, facts: SourceFacts) -> Holding:
    """What the latest run saw of this same pile outweighs the source, unless a later cell stores in it too."""
    store = store_of(holding, facts)
    later_cells = {label for name, label in facts.sources.cells().items() if name not in Process.earlier_cells}
    for seen in () if store and store.location.file in later_cells else Process.holdings:
        is_same = overlap(seen.path, holding.path) and seen.is_graph and seen.kept >= _UNCHANGED * holding.kept
        if is_same and seen.store and not seen.released and seen.items >= holding.items:
            return replace(holding, store=seen.store, usage=seen.usage)
    return replace(holding, store=store)


def _take(scope: Scope, faults: Faults) -> Snapshot:
    with contextlib.closing(ScanProgress(Process.host)) as progress:
        snapshot = take_snapshot(scope, LIMITS.within(LimitProbe().read().headroom), faults, progress=progress)
    if snapshot.objects > _LARGE:
        trim_heap()  # gives the walk's working memory back
    return snapshot


def _scope_of(expression: str, scope: Scope) -> Scope:
    if not isinstance(expression, str):
        raise TypeError('scan takes the name of a variable, as in scan("results"), not its value.')
    visible = ChainMap(*map(frame_variables, scope.frames), dict(scope.namespace))
    value = evaluate(expression, visible)
    name = spelled(expression)
    return Scope(scope.namespace, extra={name: value}, only={name})


def _filename(frames: list[FrameType]) -> str:
    return frames[-1].f_code.co_filename if frames else ""
