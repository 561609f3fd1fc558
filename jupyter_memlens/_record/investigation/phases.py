"""The phases of an investigation. Each buys evidence at a tick, and names the phase for the next.

    baseline -> watch -> (search) -> (trace) -> watch -> ... -> close

A healthy loop gets the baseline and one more shallow snapshot. Growth earns further ones, a search of the libraries
where the variables do not explain it, and a traced iteration or two.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from types import FrameType

from jupyter_memlens._diagnose.growth import after_warm_up
from jupyter_memlens._heap.scope import USERS_ONLY, Reach
from jupyter_memlens._heap.snapshot import Limits
from jupyter_memlens._heap.survey import Survey
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._platform.runtime import debug
from jupyter_memlens._platform.runtime.collector import collector_paused, is_collector_enabled
from jupyter_memlens._record.investigation.garbage import collect_garbage
from jupyter_memlens._record.investigation.inspector import SHALLOW, Instruments
from jupyter_memlens._record.investigation.investigation import Investigation
from jupyter_memlens._record.investigation.line_tracer import LineTracer, Questions
from jupyter_memlens._record.investigation.store_watch import StoreWatch
from jupyter_memlens._record.metering.loop_checkpoints import LoopCheckpoints
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.paths import Path
from jupyter_memlens._recording.readings import MALLOC
from jupyter_memlens._units import KB

_BETWEEN_LOOKS = 3  # iterations
_BETWEEN_WIDE_LOOKS = 2
_BLIND_STRETCH = 0.25  # of the iterations so far
_LEAST_SPACING = 0.1  # of the iterations so far, between snapshots that find memory no higher than it has been
_UNSUSPECTED = 60_000  # objects; the first snapshot was a sample, so more of them could not be compared with it
_THOROUGH = Limits(work=1_500_000, unsuspected=_UNSUSPECTED)
_TRACES = 2
_MOST_TRACED = 300
_MOST_TURNS = 12  # over time, where each has a call of the user's code, and snapshots must not wait long


class Phase:
    def __init__(self, investigation: Investigation) -> None:
        self.investigation = investigation

    def end_iteration(self) -> None:
        pass

    def advance(self, frame: FrameType) -> Phase:
        return self

    def finish(self) -> Phase:
        """The loop is being left. It may be entered again."""
        return self

    def _working(self, activity: str) -> contextlib.AbstractContextManager[None]:
        activity = f"{activity} after iteration {self.investigation.loop.count}"
        return self.investigation.instruments.inspector.working(activity, follows_checkpoint=True)


def baseline(loop: Loop, checkpoints: LoopCheckpoints, instruments: Instruments, frame: FrameType) -> Phase:
    with instruments.inspector.working(f"first snapshot of the {loop}", follows_checkpoint=True):
        return Watch(Investigation(loop, checkpoints, instruments, frame))


class Watch(Phase):
    """Shallow snapshots of the user's variables, each time that the growth has doubled."""

    def advance(self, frame: FrameType) -> Phase:
        investigation = self.investigation
        if not self._is_snapshot_due():
            return self
        survey = None
        may_collect = is_collector_enabled() and not investigation.instruments.inspector.spares_pages
        with self._working("shallow snapshot"):
            investigation.history.update(investigation.take_snapshot(frame, SHALLOW, USERS_ONLY))
            if not investigation.has_surveyed and investigation.is_unexplained():
                if may_collect:  # or earlier cells' garbage would pass for this loop's, and hide a leak of its size
                    freed = collect_garbage(investigation.instruments.reader).freed
                    investigation.checkpoints.note_hidden_collection(Counter(freed))
                survey, investigation.has_surveyed = investigation.instruments.inspector.survey(), True
        return Search(investigation, survey) if survey else Tracing.begin(investigation, frame)

    def _is_snapshot_due(self) -> bool:
        investigation = self.investigation
        iterations, grown = investigation.since_latest_snapshot()
        if iterations < _BETWEEN_LOOKS and not (iterations and is_hurried(investigation.loop, grown / iterations)):
            return False
        if investigation.loop.is_in_library and not investigation.history.first.heap.meets_users_code:
            # With no hook or callback of the user's in it, only growth that would matter is of interest.
            if grown < thresholds.UNHELD_FLOOR or not investigation.is_growing():
                return False
        elif self._may_be_growing_unseen(iterations):
            return True
        elif investigation.latest[0] == investigation.history.first.count:
            return grown > thresholds.MIN_GROWTH_TO_INSPECT or not investigation.loop.is_long
        least = thresholds.MOVED if investigation.loop.is_in_library else thresholds.NOISE
        has_doubled = grown > max(least, investigation.since_first_snapshot() - grown)
        if not has_doubled or investigation.history.has_unmeasured_graph():
            return False
        is_record = investigation.since_first_snapshot() > 2 * investigation.highest_at_snapshot
        return is_record or iterations >= _LEAST_SPACING * investigation.loop.count

    def _may_be_growing_unseen(self, iterations: int) -> bool:
        """Without malloc's figures, a pile in freed memory moves no reading, so snapshots go by the count.

        So do they over time, where the run may be cut off with no last snapshot to show that a holder has stopped.
        """
        loop = self.investigation.loop
        if not loop.is_over_time and (self.investigation.checkpoints.latest.pools or loop.is_in_library):
            return False
        return iterations >= _BLIND_STRETCH * loop.count


