"""What a report says, as plain data. Sizes are in bytes; docs/reference.md describes the JSON form."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

FORMAT = 1

Cause = Literal[
    "graph",
    "objects",
    "native",
    "recompilation",
    "workers",
    "cycles",
    "allocator",
    "file-backed",
    "input-size",
    "bounded",
    "none",
]
Kind = Literal["run", "scan", "comparison", "top", "why", "cells"]
Status = Literal["running", "finished", "error", "interrupted", "limit", "out-of-memory", "killed"]
Phase = Literal["forward", "backward", "optimizer"]
Work = Literal["training", "inference", "generation"]
Axis = Literal["iteration", "step", "second"]


@dataclass
class Location:
    file: str  # "In[N]" for a cell, else a path, relative where it is below the working folder
    line: int
    source: str
    function: str | None = None


@dataclass
class Fix:
    """Replacing the whole lines `old`, which start at `line`, by `new` mends the finding."""

    file: str
    line: int
    old: str
    new: str
    afterwards: str = ""  # what to run, once the edit is made, for it to take effect
    condition: str = ""  # when the edit must not be made, where the run cannot tell
    is_unique: bool = False  # `old` was nowhere else in the file, so it is known again after it has moved


@dataclass
class SourceFile:
    """Which file or cell is meant by the `file` of a location, a line or a fix."""

    file: str
    path: str | None = None  # of a file: absolute, with links resolved
    aliases: list[str] = field(default_factory=list)  # the same file through links and "~", as a server may know it
    module: str | None = None  # the name that the file was imported under
    cell_id: str | None = None
    text: str | None = None  # of a cell that has a fix, as it was typed; it is never written to a file
    digest: str | None = None  # the SHA-256 of that text


@dataclass
class Hop:
    """One step on the way from a variable to the memory."""

    step: str  # "results", "[*]", ".loss"
    type: str
    count: int
    kept_bytes: int
    reason: str = ""  # why this step keeps the next alive: "a variable of the notebook"


@dataclass
class Saved:
    """What the autograd nodes of one operation keep for a backward pass."""

    operation: str
    count: int
    kept_bytes: int


@dataclass
class Outlier:
    """One of the iterations with the highest peak, counted from 0."""

    iteration: int
    peak_bytes: int  # above the level at which the loop began
    exact: bool  # otherwise a sampled lower bound
    value: float | None = None  # of the finding's `quantity`
    sample: str | None = None  # "sample['id'] = 23"


@dataclass
class Part:
    """A share of some memory, and what it consists of."""

    name: str
    kept_bytes: int
    detail: str = ""
    device: str = "cpu"
    parts: list[Part] = field(default_factory=list)  # the largest ones


@dataclass
class Balance:
    """How much the memory of one device has grown, split into parts that add up to it. A part may be negative."""

    device: str
    grown_bytes: int
    parts: list[Part] = field(default_factory=list)


@dataclass
class NativeFrame:
    function: str
    file: str | None = None
    line: int | None = None
    library: str | None = None


@dataclass
class Finding:
    cause: Cause
    leak: bool
    summary: str  # one sentence
    kept_bytes: int = 0
    bytes_per_iteration: float = 0.0
    exact: bool = True  # otherwise `kept_bytes` is a lower bound or an estimate
    device: str = "cpu"
    holder: str | None = None
    location: Location | None = None
    calls: list[Location] = field(default_factory=list)  # that lead to `location`, outermost first
    fix: Fix | None = None
    evidence: list[str] = field(default_factory=list)
    advice: str = ""
    path: list[Hop] = field(default_factory=list)
    saved: list[Saved] = field(default_factory=list)
    quantity: str | None = None  # what explains the peak: "boxes.shape[0]"
    outliers: list[Outlier] = field(default_factory=list)
    points: list[list[float]] = field(default_factory=list)  # [quantity, peak_bytes] pairs
    shared_with: list[str] = field(default_factory=list)  # paths that must go too before the bytes are free
    parts: list[Part] = field(default_factory=list)  # what those bytes are, below the holder
    native_stack: list[NativeFrame] = field(default_factory=list)  # innermost first, from malloc's caller
    pids: list[int] = field(default_factory=list)  # of the workers in which the holder was found


@dataclass
class TensorGroup:
    """The tensors on one access path that still carry grad history."""

    holder: str
    count: int
    shape: list[int] | None  # None where they differ
    dtype: str
    device: str
    grad_fn: str
    own_bytes: int
    pinned_bytes: int
    piles_up: bool  # otherwise it is one step's graph, such as the last `loss`
    exact: bool = True
    path: list[Hop] = field(default_factory=list)
    saved: list[Saved] = field(default_factory=list)
    location: Location | None = None
    fix: Fix | None = None


@dataclass
class Line:
    """Memory of one source line in a traced iteration, the functions that it calls included."""

    file: str
    line: int
    source: str
    function: str | None = None
    kept_bytes: int | None = None  # still alive when the iteration ends; None for a line that did not run
    peak_bytes: int | None = None  # above the level at which the line began
    exact: bool = False  # otherwise the peak is a sampled lower bound


@dataclass
class Timeline:
    """Columns of equal length, at most a few hundred rows.

    `series` has "private" and "peak" (the highest private reading since the row before), and as they occur "live",
    "shared", "file-backed", "workers", and "cuda:0 allocated", "cuda:0 reserved", "cuda:0 peak" for each device.
    """

    axis: Axis = "second"  # "step" counts an inner loop, where the followed one has too few iterations
    x: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    series: dict[str, list[int]] = field(default_factory=dict)
    trend: list[list[float]] = field(default_factory=list)  # two [x, bytes] points, where memory leaks


@dataclass
class Forecast:
    """The nearest limit, and when the run meets it. The last three are None where nothing grows or is known."""

    limit: str  # "the machine", "the cgroup", "--limit", "cuda:0"
    limit_bytes: int  # on the scale of the timeline
    headroom_bytes: int
    summary: str = ""
    iterations_left: int | None = None
    seconds_left: float | None = None
    finishes_first: bool | None = None


@dataclass
class ModuleActivations:
    name: str  # as in `named_modules()`
    activations: int
    type: str = ""  # its class


@dataclass
class Saving:
    """A change that would lower a step's peak."""

    kind: Literal["batch", "checkpointing", "precision", "optimizer", "no-grad", "sequence-length", "loss", "cache"]
    saved_bytes: int
    advice: str


