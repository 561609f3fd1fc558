"""`%memlens auto`: every cell is watched, between IPython's events."""

from __future__ import annotations

import gc
import sys
import threading
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from IPython.display import Pretty, display

from jupyter_memlens._diagnose.balance import free_on, taken_on
from jupyter_memlens._diagnose.growth import rise_by_device
from jupyter_memlens._frontends.api.host import Process
from jupyter_memlens._frontends.api.report import as_report
from jupyter_memlens._frontends.notebook.error_hook import ErrorHook
from jupyter_memlens._frontends.notebook.host import NotebookHost
from jupyter_memlens._heap.roots import open_figures
from jupyter_memlens._heap.scope import Scope
from jupyter_memlens._heap.snapshot import Snapshot, take_snapshot
from jupyter_memlens._record.cells.history import CellHistory, CellRun
from jupyter_memlens._record.cells.report import cells_report, remark_on
from jupyter_memlens._record.cells.watch import CellWatch
from jupyter_memlens._record.investigation.inspector import SHALLOW, Setting
from jupyter_memlens._record.metering.checkpoints import CheckpointReader
from jupyter_memlens._record.variables import Bindings, Span, kept_names, newest_names
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import Headroom, Reading
from jupyter_memlens._report.model import ReportData
from jupyter_memlens._source.identity import identified
from jupyter_memlens._views.wording import printable

_STILL = thresholds.NOISE // 2
_LONGEST_FIRST_LINE = 60
_LINES_READ = 30
_PREAMBLE = ("#", "%%", "import ", "from ")  # these lines do not tell one cell from another


@dataclass
class _Started:
    info: Any
    key: str  # by which a later run is known as the same cell's
    thread: int
    bindings: Bindings
    level: Reading
    last_run: object
    modules: int


