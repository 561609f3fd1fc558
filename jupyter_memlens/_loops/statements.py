"""Counting the loop statements of one running frame, from the lines that it runs."""

from __future__ import annotations

from collections import ChainMap, Counter
from dataclasses import dataclass
from types import CodeType, FrameType

from jupyter_memlens._loops.counter import IterationCounter
from jupyter_memlens._loops.lengths import length_from_source
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._loops.tracker import LoopTracker
from jupyter_memlens._platform.runtime.events import Events
from jupyter_memlens._platform.runtime.frames import GENERATORS, frame_variables, frames_from, is_top_level, may_loop
from jupyter_memlens._platform.runtime.tensors import is_module_call
from jupyter_memlens._recording.traces import CodeLine, LineKey
from jupyter_memlens._source.files import Sources
from jupyter_memlens._source.loops import LoopSite, loops_of_function, loops_of_module

_WORTH_WRAPPING = 12  # iterations of one entry; by then the loop is settled
_WORTH_MEASURING = 8  # entries into a loop, after which it is a small one that goes without a length


class LoopFinder:
    """The loops of called code: which statements a function has, and the `Loop` that each entry belongs to."""

    def __init__(self, tracker: LoopTracker, sources: Sources, only: LineKey | None) -> None:
        self.tracker = tracker
        self._sources = sources
        self.only = only
        self.rewritten: set[str] = set()  # the files whose top-level loops count themselves
        self._headers: dict[int, tuple[CodeType, dict[int, LoopSite]]] = {}  # the code is kept for the sake of its id
        self._loops: dict[tuple[LoopSite, Loop | None], Loop] = {}
        self._entries: Counter[LoopSite] = Counter()
        self._outside_models: dict[int, CodeType] = {}  # by id; asking anew would walk a deep stack at every call

    def knows(self, code: CodeType) -> bool:
        return id(code) in self._headers

    def headers_of(self, code: CodeType) -> dict[int, LoopSite]:
        """Its loop statements, by each line of their headers."""
        if id(code) not in self._headers:
            self.learn(code, self._sites_of(code))
        return self._headers[id(code)][1]

    def learn(self, code: CodeType, sites: list[LoopSite]) -> None:
        sites = [site for site in sites if self.only in (None, (code.co_filename, site.line))]
        self._headers[id(code)] = code, {line: site for site in sites for line in range(site.line, site.header_end + 1)}

    def is_in_model(self, frame: FrameType) -> bool:
        """Whether it runs in a forward pass. A loop there is part of one step, and what grows in it is activations."""
        if self.only or id(frame.f_code) in self._outside_models:
            return False
        if any(is_module_call(caller.f_code) for caller in frames_from(frame)):
            return True
        self._outside_models[id(frame.f_code)] = frame.f_code
        return False

    def sites_around(self, frame: FrameType) -> list[LoopSite]:
        """Outermost first."""
        sites = dict.fromkeys(self.headers_of(frame.f_code).values())
        line = frame.f_lineno or 0
        return [site for site in sites if site.line <= line <= site.body_end]

    def _sites_of(self, code: CodeType) -> list[LoopSite]:
        """A generator's loop runs by turns with its consumer's, and so neither is inside the other."""
        if code.co_flags & GENERATORS or not may_loop(code):
            return []
        if is_top_level(code):
            is_rewritten = code.co_filename in self.rewritten
            return [] if is_rewritten else loops_of_module(self._sources[code.co_filename].tree, code)
        return loops_of_function(code)

    def counter_for(self, site: LoopSite, frame: FrameType, started_by: CodeLine | None = None) -> IterationCounter:
        parent = self.tracker.active[-1] if self.tracker.active else None
        if (site, parent) not in self._loops:
            callers = [caller.f_code for caller in frames_from(frame)]
            self._loops[site, parent] = Loop(
                site,
                frame.f_code,
                parent,
                is_called=True,
                is_chosen=self.only is not None,
                started_by=started_by,
                is_in_constructor=any(code.co_name == "__init__" for code in callers),
            )
        loop = self._loops[site, parent]
        length = None
        self._entries[site] += 1
        if self._entries[site] <= _WORTH_MEASURING:
            length = length_from_source(site.iterable, ChainMap(frame_variables(frame), frame.f_globals))
        return IterationCounter(self.tracker, lambda _: loop, length)


