"""The parts that a report is laid out in. They are plain data, which js/layout.js reads too."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from jupyter_memlens._report.model import Fix
from jupyter_memlens._views.breakdown import Breakdown

# "prose" and "strong" have code in backticks. "holder" is the code that a reader looks for first.
Style = Literal["plain", "prose", "strong", "muted", "code", "holder", "source", "number", "alarm", "badge"]
FactKind = Literal["lines", "list", "heading", "statements", "condition", "edit", "frames", "worst", "trail", "hops"]
GRIDS: tuple[FactKind, ...] = ("frames", "worst", "trail", "hops")  # the rows of these line up in columns


@dataclass
class Link:
    file: str
    line: int
    source: str


@dataclass
class Span:
    """A piece of text in one style."""

    text: str
    style: Style = "plain"
    size: float = 0  # what a number is sorted by, and how long its bar is
    indent: int = 0
    tone: str = ""  # of a badge
    link: Link | None = None
    is_detail: bool = False  # it is worth its room only as a link


@dataclass
class Fact:
    """Rows of text beside a label. The one row of an "edit" is its place."""

    label: str
    rows: list[list[Span]]
    kind: FactKind = "lines"
    fix: Fix | None = None
    is_detail: bool = False  # it is shown only on request


@dataclass
class Verdict:
    label: str
    tone: str
    summary: str
    outlook: str
    ending: str
    figures: list[tuple[str, str]]  # values and their names


@dataclass
class Column:
    name: str
    is_number: bool = False
    needs: Literal["", "narrow", "medium", "wide"] = ""  # in a view of less width it moves into the opened row


@dataclass
class Row:
    cells: list[Span]
    facts: list[Fact]  # shown when the row is opened


@dataclass
class Table:
    name: str
    columns: list[Column]
    rows: list[Row]


@dataclass
class ListedLine:
    number: Span
    source: str
    kept: Span
    peak: Span
    mark: str  # why a finding points at it, if one does
    has_run: bool


@dataclass
class Excerpt:
    """Lines of one function, with the memory of each."""

    title: str
    lines: list[ListedLine]


@dataclass
class Section:
    """One of its contents is set."""

    facts: list[Fact] = field(default_factory=list)
    breakdown: Breakdown | None = None
    table: Table | None = None
    excerpts: list[Excerpt] = field(default_factory=list)
    runs: list[tuple[str, Verdict]] = field(default_factory=list)  # beside `table`, for views that cannot open a row
    title: str = ""  # of one that folds
    count: int = 0  # beside the title
    is_open: bool = True
    key: str = ""  # what its figures mean
    only_rearranges: bool = False  # the other sections say it all, so it is of use only where it can be sorted


@dataclass
class Layout:
    verdict: Verdict
    answer: list[Section]
    notes: list[Fact]
    evidence: list[Section]
