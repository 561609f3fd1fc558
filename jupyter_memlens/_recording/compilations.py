"""What `jax.jit` and `torch.compile` have compiled during a run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jupyter_memlens._recording.traces import CodeLine
from jupyter_memlens._report.model import Location


class Difference(NamedTuple):
    """Why a call could not use the code that an earlier call had compiled."""

    text: str  # a clause: "`x` had a new shape: [45, 32] after [20, 32]"
    advice: str


class Compilation(NamedTuple):
    compiler: str  # the package whose cache has gained the entry
    function: str
    stack: Sequence[CodeLine]  # the user's lines, outermost first
    difference: Difference | None  # None for the first, and where the compiler does not tell


@dataclass(frozen=True)
class CompiledFunction:
    """All the compilations of one function from one line. `first` and `last` number them as `Reading.compiled` does."""

    compiler: str
    function: str
    stack: Sequence[Location]
    times: int
    first: int
    last: int
    difference: Difference | None  # at the latest
