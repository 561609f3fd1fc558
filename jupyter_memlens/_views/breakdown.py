"""A total and its parts, drawn as a stacked bar over a table that opens part by part."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Segment:
    name: str
    size: int
    detail: str = ""  # beside the name: a type, a count, a remark
    is_remainder: bool = False  # drawn in grey
    parts: list[Segment] = field(default_factory=list)  # largest first; they need not add up to `size`


@dataclass
class Breakdown:
    title: str
    parts: list[Segment]  # the bar is their sum
    limit: int | None = None  # the bar is drawn against it
    limit_name: str = ""
    remarks: list[str] = field(default_factory=list)  # sentences below the bar
