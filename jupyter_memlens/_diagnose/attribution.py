"""Dividing the growth of one kind of memory among its holders, its garbage, and what is left unexplained."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from operator import attrgetter

from jupyter_memlens._diagnose.device_evidence import DeviceEvidence, evidence_by_device
from jupyter_memlens._diagnose.growth import Series, unexplained_part
from jupyter_memlens._diagnose.holder_growth import graphs_pile_up, keeps_growing, was_kept_for_backward
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.readings import Reading
from jupyter_memlens._recording.run import Evidence

_SHORTEST_TOOTH = 3  # readings


def needs_collection(evidence: Evidence) -> bool:
    attributions = map(Attribution, evidence_by_device(evidence))
    return any(each.unheld_rise > thresholds.NOTABLE / 2 or each.collected_during_run for each in attributions)


def needs_trim(evidence: Evidence) -> bool:
    host = Attribution(evidence_by_device(evidence)[0])
    return max(host.kept_by_allocator, host.memory.retouched) > thresholds.NOTABLE


class Attribution:
    """Each owned holding is in one of `graphs`, `objects`, `limited`, `temporaries` and `settled`, or in none."""

    def __init__(self, memory: DeviceEvidence) -> None:
        self.memory = memory
        self.graphs: list[Holding] = []
        self.objects: list[Holding] = []
        self.limited: list[Holding] = []  # they grow, toward a limit that fits
        self.temporaries: list[Holding] = []
        self.settled: list[Holding] = []  # they grew, and have stopped or were emptied
        self.unowned: list[Holding] = []
        for holding in memory.holdings:
            self._group_of(holding).append(holding)

    def _group_of(self, holding: Holding) -> list[Holding]:
        if not holding.is_owned:
            return [] if holding.has_stopped else self.unowned
        if graphs_pile_up(self.memory, holding):
            return self.graphs
        if holding.temporary:
            return [] if holding.has_stopped else self.temporaries
        if holding.is_graph or not keeps_growing(self.memory, holding):
            return self.settled
        return self.limited if self._has_room_to_fill(holding) else self.objects

    def _has_room_to_fill(self, holding: Holding) -> bool:
        headroom = self.memory.headroom
        if holding.capacity is None or headroom is None:
            return False
        return holding.capacity - self.memory.kept_now(holding) <= 0.9 * headroom.size

    def grown(self, holdings: Iterable[Holding]) -> float:
        return sum(each.rate for each in holdings) * self.memory.span

    @cached_property
    def held(self) -> float:
        let_go = filter(_was_used_up, self.settled)
        return self.grown([*self.graphs, *self.objects, *self.limited, *self.temporaries, *let_go])

    @cached_property
    def unheld_rise(self) -> float:
        """From the end of warm-up to the last reading."""
        return self.memory.change - self.held - sum(each.grown for each in self.settled if not _was_used_up(each))

    @cached_property
    def collected_during_run(self) -> float:
        """The largest fall that ended a steady climb just as the collector found garbage."""
        growth, largest, climbed = self.memory.growth, 0.0, 0
        for earlier, later in pairwise(row.reading for row in self.memory.rows):
            fall = growth.level(earlier) - growth.level(later)
            if growth.series is Series.OCCUPIED:  # a heap trim lowers that too, and frees nothing
                fall = min(fall, max(0, earlier.claimed - later.claimed))
            if fall > thresholds.NOTABLE and climbed >= _SHORTEST_TOOTH and later.collected > earlier.collected:
                largest = max(largest, fall)
            climbed = climbed + 1 if fall < -growth.trend.swing / 1000 else 0
        return largest if largest > growth.trend.swing / 2 else 0

    @cached_property
    def garbage(self) -> float:
        cleanup = self.memory.evidence.cleanup
        at_end = min(cleanup.collected or 0, self.unheld_rise - self.grown(self.unowned)) if cleanup else 0
        smallest_tooth = self.memory.trend.swing / 200
        if any(each.progress.top_rate > smallest_tooth and each.new_items > 0 for each in self.settled):
            return max(at_end, 0)  # the falls are that holder's own
        return max(at_end, self.collected_during_run)

    @cached_property
    def kept_by_allocator(self) -> float:
        """How much more is taken than is alive, compared with the end of warm-up."""
        rows = self.memory.rows
        early = rows[: max(1, min(3, len(rows) // 8))]
        return self.idle(self.memory.last) - max(self.idle(row.reading) for row in early)

    def idle(self, reading: Reading) -> int:
        if self.memory.is_host:
            return reading.resident - reading.live
        return reading.on(self.memory.device).reserved - reading.on(self.memory.device).allocated

    @cached_property
    def shown_to_be_free(self) -> float:
        """The part of the series' rise that the trim after the loop gave back."""
        memory, cleanup = self.memory, self.memory.evidence.cleanup
        if not (memory.is_host and cleanup and cleanup.trimmed):
            return 0
        return min(cleanup.trimmed, memory.retouched) if memory.evidence.sees_heap else cleanup.trimmed

    @cached_property
    def unexplained(self) -> float:
        """Growth that goes on, and that no holder, garbage or free memory accounts for."""
        memory = self.memory
        missing = min(memory.trend.grown - self.held, self.unheld_rise + memory.trend.swing) - self.garbage
        missing -= min(self.held, memory.overestimate)
        if memory.is_host:
            missing -= mapped_from_memory(memory.evidence)
        return unexplained_part(memory.trend.grown, missing - self.shown_to_be_free)

    @cached_property
    def heir(self) -> Holding | None:
        """Growth that nothing else explains goes to a holder whose objects cannot be measured, where there is one."""
        if self.grown(self.unowned) >= self.unexplained / 3:
            return None
        unsized = [
            each for each in self.graphs + self.objects if each.unsized and (each.is_graph or each.new_items > 2)
        ]
        return max(unsized, key=attrgetter("grown"), default=None)

    def inherited_by(self, holding: Holding) -> float:
        return self.unexplained if holding is self.heir else 0

    def open_question(self) -> float:
        """The rate of alarming growth whose cause is not known yet."""
        is_alarming = self.memory.is_alarming(self.unexplained, floor=thresholds.UNHELD_FLOOR)
        return self.unexplained / max(1, self.memory.span) if is_alarming else 0


def _was_used_up(holding: Holding) -> bool:
    """After the loop, so that the timeline has all its growth."""
    return holding.released or was_kept_for_backward(holding)


def mapped_from_memory(evidence: Evidence) -> int:
    """The growth of mapped files that lie on a tmpfs, which counts as shared memory."""
    first, last = evidence.rows[0].reading, evidence.rows[-1].reading
    beyond_file_backed = sum(evidence.mapped.values()) - (last.file_backed - first.file_backed)
    return max(0, min(beyond_file_backed, last.shared - first.shared))