def is_hurried(loop: Loop, rate: float) -> bool:
    """It grows fast, and will end before snapshots at the usual spacing have led to a trace."""
    is_short = loop.total is not None and loop.total < thresholds.MIN_ITERATIONS + _BETWEEN_LOOKS
    return rate > (thresholds.MOVED if is_short else thresholds.ALARM)


class Search(Phase):
    """A second survey tells where else to walk, and two snapshots there tell what grows."""

    def __init__(self, investigation: Investigation, survey: Survey) -> None:
        super().__init__(investigation)
        self._survey: Survey | None = survey

    def advance(self, frame: FrameType) -> Phase:
        investigation = self.investigation
        iterations, grown = investigation.since_latest_snapshot()
        if iterations < _BETWEEN_WIDE_LOOKS or grown <= investigation.rate() / 2:
            return self
        with self._working("search of the heap"):
            if self._survey:
                self._take_first_wide_snapshot(frame)
                investigation.has_searched = investigation.reach == USERS_ONLY
            else:
                investigation.history.update(investigation.take_snapshot(frame, _THOROUGH, investigation.reach))
                investigation.has_searched = True
        return Tracing.begin(investigation, frame) if investigation.has_searched else self

    def _take_first_wide_snapshot(self, frame: FrameType) -> None:
        investigation = self.investigation
        inspector = self.investigation.instruments.inspector
        survey, self._survey = self._survey, None
        assert survey
        scope = inspector.scope(investigation.loop, frame)
        investigation.reach = inspector.reach_since(survey, scope, investigation.rate() / 10)
        investigation.history.first_wide = investigation.take_snapshot(frame, _THOROUGH, investigation.reach)


class Tracing(Phase):
    """Line by line, until each holder has been seen gaining: growth may come on every Nth iteration only."""

    def __init__(self, investigation: Investigation, questions: Questions) -> None:
        super().__init__(investigation)
        self._questions = questions
        self._tracer: LineTracer | StoreWatch
        if investigation.loop.is_over_time:
            self._tracer = StoreWatch(questions.holdings, investigation.loop, investigation.instruments)
        else:
            self._tracer = LineTracer(questions, investigation.loop, investigation.instruments)
        self._traced = self._kept = 0
        self._is_in_iteration = False

    @classmethod
    def begin(cls, investigation: Investigation, frame: FrameType) -> Phase:
        """Or goes back to watching, where there is nothing to ask."""
        suspects = investigation.untraced_suspects()
        is_unexplained = not investigation.has_traced_unexplained and investigation.is_unexplained()
        if not (suspects or is_unexplained):
            return Watch(investigation)
        investigation.traced_paths.update(suspect.path for suspect in suspects)
        investigation.has_traced_unexplained |= is_unexplained
        return cls(investigation, _questions(investigation, suspects, is_unexplained)).advance(frame)

    def advance(self, frame: FrameType) -> Phase:
        stored = self._stored_paths()
        is_answered = self._kept >= _TRACES and all(holding.path in stored for holding in self._questions.holdings)
        is_answered |= not (self._tracer.has_sizes or self._questions.holdings)  # as far as it ever will be
        most = _MOST_TURNS if self.investigation.loop.is_over_time else _MOST_TRACED
        if is_answered or self._tracer.is_spent or self._traced >= most:
            return self.finish()
        self._is_in_iteration = True
        return self if self._tracer.begin_iteration(frame) else self.finish()

    def end_iteration(self) -> None:
        """Keeps the iterations in which something happened."""
        if not self._is_in_iteration:
            return
        self._is_in_iteration = False
        trace = self._tracer.end_iteration()
        self._traced += 1
        has_grown = sum(change.size for change in trace.changes) > self.investigation.rate() / 2
        stored = {*trace.stores, *trace.gains} & {holding.path for holding in self._questions.holdings}
        is_news = bool(stored - self._stored_paths())
        if is_news or (self._kept < _TRACES and (stored or has_grown)):
            self.investigation.traces.append(trace)
            self._kept += 1

    def finish(self) -> Phase:
        self._is_in_iteration = False
        self._tracer.give_up()
        debug.log(f"traced {self._traced} iterations, and kept {self._kept}")
        return Watch(self.investigation)

    def _stored_paths(self) -> set[Path]:
        return {path for trace in self.investigation.traces for path in (*trace.stores, *trace.gains)}


