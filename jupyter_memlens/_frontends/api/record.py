"""RecordedBlock a block of code."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType, TracebackType
from typing import Any, TypeVar

from jupyter_memlens._frontends.api.host import Process
from jupyter_memlens._frontends.api.report import Report, as_report
from jupyter_memlens._frontends.api.session import Session
from jupyter_memlens._loops.marked import MarkedLoop
from jupyter_memlens._platform.runtime.signals import DeferredSignals
from jupyter_memlens._record.investigation.inspector import Setting
from jupyter_memlens._record.plugins import Options
from jupyter_memlens._source.loops import loops_beside

T = TypeVar("T")


def record(
    *,
    limit: str | None = None,
    save: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    peak: bool = False,
    native: bool = False,
) -> RecordedBlock:
    """Watch the memory of a `with` block, as `%%memlens` watches a cell.

    `limit` stops the block before it holds more than that ("8GB", "80%", "off"). `save` is a .json or .html file for
    the report; under torchrun each rank adds its number. `quiet` shows nothing. `peak` measures the parts of a
    training step, and `native` finds the C stack behind a native leak.
    """
    if limit is not None and not isinstance(limit, str):
        raise TypeError(f'limit takes a size with its unit, such as "8GB", not {limit!r}.')
    return RecordedBlock(Options(limit, peak=peak, native=native), save, quiet)


class RecordedBlock:
    """The value of `record()`. It finds the block's loops itself, unless `track` or `step` says which is meant."""

    def __init__(
        self,
        options: Options,
        save: str | os.PathLike[str] | None,
        quiet: bool,
        roots: Mapping[str, Any] | None = None,
        caller: FrameType | None = None,
    ) -> None:
        self._options = options
        self._save = save
        self._quiet = quiet
        self._roots = roots or {}
        self._caller = caller
        self._session: Session | None = None
        self._report: Report | None = None
        self._marked: MarkedLoop | None = None

    @property
    def report(self) -> Report:
        """Inside the block, the report so far."""
        return self._report or as_report(self._running("report").recorder.so_far())

    def track(self, iterable: Iterable[T]) -> Iterator[T]:
        """The same items, each counted as an iteration. Several calls, such as one an epoch, add up."""
        return self._marked_loop("track()").track(iterable)

    def step(self) -> None:
        """Count one iteration. Call it at the same place each time."""
        __tracebackhide__ = True
        self._marked_loop("step()").step()

    def _running(self, what: str) -> Session:
        if self._session is None:
            raise RuntimeError(f"{what} belongs inside the block: `with jupyter_memlens.record() as run:`.")
        return self._session

    def _marked_loop(self, what: str) -> MarkedLoop:
        if self._marked is None:
            recorder = self._running(what).recorder
            recorder.tracker.stop_observers(None)
            self._marked = MarkedLoop(recorder.tracker, recorder.setting.sources)
        return self._marked

    def __enter__(self) -> RecordedBlock:
        frame, self._caller = self._caller or sys._getframe(1), None
        earlier = self._session
        try:
            with DeferredSignals(interrupts=True):
                self._begin(frame)
        except BaseException as error:
            if self._session is not earlier:
                self._end(error)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._end(error)

    def _begin(self, frame: FrameType) -> None:
        code = frame.f_code
        host = Process.host
        sources = host.sources()
        source = sources[code.co_filename]
        setting = Setting(
            source.label, frame.f_globals, sources, (code.co_filename, code.co_name), self._roots, host.roots
        )
        self._session = session = Session(setting, self._options, save=self._save, quiet=self._quiet)
        self._report = self._marked = None
        session.start()
        finder = session.recorder.find_loops()
        with session.recorder.faults.noted("looking for a loop"):
            finder.learn(code, loops_beside(source.tree, frame.f_lineno))
        session.recorder.follow_called_code(finder, frame)

    def _end(self, error: BaseException | None) -> None:
        session = self._running("this")
        try:
            session.finish(error)
        finally:
            self._report = session.report
            self._session = self._marked = None
