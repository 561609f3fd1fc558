"""One loop of a run: its count, its readings and its place among the others."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType

from jupyter_memlens._evidence import MIN_ITERATIONS
from jupyter_memlens._metering.peaks import PeakLog
from jupyter_memlens._metering.timeline import Timeline
from jupyter_memlens._metering.windows import Window
from jupyter_memlens._source.files import is_users
from jupyter_memlens._source.loops import LoopSite

_LONG = 1000
_QUICKEST_FOLLOWED = 20e-6


@dataclass(eq=False)
class Loop:
    """A loop that is entered again, like the batches of each epoch, goes on counting."""

    site: LoopSite
    code: CodeType  # of the frame that runs it
    parent: Loop | None
    is_hidden: bool = False  # in called code, and found by tracing
    is_chosen: bool = False  # by the user
    count: int = 0  # iterations, as of the last tick or exit
    total: int | None = None
    is_exact: bool = True  # otherwise iterations went uncounted
    is_abandoned: bool = False  # counting cost too much, and has stopped
    seconds: float = 0.0
    growth: int = 0
    ticked_at: float = 0.0
    level: int = 0  # at the last tick or entry
    iteration_seconds: float = 0.0
    is_eventful: bool = False  # memory has moved since its first iteration
    is_spiky: bool = False  # it has peaked between ticks
    is_woken: bool = False
    wake: Callable[[], None] = lambda: None  # asks for a tick after the current iteration; any thread may
    window: Window | None = None
    rises: deque[int] = field(default_factory=lambda: deque([0], maxlen=3))  # of resident memory, tick to tick
    timeline: Timeline = field(default_factory=Timeline)
    peaks: PeakLog = field(default_factory=PeakLog)

    @property
    def is_settled(self) -> bool:
        """It has iterations enough to be judged, so that the loops inside it need no counting."""
        return self.count >= MIN_ITERATIONS or self.is_chosen

    @property
    def is_long(self) -> bool:
        """So long that evidence can wait until there is something to explain."""
        return max(self.total or 0, self.count) >= _LONG

    @property
    def can_be_followed(self) -> bool:
        """Otherwise the report may have to go by time instead."""
        return self.is_exact and not (self.is_hidden and self.iteration_seconds < _QUICKEST_FOLLOWED)

    @property
    def is_primary(self) -> bool:
        """It gets every kind of evidence however fast it runs. Libraries have too many small loops for that."""
        return self.is_chosen or (self.parent is None and is_users(self.code.co_filename))

    def ancestors(self) -> list[Loop]:
        return [] if self.parent is None else [self.parent, *self.parent.ancestors()]
