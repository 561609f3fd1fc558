"""All that is known of a run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from jupyter_memlens._recording.holdings import Holding, Store
from jupyter_memlens._recording.native import NativeCapture
from jupyter_memlens._recording.readings import Headroom, Row, WorkerGrowth
from jupyter_memlens._recording.statements import StatementEvidence
from jupyter_memlens._recording.steps import Shortage, StepParts
from jupyter_memlens._recording.traces import CodeLine
from jupyter_memlens._recording.workers import InsideWorkers
from jupyter_memlens._report.model import Axis, Line, Location, Status, TensorGroup


@dataclass(frozen=True, slots=True)
class Peak:
    """How far one iteration rose above its start, and what it was working on."""

    iteration: int
    size: int
    exact: bool
    device: str
    quantities: dict[str, float]
    watched: frozenset[str]  # the quantities that the user asked for
    sample: str | None
    stack: tuple[CodeLine, ...]  # the user's frames at the top, outermost first


@dataclass(frozen=True)
class Cleanup:
    """What the collector and a heap trim gave back after the last reading."""

    collected: int | None = None  # None where it was not needed
    garbage: dict[str, int] = field(default_factory=dict)  # objects by type
    trimmed: int | None = None


@dataclass(frozen=True)
class InnerPile:
    """Graphs that pile up in a loop within one iteration of the judged one, and are dropped after it."""

    holding: Holding
    loop: Location


@dataclass(frozen=True)
class Evidence:
    status: Status
    axis: Axis
    rows: list[Row]
    seconds: float
    iterations: int = 0  # of the loop that is followed
    total: int | None = None
    steps: int = 0  # of the loop that is judged: the same one, or one inside it
    total_steps: int | None = None
    loop: Location | None = None
    loop_names: Sequence[str] = ()
    step_loop: Location | None = None
    holdings: list[Holding] = field(default_factory=list)
    inner_piles: list[InnerPile] = field(default_factory=list)
    unheld_store: Store | None = None  # the line that keeps memory which no variable holds
    tensors: list[TensorGroup] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    peaks: list[Peak] = field(default_factory=list)
    peak_stack: list[Location] = field(default_factory=list)
    mapped: dict[str, int] = field(default_factory=dict)  # growth of resident pages by file
    workers: list[WorkerGrowth] = field(default_factory=list)
    inside_workers: InsideWorkers = field(default_factory=InsideWorkers)
    native: NativeCapture | None = None  # None without --native
    statements: StatementEvidence = field(default_factory=StatementEvidence)  # of a cell with no loop
    step_parts: list[StepParts] = field(default_factory=list)  # by device
    shortage: Shortage | None = None  # where torch has run out of memory
    cleanup: Cleanup | None = None
    headrooms: list[Headroom] = field(default_factory=list)
    inactive: dict[str, int] = field(default_factory=dict)  # by device: free parts of blocks that are in use
    machine_bytes: int = 0
    error_stack: list[Location] = field(default_factory=list)
    largest: list[tuple[str, int]] = field(default_factory=list)  # variables, by what they hold
    has_searched: bool = False  # every library has been looked through for a holder
    names_files: bool = True  # the mapped files can be told by name
    sees_heap: bool = True  # malloc's own figures are available
    misses_reuse: bool = False  # memory that malloc had kept can be taken again with no reading moving
    net_growth: int = 0  # of all the variables together
    notes: list[str] = field(default_factory=list)

    @property
    def ran_out(self) -> bool:
        return self.status in ("limit", "out-of-memory")