class AutoWatcher:
    """A tiny cell costs a checkpoint and a journal entry. Only one that moves memory is looked at."""

    def __init__(self, host: NotebookHost) -> None:
        self._host = host
        self._shell = host.shell
        self._watch = CellWatch(self._setting, self._hook_errors)
        self._gauge = self._watch.gauge
        self._reader = CheckpointReader(self._gauge)
        self._history = CellHistory(self._collect)
        self._started: _Started | None = None
        self._error_hook: ErrorHook | None = None
        self._read()
        self._listeners = {"pre_run_cell": self._on_start, "post_run_cell": self._on_end}
        for event, listener in self._listeners.items():
            self._shell.events.register(event, listener)

    def close(self) -> None:
        """The history stays readable."""
        for event, listener in self._listeners.items():
            self._shell.events.unregister(event, listener)
        self._unhook_errors()
        self._watch.close()

    def report(self) -> ReportData:
        sources = self._host.sources()
        report = cells_report(self._history.cells.values(), sources)
        report.notes += self._watch.faults.notes
        return identified(report, sources)

    def _setting(self, label: str) -> Setting:
        return Setting(label, self._shell.user_ns, self._host.sources(), list_roots=self._host.roots)

    def _on_start(self, info: Any) -> None:
        with self._watch.faults.noted("watching a cell"):
            if self._started and (self._started.thread != threading.get_ident() or self._host.running_cell()):
                return  # a subshell's, or one that the running cell runs
            if self._started:  # an interrupt has hit IPython's events
                self._watch.end(None)
            bindings = Bindings.of(self._shell.user_ns)
            level = self._read_if_moved()
            cell_id = getattr(info, "cell_id", None)
            key = cell_id or info.raw_cell.strip()
            self._started = _Started(info, key, threading.get_ident(), bindings, level, _last_run(), len(sys.modules))
            self._watch.begin(
                f"In[{len(self._shell.history_manager.input_hist_raw)}]", cell_id, _first_line(info.raw_cell)
            )

    def _on_end(self, result: Any) -> None:
        started = self._started
        if started is None or getattr(result, "info", None) is not started.info:
            return
        self._started, cell = None, self._watch.cell
        with self._watch.faults.noted("watching a cell"):
            self._unhook_errors()
            ran_out = self._watch.end(result.error_in_exec)
            if ran_out:
                Process.runs.append(as_report(ran_out))
                self._host.display().close(Process.runs[-1])
            if cell:
                rise = cell.window.rise()
                level = self._read()
                kept = rise_by_device(started.level, level)
                run = CellRun(started.key, cell.label, cell.first_line, kept, rise.size, rise.device)
                run = replace(run, has_imported=len(sys.modules) > started.modules)
                for device in kept:
                    run.grown[device] = taken_on(device, level) - taken_on(device, started.level)
                    run.free[device] = free_on(device, level) - free_on(device, started.level)
                record = self._history.add(self._with_names(run, started.bindings))
                remark = remark_on(record, *self._nearest_limit())
                if remark and _last_run() is started.last_run:  # otherwise a report has just said more
                    display(Pretty(printable(remark)))

    def _read(self) -> Reading:
        self._level = self._reader.read()
        self._rss = self._reader.read_rss()
        return self._level

    def _read_if_moved(self) -> Reading:
        """The checkpoint after one cell serves as the one before the next, unless a thread has been at work."""
        self._gauge.read()
        if abs(self._reader.read_rss() - self._rss) > _STILL:
            return self._read()
        return self._level

    def _with_names(self, run: CellRun, before: Bindings) -> CellRun:
        kept = run.kept.total()
        if abs(kept) < thresholds.NOISE:
            return run
        after = Bindings.of(self._shell.user_ns)
        filled = sorted(after.filled_since(before), key=lambda name: name == "Out")
        spans = [Span(after.bound_since(before), filled, kept, run.peak)]
        snapshot = self._snapshot(newest_names(spans))
        names: Counter[str] = Counter()
        for name in kept_names(spans, snapshot, before.identities, kept):
            names[name.holder] += name.size
        return replace(run, names=names, snapshot=snapshot)

    def _snapshot(self, newest: list[str]) -> Snapshot:
        scope = Scope(self._shell.user_ns, list_roots=lambda namespace: self._host.roots(namespace) + open_figures())
        scope.newest = newest
        limits = SHALLOW.within(self._watch.guard.headroom().size)
        with self._reader.own_work(follows_checkpoint=True):
            snapshot = take_snapshot(scope, limits, self._watch.faults)
        self._rss = self._reader.read_rss()
        return snapshot

    def _collect(self) -> Counter[str]:
        before = self._level
        gc.collect()
        return rise_by_device(self._read(), before)

    def _nearest_limit(self) -> tuple[int, Headroom]:
        """What is in use there, and what is left."""
        limits = [(self._gauge.used, self._watch.guard.headroom())]
        for name, device in self._gauge.devices.items():
            if device.total:
                limits.append((device.allocated, Headroom(name, name, device.total - device.allocated)))
        return max(limits, key=lambda pair: pair[0] / max(1, pair[0] + pair[1].size))

    def _hook_errors(self) -> None:
        self._error_hook = self._error_hook or ErrorHook(self._shell, self._before_traceback)

    def _unhook_errors(self) -> None:
        hook, self._error_hook = self._error_hook, None
        if hook:
            hook.remove()

    def _before_traceback(self) -> None:
        """A `%run` or a nested cell shows its own errors, and then this cell goes on."""
        if self._host.running_cell() is None:
            self._watch.stop_watching(sys.exc_info()[1])


def _last_run() -> object:
    return Process.runs[-1] if Process.runs else None


def _first_line(cell: str) -> str:
    lines = [line.strip() for line in cell.split("\n", _LINES_READ)[:_LINES_READ] if line.strip()]
    first = min(lines, key=lambda line: line.startswith(_PREAMBLE), default="")
    return first if len(first) <= _LONGEST_FIRST_LINE else first[: _LONGEST_FIRST_LINE - 3] + "..."
