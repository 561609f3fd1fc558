"""One loop of a run: its count, and its place among the others."""

from __future__ import annotations

from dataclasses import dataclass
from types import CodeType
from typing import Any

from jupyter_memlens._platform.runtime.frames import function_of
from jupyter_memlens._recording.thresholds import MIN_ITERATIONS
from jupyter_memlens._recording.traces import CodeLine
from jupyter_memlens._source.loops import LoopSite
from jupyter_memlens._source.ownership import is_users

_LONG = 1000  # iterations


@dataclass(slots=True)
class Unnamed:
    """What a running loop holds that no variable has."""

    iterator: Any = None
    result: Any = None  # the container that a comprehension is filling


@dataclass(eq=False)
class Loop:
    """A loop that is entered again, like the batches of each epoch, goes on counting. Only the tracker writes it."""

    site: LoopSite
    code: CodeType  # of the frame that runs it
    parent: Loop | None
    is_called: bool = False  # in called code, and found from events
    is_chosen: bool = False  # by the user
    started_by: CodeLine | None = None  # where each call of `code` is an iteration: the line that called the library
    is_in_constructor: bool = False  # it was first entered under an `__init__`
    count: int = 0  # iterations, as of the last tick or exit
    estimated: int = 0  # of those, the ones that nobody saw
    total: int | None = None
    is_exact: bool = True
    is_timed: bool = False  # it has been too fast to count, and ticks by the clock
    is_over_time: bool = False  # it is no loop, but the time in which code that is called back has worked

    @property
    def counted(self) -> int:
        """It has run at least this often."""
        return self.count - self.estimated

    @property
    def is_settled(self) -> bool:
        """It has iterations enough to be judged, so that the loops inside it need no counting."""
        return self.count >= MIN_ITERATIONS or self.is_chosen

    @property
    def is_long(self) -> bool:
        """So long that evidence can wait until there is something to explain."""
        return max(self.total or 0, self.count) >= _LONG

    @property
    def is_primary(self) -> bool:
        """It gets every kind of evidence however fast it runs. Libraries have too many small loops for that."""
        return self.is_chosen or (self.parent is None and not self.is_in_library)

    @property
    def is_in_library(self) -> bool:
        return not (self.is_chosen or self.is_over_time or is_users(self.code.co_filename))

    def ancestors(self) -> list[Loop]:
        return [] if self.parent is None else [self.parent, *self.parent.ancestors()]

    def __str__(self) -> str:
        if self.is_over_time:
            return "work over time"
        kind = "calls of" if self.started_by else "loop in"
        return f"{kind} {function_of(self.code)} at {self.code.co_filename}:{self.site.line}"
