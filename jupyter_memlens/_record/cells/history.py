"""What each cell of a notebook has kept, and whether running it again goes on adding to the same holder."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from jupyter_memlens._heap.difference import find_growth
from jupyter_memlens._heap.snapshot import Snapshot
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding

RUNS_OF_A_PILE = 3  # the second run may still be warming up
_MOST_CELLS = 300


@dataclass(frozen=True)
class CellRun:
    key: str  # the cell's id, or else its text
    label: str
    first_line: str
    kept: Counter[str]  # by device
    peak: int
    peak_device: str
    names: Counter[str] = field(default_factory=Counter)
    grown: Counter[str] = field(default_factory=Counter)  # what the process took from the system, by device
    free: Counter[str] = field(default_factory=Counter)  # of that, what its allocators keep for reuse
    has_imported: bool = False
    snapshot: Snapshot | None = None  # taken afterwards, where it moved memory


@dataclass
class Streak:
    """The latest runs in a row that have each kept something, all in the same holder or all in none."""

    runs: int = 0
    kept: int = 0
    holding: Holding | None = None


@dataclass
class CellRecord:
    latest: CellRun
    runs: int = 0
    kept: Counter[str] = field(default_factory=Counter)
    peaks: Counter[str] = field(default_factory=Counter)
    names: Counter[str] = field(default_factory=Counter)
    grown: Counter[str] = field(default_factory=Counter)
    free: Counter[str] = field(default_factory=Counter)
    garbage: Counter[str] = field(default_factory=Counter)
    streak: Streak = field(default_factory=Streak)
    freed_names: set[str] = field(default_factory=set)  # those of `names` that a later cell has emptied or deleted

    @property
    def is_piling_up(self) -> bool:
        return self.streak.runs >= RUNS_OF_A_PILE and self.streak.kept >= thresholds.ALARM


class CellHistory:
    """`collect` runs the collector, and returns the bytes that it freed on each device."""

    def __init__(self, collect: Callable[[], Counter[str]]) -> None:
        self._collect = collect
        self.cells: dict[str, CellRecord] = {}  # the one that ran last is last
        self._snapshot: Snapshot | None = None  # after the latest cell that moved memory, and so before the next

    def add(self, run: CellRun) -> CellRecord:
        record = self.cells.pop(run.key, None) or CellRecord(run)
        self.cells[run.key] = record
        holding = None
        if record.runs and self._snapshot and run.snapshot and run.kept.total() > 0:
            holding = _holder_of(run.kept.total(), self._snapshot, run.snapshot, record.streak.holding)
            if holding is None and not record.is_piling_up:
                run = self._without_garbage(run, record)
        if self._snapshot and run.snapshot and run.kept.total() < 0:
            self._note_what_was_freed(self._snapshot, run.snapshot)
        self._snapshot = run.snapshot or self._snapshot
        record.freed_names -= set(run.names)
        record.streak = _extended(record.streak, run.kept.total(), holding)
        record.latest = replace(run, snapshot=None)
        record.runs += 1
        record.grown.update(run.grown)
        record.free.update(run.free)
        record.kept.update(run.kept)
        record.peaks[run.peak_device] = max(run.peak, record.peaks[run.peak_device])
        record.names = record.names + run.names if holding else record.names | run.names
        self._forget_oldest()
        return record

    def _note_what_was_freed(self, before: Snapshot, after: Snapshot) -> None:
        """A variable that has lost most of its memory is no longer a leak of the cell that filled it."""
        now = _sizes_by_variable(after)
        emptied = {name for name, size in _sizes_by_variable(before).items() if now[name] < size / 2}
        for record in self.cells.values():
            record.freed_names |= {name for name in record.names if re.split(r"[.\[]", name)[0] in emptied}
            if record.streak.holding and record.streak.holding.path[0].name in emptied:
                record.streak = Streak()

    def _without_garbage(self, run: CellRun, record: CellRecord) -> CellRun:
        """A model that is made again leaves the old one in cycles, until the collector comes by."""
        if run.kept.total() < thresholds.ALARM / RUNS_OF_A_PILE:
            return run
        garbage = self._collect() & run.kept
        record.garbage += garbage
        return replace(run, kept=run.kept - garbage)

    def _forget_oldest(self) -> None:
        if len(self.cells) > _MOST_CELLS:
            del self.cells[min(self.cells, key=lambda key: abs(self.cells[key].kept.total()))]


def _sizes_by_variable(snapshot: Snapshot) -> Counter[str]:
    return Counter({step.name: node.total.everything for step, node in snapshot.root.children.items()})


def _extended(streak: Streak, kept: int, holding: Holding | None) -> Streak:
    if kept < thresholds.NOISE:
        return Streak()
    if streak.runs > 1 and _path(holding) != _path(streak.holding):
        return Streak(1, kept, holding)
    if holding and _was_emptied(holding, streak):
        return Streak(1, kept, holding)
    earlier = min(kept, streak.kept) if streak.runs == 1 else streak.kept  # the first run may have imported as well
    return Streak(streak.runs + 1, earlier + kept, holding)


def _was_emptied(holding: Holding, streak: Streak) -> bool:
    """Whether another cell has let go of what the earlier runs had put in it."""
    before = holding.kept - holding.grown
    return before < min(streak.kept, streak.holding.kept if streak.holding else holding.grown) / 2


def _holder_of(kept: int, before: Snapshot, after: Snapshot, known: Holding | None) -> Holding | None:
    """The one whose growth is most like this run's, since smaller cells may have run between the snapshots."""
    grown = find_growth(before, after, [known.path] if known else [])
    likely = [each for each in grown if each.grown >= thresholds.A_GOOD_PART * kept]
    return min(likely, key=lambda each: (_path(each) != _path(known), abs(each.grown - kept)), default=None)


def _path(holding: Holding | None) -> object:
    """A dict's keys are paths of their own until it is seen to gain keys, so only the variable is compared."""
    return holding and holding.path[0]
