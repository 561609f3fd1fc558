"""The memory of a cell's top-level statements, for a cell that has no loop to judge."""

from __future__ import annotations

from dataclasses import dataclass

from jupyter_memlens._report.model import Location


@dataclass(frozen=True)
class Statement:
    location: Location
    line: int  # as the editor counts
    kept: int  # on the host and the devices together; negative where it freed memory
    peak: int  # above the level at which it began
    is_peak_exact: bool
    device: str  # of the peak


@dataclass(frozen=True)
class KeptName:
    """Memory that the run has put under a global name, on one device."""

    holder: str
    size: int
    device: str
    statement: Statement | None  # None where the code was not measured statement by statement
    was_bound: bool  # the name got a new value; otherwise the value that it had was filled
    is_rebound: bool  # it had another value before
    has_graph: bool
