"""What an iteration did, line by line."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from jupyter_memlens._recording.paths import Path

LineKey = tuple[str, int]  # a file name and a line
Definition = tuple[str, str, int]  # file, function and first line: on Python 3.10 a method's name lacks its class


class CodeLine(NamedTuple):
    filename: str
    line: int
    function: str


Stack = tuple[CodeLine, ...]  # the user's lines, outermost first


class Ran(NamedTuple):
    """A line's turn in a traced iteration."""

    order: int
    line: int


@dataclass(eq=False)
class Activation:
    """One call of one of the user's functions, or the cell itself, in a traced iteration."""

    filename: str
    function: str
    caller: Activation | None
    called_at: Ran
    direct: bool  # no library stands between it and its caller
    has_torch: bool  # the name `torch` is bound in its module
    first_line: int = 0
    ran: list[Ran] = field(default_factory=list)
    callees: list[Activation] = field(default_factory=list)

    @property
    def definition(self) -> Definition:
        return self.filename, self.function, self.first_line


class Moment(NamedTuple):
    activation: Activation
    ran: Ran

    @property
    def line(self) -> LineKey:
        return self.activation.filename, self.ran.line


class Change(NamedTuple):
    """Memory that came or went on a line itself, the user's functions that it calls aside."""

    moment: Moment
    order: int
    size: int
    unseen: int  # the part that no Python object accounts for


@dataclass
class Trace:
    changes: list[Change] = field(default_factory=list)
    peaks: dict[LineKey, tuple[int, bool]] = field(default_factory=dict)  # size and exactness by line
    moments: dict[LineKey, Moment] = field(default_factory=dict)  # the first run of every line
    calls: Counter[Definition] = field(default_factory=Counter)
    callers: dict[Definition, set[LineKey]] = field(default_factory=dict)
    stores: dict[Path, list[Moment]] = field(default_factory=dict)
    gains: dict[Path, list[Moment]] = field(default_factory=dict)  # where the bulk of its memory arrived
    escapes: list[Moment] = field(default_factory=list)  # where an object of an unowned type gained a reference
    handoffs: list[Moment] = field(default_factory=list)  # of work to another thread
    backwards: int = 0  # passes
    graphs: dict[LineKey, set[str]] = field(default_factory=dict)  # variables that had history, by line
    numbers: dict[LineKey, set[str]] = field(default_factory=dict)  # variables that were plain numbers
    complete: bool = True
    has_sizes: bool = True  # otherwise memory was too dear to read at every line, and `changes` is empty


def moment_of(stack: Stack) -> Moment:
    """The innermost line of a stack, as if it had been traced."""
    *callers, (filename, line, function) = stack
    caller, called_at = moment_of(tuple(callers)) if callers else (None, Ran(0, 0))
    return Moment(Activation(filename, function, caller, called_at, direct=False, has_torch=False), Ran(0, line))


def stack_of(moment: Moment) -> Stack:
    activation = moment.activation
    callers = stack_of(Moment(activation.caller, activation.called_at)) if activation.caller else ()
    return (*callers, CodeLine(activation.filename, moment.ran.line, activation.function))