@dataclass
class PeakTensors:
    """Tensors of one size that are alive at a step's peak."""

    shape: list[int]
    dtype: str
    count: int
    kept_bytes: int  # of them all
    module: str | None = None  # that made the first of them; "" is the model itself
    role: str = ""  # such as "the logits and their loss"


@dataclass
class Anatomy:
    """The parts of the run's largest step on one device, each at its highest."""

    device: str = "cpu"
    parameters: int = 0
    gradients: int = 0
    optimizer: int = 0
    activations: int = 0  # what autograd saves for backward
    peak_bytes: int = 0
    peak_phase: Phase | None = None
    limit_bytes: int | None = None  # on the scale of `peak_bytes`
    modules: list[ModuleActivations] = field(default_factory=list)  # largest first, no byte twice
    batch_size: int | None = None
    bytes_per_sample: int | None = None
    largest_batch: int | None = None
    limit: str = ""  # whose limit it is, as in `Forecast`
    other: int = 0  # on a GPU, the tensors in `peak_bytes` that are no part of the step
    basis: Literal["measured", "estimated", "partial"] = "measured"  # the last two for a step that ran out
    savings: list[Saving] = field(default_factory=list)  # largest first
    work: Work = "training"
    kv_cache: int = 0
    outputs: int = 0  # what a pass with no graph returns
    unexplained: int = 0  # of `peak_bytes`; with any, there is no `largest_batch`
    sequence_length: int | None = None  # in generation, the prompt and the new tokens
    bytes_per_token: int | None = None
    longest_sequence: int | None = None  # that fits at this batch size
    tensors: list[PeakTensors] = field(default_factory=list)  # largest first, without weights


@dataclass
class OutOfMemory:
    """The allocation that failed on a device."""

    device: str
    requested_bytes: int | None = None
    capacity_bytes: int | None = None
    held: list[Part] = field(default_factory=list)  # largest first


@dataclass
class CellMemory:
    """What all the runs of one cell have kept on one device."""

    cell: str  # its latest run: "In[7]"
    source: str  # its first line after any imports
    runs: int = 1
    device: str = "cpu"
    kept_bytes: int = 0  # negative where it freed memory
    peak_bytes: int = 0  # above the level at which a run began
    parts: list[Part] = field(default_factory=list)  # under which names
    balance: list[Balance] = field(default_factory=list)  # of that device alone


@dataclass
class RankSummary:
    """One process of a distributed job."""

    rank: int
    status: Status
    leak: bool | None
    peak_bytes: int
    summary: str


@dataclass
class ReportData:
    kind: Kind = "run"
    status: Status = "finished"
    title: str = ""  # "In[3]", "train.py", "train.py, rank 1"
    started: str = ""  # ISO 8601, with the offset
    seconds: float = 0.0
    leak: bool | None = None
    cause: Cause = "none"
    summary: str = ""  # the verdict as a plain sentence, without the LEAK label
    ending: str | None = None  # why the run ended early: "ValueError"
    iterations: int = 0
    total_iterations: int | None = None
    loop: Location | None = None
    loop_names: list[str] = field(default_factory=list)  # that it mentions, by which a later run of it is known
    bytes_per_iteration: float = 0.0
    peak_bytes: int = 0
    rank: int | None = None
    forecast: Forecast | None = None
    findings: list[Finding] = field(default_factory=list)
    tensors: list[TensorGroup] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)  # by file and function, in source order
    timeline: Timeline = field(default_factory=Timeline)
    notes: list[str] = field(default_factory=list)
    runs: list[ReportData] = field(default_factory=list)  # of a comparison
    anatomy: list[Anatomy] = field(default_factory=list)  # the fullest device first
    remainder: list[Part] = field(default_factory=list)  # of `top`: the memory that no variable holds
    statements: list[str] = field(default_factory=list)  # of `why`: those that free the object
    cells: list[CellMemory] = field(default_factory=list)
    sources: list[SourceFile] = field(default_factory=list)
    name: str = ""  # what a comparison calls this run: its variable or its file
    out_of_memory: OutOfMemory | None = None
    balance: list[Balance] = field(default_factory=list)  # the host first
    counted_all: bool = True  # otherwise `iterations` is a lower bound
    introduction: str = ""  # of `last`: which script or cell it is, and when it began
    ranks: list[RankSummary] = field(default_factory=list)  # of `last`: every rank of the job, this one included
