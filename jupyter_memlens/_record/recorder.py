"""One run, from its first reading to its report."""

from __future__ import annotations

import contextlib
import datetime
import os
import traceback
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from types import FrameType
from typing import ClassVar

from jupyter_memlens._budget import Budget
from jupyter_memlens._diagnose.verdict import diagnose
from jupyter_memlens._loops.called import CalledLoops
from jupyter_memlens._loops.statements import LoopFinder
from jupyter_memlens._loops.tracker import LoopTracker
from jupyter_memlens._platform.runtime import debug, interpreter
from jupyter_memlens._platform.runtime.event_sources import open_events
from jupyter_memlens._platform.runtime.faults import Faults
from jupyter_memlens._platform.runtime.frames import users_lines
from jupyter_memlens._record.endings import ending_of, status_of
from jupyter_memlens._record.gathering import Gatherer
from jupyter_memlens._record.guard import Guard
from jupyter_memlens._record.investigation.backward import BackwardObserver
from jupyter_memlens._record.investigation.inspector import HeapInspector, Instruments, Setting
from jupyter_memlens._record.investigation.investigator import Investigator
from jupyter_memlens._record.investigation.peaks import PeakRecorder
from jupyter_memlens._record.metering.loop_meter import LoopMeter
from jupyter_memlens._record.metering.meter import Meter
from jupyter_memlens._record.native.plugin import NativeStacks
from jupyter_memlens._record.plugins import Options, RecorderPlugin, Run
from jupyter_memlens._record.sampler import Sampler, Watched
from jupyter_memlens._record.statements import StatementMeter
from jupyter_memlens._record.step_plugin import StepAnatomy
from jupyter_memlens._record.stopper import LimitStopper
from jupyter_memlens._record.worker_holders import WorkerHolders
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.run import Evidence
from jupyter_memlens._recording.traces import LineKey
from jupyter_memlens._report.model import ReportData, Status
from jupyter_memlens._report.storage.journal import Journal
from jupyter_memlens._report.storage.owner import current_owner
from jupyter_memlens._source.identity import identified

_JOURNAL_SECONDS = 0.9
PLUGINS: tuple[type[RecorderPlugin], ...] = (StepAnatomy, NativeStacks, WorkerHolders)


