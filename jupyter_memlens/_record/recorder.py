"""One run, from its first reading to its report."""

from __future__ import annotations

import datetime
import traceback
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from types import FrameType
from typing import ClassVar

from jupyter_memlens._diagnose.verdict import diagnose
from jupyter_memlens._loops.called import CalledLoops
from jupyter_memlens._loops.statements import LoopFinder
from jupyter_memlens._loops.tracker import LoopTracker
from jupyter_memlens._platform.runtime import debug, interpreter, torch_version
from jupyter_memlens._platform.runtime.event_sources import open_events
from jupyter_memlens._platform.runtime.faults import Faults
from jupyter_memlens._platform.runtime.frames import users_lines
from jupyter_memlens._record.called_back import CalledBackCode
from jupyter_memlens._record.compilations import CompilationLog
from jupyter_memlens._record.debug_files import write_for_debugging
from jupyter_memlens._record.endings import ending_of, status_of
from jupyter_memlens._record.gathering import Gatherer
from jupyter_memlens._record.guard import Guard
from jupyter_memlens._record.investigation.backward import BackwardObserver
from jupyter_memlens._record.investigation.inspector import HeapInspector, Instruments, Setting
from jupyter_memlens._record.investigation.investigator import Investigator
from jupyter_memlens._record.metering.checkpoints import CheckpointReader
from jupyter_memlens._record.metering.gauge import Gauge
from jupyter_memlens._record.metering.loop_checkpoints import Checkpointer
from jupyter_memlens._record.metering.stretches import StretchTimer
from jupyter_memlens._record.peaks import PeakRecorder
from jupyter_memlens._record.plugins import Options, RecorderPlugin, Run
from jupyter_memlens._record.refusals import RefusalWatch
from jupyter_memlens._record.sampler import Sampler, Watched
from jupyter_memlens._record.statements import StatementMeter
from jupyter_memlens._record.stopper import LimitStopper
from jupyter_memlens._record.variables import Bindings
from jupyter_memlens._record.worker_holders import WorkerHolders
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.run import Recording
from jupyter_memlens._recording.traces import LineKey
from jupyter_memlens._report.model import ReportData
from jupyter_memlens._report.storage.journal import Journal
from jupyter_memlens._report.storage.owner import current_owner
from jupyter_memlens._report.storage.ranks import rank_of_process
from jupyter_memlens._source.identity import identified

