"""What a proposer is given, and what it gives back."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import attrgetter

from jupyter_memlens._fixes.dataflow import Uses
from jupyter_memlens._fixes.stores.facts import Place, Site, SourceFacts
from jupyter_memlens._fixes.stores.slicing import Origin
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._report.model import Fix
from jupyter_memlens._source.files import Source, parse
from jupyter_memlens._source.syntax import last_line

_LONGEST_EDIT = 30  # lines


@dataclass(frozen=True)
class Request:
    holding: Holding
    site: Site
    place: Place  # the storing statement
    facts: SourceFacts
    uses: Uses

    @property
    def source(self) -> Source:
        return self.facts.sources[self.place.filename]

    @property
    def has_torch(self) -> bool:
        """The name `torch` is bound where the store is."""
        return self.place.function.has_torch if self.place.function else "import torch\n" in self.source.python


@dataclass(frozen=True)
class Edit:
    """A fix, and all that it affects besides the holder, for the safety check."""

    fix: Fix
    filename: str
    origins: Sequence[Origin] = ()  # the expressions that it detaches
    states: Sequence[Holding] = ()  # other holders that it detaches
    stops_all_history: bool = False  # of everything that some statements compute


def text_of(source: Source, node: ast.expr) -> str:
    return ast.get_source_segment(source.python, node) or ast.unparse(node)


def spliced(source: Source, replacements: Mapping[ast.expr, str]) -> Fix | None:
    """None where the lines are far apart, or are not plain Python."""
    first = min(node.lineno for node in replacements)
    last = max(map(last_line, replacements))
    python = source.python.split("\n")
    margin = source.margin(first, last)
    if margin is None or last - first > _LONGEST_EDIT:
        return None
    lines = [line.encode() for line in python[first - 1 : last]]  # columns count bytes of UTF-8
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    text = b"\n".join(lines)
    for node in sorted(replacements, key=attrgetter("lineno", "col_offset"), reverse=True):
        begin = starts[node.lineno - first] + node.col_offset
        end = starts[last_line(node) - first] + (node.end_col_offset or 0)
        text = text[:begin] + replacements[node].encode() + text[end:]
    if parse("\n".join([*python[: first - 1], text.decode(), *python[last:]])) is None:
        return None
    return Fix(source.label, first, source.text(first, last), textwrap.indent(text.decode(), margin))


def indent_of(statement: ast.stmt, source: Source) -> str | None:
    """As typed. None where the statement shares its line with what comes before it."""
    margin = source.margin(statement.lineno, last_line(statement))
    indent = source.python.split("\n")[statement.lineno - 1][: statement.col_offset]
    return None if margin is None or indent.strip() else margin + indent


def joined(fix: Fix, other: Fix, source: Source) -> Fix | None:
    """Both as one, where they touch different lines that are near each other."""
    upper, lower = sorted((fix, other), key=attrgetter("line"))
    gap = range(upper.line + upper.old.count("\n") + 1, lower.line)
    if other.file != fix.file or gap.start > gap.stop or len(gap) > _LONGEST_EDIT:
        return None
    between = [source.text(line, line) for line in gap]
    old = "\n".join([upper.old, *between, lower.old])
    new = "\n".join([upper.new, *between, lower.new])
    return Fix(fix.file, upper.line, old, new)