class Recorder:
    """Making one raises ValueError for a limit that is no good. `on_update` is called from another thread."""

    current: ClassVar[Recorder | None] = None  # from its start to its close

    def __init__(
        self, setting: Setting, options: Options, on_update: Callable[[ReportData], None], *, own_journal: bool = True
    ) -> None:
        if Recorder.current and Recorder.current.give_way:
            Recorder.current.give_way()
        self.give_way: Callable[[], None] | None = None  # ends a recording that nobody asked for
        self.setting = setting
        self.faults = Faults()
        self._on_update, self._has_sampler = on_update, options.has_sampler
        self._started = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        self._journal = Journal(current_owner(setting.namespace)) if own_journal else None
        self._journaled_at = 0.0
        self._concluded: ReportData | None = None
        self.holdings: list[Holding] = []
        self._budget, self._events = Budget(), open_events()
        self.tracker = LoopTracker(self.faults)
        self._meter = Meter(self._budget)
        self._guard = Guard(self._meter, options.limit)
        self._assemble(options)
        if not interpreter.IS_KNOWN:
            self.faults.note(interpreter.UNKNOWN_NOTE)

    def _assemble(self, options: Options) -> None:
        meter, tracker, guard, faults = self._meter, self.tracker, self._guard, self.faults
        inspector = HeapInspector(self.setting, meter, tracker, lambda: guard.headroom().size, faults)
        self._backward = BackwardObserver()
        instruments = Instruments(
            inspector, meter, self._events, self._backward, self.setting.sources, self._budget, faults
        )
        loop_meter = LoopMeter(meter, tracker, self._budget.readings)
        peaks = PeakRecorder(meter, loop_meter, options.watches)
        self._investigator = Investigator(tracker, loop_meter, instruments)
        stopper = LimitStopper(guard, tracker, loop_meter, self._investigator, instruments)
        run = Run(options, self.setting, instruments, tracker, loop_meter, self._investigator, guard)
        self.statements = StatementMeter(run)
        self._plugins = [self.statements, *(kind(run) for kind in PLUGINS)]
        # A traced iteration has to end before the reading, and the next one to be prepared before its window opens.
        tracker.subscribers += [self._investigator, *self._plugins, loop_meter, peaks, stopper]
        watched = Watched(meter, tracker, loop_meter, peaks, guard, stopper)
        self._sampler = Sampler(watched, self._budget, faults, self._publish)
        self._gatherer = Gatherer(watched, self._sampler.timeline, self._investigator, instruments)

    def own_work(self) -> contextlib.AbstractContextManager[None]:
        return self._meter.own_work()

    def start(self) -> None:
        Recorder.current = self
        self._tell_plugins(lambda each: each.start())
        if self._has_sampler:
            self._sampler.start()

    def _tell_plugins(self, tell: Callable[[RecorderPlugin], None]) -> None:
        for plugin in self._plugins:
            with self.faults.noted(plugin.activity):
                tell(plugin)

    def _with_plugins(self, evidence: Evidence) -> Evidence:
        for plugin in reversed(self._plugins):  # the statements yield to the anatomy of a step
            with self.faults.noted(plugin.activity):
                evidence = plugin.add_to(evidence)
        return replace(evidence, notes=list(dict.fromkeys([*evidence.notes, *self.faults.notes])))

    def find_loops(self, only: LineKey | None = None) -> LoopFinder:
        return LoopFinder(self.tracker, self.setting.sources, only)

    def follow_called_code(self, finder: LoopFinder, running: FrameType | None = None) -> None:
        """`running` is a frame whose loops are still to come."""
        with self.faults.noted("looking for a loop"):
            loops = CalledLoops(finder, self._events, self._budget, self.faults, self.setting.is_origin)
            self._sampler.called_loops = loops
            loops.start(running)

    def so_far(self, status: Status = "running") -> ReportData:
        return self._headed(diagnose(self._with_plugins(self._gatherer.so_far(status))))

    def _headed(self, report: ReportData) -> ReportData:
        rank = rank_of_process()
        title = self.setting.title if rank is None else f"{self.setting.title}, rank {rank}"
        return identified(replace(report, title=title, started=self._started, rank=rank), self.setting.sources)

    def _publish(self) -> None:
        self._tell_plugins(lambda each: each.sample())
        report = self.so_far()
        if self._journal and perf_counter() - self._journaled_at > _JOURNAL_SECONDS:
            self._journaled_at = perf_counter()
            self._journal.write(report)
        self._on_update(report)

    def stop_watching(self, error: BaseException | None) -> None:
        """The user's code has ended. Whatever runs from here on, such as showing its error, is no part of the run."""
        if self.tracker.is_over():
            return
        with self.faults.noted("ending the run"):
            self._sampler.stop()
            self.tracker.stop_observers(error)
            self._tell_plugins(lambda each: each.stop(error))
            self._halt()
            self._meter.settle()
            self._sampler.add_row()
            self._meter.mapped.follow(self._meter.memory, is_last=True)

    def conclude(self, error: BaseException | None) -> None:
        """The last looks and the diagnosis, which may be long. `close` has to follow, also after an interrupt."""
        places = traceback.walk_tb(error.__traceback__ if error else None)
        failed_in = users_lines((frame.f_code, line) for frame, line in places)
        try:
            self.stop_watching(error)
            with self.faults.noted("diagnosing the run"):
                evidence = self._with_plugins(self._gatherer.conclude(status_of(error), failed_in))
                self._concluded, self.holdings = self._headed(diagnose(evidence)), evidence.holdings
        except KeyboardInterrupt:
            self.faults.note("The diagnosis was interrupted, so this is the verdict from before its last looks.")
            raise

    def close(self, error: BaseException | None) -> ReportData:
        """Always gives a report, and leaves nothing behind."""
        Recorder.current = None
        status, report = status_of(error), self._concluded
        with self.faults.noted("writing the report"):
            self._halt()
            report = report or self.so_far(status)
        self._tell_plugins(lambda each: each.close())
        report = report or self._headed(ReportData(status=status, summary="No verdict.", notes=self.faults.notes))
        report.ending = ending_of(error)
        if self._journal:
            self._journal.write(report)
        debug.log(f"spent on {self._budget.statement()}")
        debug.flush()
        return report

    def _halt(self) -> None:
        self.tracker.close()
        self._investigator.stop()
        self._events.close()
        self._backward.close()
        self._sampler.stop()


def rank_of_process() -> int | None:
    """Under torchrun."""
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() and "WORLD_SIZE" in os.environ else None
