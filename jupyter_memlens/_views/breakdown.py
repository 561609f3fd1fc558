"""A total and its parts, drawn as a stacked bar over a table that opens part by part."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from jupyter_memlens._units import format_bytes

_LONGEST_TABLE = 20
_SHORTEST_LIST = 3
_DEEPEST = 2
_NEAR = 0.25  # of the limit; js/breakdown.js has the same
_WORTH_OPENING = 0.1  # of the total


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
    limit_name: str = ""  # the words that follow its size
    remarks: list[str] = field(default_factory=list)  # sentences below the table

    @property
    def total(self) -> int:
        return sum(max(0, part.size) for part in self.parts)

    @property
    def is_near_limit(self) -> bool:
        """Against a far one, the bar would be too short to read."""
        return self.limit is not None and self.total >= _NEAR * self.limit

    @property
    def scale(self) -> str:
        """1.2 GB, with 8.0 GB available to it on this machine"""
        limit = f", with {format_bytes(self.limit)} {self.limit_name}" if self.limit else ""
        return format_bytes(self.total) + limit

    def outline(self) -> Iterator[tuple[int, Segment]]:
        """The rows of a table that cannot be opened, with their depths: the larger a part, the more of its inside."""
        return self._outline(self.parts, 0, _LONGEST_TABLE)

    def _outline(self, parts: list[Segment], depth: int, most: int) -> Iterator[tuple[int, Segment]]:
        held = [part for part in parts if not part.is_remainder]
        if len(held) > most + 1:
            others = Segment(f"{len(held) - most:,} more", sum(part.size for part in held[most:]), is_remainder=True)
            parts = [*held[:most], others, *(part for part in parts if part.is_remainder)]
        for part in parts:
            yield depth, part
            share = part.size / max(1, self.total)
            if depth < _DEEPEST and share >= _WORTH_OPENING:
                yield from self._outline(part.parts, depth + 1, max(_SHORTEST_LIST, int(share * _LONGEST_TABLE / 2)))
