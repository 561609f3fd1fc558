"""`%memlens auto`: every cell is watched, between IPython's events."""

from __future__ import annotations

import gc
import sys
import threading
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from IPython.display import Pretty, display

from jupyter_memlens._frontends.api.host import Process
from jupyter_memlens._frontends.api.report import as_report
from jupyter_memlens._frontends.notebook.error_hook import ErrorHook
from jupyter_memlens._frontends.notebook.host import NotebookHost
from jupyter_memlens._heap.retention.roots import figure_registry
from jupyter_memlens._heap.roots import Scope
from jupyter_memlens._heap.snapshot import Snapshot, take_snapshot
from jupyter_memlens._record.cells.history import CellHistory, CellRun
from jupyter_memlens._record.cells.report import FIGURES, cells_report, remark_on
from jupyter_memlens._record.cells.watch import CellWatch
from jupyter_memlens._record.investigation.bindings import MOST_IN_TURN, Bindings, node_of, read_bindings
from jupyter_memlens._record.investigation.inspector import SHALLOW, Setting
from jupyter_memlens._record.metering.windows import Gauges
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import HOST, Headroom, Reading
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
    """A tiny cell costs two quick readings and a journal entry. Only one that moves memory is looked at."""

    def __init__(self, host: NotebookHost) -> None:
        self._host, self._shell = host, host.shell
        self._watch = CellWatch(self._setting, self._hook_errors)
        self._meter = self._watch.meter
        self._history = CellHistory(self._collect)
        self._started: _Started | None = None
        self._error_hook: ErrorHook | None = None
        self._level, self._gauges = self._meter.settle(), self._meter.sense(fresh=True)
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
        return Setting(label, self._shell.user_ns, self._host.sources(), history=self._host.history)

    def _on_start(self, info: Any) -> None:
        with self._watch.faults.noted("watching a cell"):
            if self._started and (self._started.thread != threading.get_ident() or self._host.running_cell()):
                return  # a subshell's, or one that the running cell runs
            if self._started:  # an interrupt has hit IPython's events
                self._watch.end(None)
            bindings, level = read_bindings(self._shell.user_ns), self._read()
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
                kept = _change(started.level, self._read())
                run = CellRun(started.key, cell.label, cell.first_line, kept, rise.size, rise.device)
                run = replace(run, has_imported=len(sys.modules) > started.modules)
                record = self._history.add(self._with_names(run, started.bindings))
                remark = remark_on(record, *self._nearest_limit())
                if remark and _last_run() is started.last_run:  # otherwise a report has just said more
                    display(Pretty(printable(remark)))

    def _read(self) -> Reading:
        """The full reading is dear in a large kernel, so it waits for a quick one to move."""
        gauges = self._meter.sense(fresh=True)
        if _have_moved(self._gauges, gauges):
            self._level, self._gauges = self._meter.settle(), gauges
        return self._level

    def _with_names(self, run: CellRun, before: Bindings) -> CellRun:
        rest = run.kept.total()
        if rest < thresholds.NOISE:
            return run
        after = read_bindings(self._shell.user_ns)
        bound, filled = after.bound_since(before), after.filled_since(before)
        snapshot = self._snapshot(bound)
        sizes = {name: node.total.everything for name in (*bound, *filled) if (node := node_of(name, snapshot))}
        names: Counter[str] = Counter()
        for name in sorted(sizes, key=lambda name: (name not in bound, name == "Out", -sizes[name])):
            if (size := min(rest, sizes[name])) >= thresholds.NOISE:
                names[name] = size
                rest -= size
        return replace(run, names=names, snapshot=snapshot)

    def _snapshot(self, bound: list[str]) -> Snapshot:
        scope = Scope(self._shell.user_ns, history=lambda: {**self._host.history(), FIGURES: figure_registry()})
        scope.newest = bound[-MOST_IN_TURN:]
        limits = SHALLOW.within(self._watch.guard.headroom().size)
        with self._meter.own_work():
            snapshot = take_snapshot(scope, limits, self._watch.faults)
        return snapshot

    def _collect(self) -> Counter[str]:
        before = self._read()
        gc.collect()
        return _change(self._read(), before)

    def _nearest_limit(self) -> tuple[int, Headroom]:
        """What is in use there, and what is left."""
        limits = [(self._meter.used, self._watch.guard.headroom())]
        for name, device in self._meter.devices.items():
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
    return first if len(first) <= _LONGEST_FIRST_LINE else first[: _LONGEST_FIRST_LINE - 1] + "…"


def _have_moved(before: Gauges, after: Gauges) -> bool:
    changes = [after.resident - before.resident, after.heap - before.heap]
    changes += [level - before.devices.get(name, 0) for name, level in after.devices.items()]
    return max(map(abs, changes)) > _STILL


def _change(before: Reading, after: Reading) -> Counter[str]:
    on_devices = {name: device.allocated - before.on(name).allocated for name, device in after.devices.items()}
    return Counter({HOST: after.live - before.live, **on_devices})