_JOURNAL_SECONDS = 0.9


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
        self.is_attached = options.is_attached
        self.faults = Faults()
        self._on_update = on_update
        self._has_sampler = options.has_sampler
        self._started = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        self._journal = Journal(current_owner(setting.namespace)) if own_journal else None
        self._journaled_at = 0.0
        self._concluded: Recording | None = None
        self.holdings: list[Holding] = []
        self._events = open_events()
        self._began = perf_counter()
        self.tracker = LoopTracker(self.faults)
        self._gauge = Gauge()
        self._guard = Guard(self._gauge, options.limit)
        self._assemble(options)
        if not interpreter.IS_KNOWN:
            self.faults.note(interpreter.UNKNOWN_NOTE)

    def _assemble(self, options: Options) -> None:
        gauge = self._gauge
        tracker = self.tracker
        guard = self._guard
        faults = self.faults
        self._compilations = CompilationLog(self.setting.sources)
        reader = CheckpointReader(gauge, self._compilations.count)
        inspector = HeapInspector(self.setting, reader, tracker, lambda: guard.headroom().size, faults)
        self._backward = BackwardObserver()
        instruments = Instruments(inspector, reader, gauge, self._events, self._backward, self.setting.sources, faults)
        checkpointer = self._checkpointer = Checkpointer(reader, gauge, self._elapsed)
        timer = StretchTimer(gauge, tracker, checkpointer)
        peaks = PeakRecorder(gauge, timer, options.watches)
        self._investigator = Investigator(tracker, checkpointer, instruments)
        stopper = LimitStopper(guard, tracker, timer, self._investigator, instruments)
        run = Run(options, self.setting, instruments, tracker, checkpointer, self._investigator, guard, self._elapsed)
        self.statements = StatementMeter(run)
        self._plugins = [self.statements, *_plugins_for_options(run), WorkerHolders(run), CalledBackCode(run)]
        # A traced iteration has to end before the checkpoint, and the next to be prepared before its stretch begins.
        tracker.subscribers += [self._investigator, *self._plugins, checkpointer, timer, peaks, stopper]
        watched = Watched(gauge, tracker, checkpointer, timer, peaks, guard, self._elapsed)
        self._sampler = Sampler(watched, stopper, faults, self._publish)
        timer.wake_sampler = self._sampler.wake
        self._gatherer = Gatherer(watched, self._sampler.timeline, self._investigator, instruments)

    def _elapsed(self) -> float:
        return perf_counter() - self._began

    def start(self) -> None:
        Recorder.current = self
        with self.faults.noted(self._checkpointer.activity):
            self._checkpointer.take_for_run()
        self._tell_plugins(lambda plugin: plugin.start())
        if self._journal:  # the process may be killed before the first sample
            with self.faults.noted("writing the journal"):
                self._journal.write(self.so_far())
        if self._has_sampler:
            self._sampler.start()

    def _tell_plugins(self, tell: Callable[[RecorderPlugin], None]) -> None:
        for plugin in self._plugins:
            with self.faults.noted(plugin.activity):
                tell(plugin)

    def _completed(self, recording: Recording) -> Recording:
        """With what the plugins have, and what says which run it is."""
        for plugin in reversed(self._plugins):  # the statements yield to the anatomy of a step
            with self.faults.noted(plugin.activity):
                recording = plugin.add_to(recording)
        return replace(
            recording,
            title=self._title(),
            started=self._started,
            compiled=self._compilations.functions(),
            rank=rank_of_process(),
            notes=list(dict.fromkeys([*recording.notes, *self.faults.notes])),
        )

    def _title(self) -> str:
        rank = rank_of_process()
        return self.setting.title if rank is None else f"{self.setting.title}, rank {rank}"

    def find_loops(self, only: LineKey | None = None) -> LoopFinder:
        return LoopFinder(self.tracker, self.setting.sources, only)

    def follow_called_code(self, finder: LoopFinder, running: FrameType | None = None) -> None:
        """`running` is a frame whose loops are still to come."""
        with self.faults.noted("looking for a loop"):
            loops = CalledLoops(
                finder,
                self._events,
                self.faults,
                self.setting.is_origin,
                self._checkpointer.is_any_moving,
                self._sampler.wake,
            )
            self._sampler.called_loops = loops
            loops.start(running)

    def so_far(self) -> ReportData:
        return identified(diagnose(self._completed(self._gatherer.so_far("running"))), self.setting.sources)

    def _publish(self) -> None:
        self._tell_plugins(lambda each: each.sample())
        report = self.so_far()
        if self._journal and perf_counter() - self._journaled_at > _JOURNAL_SECONDS:
            self._journaled_at = perf_counter()
            self._journal.write(report)
        self._on_update(report)

    def stop_sampling(self) -> None:
        """From any thread. The rest has to wait for the run's own."""
        self._sampler.stop()
        self._tell_plugins(lambda plugin: plugin.close())

    def stop_watching(self, error: BaseException | None) -> None:
        """The user's code has ended. Whatever runs from here on, such as showing its error, is no part of the run."""
        if self.tracker.is_over():
            return
        with self.faults.noted("ending the run"):
            self._sampler.stop()
            self.tracker.stop_observers(error)
            self._gauge.workers.read()
            self._checkpointer.take_for_run()
            self._sampler.add_row()
            self._tell_plugins(lambda plugin: plugin.stop(error))
            self._halt()

    def conclude(self, error: BaseException | None) -> None:
        """Takes the last snapshots, which may be long. `close` has to follow, also after an interrupt."""
        places = traceback.walk_tb(error.__traceback__ if error else None)
        failed_in = users_lines((frame.f_code, line) for frame, line in places)
        try:
            self.stop_watching(error)
            if torch_version.is_too_old():
                self.faults.note(torch_version.too_old_note())
            with self.faults.noted("diagnosing the run"):
                self._concluded = self._completed(self._gatherer.conclude(status_of(error), failed_in))
                self.holdings = [holding for loop in self._concluded.loops for holding in loop.holdings]
        except KeyboardInterrupt:
            self.faults.note("The diagnosis was interrupted, so this is the verdict from before its last snapshots.")
            raise

    def close(self, error: BaseException | None) -> ReportData:
        """Always gives a report, and leaves nothing behind."""
        Recorder.current = None
        status = status_of(error)
        report = ReportData(status=status, title=self._title(), started=self._started, summary="No verdict.")
        report.ending = ending_of(error)
        report.notes = self.faults.notes
        with self.faults.noted("writing the report"):
            self._halt()
            recording = self._concluded or self._completed(self._gatherer.so_far(status))
            recording = replace(recording, ending=report.ending)
            report = identified(diagnose(recording), self.setting.sources)
            write_for_debugging(recording, report)
        self._tell_plugins(lambda plugin: plugin.close())
        if self._journal:
            self._journal.write(report)
        debug.flush()
        return report

    def _halt(self) -> None:
        self.tracker.close()
        self._investigator.stop()
        self._events.close()
        self._backward.close()
        self._compilations.close()
        self._sampler.stop()


def _plugins_for_options(run: Run) -> list[RecorderPlugin]:
    """The code for an option is imported by the first run that has it."""
    plugins: list[RecorderPlugin] = []
    if run.options.peak:
        from jupyter_memlens._record.step_plugin import StepAnatomy

        plugins.append(StepAnatomy(run, Bindings.of(run.setting.namespace).identities))
    else:
        plugins.append(RefusalWatch(run))
    if run.options.native:
        from jupyter_memlens._record.native.plugin import NativeStacks

        plugins.append(NativeStacks(run))
    return plugins