@dataclass(slots=True)
class Entry:
    """One entry into a loop statement."""

    site: LoopSite
    counter: IterationCounter
    is_at_header: bool = True
    passes: int = 1
    ended: list[bool] | None = None  # once its iterator counts by itself: an item if that has run out


class FrameLoops:
    """It keeps no frame, which would keep the frame's locals."""

    __slots__ = "_events", "_finder", "_headers", "code", "entries", "is_timed"

    def __init__(self, code: CodeType, finder: LoopFinder, events: Events) -> None:
        self.code = code
        self._finder = finder
        self._events = events
        self._headers = finder.headers_of(code)
        self.entries: list[Entry] = []  # outermost first
        self.is_timed = False

    @property
    def frame_code(self) -> CodeType:
        return self.code

    def counters(self) -> list[IterationCounter]:
        return [entry.counter for entry in self.entries]

    def on_line(self, frame: FrameType) -> bool:
        """A header runs between its loop's iterations. False leaves the line to `enter_or_leave`."""
        __tracebackhide__ = True
        line = frame.f_lineno
        if not self.entries:
            return line not in self._headers
        entry = self.entries[-1]
        site = entry.site
        if site.header_end < line <= site.body_end:
            entry.is_at_header = False
            return line not in self._headers or not self._finder.tracker.wants_inner_loops
        if not site.line <= line <= site.header_end:
            return False
        if not entry.is_at_header or site.body_start == site.line:
            entry.is_at_header = True
            self._count(entry, frame)
        return True

    def _count(self, entry: Entry, frame: FrameType) -> None:
        __tracebackhide__ = True
        entry.passes += 1
        if entry.passes == _WORTH_WRAPPING:
            ended: list[bool] = []
            if self._events.wrap_iterator(frame, lambda iterator: entry.counter.beside(iterator, ended)):
                entry.ended = ended
        if entry.ended is None:
            entry.counter.count(frame)
        elif not self._finder.tracker.wants_inner_loops:
            self._events.pause_until_loop_ends()

    def enter_or_leave(self, frame: FrameType) -> None:
        __tracebackhide__ = True
        self._leave_finished(frame)
        if not self.on_line(frame):
            self._enter(self._headers[frame.f_lineno], frame)

    def join_late(self, frame: FrameType) -> bool:
        """Enters the loops that the frame is in the middle of, with how many iterations behind them unknown."""
        sites = self._finder.sites_around(frame)[len(self.entries) :]
        for site in sites:
            entry = self._enter(site, frame)
            if entry:
                entry.is_at_header = frame.f_lineno <= site.header_end
                entry.counter.lose_count()
        return bool(sites)

    def catch_up(self, frame: FrameType, top: FrameType) -> None:
        """After a stretch with no events. Of nested loops, the one that would be judged goes on."""
        __tracebackhide__ = True
        self._leave_finished(frame)
        settled = (entry for entry in self.entries if entry.counter.loop and entry.counter.loop.is_settled)
        if self.entries:
            next(settled, self.entries[-1]).counter.catch_up(frame if self.is_timed else None)

    def _leave_finished(self, frame: FrameType) -> None:
        line = frame.f_lineno or 0
        while self.entries and not self.entries[-1].site.line <= line <= self.entries[-1].site.body_end:
            self._leave(frame)

    def leave_all(self, frame: FrameType | None) -> None:
        while self.entries:
            self._leave(frame)

    def _enter(self, site: LoopSite, frame: FrameType) -> Entry | None:
        if not self._finder.tracker.wants_inner_loops:
            return None
        entry = Entry(site, self._finder.counter_for(site, frame))
        self.entries.append(entry)
        entry.counter.count(frame)
        return entry

    def _leave(self, frame: FrameType | None) -> None:
        entry = self.entries.pop()
        is_exhausted = entry.is_at_header and not self.is_timed if entry.ended is None else bool(entry.ended)
        entry.counter.close(frame, found_no_item=is_exhausted)
