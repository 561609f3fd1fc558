"""What a run has observed: the plain data that recording and scanning hand to the diagnosis."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from jupyter_memlens._model import Axis, Fix, Hop, Line, Location, Saved, Status, TensorGroup

MIN_ITERATIONS = 8  # fewer cannot tell warm-up from growth
PRINTED = "get_ipython().history_manager.outputs"  # where IPython 9 keeps all that cells have printed
HOST = "cpu"

StepKind = Literal["global", "local", "module", "unowned", "attribute", "key", "index", "item", "keys", "inner"]


class CodeLine(NamedTuple):
    filename: str
    line: int
    function: str


class Step(NamedTuple):
    """One reference on a path. "item" stands for any index or key, and "inner" for a reference that has no name."""

    kind: StepKind
    name: str = ""
    position: int = -1  # in a tuple, or among a record's fields
    scope: str = ""  # the function that has a local


Path = tuple[Step, ...]
ITEM = Step("item")


class Leaf(NamedTuple):
    """Tensors with history at the end of `steps`, which start at their holder."""

    steps: Path
    scalar: bool
    types: tuple[str, ...]  # of the objects all the way from the root
    among_tensors: bool  # whatever shares their tuple, list or dict is such a tensor too


@dataclass
class Store:
    """The statement that hands memory to a holder, and how to mend it."""

    location: Location
    calls: list[Location] = field(default_factory=list)
    fix: Fix | None = None
    observed: bool = True  # otherwise read from the source
    feeds_backward: bool = False
    trains: bool = True  # the loop runs a backward pass, or is not known not to
    other_thread: bool = False


@dataclass(eq=False)
class Holding:
    """Memory on one reference path that grew between two looks at the heap."""

    path: Path  # to the container that gains items, or to the value that swells
    holder: str
    is_graph: bool
    kept: int
    grown: int
    items: int
    new_items: int
    type_name: str  # of the holder
    hops: list[Hop] = field(default_factory=list)
    device: str = HOST
    exact: bool = True
    temporary: bool = False  # only a variable that each iteration assigns afresh leads to it
    unsized: bool = False  # it includes objects whose memory lies out of sight
    slack: int = 0  # bytes of base arrays beyond the views that pin them
    capacity: int | None = None  # the most that it can ever keep
    max_items: int | None = None
    container: int | None = None  # the id of the one that was first seen gaining items
    leaves: list[Leaf] = field(default_factory=list)
    own_bytes: int = 0  # of the tensors in `leaves`
    saved: list[Saved] = field(default_factory=list)
    new_nodes: int = 0
    spans_passes: bool = False  # one tensor's history runs through many forward passes
    # The study of a loop fills in the rest.
    rate: float = 0.0
    top_rate: float = 0.0  # the highest at any look
    seen_at: int | None = None  # the iteration of the look that `kept` is from
    pace: float | None = None  # its late growth over its early growth; None until it has grown in two looks
    released: bool = False  # by the time that the cell ended
    store: Store | None = None

    @property
    def key(self) -> tuple[Path, bool]:
        return self.path, self.is_graph

    @property
    def is_owned(self) -> bool:
        return self.path[0].kind != "unowned"


@dataclass(slots=True)
class Row:
    """One point of a timeline. `levels` has the series of `_model.Timeline`, and some that only the diagnosis reads:

    - "heap": what malloc has in use, and shared memory
    - "resident": private and shared memory, less what malloc has free
    - "claimed": the same for address space, touched or not
    - "collected": the collector's tally
    """

    x: float
    seconds: float
    levels: dict[str, int]


@dataclass(slots=True)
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


@dataclass
class WorkerGrowth:
    pid: int
    name: str
    private: int
    anonymous: int  # stays flat where the growth is copy-on-write


@dataclass
class Cleanup:
    """What the collector and a heap trim gave back after the last reading."""

    collected: int = 0
    garbage: dict[str, int] = field(default_factory=dict)  # objects by type
    trimmed: int | None = None


@dataclass
class Headroom:
    limit: str
    device: str
    size: int


@dataclass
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
    step_loop: Location | None = None
    holdings: list[Holding] = field(default_factory=list)
    unheld_store: Store | None = None  # the line that keeps memory which no variable holds
    tensors: list[TensorGroup] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    peaks: list[Peak] = field(default_factory=list)
    peak_stack: list[Location] = field(default_factory=list)
    mapped: dict[str, int] = field(default_factory=dict)  # growth of resident pages by file
    workers: list[WorkerGrowth] = field(default_factory=list)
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


class Ran(NamedTuple):
    """A line's turn in a traced iteration."""

    order: int
    line: int


@dataclass(eq=False)
class Activation:
    """One call of one of the user's functions, or the cell itself, in a traced iteration."""

    filename: str
    function: str
    caller: Activation | None
    called_at: Ran
    direct: bool  # no library stands between it and its caller
    has_torch: bool  # the name `torch` is bound in its module
    ran: list[Ran] = field(default_factory=list)
    callees: list[Activation] = field(default_factory=list)


class Moment(NamedTuple):
    activation: Activation
    ran: Ran


class Change(NamedTuple):
    """Memory that came or went on a line itself, the user's functions that it calls aside."""

    moment: Moment
    order: int
    size: int
    unseen: int  # the part that no Python object accounts for


@dataclass
class Trace:
    """What one iteration did, line by line."""

    changes: list[Change] = field(default_factory=list)
    peaks: dict[tuple[str, int], tuple[int, bool]] = field(default_factory=dict)  # size and exactness by line
    moments: dict[tuple[str, int], Moment] = field(default_factory=dict)  # the first run of every line
    callers: dict[tuple[str, str], set[tuple[str, int]]] = field(default_factory=dict)  # lines, by function
    stores: dict[Path, list[Moment]] = field(default_factory=dict)
    escapes: list[Moment] = field(default_factory=list)  # where an object of an unowned type gained a reference
    handoffs: list[Moment] = field(default_factory=list)  # of work to another thread
    backwards: int = 0  # passes
    graphs: dict[tuple[str, int], set[str]] = field(default_factory=dict)  # variables that had history, by line
    numbers: dict[tuple[str, int], set[str]] = field(default_factory=dict)  # variables that were plain numbers
    complete: bool = True
