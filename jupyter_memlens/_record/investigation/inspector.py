"""Takes a run's snapshots of the heap, within the memory that is left."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

from jupyter_memlens._heap.modules import current_modules
from jupyter_memlens._heap.roots import ListRoots, interpreter_roots
from jupyter_memlens._heap.scope import USERS_ONLY, Reach, Scope, globals_of_scripts
from jupyter_memlens._heap.snapshot import Limits, Snapshot, take_snapshot
from jupyter_memlens._heap.survey import SURVEY_BYTES, Survey, changes_since, reach_for, take_survey
from jupyter_memlens._heap.suspects import Suspects
from jupyter_memlens._loops.loop import Loop, Unnamed
from jupyter_memlens._loops.tracker import LoopTracker
from jupyter_memlens._platform.runtime import debug, interpreter
from jupyter_memlens._platform.runtime.collector import collector_paused
from jupyter_memlens._platform.runtime.events import Events
from jupyter_memlens._platform.runtime.every_thread import EveryThread
from jupyter_memlens._platform.runtime.faults import Faults
from jupyter_memlens._platform.runtime.frames import frames_from, is_top_level, without_recursion
from jupyter_memlens._platform.runtime.objects import instance_variables
from jupyter_memlens._record.investigation.backward import BackwardObserver
from jupyter_memlens._record.metering.checkpoints import CheckpointReader
from jupyter_memlens._record.metering.gauge import Gauge
from jupyter_memlens._recording.paths import ITERATOR
from jupyter_memlens._source.files import Sources
from jupyter_memlens._source.ownership import Owner, is_users, owner_of

SHALLOW = Limits(work=30_000, sample=True)
SIZING = Limits(work=200_000, sample=True)
_SPARING = Limits(work=60_000, sample=True, spares_pages=True)
_MOST_CONTAINERS = 3  # that a search follows up


@dataclass
class Setting:
    """Where a run takes place."""

    title: str
    namespace: Mapping[str, Any]
    sources: Sources
    origin: tuple[str, str] = ("", "")  # the file name and function of the outermost code that is the run's
    extra_roots: Mapping[str, Any] = field(default_factory=dict)
    list_roots: ListRoots = interpreter_roots
    spares_pages: bool = False  # the process may share its pages with a parent, and copies each that is touched

    def is_origin(self, frame: FrameType) -> bool:
        return (frame.f_code.co_filename, frame.f_code.co_name) == self.origin


class HeapInspector:
    """`headroom` tells how much more memory the process may take."""

    def __init__(
        self,
        setting: Setting,
        reader: CheckpointReader,
        tracker: LoopTracker,
        headroom: Callable[[], int],
        faults: Faults,
    ) -> None:
        self._setting = setting
        self._reader = reader
        self._tracker = tracker
        self._headroom = headroom
        self._faults = faults

    @property
    def origin(self) -> str:
        """The file name of the run's own code."""
        return self._setting.origin[0]

    @property
    def spares_pages(self) -> bool:
        return self._setting.spares_pages

    def scope(self, loop: Loop | None = None, frame: FrameType | None = None) -> Scope:
        """The variables in reach of a loop, from a frame in it."""
        scope = Scope(self._setting.namespace, extra=self._setting.extra_roots, list_roots=self._setting.list_roots)
        if loop is None:
            return scope
        if loop.is_over_time:
            return _with_running_code(scope, frame)
        frames = self._frames(loop, frame)
        in_scripts = globals_of_scripts(frames, scope.namespace)
        has_own_frame = bool(frames) and frames[-1].f_code is loop.code
        temporaries = loop.site.temporaries if has_own_frame or is_top_level(loop.code) else ()
        scope = replace(scope, frames=frames, temporaries=temporaries, scripts=in_scripts)
        unnamed = self._tracker.unnamed.get(loop, Unnamed())
        if unnamed.result is not None:
            scope.extra = {**scope.extra, loop.site.result or "the comprehension's result": unnamed.result}
        if unnamed.iterator is not None:
            scope.iterators = {f"{ITERATOR}{loop.site.iterable_text})": unnamed.iterator}
        return scope

    def _frames(self, loop: Loop, frame: FrameType | None) -> list[FrameType]:
        """Outermost first, from the run's own to the loop's."""
        stack = without_recursion(list(frames_from(frame)))
        inner = next((at for at, each in enumerate(stack) if each.f_code is loop.code), 0)
        origins = [at for at, each in enumerate(stack) if self._setting.is_origin(each)]
        frames = reversed(stack[inner : origins[-1] + 1 if origins else None])
        return [frame for frame in frames if owner_of(frame.f_code.co_filename) in (Owner.USER, Owner.LIBRARY)]

    @contextlib.contextmanager
    def working(self, activity: str, *, follows_checkpoint: bool = False) -> Iterator[None]:
        debug.log(activity)
        with collector_paused(), self._reader.own_work(follows_checkpoint=follows_checkpoint):
            yield

    def snapshot(
        self, scope: Scope, limits: Limits, reach: Reach = USERS_ONLY, last: Suspects | None = None
    ) -> Snapshot:
        if self.spares_pages:
            limits = _SPARING
        return take_snapshot(scope, limits.within(self._headroom()), self._faults, reach=reach, last=last)

    def survey(self) -> Survey | None:
        """None where there is no room for one."""
        if self.spares_pages or not interpreter.IS_KNOWN or sys.getallocatedblocks() * SURVEY_BYTES > self._headroom():
            return None
        return take_survey()

    def reach_since(self, survey: Survey, scope: Scope, smallest: float) -> Reach:
        """Of the containers that have grown, only those that hold that much outside the user's variables count."""
        containers, types = changes_since(survey, current_modules())
        roots = self.snapshot(replace(scope, strays=containers), SIZING).root.children
        sizes = {int(step.name): node.total.everything for step, node in roots.items() if step.kind == "unowned"}
        by_size = sorted(sizes, key=lambda at: -sizes[at])[:_MOST_CONTAINERS]
        largest = [containers[at] for at in by_size if sizes[at] >= smallest]
        del containers
        return reach_for(largest, types, current_modules())


def _with_running_code(scope: Scope, frame: FrameType | None) -> Scope:
    """Adds the user's functions that are running, and the dataset of a DataLoader's worker."""
    frames = [caller for caller in without_recursion(list(frames_from(frame))) if is_users(caller.f_code.co_filename)]
    frames.reverse()
    worker = instance_variables(sys.modules.get("torch.utils.data._utils.worker")).get("_worker_info")
    extra = {**scope.extra, "get_worker_info().dataset": worker.dataset} if worker else scope.extra
    return replace(scope, frames=frames, extra=extra, scripts=globals_of_scripts(frames, scope.namespace))


@dataclass(frozen=True)
class Instruments:
    """What the investigations of a run share."""

    inspector: HeapInspector
    reader: CheckpointReader
    gauge: Gauge
    events: Events
    backward: BackwardObserver
    sources: Sources
    faults: Faults
    threads: EveryThread = field(default_factory=EveryThread)  # for a run with no loop
