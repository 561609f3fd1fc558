"""The C stacks whose allocations were not freed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from jupyter_memlens._model import Location, NativeFrame


@dataclass(frozen=True)
class NativeStack:
    frames: list[NativeFrame]  # innermost first
    python: list[Location]  # the user's lines that led to it, outermost first
    size: int
    blocks: int


@dataclass(frozen=True)
class NativeCapture:
    """What `--native` recorded."""

    stacks: Sequence[NativeStack] = ()  # the largest first
    iterations: int = 0  # over which they gained their sizes
    why_none: str = ""  # a sentence, where the run has ended with no stacks
