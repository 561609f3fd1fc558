"""Gathering evidence about one loop, and paying for it only when there is something to explain.

A healthy loop gets two glances at the user's variables, early on. Growth earns more looks, a search of the libraries
where the variables do not explain it, and then a traced iteration or two.
"""

from __future__ import annotations

import functools
from itertools import pairwise
from time import perf_counter
from types import FrameType
from typing import Any

from jupyter_memlens._diagnosis.trend import find_trend
from jupyter_memlens._evidence import Holding, Path, Store, Trace
from jupyter_memlens._heap.census import Budget, Census
from jupyter_memlens._heap.listing import list_tensors
from jupyter_memlens._heap.roots import USERS_ONLY, Reach
from jupyter_memlens._heap.survey import Survey
from jupyter_memlens._investigation.history import Ledger, Look
from jupyter_memlens._investigation.inspector import GLANCE, Lab
from jupyter_memlens._investigation.line_tracer import Questions, Tracer
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._metering.meter import pressure
from jupyter_memlens._stores.facts import Clues
from jupyter_memlens._stores.held import find_store
from jupyter_memlens._stores.unheld import find_unheld_store
from jupyter_memlens._units import KB, MB

_FIRST_LOOK = 2  # iterations of warm-up
_BETWEEN_LOOKS = 3
_BETWEEN_WIDE_LOOKS = 2
_WIDE = Budget(seconds=1.5, objects=2_000_000)
_STIRRING = 200 * KB
_PATIENCE_SECONDS = 10
_TRACES = 2
_MOST_TRACED = 300
_MOST_WATCHED = 4


def _likely_rate(holding: Holding, of_process: float) -> float:
    """Objects that own C memory may account for all the growth."""
    return of_process if holding.unsized and holding.new_items > 0 else holding.rate


