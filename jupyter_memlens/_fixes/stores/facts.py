"""What is known of the code that ran."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field

from jupyter_memlens._fixes.stores.assignments import written_by
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.paths import Path
from jupyter_memlens._recording.traces import Activation, Moment, Trace
from jupyter_memlens._report.model import Location
from jupyter_memlens._source.files import Sources
from jupyter_memlens._source.syntax import calls_in, last_own_line, statements_at


@dataclass
class SourceFacts:
    sources: Sources
    filename: str  # of the loop, or of the cell
    traces: list[Trace] = field(default_factory=list)
    carriers: list[Holding] = field(default_factory=list)  # single tensors with history that outlive an iteration
    loop_line: int = 0
    graphs: list[Holding] = field(default_factory=list)  # all the holders of graphs that have grown
    runs_again: bool = False  # the whole cell is what repeats

    def statements(self, filename: str, line: int) -> list[ast.stmt]:
        return statements_at(self.sources[filename].tree, line)

    def statements_of(self, moment: Moment) -> list[ast.stmt]:
        return self.statements(moment.activation.filename, moment.ran.line)

    def locate(self, filename: str, line: int, function: str | None = None) -> Location:
        """The whole statement that the line is part of."""
        statements = self.statements(filename, line)
        if not statements or line > last_own_line(statements[0]):
            return self.sources[filename].locate(line, function=function)
        return self.sources[filename].locate(statements[0].lineno, last_own_line(statements[0]), function)

    def locate_moment(self, moment: Moment) -> Location:
        return self.locate(moment.activation.filename, moment.ran.line, moment.activation.function)

    def calls_to(self, activation: Activation) -> list[Location]:
        """Outermost first. A comprehension's frame is no call to the user."""
        if activation.caller is None:
            return []
        earlier = self.calls_to(activation.caller)
        if activation.function.endswith(("comp>", "<genexpr>")):
            return earlier
        return [*earlier, self.locate_moment(Moment(activation.caller, activation.called_at))]


@dataclass(frozen=True)
class Place:
    """A statement, and one of its runs where it was traced."""

    filename: str
    statement: ast.stmt
    moment: Moment | None = None
    trace: Trace | None = None

    @property
    def function(self) -> Activation | None:
        return self.moment.activation if self.moment else None

    @property
    def graphs(self) -> set[str]:
        """The variables that had history on its line."""
        return self.trace.graphs.get(self.moment.line, set()) if self.trace and self.moment else set()

    @property
    def numbers(self) -> set[str]:
        return self.trace.numbers.get(self.moment.line, set()) if self.trace and self.moment else set()

    @property
    def storing_statement(self) -> ast.stmt:
        """Where a lambda ran, the statement around it is not what made the store."""
        if not (self.function and self.function.function.endswith("<lambda>")):
            return self.statement
        bodies = [node.body for node in ast.walk(self.statement) if isinstance(node, ast.Lambda)]
        calls = [call for body in bodies for call in calls_in(body) if written_by(ast.Expr(call))]
        return ast.Expr(calls[0]) if len(calls) == 1 else ast.Pass()

    @property
    def holders_served(self) -> set[Path]:
        """The watched holders that gained on its line."""
        gains = self.trace.gains.items() if self.trace and self.moment else ()
        return {
            path for path, moments in gains if self.moment and self.moment.line in (moment.line for moment in moments)
        }

    @property
    def serves_unwatched(self) -> bool:
        """Its function was also called without any watched holder gaining."""
        if not (self.trace and self.moment and self.holders_served):
            return False
        gains = (moment for moments in self.trace.gains.values() for moment in moments)
        gainful = {gain.activation for gain in gains if gain.line == self.moment.line}
        return self.trace.calls[self.moment.activation.definition] > len(gainful)


@dataclass(frozen=True)
class Site:
    """Where memory is handed to its holder."""

    location: Location
    calls: list[Location] = field(default_factory=list)
    observed: bool = True  # otherwise read from the source
    other_thread: bool = False
    place: Place | None = None  # the statement, where it is known
    other_places: Sequence[Place] = ()  # that store in the same holder
    is_filled_later: bool = False  # what it stores gains tensors on other lines
