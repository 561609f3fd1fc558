"""Memory that a reference path keeps, and the statement that put it there."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from jupyter_memlens._recording.paths import Path
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._report.model import Fix, Hop, Location, Saved


class Leaf(NamedTuple):
    """Tensors with history at the end of `steps`, which start at their holder."""

    steps: Path
    types: tuple[str, ...]  # of the objects all the way from the root
    among_tensors: bool  # whatever shares their tuple, list or dict is such a tensor too
    pins_storage: bool  # they are views or scalars in a larger storage, which detaching alone would keep


class BackwardUse(enum.IntEnum):
    """What backward passes have had to do with the tensors in a holder. A higher value outweighs a lower."""

    UNKNOWN = enum.auto()  # nobody was watching
    NONE = enum.auto()  # none has reached them since they were stored
    BESIDE = enum.auto()  # one reached them by another name, as with `history.append(loss); loss.backward()`
    POSSIBLE = enum.auto()  # one reached them, and the holder had been read
    THROUGH = enum.auto()  # one reached them when only the holder had them
    LATER = enum.auto()  # one reached tensors that earlier iterations had stored
    CONSUMED = enum.auto()  # one reached most of what the loop had left: the pile was kept for it


@dataclass(frozen=True)
class Usage:
    """What the run was seen to do with a holder of graphs."""

    backward: BackwardUse = BackwardUse.UNKNOWN
    saw_stores: bool = False  # tensors were watched from the moment that they were stored
    aliases: frozenset[str] = frozenset()  # the variables that were the holder itself
    changes_in_place: bool = False  # tensors change after they are stored, which a copy would miss
    shares_containers: bool = False  # other code could reach a list or dict that was stored, and fill it later

    @property
    def needs_history(self) -> bool:
        return self.backward >= BackwardUse.POSSIBLE


@dataclass(frozen=True)
class Store:
    """The statement that hands memory to a holder, and how to mend it."""

    location: Location
    calls: list[Location] = field(default_factory=list)
    observed: bool = True  # otherwise read from the source
    other_thread: bool = False
    fix: Fix | None = None
    why_no_fix: str = ""  # a sentence, where an edit is withheld for safety
    only_evaluates: bool = False  # neither the trace nor the source has a backward pass


@dataclass(frozen=True)
class Progress:
    """How a holding has grown over the looks at it."""

    rate: float = 0.0  # bytes an iteration
    top_rate: float = 0.0  # the highest at any look
    seen_at: int | None = None  # the iteration of the look that `kept` is from
    pace: float | None = None  # its late growth over its early growth; None until it has grown in two looks
    is_growing: bool = False  # by the trend of its own sizes, which are few


class DeviceShare(NamedTuple):
    """Of a holding, on one device."""

    kept: int
    grown: int


@dataclass(frozen=True, eq=False)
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
    device: str = HOST  # where it has grown most
    parts: Mapping[str, DeviceShare] = field(default_factory=dict)  # by device, where it lies on several
    exact: bool = True
    temporary: bool = False  # only a variable that each iteration assigns afresh leads to it
    unsized: bool = False  # it includes objects whose memory lies out of sight
    slack: int = 0  # bytes of base arrays beyond the views that pin them
    capacity: int | None = None  # the most that it can ever keep
    max_items: int | None = None
    container: int | None = None  # the id of the one that was first seen gaining items
    leaves: list[Leaf] = field(default_factory=list)
    inner: Path = ()  # from a holder that stands for several containers to the one that has grown most
    bulk: Path = ()  # from a holder of objects to where most of its memory is
    alike: int = 1  # containers below `path` that grow together, and count as this one holder
    library: str = ""  # the package whose object or variable the container is part of
    remedy: str = ""  # where a library's file has one for what was seen on the way to the memory
    own_bytes: int = 0  # of the tensors in `leaves`
    saved: list[Saved] = field(default_factory=list)
    new_nodes: int = 0
    spans_passes: bool = False  # one tensor's history runs through many forward passes
    has_hooks: bool = False  # its tensors retain their gradient, or have a hook
    is_whole: bool = False  # no backward pass has freed the buffers nearest to its tensors
    progress: Progress = field(default_factory=Progress)
    released: bool = False  # by the time that the cell ended
    usage: Usage = field(default_factory=Usage)
    store: Store | None = None

    @property
    def key(self) -> tuple[Path, bool]:
        return self.path, self.is_graph

    @property
    def is_owned(self) -> bool:
        return self.path[0].kind != "unowned"

    @property
    def rate(self) -> float:
        return self.progress.rate

    @property
    def is_mostly_data(self) -> bool:
        """The tensors' own data is most of what it keeps, and detaching them would free little."""
        return self.exact and self.new_items > 0 and 2 * self.own_bytes > self.kept

    @property
    def has_stopped(self) -> bool:
        return self.progress.pace == 0

    def keeps_pace(self, least: float) -> bool:
        """Whether it has not been seen to slow down below that share of its early growth."""
        return self.progress.pace is None or self.progress.pace >= least

    @property
    def by_device(self) -> Mapping[str, DeviceShare]:
        return self.parts or {self.device: DeviceShare(self.kept, self.grown)}

    def on(self, device: str) -> Holding:
        """Only the part that lies on one of its devices."""
        if not self.parts:
            return self
        kept, grown = self.parts[device]
        share = kept / max(1, self.kept)
        of_growth = grown / self.grown if self.grown else share
        return replace(
            self,
            device=device,
            parts={},
            kept=kept,
            grown=grown,
            own_bytes=min(self.own_bytes, kept),
            slack=round(share * self.slack),
            capacity=self.capacity and round(share * self.capacity),
            progress=replace(self.progress, rate=of_growth * self.rate, top_rate=of_growth * self.progress.top_rate),
        )