class Study:
    def __init__(self, loop: Loop, lab: Lab) -> None:
        self.loop, self._lab = loop, lab
        self.ledger: Ledger | None = None
        self.traces: list[Trace] = []
        self.unheld_store: Store | None = None
        self.has_searched = False
        self.closed_at: int | None = None
        self.closing_seconds = 0.0
        self._last: tuple[int, int] | None = None  # count and level at the latest look after the first
        self._survey: Survey | None = None
        self._has_surveyed = False
        self.reach = USERS_ONLY
        self._tracer: Tracer | None = None
        self._is_in_iteration = self._is_abandoned = self._has_traced_unexplained = False
        self._watched: list[Path] = []
        self._tried: set[Path] = set()
        self._traced = self._kept_traces = 0
        self._carriers: list[Holding] = []

    @property
    def is_tracing(self) -> bool:
        return self._tracer is not None

    @property
    def holdings(self) -> list[Holding]:
        return list(self.ledger.holdings.values()) if self.ledger else []

    @property
    def keeps_graphs(self) -> bool:
        return any(each.is_graph and not each.temporary and each.pace != 0 for each in self.holdings)

    def abandon(self) -> None:
        self._is_abandoned = True
        self.stop_tracing()

    def stop_tracing(self) -> None:
        """The tracer holds the loop's frames."""
        tracer, self._tracer = self._tracer, None
        if tracer:
            tracer.give_up()

    def tick(self, frame: FrameType) -> None:
        count = self.loop.count
        if self._is_abandoned or count < _FIRST_LOOK:
            return
        if self._tracer:
            self._continue_tracing()
        elif self.ledger is None:
            self._take_first_look(frame)
        elif self._is_searching:
            if self._has_grown_since_last_look():
                self._search(frame)
        elif self._is_look_due(self.ledger):
            self._look_again(frame)

    def _take_first_look(self, frame: FrameType) -> None:
        if self.loop.is_primary or self._lab.routine.is_due(2):
            with self._lab.working(self._lab.routine):
                self.ledger = Ledger(self._look(frame, GLANCE, USERS_ONLY))

    def _is_look_due(self, ledger: Ledger) -> bool:
        count, level = self._last or (ledger.first.count, ledger.first.level)
        if self.loop.count < count + _BETWEEN_LOOKS:
            return False
        if self._last is None:
            return not self.loop.is_long or self._level() - level > _STIRRING or self.loop.seconds > _PATIENCE_SECONDS
        has_doubled = self._level() - level > max(MB, level - ledger.first.level)
        return has_doubled and self._lab.earned.is_due() and not ledger.has_unmeasured_graph()

    def _look(self, frame: FrameType | None, budget: Budget, reach: Reach, result: Any = None) -> Look:
        scope = self._lab.scope(self.loop, frame, result)
        census = self._lab.census(scope, budget, reach, self.ledger.suspects() if self.ledger else None)
        self._note_carriers(census)
        return Look(census, self.loop.count, self._level(), reach, has_locals=frame is not None)

    def _note_carriers(self, census: Census) -> None:
        holdings = (holding for _, holding in list_tensors(census))
        self._carriers = [each for each in holdings if each.path[0] not in census.temporaries and not each.new_items]

    def _look_again(self, frame: FrameType) -> None:
        assert self.ledger
        with self._lab.working(self._lab.earned):
            self.ledger.update(self._look(frame, GLANCE, USERS_ONLY))
            self._last = self.loop.count, self._level()
            if not self._has_surveyed and self._is_unexplained():
                self._survey, self._has_surveyed = self._lab.survey(), True
        if not self._is_searching:
            self._begin_tracing(frame)

    @property
    def _is_searching(self) -> bool:
        return not self.has_searched and (self._survey is not None or self.reach != USERS_ONLY)

    def _has_grown_since_last_look(self) -> bool:
        assert self._last
        count, level = self._last
        return self.loop.count >= count + _BETWEEN_WIDE_LOOKS and self._level() - level > self._rate() / 2

    def _search(self, frame: FrameType) -> None:
        """A second survey tells where else to look, and two looks there tell what grows."""
        assert self.ledger
        with self._lab.working(self._lab.earned):
            survey, self._survey = self._survey, None
            if survey:
                self.reach = self._lab.reach_since(survey, self._lab.scope(self.loop, frame), self._rate() / 10)
                self.ledger.first_wide = self._look(frame, _WIDE, self.reach)
            else:
                self.ledger.update(self._look(frame, _WIDE, self.reach))
            self.has_searched = survey is None or self.reach == USERS_ONLY
            self._last = self.loop.count, self._level()
            del survey
        if self.has_searched:
            self._begin_tracing(frame)

    def _level(self, at: int = -1) -> int:
        """Memory that bypasses malloc shows only in the resident figure."""
        first, row = self.loop.timeline.rows[0].levels, self.loop.timeline.rows[at].levels
        beyond_live = min(row[name] - first[name] for name in ("resident", "private")) - (row["live"] - first["live"])
        return pressure(row) + (beyond_live if beyond_live > 4 * MB else 0)

    def _rate(self) -> float:
        assert self.ledger
        return (self._level() - self.ledger.first.level) / max(1, self.loop.count - self.ledger.first.count)

    def _is_growing(self) -> bool:
        """Steadily, and by enough to come to something."""
        assert self.ledger
        rows, rate = self.loop.timeline.rows, self._rate()
        horizon = max(self.loop.total or 0, 4 * self.loop.count)
        if self._level() - self.ledger.first.level < 200 * KB or rate * horizon < 10 * MB:
            return False
        levels = [self._level(at) for at in range(1, len(rows))]
        if len(levels) < 8:
            return all(later > earlier - rate / 4 for earlier, later in pairwise(levels))
        return find_trend([row.x for row in rows[1:]], levels).is_growing

    def _is_unexplained(self) -> bool:
        assert self.ledger
        missing = self._rate() - self.ledger.explained()
        is_sizeable = missing * max(self.loop.total or 0, 4 * self.loop.count) > 10 * MB
        is_missing = is_sizeable and missing > 0.3 * self._rate() and not self.ledger.has_unmeasured_graph()
        return is_missing and self._is_growing()

    def _suspects(self) -> list[Holding]:
        """The holdings whose storing line is worth knowing, the largest first."""
        holdings = sorted(self.holdings, key=lambda holding: -holding.rate)
        smallest = 0.02 * self._rate() if self._is_growing() else float("inf")
        if self._lab.meter.misses_reuse and self.ledger and self.ledger.net_growth > MB:
            smallest = min(smallest, 0.02 * self.ledger.net_growth / self.loop.count)
        return [
            holding
            for holding in holdings
            if holding.is_owned
            and holding.pace != 0
            and (holding.is_graph or (not holding.temporary and _likely_rate(holding, self._rate()) > smallest))
        ]

    def _begin_tracing(self, frame: FrameType) -> None:
        assert self.ledger
        suspects = [each for each in self._suspects() if each.path not in self._lab.stores][:_MOST_WATCHED]
        suspects = [each for each in suspects if each.path not in self._tried]
        is_unexplained = not self._has_traced_unexplained and self._is_unexplained()
        if not (suspects or is_unexplained):
            return
        self._watched = list(dict.fromkeys(each.path for each in suspects))
        self._tried.update(self._watched)
        self._has_traced_unexplained |= is_unexplained
        first, last = self.loop.timeline.rows[1].levels, self.loop.timeline.rows[-1].levels
        sizing = functools.partial(self._lab.visible_bytes, names=self.loop.site.mentioned)
        questions = Questions(
            paths=self._watched,
            has_graphs=any(each.is_graph for each in suspects),
            unowned_types=self.reach.unowned_types if self.ledger.unowned_types() else frozenset(),
            by_heap=2 * (last["heap"] - first["heap"]) >= last["resident"] - first["resident"],
            visible=sizing if is_unexplained else None,
            smallest=max(8 * KB, int(self._rate() / 10)),
            seconds=min(max(0.3, self._lab.earned.left()), 0.5 + 0.02 * self.loop.seconds),
        )
        lab = self._lab
        self._tracer = Tracer(questions, lab.scope(self.loop, frame), lab.meter, lab.tracing, lab.faults)
        self._traced = self._kept_traces = 0
        self._continue_tracing()

    def _continue_tracing(self) -> None:
        assert self._tracer
        stored = {path for trace in self.traces for path in trace.stores}
        is_answered = self._kept_traces >= _TRACES and stored.issuperset(self._watched)
        if not (is_answered or self._tracer.is_spent or self._traced >= _MOST_TRACED):
            self._is_in_iteration = True
            if self._tracer.begin_iteration():
                return
        self._end_tracing()

    def end_traced_iteration(self) -> None:
        """Keeps the iterations in which something happened: growth may come on every Nth only."""
        if not (self._tracer and self._is_in_iteration):
            return
        self._is_in_iteration = False
        trace = self._tracer.end_iteration()
        self._traced += 1
        stored = {path for earlier in self.traces for path in earlier.stores}
        has_grown = sum(change.size for change in trace.changes) > self._rate() / 2
        if trace.stores.keys() - stored or (self._kept_traces < _TRACES and (trace.stores or has_grown)):
            self.traces.append(trace)
            self._kept_traces += 1

    def _end_tracing(self) -> None:
        assert self._tracer
        self._is_in_iteration = False
        self._tracer.end_iteration()
        self._lab.earned.charge(self._tracer.spent)
        self._tracer = None
        with self._lab.working(self._lab.earned):
            clues = self.clues()
            if self._has_traced_unexplained:
                self.unheld_store = find_unheld_store([each for each in self.holdings if not each.is_owned], clues)
            for holding in self._suspects():
                if any(holding.path in trace.stores for trace in self.traces) and (store := find_store(holding, clues)):
                    self._lab.stores.setdefault(holding.path, store)

    def clues(self) -> Clues:
        return Clues(self._lab.setting.sources, self.loop.code.co_filename, self.traces, self._carriers)

    def close(self, frame: FrameType | None, result: Any = None) -> None:
        """A thorough look as the loop ends, while the variables of its function still exist."""
        if self._tracer:
            self.end_traced_iteration()
            self._end_tracing()
        is_affordable = self.loop.parent is None or self._lab.earned.is_due()
        if frame and is_affordable and self.has_something_to_explain():
            self.look_closely(frame, result)

    def has_something_to_explain(self) -> bool:
        if self.ledger is None or self._is_abandoned:
            return False
        has_grown = self._level() - self.ledger.first.level > 5 * MB
        return has_grown or any(each.is_graph or each.grown > MB for each in self.holdings if not each.temporary)

    def look_closely(self, frame: FrameType | None, result: Any = None) -> None:
        assert self.ledger
        if self.closed_at == self.loop.count:
            return
        began = perf_counter()
        budget = Budget(seconds=min(30.0, max(1.5, 0.06 * self.loop.seconds)))
        # Once they are known, unowned objects wait for the look after the collection.
        reach = self.reach if self._is_searching else Reach(self.reach.libraries)
        with self._lab.working(self._lab.earned):
            self.ledger.update(self._look(frame, budget, reach, result))
        self.has_searched |= self.ledger.first_wide is not None
        self.closed_at, self.closing_seconds = self.loop.count, perf_counter() - began
