"""Inside a worker: the lines on which its holders change."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from time import thread_time
from types import FrameType
from typing import Any

from jupyter_memlens._heap.holders import HolderReader
from jupyter_memlens._heap.scope import Scope
from jupyter_memlens._platform.runtime.event_sources import open_events
from jupyter_memlens._platform.runtime.events import CALLEES, LINES, NOTHING, Events
from jupyter_memlens._platform.runtime.signals import DeferredSignals
from jupyter_memlens._recording.paths import ITEM, Path
from jupyter_memlens._remote.messages import Stack
from jupyter_memlens._remote.scope import frames_since_fork, scope_in_worker, stack_since_fork
from jupyter_memlens._source.ownership import is_ours, is_users

_ENOUGH_CHANGES = 3  # so that a store can be told from an eviction
_SECONDS = 0.2  # of our own work, over the worker's life
_EVENT_SECONDS = 2e-6


class StoreWatch:
    """It adds to `stores`, and calls `on_change` each time."""

    def __init__(self, stores: dict[Path, list[Stack]], on_change: Callable[[], None]) -> None:
        self._stores = stores
        self._on_change = on_change
        self._events = Events()
        self._reader = HolderReader()
        self._fingerprints: dict[Path, Hashable] = {}
        self._running: Stack = ()  # the line that has been running since the last event
        self._seconds_left = _SECONDS

    def start(self, paths: list[Path], frame: FrameType) -> None:
        self.stop()
        wanted = [path for path in paths if len(self._stores.get(path, ())) < _ENOUGH_CHANGES]
        if not wanted or self._seconds_left <= 0:
            return
        scope = scope_in_worker(frame)
        self._fingerprints = {path: self._fingerprint(scope, path) for path in wanted}
        self._running, self._events = stack_since_fork(frame), open_events()
        self._events.add(self, [each for each in frames_since_fork(frame) if is_users(each.f_code.co_filename)])

    def stop(self) -> None:
        self._fingerprints = {}
        self._events.close()

    def on_call(self, frame: FrameType) -> int:
        self._seconds_left -= _EVENT_SECONDS
        if self._seconds_left <= 0:
            self.stop()
        if not self._fingerprints or is_ours(frame.f_code.co_filename):
            return NOTHING
        return LINES if is_users(frame.f_code.co_filename) else CALLEES

    def on_line(self, frame: FrameType) -> None:
        self._check(frame, frame)

    def on_return(self, frame: FrameType, value: Any, *, is_suspended: bool) -> None:
        self._check(frame, frame.f_back)

    def _check(self, frame: FrameType, runs_next: FrameType | None) -> None:
        """An exception from here would be raised in the worker's own code."""
        began = thread_time()
        with DeferredSignals():
            try:
                self._note_changes(frame)
                self._running = stack_since_fork(runs_next) or _definition_of(frame)
            except Exception:
                self._seconds_left = 0
            self._seconds_left -= thread_time() - began
            if self._seconds_left <= 0 or not self._fingerprints:
                self.stop()

    def _fingerprint(self, scope: Scope, path: Path) -> Hashable:
        """A path into a list of slots leads only to those at its ends, so the list itself is watched."""
        return self._reader.fingerprint(scope, path[:-1] if path[-1] == ITEM else path)

    def _note_changes(self, frame: FrameType) -> None:
        scope = scope_in_worker(frame)
        for path, earlier in list(self._fingerprints.items()):
            self._fingerprints[path] = now = self._fingerprint(scope, path)
            is_in_reach = bool(earlier and now)  # a local is not, while its generator waits
            if now == earlier or not (is_in_reach and self._running):
                continue
            self._stores.setdefault(path, []).append(self._running)
            self._on_change()
            if len(self._stores[path]) >= _ENOUGH_CHANGES:
                del self._fingerprints[path]


def _definition_of(frame: FrameType) -> Stack:
    """What is stored as a function returns to a library is stored by a decorator, such as `functools.cache`."""
    return tuple(line._replace(line=frame.f_code.co_firstlineno) for line in stack_since_fork(frame)[-1:])