def _questions(investigation: Investigation, suspects: list[Holding], is_unexplained: bool) -> Questions:
    rows = after_warm_up(investigation.checkpoints.rows)
    first = rows[0].reading
    last = rows[-1].reading
    in_malloc = last.shared - first.shared
    if MALLOC in first.pools and MALLOC in last.pools:
        in_malloc += last.pools[MALLOC].in_use - first.pools[MALLOC].in_use
    return Questions(
        holdings=suspects,
        carriers=investigation.carriers if any(suspect.is_graph for suspect in suspects) else [],
        unowned_types=investigation.reach.unowned_types if investigation.history.unowned_types() else frozenset(),
        by_heap=bool(last.pools) and 2 * in_malloc >= last.occupied - first.occupied,
        sizes_objects=is_unexplained,
        smallest=max(8 * KB, int(investigation.rate() / 10)),
    )


def close(investigation: Investigation, frame: FrameType | None, *, follows_checkpoint: bool = False) -> None:
    """A thorough snapshot as the loop ends. With its frame, the variables of its function are still there.

    The snapshot's own allocations would set off the collector, and garbage would vanish unmeasured. So where there may
    be some, it is collected here.
    """
    loop = investigation.loop
    inspector = investigation.instruments.inspector
    if investigation.closed_at == loop.count:
        return
    may_collect = is_collector_enabled()
    # Inside another loop the garbage would have been collected anyway, so the checkpoints are left to show its end.
    is_last_entry = loop.parent is None and investigation.checkpoints.entries == 1
    with collector_paused():
        with inspector.working(
            f"thorough snapshot after iteration {loop.count}", follows_checkpoint=follows_checkpoint
        ):
            _take_last_snapshots(investigation, frame)
            has_garbage = investigation.may_have_garbage()
            if has_garbage and may_collect and is_last_entry:
                freed = collect_for(investigation)
                investigation.uncounted_garbage += freed
        if has_garbage and may_collect and not is_last_entry:
            collect_for(investigation)
    investigation.awaits_collection = has_garbage and not may_collect
    investigation.has_searched |= investigation.history.first_wide is not None
    investigation.closed_at = loop.count
    investigation.grown_at_close = investigation.since_first_snapshot()


def collect_for(investigation: Investigation) -> Counter[str]:
    """Runs the collector, and returns what it freed on each device."""
    collection = collect_garbage(investigation.instruments.reader)
    investigation.note_collection(collection)
    return Counter(collection.freed)


def _take_last_snapshots(investigation: Investigation, frame: FrameType | None) -> None:
    # Once they are known, unowned objects wait for the snapshot after the collection.
    owned = Reach(investigation.reach.libraries)
    reach = owned if investigation.has_searched else investigation.reach
    snapshot = investigation.take_last_snapshot(frame, _THOROUGH, reach)
    investigation.history.update(snapshot)
    investigation.closing_work = snapshot.heap.work
    if reach.unowned_types and investigation.keeps_graphs:
        investigation.history.update(investigation.take_last_snapshot(frame, _THOROUGH, owned))
