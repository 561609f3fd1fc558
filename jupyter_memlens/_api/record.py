"""Recording a block of code."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from types import FrameType, TracebackType
from typing import Any, TypeVar

from jupyter_memlens._api.host import Process
from jupyter_memlens._api.interrupts import interrupts_deferred
from jupyter_memlens._api.session import Session
from jupyter_memlens._investigation.inspector import Setting
from jupyter_memlens._loops.counter import Gate
from jupyter_memlens._loops.lengths import length_of
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._recording.recorder import Options
from jupyter_memlens._report import Report, as_report
from jupyter_memlens._source.loops import LoopSite, loops_around, loops_beside

T = TypeVar("T")


def record(*, limit: str | None = None, save: str | os.PathLike[str] | None = None, quiet: bool = False) -> Recording:
    """Watch the memory of a `with` block, as `%%memlens` watches a cell.

    `limit` stops the block before it holds more than that ("8GB", "80%", "off"). `save` is a .json or .html file for
    the report; under torchrun each rank adds its number. `quiet` shows nothing.
    """
    if limit is not None and not isinstance(limit, str):
        raise TypeError(f'limit takes a size with its unit, such as "8GB", not {limit!r}.')
    return Recording(Options(limit), save, quiet)


class Recording:
    """The value of `record()`. It finds the block's loops itself, unless `track` or `step` says which is meant."""

    def __init__(
        self,
        options: Options,
        save: str | os.PathLike[str] | None,
        quiet: bool,
        roots: Mapping[str, Any] | None = None,
        caller: FrameType | None = None,
    ) -> None:
        self._options, self._save, self._quiet, self._roots = options, save, quiet, roots or {}
        self._caller = caller
        self._session: Session | None = None
        self._report: Report | None = None
        self._loop: Loop | None = None
        self._gate: Gate | None = None
        self._step: Callable[[], object] | None = None

    @property
    def report(self) -> Report:
        """Inside the block, the report so far."""
        return self._report or as_report(self._running("report").recorder.so_far())

    def track(self, iterable: Iterable[T]) -> Iterator[T]:
        """The same items, each counted as an iteration. Several calls, such as one an epoch, add up."""
        session = self._running("track()")
        self._close_gate(sys._getframe(1))
        self._gate = gate = Gate(session.recorder.clock, self._find_loop, length_of(iterable))
        self._step = None
        return _Tracked.of(gate, iter(iterable))

    def step(self) -> None:
        """Count one iteration. Call it at the same place each time."""
        __tracebackhide__ = True
        if self._step is None:
            session = self._running("step()")
            self._close_gate(sys._getframe(1))
            self._gate = Gate(session.recorder.clock, self._find_loop, None)
            self._step = self._gate.turnstile()
        try:
            self._step()
        except BaseException:
            self._step = None  # an interrupt ends a turnstile for good
            raise

    def _running(self, what: str) -> Session:
        if self._session is None:
            raise RuntimeError(f"{what} belongs inside the block: `with jupyter_memlens.record() as run:`.")
        return self._session

    def _close_gate(self, frame: FrameType) -> None:
        self._running("this").recorder.stop_following()
        if self._gate:
            self._gate.close(frame)

    def _find_loop(self, frame: FrameType) -> Loop:
        if self._loop is None:
            source = self._running("this").recorder.setting.sources[frame.f_code.co_filename]
            line = frame.f_lineno
            site = next(reversed(loops_around(source.tree, line)), LoopSite(line, line, line, line))
            self._loop = Loop(site, frame.f_code, None, is_chosen=True)
        return self._loop

    def __enter__(self) -> Recording:
        frame, self._caller = self._caller or sys._getframe(1), None
        earlier = self._session
        try:
            with interrupts_deferred():
                self._begin(frame)
        except BaseException as error:
            if self._session is not earlier:
                self._end(error, frame)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._end(error, sys._getframe(1))

    def _begin(self, frame: FrameType) -> None:
        code, host = frame.f_code, Process.host
        sources = host.sources()
        source = sources[code.co_filename]
        setting = Setting(
            source.label, frame.f_globals, sources, (code.co_filename, code.co_name), self._roots, host.history
        )
        self._session = session = Session(setting, self._options, save=self._save, quiet=self._quiet)
        self._report = self._loop = self._gate = self._step = None
        sites = loops_beside(source.tree, frame.f_lineno)
        session.start()
        with session.recorder.faults.noted("looking for a loop"):
            session.recorder.follow_hidden_loops(frame=frame, sites=sites)

    def _end(self, error: BaseException | None, frame: FrameType) -> None:
        session = self._running("this")
        try:
            session.recorder.stop_following(error, frame)
        finally:
            try:
                session.finish(error, lambda: self._close_gate(frame))
            finally:
                self._report = session.report
                self._session = self._loop = self._gate = self._step = None


class _Tracked(chain):  # type: ignore[type-arg]
    """A C iterator, so that it adds no frame and keeps no item."""

    _gate: Gate

    @classmethod
    def of(cls, gate: Gate, iterator: Iterator[T]) -> _Tracked:
        tracked = cls(gate.around(iterator), iter(gate.close_as_exhausted, None))
        tracked._gate = gate
        return tracked

    def __del__(self) -> None:
        self._gate.let_go()  # after a `break`, the user's iterator is freed when it would have been
