"""Which statement hands memory to its holder."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator

from jupyter_memlens._evidence import Holding, Moment, Store, Trace
from jupyter_memlens._fixes.dataflow import Uses, holder_names
from jupyter_memlens._fixes.detach import detach_edit
from jupyter_memlens._fixes.slicing import Place
from jupyter_memlens._source.syntax import (
    COMPREHENSIONS,
    FUNCTIONS,
    LOOP_STATEMENTS,
    called_name,
    calls_in,
    drained_by,
    function_at,
    targets_of,
    variables_in,
)
from jupyter_memlens._stores.assignments import stored_values, written_by
from jupyter_memlens._stores.facts import Clues
from jupyter_memlens._stores.lines import survivors

_WAITS = {"sleep", "result", "join", "wait", "get", "as_completed", "acquire", "shutdown"}
_MOST_FILES = 200


def find_store(holding: Holding, clues: Clues) -> Store | None:
    seen = [(moment, trace) for trace in clues.traces for moment in trace.stores.get(holding.path, [])]
    if not seen:
        place = _search_source(holding, clues)
        return _at(place, holding, clues) if place else _where_kept(holding, clues)
    moment, trace = _most_telling(seen, holding, clues)
    if handoff := _handoff(moment, seen, holding, clues):
        place = _search_source(holding, clues)
        store = _at(place, holding, clues) if place else seen_at(handoff, clues)
        store.location, store.calls = clues.locate_moment(handoff), clues.calls_to(handoff.activation)
        store.observed = store.other_thread = True
        return store
    statements = clues.statements_of(moment)
    statement = next((each for each in statements if _mentions(each, holding)), statements[-1] if statements else None)
    if statement is None:
        return seen_at(moment, clues)
    return _at(Place(moment.activation.filename, statement, moment, trace), holding, clues)


def seen_at(moment: Moment, clues: Clues) -> Store:
    return Store(clues.locate_moment(moment), clues.calls_to(moment.activation))


def _at(place: Place, holding: Holding, clues: Clues) -> Store:
    store = _located(place, clues)
    if not holding.is_graph:
        return store
    uses = Uses(clues, place)
    store.trains = uses.trains
    store.feeds_backward = uses.feeds_backward(holder_names(holding))
    if not store.feeds_backward and (edit := detach_edit(holding, place, uses, clues)):
        store.fix, inner = edit
        if inner.function is not place.function and _stores_in_container(inner.statement):
            deeper = _located(inner, clues)
            store.location, store.calls = deeper.location, deeper.calls
    return store


def _located(place: Place, clues: Clues) -> Store:
    if place.moment:
        location = clues.locate(place.filename, place.statement.lineno, place.moment.activation.function)
        return Store(location, clues.calls_to(place.moment.activation))
    function = function_at(clues.sources[place.filename].tree, place.statement.lineno)
    return Store(
        clues.locate(place.filename, place.statement.lineno, function.name if function else None), observed=False
    )


def _stores_in_container(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) or any(not isinstance(each, ast.Name) for each in targets_of(statement))


def _mentions(statement: ast.stmt, holding: Holding) -> bool:
    names = {step.name for step in holding.path}
    return any(name.lstrip(".") in names for name in written_by(statement))


def _most_telling(seen: list[tuple[Moment, Trace]], holding: Holding, clues: Clues) -> tuple[Moment, Trace]:
    """A holder also changes when it is emptied or trimmed. The line that most often gives it something is the store."""
    votes = Counter((moment.activation.filename, moment.ran.line) for moment, _ in seen)

    def weight(pair: tuple[Moment, Trace]) -> tuple[bool, bool, int]:
        moment, trace = pair
        line = moment.activation.filename, moment.ran.line
        statements = clues.statements_of(moment)
        has_history = any(variables_in(each) & trace.graphs.get(line, set()) for each in statements)
        return not all(map(_only_empties, statements)), holding.is_graph and has_history, votes[line]

    return max(seen, key=weight)


def _only_empties(statement: ast.stmt) -> bool:
    value = getattr(statement, "value", None)
    if isinstance(statement, ast.Expr) and isinstance(value, ast.Call):
        return called_name(value) in ("pop", "popleft", "popitem", "clear", "remove", "discard", "sort")
    if isinstance(statement, ast.Assign | ast.AnnAssign) and all(
        isinstance(each, ast.Name | ast.Attribute) for each in targets_of(statement)
    ):
        return value is None or not variables_in(value) - {"list", "dict", "set", "deque", "defaultdict"}
    return isinstance(statement, ast.Delete)


def _handoff(moment: Moment, seen: list[tuple[Moment, Trace]], holding: Holding, clues: Clues) -> Moment | None:
    """A store made by another thread shows up on whichever line this one happens to be running."""
    handoffs = [each for trace in clues.traces for each in trace.handoffs]
    statements = clues.statements_of(moment)
    if not handoffs or any(_mentions(each, holding) for each in statements):
        return None
    called = {called_name(call) for each in statements for call in calls_in(each)}
    is_scattered = len({each.ran.line for each, _ in seen}) > 1
    is_submitted = any(_submits(each) for handoff in handoffs for each in clues.statements_of(handoff))
    if not (is_scattered or is_submitted or called <= _WAITS):
        return None
    return max(handoffs, key=lambda handoff: any(map(_submits, clues.statements_of(handoff))))


def _submits(statement: ast.stmt) -> bool:
    names = ("submit", "put", "put_nowait", "start", "map", "apply_async", "run_in_executor", "to_thread")
    return any(called_name(call) in names for call in calls_in(statement))


def _search_source(holding: Holding, clues: Clues) -> Place | None:
    """It goes by name, so it misses aliases. The loop's own file comes first, then the newest cells."""
    names = holder_names(holding)
    filenames = list(dict.fromkeys([clues.filename, *clues.sources.users_files()]))[:_MOST_FILES]
    for filename in filenames:
        source = clues.sources[filename]
        if not any(name.lstrip(".") in source.python for name in names):
            continue
        candidates = [
            (is_repeated, statement)
            for statement, is_repeated in _simple_statements(source.tree, False)
            if written_by(statement) & names and not _only_empties(statement)
        ]
        repeated = [each for is_repeated, each in candidates if is_repeated or _has_loop_expression(each)]
        if repeated:
            return Place(filename, max(repeated, key=lambda each: _fits(each, holding)))
    return None


