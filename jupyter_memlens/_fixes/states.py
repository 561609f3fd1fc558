"""Detaching a recurrent state on a line of its own, after the statement that makes it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from jupyter_memlens._fixes.edit import Edit, Request, indent_of, joined
from jupyter_memlens._fixes.expressions import Style, detached
from jupyter_memlens._fixes.stores.assignments import holder_names
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._report.model import Fix
from jupyter_memlens._source.syntax import block_of, last_line, targets_of, variable_of


class _State(NamedTuple):
    statement: ast.stmt
    target: ast.expr
    holding: Holding


def detach_states(request: Request) -> Iterator[Edit]:
    """For a holder that is unpacked, or shares a history as `h` and `c` do, so that no one expression will do."""
    states = _states_beside(request)
    statement = request.place.statement
    is_unpacked = len(targets_of(statement)) > 1 and not isinstance(getattr(statement, "value", None), ast.Tuple)
    is_state = request.holding.new_items <= 0 and any(state.holding is request.holding for state in states)
    if is_state and (is_unpacked or len(states) > 1) and (fix := _line_after(states, request)):
        yield Edit(fix, request.place.filename, states=[state.holding for state in states])


def with_states_beside(edit: Edit, request: Request) -> Iterator[Edit]:
    """A state beside the holder would go on keeping the same graphs. The edit alone comes second."""
    others = [state for state in _states_beside(request) if state.holding is not request.holding]
    for_others = _line_after(others, request) if others else None
    if for_others and (fix := joined(edit.fix, for_others, request.source)):
        yield replace(edit, fix=fix, states=[state.holding for state in others])
    yield edit


def _states_beside(request: Request) -> list[_State]:
    """The tensors with history that the store's block hands from one iteration to the next, and no backward needs."""
    unused = [carrier for carrier in request.facts.carriers if not carrier.usage.needs_history]
    carriers = {name: each for each in (*unused, request.holding) for name in holder_names(each)}
    states: dict[str, _State] = {}
    for statement in block_of(request.place.statement, request.source.tree):
        for target in targets_of(statement) if isinstance(statement, ast.Assign) else ():
            holding = carriers.get(variable_of(target) or "")
            if holding and not isinstance(target, ast.Subscript) and _gives_history(statement, holding, request):
                states[ast.unparse(target)] = _State(statement, target, holding)
    return list(states.values())


def _gives_history(statement: ast.stmt, holding: Holding, request: Request) -> bool:
    """Not the statement that only starts it afresh, as with zeros."""
    trace = request.place.trace
    if trace is None:
        return statement is request.place.statement
    lines = {moment.line for moment in trace.gains.get(holding.path, [])}
    return any((request.place.filename, line) in lines for line in range(statement.lineno, last_line(statement) + 1))


def _line_after(states: list[_State], request: Request) -> Fix | None:
    source = request.source
    style = Style(request.has_torch, may_copy=False)
    names = [ast.unparse(state.target) for state in states]
    values = [detached(ast.unparse(state.target), state.target, state.holding.leaves, style) for state in states]
    last = max((state.statement for state in states), key=last_line)
    indent = indent_of(last, source)
    old = source.text(last.lineno, last_line(last))
    if None in values or indent is None:
        return None
    added = f"{indent}{', '.join(names)} = {', '.join(filter(None, values))}"
    return Fix(source.label, last.lineno, old, f"{old}\n{added}")
