"""The equipment that the studies of a run's loops share: looks at the heap, and the time for them."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

from jupyter_memlens._evidence import Path, Store
from jupyter_memlens._heap.census import Budget, Census, collector_paused, take_census
from jupyter_memlens._heap.roots import USERS_ONLY, Reach, Scope, current_modules
from jupyter_memlens._heap.survey import SURVEY_BYTES, Survey, changes_since, reach_for, take_survey
from jupyter_memlens._heap.suspects import Suspects
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._metering.budget import Pacer
from jupyter_memlens._metering.meter import Meter
from jupyter_memlens._recording.guard import Guard
from jupyter_memlens._runtime.faults import Faults
from jupyter_memlens._runtime.objects import frames_from
from jupyter_memlens._runtime.tracing import Tracing
from jupyter_memlens._source.files import Sources, library_of

GLANCE = Budget(seconds=0.05, objects=40_000, sample=True)
_SIZING = Budget(seconds=0.3, objects=200_000, sample=True)
_MACHINERY = ("jupyter_memlens", "IPython", "ipykernel", "tornado", "traitlets", "stdlib", "_pytest", "pluggy")


@dataclass
class Setting:
    """Where a run takes place."""

    title: str
    namespace: Mapping[str, Any]
    sources: Sources
    origin: tuple[str, str] = ("", "")  # the file name and function of the outermost code that is the run's
    extra_roots: Mapping[str, Any] = field(default_factory=dict)
    history: Callable[[], Mapping[str, Any]] = dict


class Lab:
    def __init__(self, setting: Setting, meter: Meter, guard: Guard, tracing: Tracing, faults: Faults) -> None:
        self.setting, self.meter, self.tracing, self.faults = setting, meter, tracing, faults
        self._guard = guard
        self.routine = Pacer(0.3, 0.002)  # for looks that no growth has earned
        self.earned = Pacer(1.0, 0.04)
        self.stores: dict[Path, Store] = {}

    def scope(self, loop: Loop | None = None, frame: FrameType | None = None, result: Any = None) -> Scope:
        scope = Scope(self.setting.namespace, extra=self.setting.extra_roots, history=self.setting.history)
        if loop is None:
            return scope
        scope.frames = self._frames(loop, frame)
        if scope.frames or loop.code.co_name == "<module>":
            scope.temporaries = loop.site.temporaries
        if result is not None:
            scope.extra = {**scope.extra, loop.site.result or "the comprehension's result": result}
        return scope

    def _frames(self, loop: Loop, frame: FrameType | None) -> list[FrameType]:
        stack = list(frames_from(frame))
        codes = [each.f_code for each in stack]
        inner = next((at for at, code in enumerate(codes) if code is loop.code), 0)
        origins = [at for at, code in enumerate(codes) if (code.co_filename, code.co_name) == self.setting.origin]
        frames = reversed(stack[inner : origins[-1] + 1 if origins else None])
        return [each for each in frames if library_of(each.f_code.co_filename) not in _MACHINERY]

    @contextlib.contextmanager
    def working(self, pacer: Pacer) -> Iterator[None]:
        with pacer.timing(), self.tracing.paused(), collector_paused(), self.meter.own_work():
            yield

    def census(self, scope: Scope, budget: Budget, reach: Reach = USERS_ONLY, last: Suspects | None = None) -> Census:
        affordable = budget.within(self._guard.headroom().size)
        return take_census(scope, affordable, reach=reach, last=last)

    def survey(self) -> Survey | None:
        """None where there is no room for one."""
        if sys.getallocatedblocks() * SURVEY_BYTES > 2 * self._guard.headroom().size:
            return None
        return take_survey()

    def reach_since(self, survey: Survey, scope: Scope, smallest: float) -> Reach:
        """Of the containers that have grown, only those that hold that much outside the user's variables count."""
        containers, types = changes_since(survey, current_modules())
        roots = self.census(replace(scope, strays=containers), _SIZING).root.children
        sizes = {int(step.name): node.total.everything for step, node in roots.items() if step.kind == "unowned"}
        largest = [containers[at] for at in sorted(sizes, key=lambda at: -sizes[at])[:3] if sizes[at] >= smallest]
        del containers
        return reach_for(largest, types, current_modules())

    def visible_bytes(self, scope: Scope, names: Collection[str]) -> int:
        return self.census(replace(scope, only=names), GLANCE).root.total.everything
