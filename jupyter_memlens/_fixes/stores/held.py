"""Which statement hands memory to its holder."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from jupyter_memlens._fixes.stores.assignments import holder_names, stored_values, written_by
from jupyter_memlens._fixes.stores.facts import Place, Site, SourceFacts
from jupyter_memlens._fixes.stores.lines import survivors
from jupyter_memlens._fixes.stores.slicing import Origin, narrow
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.paths import ITERATOR
from jupyter_memlens._recording.traces import Moment, Trace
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
    walk_scope,
)

_WAITS = {"sleep", "result", "join", "wait", "get", "as_completed", "acquire", "shutdown"}
_MOST_FILES = 200

_Seen = tuple[Moment, Trace]


def find_store(holding: Holding, facts: SourceFacts) -> Site | None:
    if holding.path[0].name.startswith(ITERATOR):
        return Site(facts.locate(facts.filename, facts.loop_line))
    gains = [(moment, trace) for trace in facts.traces for moment in trace.gains.get(holding.path, [])]
    seen = [(moment, trace) for trace in facts.traces for moment in trace.stores.get(holding.path, [])] or gains
    if not seen:
        place = _search_source(holding, facts)
        return _site_at(place, facts) if place else _where_kept(holding, facts)
    moment, trace = _most_telling(seen, gains, facts)
    if gains and not holding.is_graph and _is_rewritten_by_library(holding, seen, facts):
        moment, trace = _most_telling(gains, gains, facts)
    if handoff := _handoff(moment, seen, holding, facts):
        return replace(seen_at(handoff, facts), other_thread=True, place=_search_source(holding, facts))
    place = _place_of(moment, trace, holding, facts)
    if place is None:
        return seen_at(moment, facts)
    storing_lines = {each.line for each, _ in seen}
    others = (_place_of(*gain, holding, facts) for gain in gains if gain[0].line in storing_lines)
    by_statement = {other.statement: other for other in others if other and other.statement is not place.statement}
    return replace(
        _site_at(_first_container(place, holding, facts), facts),
        place=place,
        other_places=list(by_statement.values()),
        is_filled_later=any(each.line not in storing_lines for each, _ in gains),
    )


def seen_at(moment: Moment, facts: SourceFacts) -> Site:
    return Site(facts.locate_moment(moment), facts.calls_to(moment.activation))


def _is_rewritten_by_library(holding: Holding, seen: list[_Seen], facts: SourceFacts) -> bool:
    """It changes on several lines, none of which names it. Then the line that fills its entry is the one to show."""
    is_named = any(_mentions(statement, holding) for moment, _ in seen for statement in facts.statements_of(moment))
    return not is_named and len({moment.line for moment, _ in seen}) > 1


def _place_of(moment: Moment, trace: Trace, holding: Holding, facts: SourceFacts) -> Place | None:
    statements = facts.statements_of(moment)
    statement = next(
        (statement for statement in statements if _mentions(statement, holding)), statements[-1] if statements else None
    )
    return Place(moment.activation.filename, statement, moment, trace) if statement else None


def _first_container(place: Place, holding: Holding, facts: SourceFacts) -> Place:
    """Where a called function has collected the tensors that the holder is given, that is the line to look at."""
    values = stored_values(place.storing_statement, holding.path, holding.leaves[0].steps) if holding.leaves else []
    for value in values[:1]:
        inner = narrow(Origin(place, *value), facts, stops_at=lambda _: False)[0].place
        if inner.function is not place.function and _stores_in_container(inner.statement):
            return inner
    return place


def _site_at(place: Place, facts: SourceFacts) -> Site:
    line = place.statement.lineno
    if place.function:
        location = facts.locate(place.filename, line, place.function.function)
        return Site(location, facts.calls_to(place.function), place=place)
    function = function_at(facts.sources[place.filename].tree, line)
    return Site(facts.locate(place.filename, line, function.name if function else None), observed=False, place=place)


def _stores_in_container(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) or any(not isinstance(target, ast.Name) for target in targets_of(statement))


def _mentions(statement: ast.stmt, holding: Holding) -> bool:
    names = {step.name for step in holding.path}
    return any(name.lstrip(".") in names for name in written_by(statement))


def _most_telling(seen: list[_Seen], gains: list[_Seen], facts: SourceFacts) -> _Seen:
    """A holder also changes when it is emptied or trimmed. The line that most often gives it something is the store."""
    votes = Counter(moment.line for moment, _ in seen)
    gives_bulk = {moment.line for moment, _ in gains}

    def weight(pair: _Seen) -> tuple[bool, bool, int]:
        moment = pair[0]
        return not all(map(_only_empties, facts.statements_of(moment))), moment.line in gives_bulk, votes[moment.line]

    return max(seen, key=weight)


def _only_empties(statement: ast.stmt) -> bool:
    value = getattr(statement, "value", None)
    if isinstance(statement, ast.Expr) and isinstance(value, ast.Call):
        return called_name(value) in ("pop", "popleft", "popitem", "clear", "remove", "discard", "sort")
    if isinstance(statement, ast.Assign | ast.AnnAssign) and all(
        isinstance(target, ast.Name | ast.Attribute) for target in targets_of(statement)
    ):
        if isinstance(value, ast.DictComp | ast.ListComp):  # such as `{name: [] for name in names}`
            value = value.value if isinstance(value, ast.DictComp) else value.elt
        return value is None or not variables_in(value) - {"list", "dict", "set", "deque", "defaultdict"}
    return isinstance(statement, ast.Delete)


def _handoff(moment: Moment, seen: list[_Seen], holding: Holding, facts: SourceFacts) -> Moment | None:
    """A store made by another thread shows up on whichever line this one happens to be running."""
    handoffs = [handoff for trace in facts.traces for handoff in trace.handoffs]
    statements = facts.statements_of(moment)
    if not handoffs or any(_mentions(statement, holding) for statement in statements):
        return None
    called = {called_name(call) for statement in statements for call in calls_in(statement)}
    is_scattered = len({each.ran.line for each, _ in seen}) > 1
    is_submitted = any(_submits(statement) for handoff in handoffs for statement in facts.statements_of(handoff))
    if not (is_scattered or is_submitted or called <= _WAITS):
        return None
    return max(handoffs, key=lambda handoff: any(map(_submits, facts.statements_of(handoff))))


def _submits(statement: ast.stmt) -> bool:
    names = ("submit", "put", "put_nowait", "start", "map", "apply_async", "run_in_executor", "to_thread")
    return any(called_name(call) in names for call in calls_in(statement))


def _search_source(holding: Holding, facts: SourceFacts) -> Place | None:
    """It goes by name, so it misses aliases. The loop's own file comes first, then the newest cells."""
    names = holder_names(holding)
    filenames = list(dict.fromkeys([facts.filename, *facts.sources.users_files()]))[:_MOST_FILES]
    for filename in filenames:
        source = facts.sources[filename]
        if not any(name.lstrip(".") in source.python for name in names):
            continue
        runs_again = facts.runs_again and filename == facts.filename
        candidates = [
            (is_repeated, statement)
            for statement, is_repeated in _simple_statements(source.tree, runs_again)
            if written_by(statement) & names and not _only_empties(statement)
            if _is_in_scope(statement, holding, source.tree)
        ]
        repeated = [each for is_repeated, each in candidates if is_repeated or _has_loop_expression(each)]
        if repeated:
            return Place(filename, max(repeated, key=lambda each: _fits(each, holding)))
    return None


def _is_in_scope(statement: ast.stmt, holding: Holding, tree: ast.AST) -> bool:
    """False where the statement assigns to another variable that only has the holder's name."""
    root = holding.path[0]
    if not any(isinstance(target, ast.Name) and target.id == root.name for target in targets_of(statement)):
        return True
    function = function_at(tree, statement.lineno)
    if function is None:
        return root.kind != "local"
    declaration = ast.Nonlocal if root.kind == "local" else ast.Global
    if any(isinstance(node, declaration) and root.name in node.names for node in walk_scope(function)):
        return True
    return root.kind == "local" and root.scope.rpartition(".")[2] == function.name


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


def _where_kept(holding: Holding, facts: SourceFacts) -> Site | None:
    """The line that keeps about as much as the holder gains."""
    changes = [change for trace in facts.traces for change in survivors(trace, set())]
    nearest = min(changes, key=lambda change: abs(change.size - holding.rate), default=None)
    return seen_at(nearest.moment, facts) if nearest and 0.5 < nearest.size / max(1, holding.rate) < 2 else None
