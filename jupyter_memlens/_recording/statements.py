"""The memory of a cell's top-level statements, for a cell that has no loop to judge."""

from __future__ import annotations

from dataclasses import dataclass, field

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
    """Memory that a statement has put under a name."""

    holder: str
    size: int
    device: str
    statement: Statement
    is_rebound: bool  # the name had another value before the cell
    has_graph: bool


@dataclass(frozen=True)
class StatementEvidence:
    statements: list[Statement] = field(default_factory=list)
    names: list[KeptName] = field(default_factory=list)  # largest first
