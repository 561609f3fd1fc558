"""Watching a cell that nobody asked to profile: a reading now and then, and a full recording only once it grows."""

from __future__ import annotations

import datetime
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter
from types import FrameType

from jupyter_memlens._platform.runtime.faults import Faults
from jupyter_memlens._platform.runtime.frames import frames_from, is_import, users_lines
from jupyter_memlens._platform.runtime.main_thread import run_in_main
from jupyter_memlens._platform.runtime.stacks import places_of
from jupyter_memlens._platform.runtime.threads import UnlistedThread
from jupyter_memlens._record.endings import status_of
from jupyter_memlens._record.guard import Guard
from jupyter_memlens._record.investigation.inspector import Setting
from jupyter_memlens._record.metering.gauge import Gauge
from jupyter_memlens._record.metering.windows import Window
from jupyter_memlens._record.plugins import Options
from jupyter_memlens._record.recorder import Recorder
from jupyter_memlens._report.limit_names import within_limit
from jupyter_memlens._report.model import Finding, ReportData, SourceFile
from jupyter_memlens._report.storage.journal import Journal
from jupyter_memlens._report.storage.owner import current_owner
from jupyter_memlens._source.identity import identified
from jupyter_memlens._source.ownership import Owner, is_users, owner_of
from jupyter_memlens._units import GB, MB, format_bytes

_GROWN = 50 * MB
_SHORTEST_RECORDED = 0.2  # seconds; a cell that is over by then has only made its variables
_SHORTEST_WAIT = 0.005
_LONGEST_WAIT = 0.25
_FASTEST_FILL = 8 * GB  # a second
_JOURNAL_SECONDS = 0.5


@dataclass
class WatchedCell:
    label: str
    cell_id: str | None
    first_line: str
    window: Window
    thread: int
    began: float
    started: str
    held: int  # by the process, as it began
    journaled: tuple[float, int]  # when it was last written, and the rise by then
    recorder: Recorder | None = None
    may_record: bool = True


