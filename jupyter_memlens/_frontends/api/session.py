"""A recording with its display and its file: what `%%memlens`, `memlens run` and `record()` share."""

from __future__ import annotations

import gc
import os
import traceback

from jupyter_memlens._frontends.api.host import NoDisplay, Process
from jupyter_memlens._frontends.api.report import Report, as_report
from jupyter_memlens._frontends.api.saving import Destination
from jupyter_memlens._platform.probes.heap import trim_heap
from jupyter_memlens._platform.runtime.signals import DeferredSignals
from jupyter_memlens._record.guard import MemoryLimitExceeded
from jupyter_memlens._record.investigation.inspector import Setting
from jupyter_memlens._record.plugins import Options
from jupyter_memlens._record.recorder import Recorder
from jupyter_memlens._report.storage.ranks import rank_of_process


class Session:
    """Making one raises ValueError for arguments that are no good, before anything runs."""

    def __init__(self, setting: Setting, options: Options, *, save: str | os.PathLike[str] | None, quiet: bool) -> None:
        if Process.is_recording:
            raise ValueError(
                "a run is being recorded already. Use one of %%memlens, `memlens run` and record(): they do not nest."
            )
        self._destination = None if save is None else Destination(save, rank_of_process())
        self._is_quiet = quiet
        self._display = NoDisplay() if quiet else Process.host.display()
        self.recorder = Recorder(setting, options, self._display.update)
        self.report: Report | None = None

    def start(self) -> None:
        Process.is_recording = True
        with self.recorder.faults.noted("opening the live view"):
            self._display.open(self.recorder.so_far())
        self.recorder.start()

    def finish(self, error: BaseException | None) -> None:
        """An interrupt cuts the diagnosis short, and goes on once there is a `report`."""
        if self.report:
            return
        try:
            self.recorder.conclude(error)
        finally:
            self.close(error)

    def close(self, error: BaseException | None) -> None:
        """By itself it reports the run so far, with no last looks, and any thread may call it."""
        with DeferredSignals(interrupts=True):
            self._close(error)

    def _close(self, error: BaseException | None) -> None:
        Process.is_recording = False
        self.report = report = as_report(self.recorder.close(error))
        Process.runs.append(report)
        Process.shown_since_run = None
        Process.holdings = self.recorder.holdings
        Process.earlier_cells = set(self.recorder.setting.sources.cells())
        if self._destination and (problem := self._destination.save(report)):
            report.notes.append(problem)
            if self._is_quiet:
                Process.host.warn(problem)
        try:
            self._display.close(report)
        except Exception as problem:
            self.recorder.faults.record("showing the report", problem)
            report.notes.append(self.recorder.faults.notes[-1])
        if isinstance(error, MemoryLimitExceeded):
            _free_stopped_frames(error)


def _free_stopped_frames(error: MemoryLimitExceeded) -> None:
    """A notebook keeps the last traceback, and its frames' variables would count against the next run's limit."""
    traceback.clear_frames(error.__traceback__)
    gc.collect()
    trim_heap()
