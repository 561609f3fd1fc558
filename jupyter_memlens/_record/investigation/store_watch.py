"""The lines on which holders change, in any thread. It stands in for the line tracer where there is no loop."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from itertools import takewhile
from types import FrameType
from typing import Any

from jupyter_memlens._heap.holders import HolderReader
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._platform.runtime.every_thread import Event
from jupyter_memlens._platform.runtime.frames import frames_from, users_lines
from jupyter_memlens._platform.runtime.tensors import plain_tensors
from jupyter_memlens._record.investigation.inspector import Instruments
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.paths import ITEM, Path
from jupyter_memlens._recording.traces import Stack, Trace, moment_of

_MOST_LINES = 20_000  # that are checked, over its life
_CHANGES_A_TURN = 3  # so that a store can be told from an eviction


class StoreWatch:
    """It keeps the holders' variables alive from one tick to the next: another thread cannot read a frame's."""

    has_sizes = False

    def __init__(self, holdings: list[Holding], loop: Loop, instruments: Instruments) -> None:
        self._containers = {holding.path: _steps_to_container(holding) for holding in holdings}
        self._loop = loop
        self._instruments = instruments
        self._reader = HolderReader()
        self._roots: dict[Path, Any] = {}
        self._fingerprints: dict[Path, Hashable] = {}
        self._running: dict[int, Stack] = {}  # by thread: the line that has been running since its last event
        self._trace = Trace(has_sizes=False)
        self._lines_left = _MOST_LINES

    @property
    def is_spent(self) -> bool:
        return self._lines_left < 0

    def begin_iteration(self, frame: FrameType | None) -> bool:
        scope = self._instruments.inspector.scope(self._loop, frame)
        roots = {path: scope.value_of(path[0]) for path in self._containers}
        self._roots = {path: root for path, root in roots.items() if root is not None}
        self._fingerprints = dict.fromkeys(self._roots)
        self._running = {}
        self._trace = Trace(has_sizes=False)
        self._instruments.threads.add(self._on_event)
        # No line is blamed until it has been seen to begin: `frame` may have finished its own, and be returning.
        self._note_changes(())
        return self._instruments.threads.is_available

    def end_iteration(self) -> Trace:
        self.give_up()
        return self._trace

    def give_up(self) -> None:
        self._instruments.threads.remove(self._on_event)
        self._roots = {}

    def _fingerprint(self, path: Path, root: object) -> Hashable:
        with plain_tensors():
            return self._reader.fingerprint_below(root, self._containers[path])

    def _on_event(self, frame: FrameType, event: Event) -> None:
        __tracebackhide__ = True
        with self._instruments.faults.noted("watching a holder", then=self.give_up):
            thread = threading.get_ident()
            self._note_changes(self._running.get(thread, ()))
            if event == "return":
                self._running[thread] = _stack_of(frame.f_back) or _definition_of(frame)
            elif event == "line":
                self._running[thread] = _stack_of(frame)
            self._lines_left -= 1
            if self.is_spent or not self._roots:
                self.give_up()

    def _note_changes(self, running: Stack) -> None:
        for path, root in list(self._roots.items()):
            now = self._fingerprint(path, root)
            if now != self._fingerprints[path] and running:
                stores = self._trace.stores.setdefault(path, [])
                stores.append(moment_of(running))
                if len(stores) >= _CHANGES_A_TURN:
                    self._roots.pop(path, None)
            self._fingerprints[path] = now


def _steps_to_container(holding: Holding) -> Path:
    """A path into a list of slots leads only to those at its ends, so the list itself is watched."""
    steps = (*holding.path[1:], *holding.inner)
    return steps[:-1] if steps[-1:] == (ITEM,) else steps


def _stack_of(frame: FrameType | None) -> Stack:
    """In a forked worker, the stack still has the parent's frames from the moment of the fork."""
    own = takewhile(lambda caller: caller.f_globals.get("__name__") != "multiprocessing.process", frames_from(frame))
    return tuple(reversed(users_lines((caller.f_code, caller.f_lineno) for caller in own)))


def _definition_of(frame: FrameType) -> Stack:
    """What is stored as a function returns to a library is stored by a decorator, such as `functools.cache`."""
    return tuple(line._replace(line=frame.f_code.co_firstlineno) for line in _stack_of(frame)[-1:])