def _fits(statement: ast.stmt, holding: Holding) -> tuple[bool, bool, bool]:
    is_detached = any(called_name(call) in ("item", "detach", "float") for call in calls_in(statement))
    gives_value = not holding.leaves or bool(stored_values(statement, holding.path, holding.leaves[0].steps))
    adds = _stores_in_container(statement) or isinstance(statement, ast.AugAssign)
    return not (holding.is_graph and is_detached), gives_value, adds


def _has_loop_expression(statement: ast.stmt) -> bool:
    return any(isinstance(node, COMPREHENSIONS) or drained_by(node) for node in ast.walk(statement))


def _simple_statements(node: ast.AST, is_repeated: bool) -> Iterator[tuple[ast.stmt, bool]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr):
            yield child, is_repeated
        elif not isinstance(child, ast.expr):
            runs_again = isinstance(child, LOOP_STATEMENTS) or (
                isinstance(child, FUNCTIONS) and child.name != "__init__"
            )
            yield from _simple_statements(child, is_repeated or runs_again)


def _where_kept(holding: Holding, clues: Clues) -> Store | None:
    """The line that keeps about as much as the holder gains."""
    changes = [change for trace in clues.traces for change in survivors(trace, set())]
    nearest = min(changes, key=lambda change: abs(change.size - holding.rate), default=None)
    return seen_at(nearest.moment, clues) if nearest and 0.5 < nearest.size / max(1, holding.rate) < 2 else None
