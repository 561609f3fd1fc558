"""What is known of the code that ran."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from jupyter_memlens._evidence import Activation, Holding, Moment, Trace
from jupyter_memlens._model import Location
from jupyter_memlens._source.files import Sources
from jupyter_memlens._source.syntax import last_own_line, statements_at


@dataclass
class Clues:
    sources: Sources
    filename: str  # of the loop, or of the cell
    traces: list[Trace] = field(default_factory=list)
    carriers: list[Holding] = field(default_factory=list)  # single tensors with history that outlive an iteration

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
