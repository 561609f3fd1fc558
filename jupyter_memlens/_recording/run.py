"""All that is known of a run. Capture and judgement meet only in its `Recording`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from jupyter_memlens._recording.compilations import CompiledFunction
from jupyter_memlens._recording.holdings import Holding, Store
from jupyter_memlens._recording.native import NativeCapture
from jupyter_memlens._recording.readings import Headroom, Reading, Row, WorkerGrowth
from jupyter_memlens._recording.statements import KeptName, Statement
from jupyter_memlens._recording.steps import Shortage, StepParts
from jupyter_memlens._recording.traces import CodeLine
from jupyter_memlens._recording.workers import CopiedContainer
from jupyter_memlens._report.model import Axis, Line, Location, SourceFile, Status, TensorGroup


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
    of_model: frozenset[str] = frozenset()  # the quantities that are a model's inputs, which only a sample can catch


@dataclass(frozen=True)
class Collection:
    """What the collector freed of a loop's garbage, when we ran it."""

    freed: Mapping[str, int]  # by device
    types: Mapping[str, int] = field(default_factory=dict)  # the numbers of objects


@dataclass(frozen=True)
class Trim:
    """What went back to the OS when the allocators were asked for their free pages, after the run."""

    returned: int
    not_known_free: int = 0  # of that, the part that no allocator's figures had shown as free


@dataclass(frozen=True)
class SharedLimits:
    """Each batch that is kept from a worker has a file open, whose pages lie in /dev/shm."""

    open_files: int  # the most that the process may have
    free_bytes: int


@dataclass(frozen=True)
class InnerPile:
    """Graphs that pile up in a loop within one iteration of the judged one, and are dropped after it."""

    holding: Holding
    loop: Location


@dataclass(frozen=True)
class LoopRecording:
    """One loop that may be judged."""

    axis: Axis
    rows: Sequence[Row]  # its checkpoints
    latest_sample: Row | None = None  # only for the chart, while it runs
    location: Location | None = None  # of the loop that is followed
    names: Sequence[str] = ()
    iterations: int = 0
    total: int | None = None
    step_location: Location | None = None  # of the loop that is judged, where that is one inside it
    steps: int = 0
    total_steps: int | None = None
    is_exact: bool = True  # it was counted from its first iteration
    is_in_library: bool = False
    is_set_up: bool = False  # it ran once, to build what a later loop works with
    kept: int = 0  # by its own iterations after the first, and not between two entries
    held_in_locals: int = 0  # by the functions around it, as it began
    holdings: Sequence[Holding] = ()
    net_growth: int = 0  # of all the variables together
    has_searched: bool = False  # every library has been looked through for a holder
    inner_piles: Sequence[InnerPile] = ()
    unheld_store: Store | None = None  # the line that keeps memory which no variable holds
    collection: Collection | None = None
    lines: Sequence[Line] = ()
    peaks: Sequence[Peak] = ()
    peak_stack: Sequence[Location] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class WorkerRecording:
    pid: int
    loop: LoopRecording  # over the time that it worked


@dataclass(frozen=True)
class InsideWorkers:
    recordings: Sequence[WorkerRecording] = ()
    obstacles: Mapping[int, str] = field(default_factory=dict)  # by pid: why it has no recording, and what to do
    copied: Sequence[CopiedContainer] = ()  # the largest share first
    were_replaced: bool = False  # those that were recorded have ended, and others have grown in their place


@dataclass(frozen=True)
class Recording:
    status: Status
    samples: Sequence[Row]  # over time, for the chart of a run with no loop
    checkpoints: Sequence[Reading] = ()  # outside the loops and at their ends, from the run's start to its end
    loops: Sequence[LoopRecording] = ()  # the one that is running or has run longest, then the others that keep memory
    title: str = ""
    started: str = ""
    seconds: float = 0
    rank: int | None = None
    in_notebook: bool = False  # so that advice may speak of cells and magics
    ending: str | None = None
    statements: Sequence[Statement] = ()  # of a cell that has no loop to judge
    names: Sequence[KeptName] = ()  # largest first
    garbage: Mapping[str, int] = field(default_factory=dict)  # by device: in the last checkpoint, and collected by us
    trim: Trim | None = None
    has_glibc_malloc: bool = False
    compiled: Sequence[CompiledFunction] = ()
    tensors: Sequence[TensorGroup] = ()
    mapped: Mapping[str, int] = field(default_factory=dict)  # growth of resident pages by file
    names_files: bool = True  # the mapped files can be told by name
    workers: Sequence[WorkerGrowth] = ()
    inside_workers: InsideWorkers = field(default_factory=InsideWorkers)
    native: NativeCapture | None = None  # None without --native
    step_parts: Sequence[StepParts] = ()  # by device
    shortage: Shortage | None = None  # where torch has run out of memory
    headrooms: Sequence[Headroom] = ()
    inactive: Mapping[str, int] = field(default_factory=dict)  # by device: free parts of blocks that are in use
    expandable: Sequence[str] = ()  # the devices on which `expandable_segments` would take effect
    shared_limits: SharedLimits | None = None  # where the process has had workers
    machine_bytes: int = 0
    error_stack: Sequence[Location] = ()
    largest: Sequence[tuple[str, int]] = ()  # variables, by what they hold
    sources: Sequence[SourceFile] = ()
    notes: Sequence[str] = ()

    @property
    def ran_out(self) -> bool:
        return self.status in ("limit", "out-of-memory")
