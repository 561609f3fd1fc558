"""What each cell of a notebook has kept, and whether running it again goes on adding to the same holder."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from jupyter_memlens._heap.difference import find_growth
from jupyter_memlens._heap.snapshot import Snapshot
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding

RUNS_OF_A_PILE = 3  # the second run may still be warming up
_MOST_CELLS = 300
_MOST_CENSUSES = 3  # each is a tree of some thousand paths


@dataclass(frozen=True)
class CellRun:
    key: str  # the cell's id, or else its text
    label: str
    first_line: str
    kept: Counter[str]  # by device
    peak: int
    peak_device: str
    names: Counter[str] = field(default_factory=Counter)
    has_imported: bool = False
    snapshot: Snapshot | None = None  # taken afterwards, where it kept something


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
    streak: Streak = field(default_factory=Streak)

    @property
    def is_piling_up(self) -> bool:
        return self.streak.runs >= RUNS_OF_A_PILE and self.streak.kept >= thresholds.ALARM


class CellHistory:
    """`collect` runs the collector, and returns the bytes that it freed on each device."""

    def __init__(self, collect: Callable[[], Counter[str]]) -> None:
        self._collect = collect
        self.cells: dict[str, CellRecord] = {}  # the one that ran last is last
        self._snapshots: dict[str, Snapshot] = {}

    def add(self, run: CellRun) -> CellRecord:
        record = self.cells.pop(run.key, None) or CellRecord(run)
        self.cells[run.key] = record
        earlier, holding = self._snapshots.pop(run.key, None), None
        if earlier and run.snapshot:
            holding = _holder_of(run.kept.total(), earlier, run.snapshot, record.streak.holding)
            if holding is None and not record.is_piling_up:
                run = self._without_garbage(run)
        if run.snapshot:
            self._snapshots[run.key] = run.snapshot
        record.streak = _extended(record.streak if earlier else Streak(), run.kept.total(), holding)
        record.latest = replace(run, snapshot=None)
        record.runs += 1
        record.kept.update(run.kept)
        record.peaks[run.peak_device] = max(run.peak, record.peaks[run.peak_device])
        record.names = record.names + run.names if holding else record.names | run.names
        self._forget_oldest()
        return record

    def _without_garbage(self, run: CellRun) -> CellRun:
        """A model that is made again leaves the old one in cycles, until the collector comes by."""
        if run.kept.total() < thresholds.ALARM / RUNS_OF_A_PILE:
            return run
        return replace(run, kept=run.kept - self._collect())

    def _forget_oldest(self) -> None:
        for key in list(self._snapshots)[:-_MOST_CENSUSES]:
            del self._snapshots[key]
        if len(self.cells) > _MOST_CELLS:
            del self.cells[min(self.cells, key=lambda key: abs(self.cells[key].kept.total()))]


def _extended(streak: Streak, kept: int, holding: Holding | None) -> Streak:
    if kept < thresholds.NOISE:
        return Streak()
    if streak.runs > 1 and _path(holding) != _path(streak.holding):
        return Streak(1, kept)
    earlier = min(kept, streak.kept) if streak.runs == 1 else streak.kept  # the first run may have imported as well
    return Streak(streak.runs + 1, earlier + kept, holding)


def _holder_of(kept: int, before: Snapshot, after: Snapshot, known: Holding | None) -> Holding | None:
    """Other cells have run in between, so it is the one whose growth is most like this run's."""
    grown = find_growth(before, after, [known.path] if known else [])
    likely = [each for each in grown if each.grown >= thresholds.A_GOOD_PART * kept]
    return min(likely, key=lambda each: (_path(each) != _path(known), abs(each.grown - kept)), default=None)


def _path(holding: Holding | None) -> object:
    """A dict's keys are paths of their own until it is seen to gain keys, so only the variable is compared."""
    return holding and holding.path[0]
