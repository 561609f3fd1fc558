"""Finding and counting the loops in called code, such as `trainer.fit()`, from the lines that run."""

from __future__ import annotations

import inspect
from collections import ChainMap
from dataclasses import dataclass, field
from time import perf_counter
from types import CodeType, FrameType

from jupyter_memlens._loops.lengths import length_from_source
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._loops.tracker import Clock
from jupyter_memlens._runtime.objects import frame_variables
from jupyter_memlens._source.files import library_of
from jupyter_memlens._source.loops import LoopSite, loops_of

# Their loops are plumbing, never the user's iterations.
_PLUMBING = frozenset(
    [
        "stdlib",
        "jupyter_memlens",
        "IPython",
        "ipykernel",
        "traitlets",
        "zmq",
        "jupyter_client",
        "tornado",
        "comm",
        "ipywidgets",
        "anywidget",
        "torch",
        "numpy",
        "pandas",
        "scipy",
        "sympy",
        "matplotlib",
        "tqdm",
        "PIL",
        "packaging",
        "typing_extensions",
        "_pytest",
        "pluggy",
    ]
)
_GENERATORS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


@dataclass(slots=True)
class _Entry:
    loop: Loop
    begun: int
    next_tick: int
    is_at_header: bool = True

    def wake(self) -> None:
        self.next_tick = 0


@dataclass(slots=True)
class _Running:
    headers: dict[int, LoopSite]
    entries: list[_Entry] = field(default_factory=list)  # outermost first


class HiddenLoops:
    """`only` restricts it to the loop on one line of one file."""

    def __init__(self, clock: Clock, only: tuple[str, int] | None = None) -> None:
        self._clock = clock
        self._only = only
        self._headers: dict[int, tuple[CodeType, dict[int, LoopSite]]] = {}  # the code is kept for the sake of its id
        self._loops: dict[tuple[LoopSite, Loop | None], Loop] = {}
        self.running: dict[int, _Running] = {}  # by the frame's id: keeping a frame would keep its locals
        self._began = perf_counter()
        self._cost = 0.0

    def headers_of(self, code: CodeType) -> dict[int, LoopSite]:
        known = self._headers.get(id(code))
        if known is None:
            is_plumbing = library_of(code.co_filename) in _PLUMBING or code.co_flags & _GENERATORS
            if is_plumbing:
                return {}
            known = self.learn(code, loops_of(code))
        return known[1]

    def learn(self, code: CodeType, sites: list[LoopSite]) -> tuple[CodeType, dict[int, LoopSite]]:
        sites = [site for site in sites if self._only in (None, (code.co_filename, site.line))]
        headers = {line: site for site in sites for line in range(site.line, site.header_end + 1)}
        self._headers[id(code)] = code, headers
        return code, headers

    def on_line(self, frame: FrameType, line: int) -> None:
        """A loop's header runs between its iterations, and whatever runs next tells whether another has begun."""
        __tracebackhide__ = True
        running = self.running.get(id(frame))
        if running is None:
            running = self.running[id(frame)] = _Running(self.headers_of(frame.f_code))
        entries, site = running.entries, running.headers.get(line)
        while entries and not entries[-1].loop.site.line <= line <= entries[-1].loop.site.body_end:
            self._leave(entries.pop(), frame)
        entry = entries[-1] if entries else None
        if entry and entry.is_at_header and (site is not entry.loop.site or site.body_start == site.line):
            entry.begun += 1
            entry.is_at_header = False
        if site is None:
            return
        if entry is None or site is not entry.loop.site:
            if not self._clock.is_settled:
                entries.append(self._enter(site, frame))
        elif not entry.is_at_header:
            entry.is_at_header = True
            if entry.begun >= entry.next_tick:
                entry.next_tick = entry.begun + self._clock.tick(entry.loop, entry.begun, frame)

    def counted_quickly(self, frame: FrameType) -> bool:
        """Does what `on_line` would for the usual lines of a settled loop. False leaves the line to it."""
        running = self.running.get(id(frame))
        if not running or not running.entries:
            return False
        entry, line = running.entries[-1], frame.f_lineno
        site = entry.loop.site
        if site.header_end < line <= site.body_end:
            entry.begun += entry.is_at_header
            entry.is_at_header = False
            return True
        if line == site.line != site.body_start and entry.begun < entry.next_tick:
            entry.is_at_header = True
            return True
        return False

    def on_return(self, frame: FrameType) -> None:
        running = self.running.pop(id(frame), None)
        while running and running.entries:
            self._leave(running.entries.pop(), frame)

    def _enter(self, site: LoopSite, frame: FrameType) -> _Entry:
        parent = self._clock.active[-1] if self._clock.active else None
        if (site, parent) not in self._loops:
            self._loops[site, parent] = Loop(site, frame.f_code, parent, is_hidden=True, is_chosen=bool(self._only))
        loop = self._loops[site, parent]
        is_new = not loop.count or loop.seconds > 0.01  # a small loop that is entered all the time goes without
        length = (
            length_from_source(site.iterable, ChainMap(frame_variables(frame), frame.f_globals)) if is_new else None
        )
        entry = _Entry(loop, loop.count, loop.count + 1)
        loop.wake = entry.wake
        self._clock.enter(loop, frame, length)
        return entry

    def _leave(self, entry: _Entry, frame: FrameType | None) -> None:
        self._clock.leave(entry.loop, entry.begun, frame)

    def costs_too_much(self, seconds: float) -> bool:
        """Adds to the cost so far. A loop that the user chose is counted whatever it costs."""
        self._cost += seconds
        return self._only is None and self._cost > 1 + 0.3 * (perf_counter() - self._began)

    def lose_count(self, *, for_good: bool) -> None:
        for running in list(self.running.values()):
            for entry in running.entries:
                if entry.loop.is_settled or for_good:
                    entry.loop.is_exact, entry.loop.is_abandoned = False, for_good

    def leave_all(self) -> None:
        running, self.running = self.running, {}
        for frame in reversed(running.values()):
            for entry in reversed(frame.entries):
                self._leave(entry, None)