class CellWatch:
    """`begin`, `end` and `close` are called on the cell's thread.

    `setting` describes a cell by its label. `on_recording` is told when one comes to be recorded.
    """

    def __init__(self, setting: Callable[[str], Setting], on_recording: Callable[[], None]) -> None:
        self._setting = setting
        self._on_recording = on_recording
        self.faults = Faults()
        self.gauge = Gauge()
        self.guard = Guard(self.gauge, None)
        self._journal = Journal(current_owner())
        self._pid = os.getpid()
        self.cell: WatchedCell | None = None
        self._has_cell = threading.Event()
        self._closed = threading.Event()
        self._thread = UnlistedThread(self._run)

    def begin(self, label: str, cell_id: str | None, first_line: str) -> None:
        started = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        now = perf_counter()
        window = self.gauge.open_window()
        self.cell = WatchedCell(
            label, cell_id, first_line, window, threading.get_ident(), now, started, self.gauge.used, (0, 0)
        )
        self._journal.write(self._outline(self.cell))
        self._has_cell.set()

    def stop_watching(self, error: BaseException | None) -> None:
        if self.cell:
            self.cell.may_record = False
            if self.cell.recorder:
                self.cell.recorder.stop_watching(error)

    def end(self, error: BaseException | None) -> ReportData | None:
        """Returns a report where the cell ran out of memory while it was recorded."""
        cell, self.cell = self.cell, None
        self._has_cell.clear()
        try:
            if cell:
                self.gauge.read()
                self.gauge.close_window(cell.window)
            return _end_recording(cell, error) if cell else None
        finally:
            self._journal.discard()

    def close(self) -> None:
        self.end(None)
        self._closed.set()
        self._has_cell.set()
        self._thread.join(timeout=5)

    def _run(self) -> None:
        while self._has_cell.wait() and not self._closed.wait(self._wait()):
            if cell := self.cell:
                with self.faults.noted("watching a cell"):
                    self._sample(cell)

    def _wait(self) -> float:
        return max(_SHORTEST_WAIT, min(_LONGEST_WAIT / 2, self.guard.slack() / _FASTEST_FILL))

    def _sample(self, cell: WatchedCell) -> None:
        if Recorder.current and Recorder.current is not cell.recorder:  # the user's own, with its guard and journal
            return
        self.gauge.workers.sample()
        rise = max(cell.window.rise_at(self.gauge.read()), self.gauge.used - cell.held)
        self.guard.follow_room()
        is_in_danger = self.guard.slack() < max(_GROWN, 2 * rise) and rise > MB
        if not (is_in_danger or rise > _GROWN) or cell.recorder:
            return
        self._write(cell, None)
        is_main = cell.thread == threading.main_thread().ident
        if is_main and cell.may_record and (is_in_danger or perf_counter() - cell.began > _SHORTEST_RECORDED):
            run_in_main(self._record)

    def _record(self, frame: FrameType) -> None:
        """Not from Python's own modules or an import, which may hold a lock that starting a thread needs."""
        cell = self.cell
        stack = list(frames_from(frame))
        users = [caller for caller in stack if is_users(caller.f_code.co_filename)]
        is_safe = owner_of(frame.f_code.co_filename) in (Owner.USER, Owner.LIBRARY) and os.getpid() == self._pid
        if not (cell and cell.may_record and users and is_safe) or Recorder.current:
            return
        if any(is_import(caller.f_code) for caller in stack):
            return
        cell.may_record = False
        with self.faults.noted("starting to record a cell"):
            setting = self._setting(cell.label)
            setting.origin = users[-1].f_code.co_filename, users[-1].f_code.co_name
            cell.recorder = recorder = Recorder(
                setting, Options(), lambda report: self._write(cell, report), own_journal=False
            )
            recorder.give_way = lambda: self._give_way(cell)
            self._on_recording()
            recorder.start()
            recorder.follow_called_code(recorder.find_loops())

    def _give_way(self, cell: WatchedCell) -> None:
        _end_recording(cell, None)
        cell.may_record = True

    def _write(self, cell: WatchedCell, recorded: ReportData | None) -> None:
        """A recording that has no verdict yet lends only its timeline."""
        written, rise_then = cell.journaled
        rise = self.gauge.used - cell.held
        if perf_counter() - written < _JOURNAL_SECONDS and rise < 1.5 * rise_then:
            return
        cell.journaled = perf_counter(), rise
        if recorded is None or recorded.leak is None:
            outline = self._with_place(self._outline(cell), cell)
            recorded = replace(outline, timeline=recorded.timeline) if recorded else outline
        self._journal.write(replace(recorded, started=cell.started))
        if self.cell is None:  # it has ended meanwhile
            self._journal.discard()

    def _outline(self, cell: WatchedCell) -> ReportData:
        used = self.gauge.used
        headroom = self.guard.headroom()
        left = f"with {format_bytes(max(0, headroom.size))} left {within_limit(headroom.limit)}"
        if used - cell.held > MB:
            summary = f"In {cell.label}, memory rose from {format_bytes(cell.held)} to {format_bytes(used)}, {left}."
        else:
            summary = f"{cell.label} began at {format_bytes(cell.held)}, {left}, and no growth was seen after that."
        return ReportData(
            status="running",
            title=cell.label,
            started=cell.started,
            seconds=perf_counter() - cell.began,
            summary=summary,
            peak_bytes=used,
            sources=[SourceFile(cell.label, cell_id=cell.cell_id)],
            notes=[f"It is the cell with `{cell.first_line}`."],
        )

    def _with_place(self, report: ReportData, cell: WatchedCell) -> ReportData:
        sources = self._setting(cell.label).sources
        lines = users_lines(places_of(cell.thread))
        places = [sources[filename].locate(line, function=function) for filename, line, function in lines]
        if places:
            grown = max(0, self.gauge.used - cell.held)
            report.findings = [Finding("none", False, report.summary, grown, location=places[0], calls=places[:0:-1])]
        return identified(report, sources) if places else report


def _end_recording(cell: WatchedCell, error: BaseException | None) -> ReportData | None:
    recorder, cell.recorder = cell.recorder, None
    if recorder is None:
        return None
    has_run_out = status_of(error) in ("limit", "out-of-memory")
    try:
        if has_run_out:
            recorder.conclude(error)
        else:
            recorder.stop_watching(error)
    finally:
        report = recorder.close(error)
    if not has_run_out:
        return None
    Journal(current_owner()).write(report)
    return report
