"""One run, from its first reading to its report."""

from __future__ import annotations

import contextlib
import datetime
import os
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from types import CodeType, FrameType

from jupyter_memlens._diagnosis.verdict import diagnose
from jupyter_memlens._investigation.gathering import Gatherer
from jupyter_memlens._investigation.inspector import Lab, Setting
from jupyter_memlens._loops.called import HiddenLoops
from jupyter_memlens._loops.tracker import Clock
from jupyter_memlens._metering.meter import Meter
from jupyter_memlens._model import ReportData, Status
from jupyter_memlens._recording.following import TracedFollower
from jupyter_memlens._recording.guard import Guard, MemoryLimitExceeded
from jupyter_memlens._recording.sampler import Sampler
from jupyter_memlens._recording.stopper import Brake
from jupyter_memlens._runtime.faults import Faults
from jupyter_memlens._runtime.monitoring import MonitoredFollower, free_tool
from jupyter_memlens._runtime.objects import class_name, users_lines
from jupyter_memlens._runtime.tracing import Tracing
from jupyter_memlens._source.loops import LoopSite
from jupyter_memlens._storage.journal import Journal, current_owner

_LONGEST_ENDING = 600


@dataclass
class Options:
    limit: str | None = None
    watches: Mapping[str, CodeType] = field(default_factory=dict)


class Recorder:
    """Making one raises ValueError for a limit that is no good. `on_update` is called from another thread."""

    def __init__(self, setting: Setting, options: Options, on_update: Callable[[ReportData], None]) -> None:
        self.setting = setting
        self.faults = Faults()
        self._on_update = on_update
        self._started = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        self._journal = Journal(current_owner(setting.namespace))
        self._updates = 0
        self._concluded: ReportData | None = None
        self._hidden: HiddenLoops | None = None
        self._follower: TracedFollower | MonitoredFollower | None = None
        with contextlib.ExitStack() as stack:
            self._meter = stack.enter_context(contextlib.closing(Meter()))
            guard = stack.enter_context(contextlib.closing(Guard(self._meter, options.limit)))
            self._tracing = Tracing()
            lab = Lab(setting, self._meter, guard, self._tracing, self.faults)
            self.clock = Clock(self._meter, lab, guard, self.faults, options.watches)
            brake = Brake(self.clock, guard, self._tracing, self.faults)
            self._sampler = Sampler(self.clock, self._meter, guard, brake, self.faults)
            self._gatherer = Gatherer(self.clock, lab, guard, self._sampler)
            self._probes = stack.pop_all()

    def own_work(self) -> contextlib.AbstractContextManager[None]:
        return self._meter.own_work()

    def start(self) -> None:
        self._sampler.publish = self._publish
        self._sampler.start()

    def follow_hidden_loops(
        self, only: tuple[str, int] | None = None, frame: FrameType | None = None, sites: list[LoopSite] | None = None
    ) -> None:
        """`frame` is running already, and has the loops `sites`."""
        self._hidden = hidden = HiddenLoops(self.clock, only)
        if frame and sites:
            hidden.learn(frame.f_code, sites)
        tool = free_tool()
        self._follower = follower = (
            TracedFollower(hidden, self.clock, self._tracing, self.faults)
            if tool is None
            else MonitoredFollower(hidden, self.clock, self.faults, tool)
        )
        self.clock.on_settling.append(follower.on_settling)
        self._sampler.supervise = follower.supervise
        follower.start([frame] if frame and sites else [])

    def stop_following(self, error: BaseException | None = None, frame: FrameType | None = None) -> None:
        if isinstance(self._follower, TracedFollower):
            self._follower.check_ending(error)
        if self._follower and self._hidden:
            self._follower.close()
            if frame:
                self._hidden.on_return(frame)
            self._hidden.leave_all()

    def so_far(self, status: Status = "running") -> ReportData:
        return self._headed(diagnose(self._gatherer.so_far(status)))

    def _headed(self, report: ReportData) -> ReportData:
        rank = rank_of_process()
        title = self.setting.title if rank is None else f"{self.setting.title}, rank {rank}"
        return replace(report, title=title, started=self._started, rank=rank)

    def _publish(self) -> None:
        report = self.so_far()
        if self._updates % 2 == 0:
            self._journal.write(report)
        self._updates += 1
        self._on_update(report)

    def conclude(self, error: BaseException | None, close_loops: Callable[[], None]) -> None:
        """The last looks and the diagnosis, which may be long. `close` has to follow, also after an interrupt."""
        places = traceback.walk_tb(error.__traceback__ if error else None)
        failed_in = users_lines((frame.f_code, line) for frame, line in places)
        try:
            with self.faults.noted("diagnosing the run"):
                self._stop_watching(error, close_loops)
                self._concluded = self._headed(diagnose(self._gatherer.conclude(_status_of(error), failed_in)))
        except KeyboardInterrupt:
            self.faults.note("The diagnosis was interrupted, so this is the verdict from before its last looks.")
            raise

    def close(self, error: BaseException | None) -> ReportData:
        """Always gives a report, and leaves nothing behind."""
        status, report = _status_of(error), self._concluded
        with contextlib.closing(self._probes), self.faults.noted("writing the report"):
            self._halt()
            report = report or self.so_far(status)
        report = report or self._headed(ReportData(status=status, summary="No verdict.", notes=self.faults.notes))
        report.ending = _ending_of(error)
        self._journal.write(report)
        return report

    def _stop_watching(self, error: BaseException | None, close_loops: Callable[[], None]) -> None:
        self._sampler.stop()
        self.stop_following(error)
        close_loops()
        self._halt()
        self._meter.settle()
        self._sampler.add_row()
        self._meter.mapped.follow(self._meter.memory, is_last=True)

    def _halt(self) -> None:
        self.faults.is_over = True
        if self._follower:
            self._follower.close()
        self._tracing.close()
        self._sampler.stop()
        for study in self.clock.studies.values():
            study.stop_tracing()


def rank_of_process() -> int | None:
    """Under torchrun."""
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() and "WORLD_SIZE" in os.environ else None


def _status_of(error: BaseException | None) -> Status:
    if error is None:
        return "finished"
    if isinstance(error, MemoryLimitExceeded):
        return "limit"
    if isinstance(error, KeyboardInterrupt) or class_name(type(error)) == "CancelledError":
        return "interrupted"
    is_torchs = isinstance(error, RuntimeError) and any(
        words in _text_of(error) for words in ("out of memory", "can't allocate memory", "not enough memory")
    )
    return "out-of-memory" if isinstance(error, MemoryError) or is_torchs else "error"


def _ending_of(error: BaseException | None) -> str | None:
    if error is None:
        return None
    return ": ".join(filter(None, (class_name(type(error)), _text_of(error))))[:_LONGEST_ENDING]


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""
