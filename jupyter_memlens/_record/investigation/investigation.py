"""The evidence about one loop, and the questions that decide what to buy next."""

from __future__ import annotations

import math
from collections import Counter
from types import FrameType

from jupyter_memlens._diagnose.growth import (
    after_warm_up,
    devices_in,
    is_alarming,
    is_growing,
    measure_growth,
    rise,
    rise_by_device,
    unexplained_part,
)
from jupyter_memlens._heap.listing import list_tensors
from jupyter_memlens._heap.scope import USERS_ONLY, Reach
from jupyter_memlens._heap.snapshot import Limits
from jupyter_memlens._heap.suspects import Suspects
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._record.investigation.history import GrowthHistory, LoopSnapshot
from jupyter_memlens._record.investigation.inspector import SHALLOW, Instruments
from jupyter_memlens._record.metering.loop_checkpoints import LoopCheckpoints
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.paths import Path
from jupyter_memlens._recording.readings import Reading
from jupyter_memlens._recording.run import Collection
from jupyter_memlens._recording.traces import Trace

_MOST_WATCHED = 4  # holders in one trace
_LONGEST_WARM_UP = 16  # iterations
_WORTH_A_TRACE = 0.02  # a holder's share of the growth


class Investigation:
    """It begins with a first snapshot of the variables. `phases` has the steps that add to it."""

    def __init__(self, loop: Loop, checkpoints: LoopCheckpoints, instruments: Instruments, frame: FrameType) -> None:
        self.loop = loop
        self.checkpoints = checkpoints
        self.instruments = instruments
        self.traces: list[Trace] = []
        self.carriers: list[Holding] = []  # single tensors with history that outlive an iteration
        self.reach = USERS_ONLY
        self.has_surveyed = self.has_searched = self.has_traced_unexplained = False
        self.traced_paths: set[Path] = set()
        self.closed_at: int | None = None
        self.closing_work = 0
        self.grown_at_close = 0
        self.highest_at_snapshot = 0
        self.collection: Collection | None = None  # the one that freed most
        self.uncounted_garbage: Counter[str] = Counter()  # collected by us, and left in the checkpoints
        self.awaits_collection = False  # the user has turned the collector off
        self.history = GrowthHistory(self._snapshot_with(frame, SHALLOW, USERS_ONLY, {}))
        self.latest = self.history.first.count, self.history.first.reading

    @property
    def holdings(self) -> list[Holding]:
        return list(self.history.holdings.values())

    @property
    def keeps_graphs(self) -> bool:
        return any(holding.is_graph and not (holding.temporary or holding.has_stopped) for holding in self.holdings)

    def take_snapshot(self, frame: FrameType | None, limits: Limits, reach: Reach) -> LoopSnapshot:
        snapshot = self._snapshot_with(frame, limits, reach, self.history.suspects())
        if self.loop.is_over_time:
            self.history.adopt_locals(snapshot)
        self.latest = snapshot.count, snapshot.reading
        self.highest_at_snapshot = max(self.highest_at_snapshot, self.since_first_snapshot())
        return snapshot

    def take_last_snapshot(self, frame: FrameType | None, limits: Limits, reach: Reach) -> LoopSnapshot:
        """No later one will correct the size of a holder that is found only now."""
        snapshot = self.take_snapshot(frame, limits, reach)
        late = self.history.new_and_sampled(snapshot)
        return self._snapshot_with(frame, limits, reach, {**self.history.suspects(), **late}) if late else snapshot

    def _snapshot_with(self, frame: FrameType | None, limits: Limits, reach: Reach, last: Suspects) -> LoopSnapshot:
        inspector = self.instruments.inspector
        heap = inspector.snapshot(inspector.scope(self.loop, frame), limits, reach, last)
        lasting = (each for _, each in list_tensors(heap) if each.path[0] not in heap.temporaries)
        self.carriers = [each for each in lasting if not each.new_items]
        has_locals = frame is not None and not self.loop.is_over_time
        return LoopSnapshot(heap, self.loop.count, self.checkpoints.latest, reach, has_locals)

    def since_first_snapshot(self, reading: Reading | None = None) -> int:
        return rise(self.history.first.reading, reading or self.checkpoints.latest)

    def since_latest_snapshot(self) -> tuple[int, int]:
        """Iterations and bytes."""
        count, reading = self.latest
        return self.loop.count - count, self.since_first_snapshot() - self.since_first_snapshot(reading)

    def rate(self) -> float:
        return self.since_first_snapshot() / max(1, self.checkpoints.count - self.history.first.count)

    def _would_matter(self, rate: float) -> bool:
        """Evidence has to be in hand before the verdict needs it, so half of an alarming growth is enough."""
        length = max(self.loop.total or 0, thresholds.HORIZON * self.loop.count)
        return is_alarming(2 * rate * length, 0)

    def is_growing(self) -> bool:
        if self.since_first_snapshot() < thresholds.MIN_GROWTH_TO_INSPECT or not self._would_matter(self.rate()):
            return False
        return is_growing(after_warm_up(self.checkpoints.rows))

    def is_unexplained(self) -> bool:
        """Explaining that takes a search of the whole heap, so warm-up has to be ruled out first."""
        first = self.history.first
        explained = self.history.explained()
        iterations = max(1, self.checkpoints.count - first.count)
        missing = unexplained_part(self.rate(), self.rate() - explained)
        if not self._would_matter(missing) or self.history.has_unmeasured_graph():
            return False
        if self.has_surveyed:  # a search disturbs the readings, and was begun for growth
            return True
        so_far = missing * iterations
        is_past_warm_up = self.loop.count >= min(_LONGEST_WARM_UP, (self.loop.total or math.inf) / 8)
        least = thresholds.UNHELD_FLOOR / 2 if is_past_warm_up else thresholds.ALARM
        return so_far >= least and self.is_growing()

    def has_fallen_back(self) -> bool:
        """Whether memory has risen, and then fallen by much."""
        rows = after_warm_up(self.checkpoints.rows)
        return any(measure_growth(rows, device).trend.swing > thresholds.NOTABLE for device in devices_in(rows))

    def may_have_garbage(self) -> bool:
        """Whether memory has moved in a way that the variables do not explain."""
        seen = [holding for holding in self.holdings if holding.progress.seen_at == self.loop.count]
        unheld = self.since_first_snapshot() - sum(holding.grown for holding in seen if holding.is_owned)
        if unheld > thresholds.NOTABLE / 2 or self.history.unowned_types():
            return True
        return unheld > thresholds.NOISE and self.has_fallen_back()

    def _own_hidden_garbage(self, last: Collection) -> Counter[str]:
        """How much of what our collections freed in the middle of the loop was the loop's own.

        The first also freed earlier cells' garbage. The loop's share of it is its rise until then, less what it keeps
        at the rate that it has shown since.
        """
        if not (self.checkpoints.hidden and self.checkpoints.rows):
            return Counter()
        first, *others = self.checkpoints.hidden
        later = sum((each.freed for each in others), Counter[str]())
        kept_since = rise_by_device(first.reading, self.checkpoints.latest) - later - Counter(last.freed)
        share = first.iterations / max(1, self.loop.count - first.iterations)
        kept_before = Counter({device: round(share * size) for device, size in kept_since.items()})
        rise_before = rise_by_device(after_warm_up(self.checkpoints.rows)[0].reading, first.reading)
        return (first.freed & (rise_before - kept_before)) + later

    def note_collection(self, collection: Collection) -> None:
        hidden = self._own_hidden_garbage(collection)
        self.checkpoints.hidden.clear()
        if self.loop.parent is None:  # an inner loop's is its outer loop's too
            self.uncounted_garbage += hidden
        freed = Counter(collection.freed) + hidden
        if self.collection is None or freed.total() > sum(self.collection.freed.values()):
            self.collection = Collection(dict(freed), collection.types)

    def has_something_to_explain(self) -> bool:
        if (
            self.since_first_snapshot() > thresholds.NOTABLE / (2 if self.loop.is_primary else 1)
            or self.has_fallen_back()
        ):
            return True
        return any(
            holding.is_graph or holding.grown > thresholds.NOISE for holding in self.holdings if not holding.temporary
        )

    def untraced_suspects(self) -> list[Holding]:
        """The holdings whose storing line is worth knowing, the largest first."""
        rate = self.rate()
        smallest = _WORTH_A_TRACE * rate if self.is_growing() else math.inf
        if not self.checkpoints.latest.pools and self.history.net_growth > thresholds.NOISE:
            smallest = min(smallest, _WORTH_A_TRACE * self.history.net_growth / self.loop.count)

        def is_suspect(holding: Holding) -> bool:
            if not holding.is_owned or holding.has_stopped or holding.path in self.traced_paths:
                return False
            may_own_it_all = holding.unsized and holding.new_items > 0  # its objects own C memory
            is_large = (rate if may_own_it_all else holding.rate) > smallest
            return holding.is_graph or (is_large and not holding.temporary)

        return sorted(filter(is_suspect, self.holdings), key=lambda holding: -holding.rate)[:_MOST_WATCHED]
