"""Dividing the growth of one kind of memory among its holders, its garbage, and what is left unexplained."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise

from jupyter_memlens._diagnose.causes.generation import is_state_of_generation
from jupyter_memlens._diagnose.growth import MemoryChange, Series, unexplained_part
from jupyter_memlens._diagnose.holder_growth import graphs_pile_up, keeps_growing, was_kept_for_backward
from jupyter_memlens._diagnose.loop_memory import LoopMemory
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.readings import Reading

_SHORTEST_TOOTH = 3  # readings
_FILLED_BY_COMPILERS = ("linecache", "weakref", "sympy")


class Attribution:
    """Each holding is in at most one of its lists."""

    def __init__(self, memory: LoopMemory) -> None:
        self.memory = memory
        self.graphs: list[Holding] = []
        self.objects: list[Holding] = []
        self.limited: list[Holding] = []  # they grow, toward a limit that fits
        self.of_generation: list[Holding] = []  # they grow until a generation ends
        self.temporaries: list[Holding] = []
        self.settled: list[Holding] = []  # they grew, and have stopped or were emptied
        self.unowned: list[Holding] = []
        for holding in memory.holdings:
            self._group_of(holding).append(holding)

    def _group_of(self, holding: Holding) -> list[Holding]:
        if self._is_of_compiler(holding):
            return []
        if not holding.is_owned:
            return [] if holding.has_stopped else self.unowned
        if graphs_pile_up(self.memory, holding):
            return self.graphs
        if not holding.is_graph and is_state_of_generation(self.memory, holding):
            return self.of_generation
        if holding.temporary:
            return [] if holding.has_stopped else self.temporaries
        if holding.is_graph or not keeps_growing(self.memory, holding):
            return self.settled
        return self.limited if self._has_room_to_fill(holding) else self.objects

    def _is_of_compiler(self, holding: Holding) -> bool:
        """A compiler's own tables and objects are part of what it has compiled."""
        compilers = [function.compiler for function in self.memory.compiled_functions]
        if not compilers or holding.path[0].kind not in ("module", "unowned"):
            return False
        return holding.library.startswith((*compilers, *_FILLED_BY_COMPILERS))

    def _has_room_to_fill(self, holding: Holding) -> bool:
        headroom = self.memory.headroom
        if holding.capacity is None or headroom is None:
            return False
        return holding.capacity - self.memory.kept_now(holding) <= 0.9 * headroom.size

    def grown(self, holdings: Iterable[Holding]) -> float:
        return sum(holding.rate for holding in holdings) * self.memory.span

    @cached_property
    def held(self) -> float:
        let_go = filter(_was_used_up, self.settled)
        return self.grown([*self.graphs, *self.objects, *self.limited, *self.of_generation, *self.temporaries, *let_go])

    @cached_property
    def unheld_rise(self) -> float:
        """From the end of warm-up to the last reading."""
        return (
            self.memory.change - self.held - sum(holding.grown for holding in self.settled if not _was_used_up(holding))
        )

    @cached_property
    def compiled(self) -> float:
        """What no holder has gained between checkpoints that had a compilation between them."""
        memory = self.memory
        if not memory.compiled_functions:
            return 0
        level = memory.growth.level
        held_rate = self.held / max(1, memory.span)
        size = 0.0
        for earlier, later in pairwise(memory.rows):
            if later.reading.compiled > earlier.reading.compiled:
                size += level(later.reading) - level(earlier.reading) - held_rate * (later.x - earlier.x)
        return max(0, min(size, self.unheld_rise - memory.collected))

    @cached_property
    def queued(self) -> float:
        """What no holder had as the loop ended with work queued, and was gone once that work was done."""
        memory = self.memory
        if not (memory.is_host and memory.last.has_queued_work) or self.may_be_queued:
            return 0
        freed = memory.growth.level(memory.last) - memory.growth.level(memory.recording.checkpoints[-1])
        return max(0, min(freed, self.unheld_rise - self.compiled))

    @property
    def may_be_queued(self) -> bool:
        """Work was queued as the loop ended, and has not been seen to be done."""
        recording = self.memory.recording
        if not self.memory.last.has_queued_work:
            return False
        return recording.status == "running" or recording.checkpoints[-1].has_queued_work

    @cached_property
    def collected_during_run(self) -> float:
        """The largest fall that ended a steady climb as the collector ran, if the last such climb was garbage too."""
        growth = self.memory.growth
        largest = 0.0
        climbed = 0
        foot = self.memory.first  # of the last climb
        for earlier, later in pairwise(row.reading for row in self.memory.rows):
            fall = growth.level(earlier) - growth.level(later)
            if fall > thresholds.NOTABLE:
                foot = later
                if climbed >= _SHORTEST_TOOTH and later.collected > earlier.collected:
                    largest = max(largest, fall)
            climbed = climbed + 1 if fall < -growth.trend.swing / 1000 else 0
        last_climb = growth.level(self.memory.last) - growth.level(foot)
        if self.memory.collected < max(thresholds.NOISE, thresholds.A_GOOD_PART * last_climb):
            return 0
        return largest if largest > growth.trend.swing / 2 else 0

    def makes_teeth(self, holding: Holding) -> bool:
        """Whether a holder that has stopped growing gains items, or has swelled by as much as memory falls."""
        return holding.new_items > 0 or holding.grown > self.memory.trend.swing / 2

    @cached_property
    def garbage(self) -> float:
        if self.may_be_queued:  # a collection is also when JAX lets go of the inputs of finished work
            return 0
        at_end = max(0, min(self.memory.collected, self.unheld_rise - self.grown(self.unowned) - self.queued))
        smallest_tooth = self.memory.trend.swing / 200
        for holding in self.settled:
            if holding.progress.top_rate > smallest_tooth and self.makes_teeth(holding):
                return at_end  # the falls are that holder's own
        return at_end if self.queued else max(at_end, self.collected_during_run)

    @cached_property
    def kept_by_allocator(self) -> float:
        """How much more is taken than is alive, compared with the end of warm-up."""
        rows = self.memory.rows
        warm_up = min(thresholds.MIN_ITERATIONS, self.memory.span / 8)
        early = [row for row in rows if row.x <= warm_up] or rows[:1]
        return self.idle(self.memory.last) - max(self.idle(row.reading) for row in early)

    def idle(self, reading: Reading) -> int:
        if self.memory.is_host:
            return reading.free
        return reading.on(self.memory.device).reserved - reading.on(self.memory.device).allocated

    @cached_property
    def shown_to_be_free(self) -> float:
        """The part of the rise outside the allocators' figures that went back to the OS when they were asked."""
        memory = self.memory
        if memory.growth.series is not Series.OCCUPIED or memory.recording.trim is None:
            return 0
        outside = MemoryChange.between(memory.first, memory.last).outside_allocators
        return min(memory.recording.trim.not_known_free, outside)

    @cached_property
    def unexplained(self) -> float:
        """Growth that goes on, and that no holder, garbage or free memory accounts for."""
        memory = self.memory
        missing = min(memory.trend.grown - self.held, self.unheld_rise + memory.trend.swing)
        missing -= self.garbage + self.shown_to_be_free + self.compiled + self.queued
        if memory.is_host:
            missing -= mapped_from_memory(memory)
        return unexplained_part(memory.trend.grown, missing)

    def open_question(self) -> float:
        """The rate of alarming growth whose cause is not known yet."""
        is_alarming = self.memory.is_alarming(self.unexplained, floor=thresholds.UNHELD_FLOOR)
        return self.unexplained / max(1, self.memory.span) if is_alarming else 0


def _was_used_up(holding: Holding) -> bool:
    """Whether the holder was emptied after the loop ended. The timeline then has all of its growth."""
    return holding.released or was_kept_for_backward(holding)


def mapped_from_memory(memory: LoopMemory) -> int:
    """The growth of mapped files that lie on a tmpfs, which counts as shared memory."""
    first = memory.loop.rows[0].reading
    last = memory.last
    beyond_file_backed = sum(memory.recording.mapped.values()) - (last.file_backed - first.file_backed)
    return max(0, min(beyond_file_backed, last.shared - first.shared))
