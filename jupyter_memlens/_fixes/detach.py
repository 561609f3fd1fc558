"""Detaching a value where it is stored, or where the record that is stored gets it."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jupyter_memlens._fixes.edit import Edit, Request, spliced, text_of
from jupyter_memlens._fixes.expressions import Style, detached
from jupyter_memlens._fixes.states import with_states_beside
from jupyter_memlens._fixes.stores.assignments import is_in_place_update, stored_values
from jupyter_memlens._fixes.stores.facts import Place
from jupyter_memlens._fixes.stores.slicing import Origin, narrow, passed_as
from jupyter_memlens._recording.holdings import Leaf
from jupyter_memlens._recording.paths import Path
from jupyter_memlens._source.accesses import cuts_history
from jupyter_memlens._source.syntax import calls_in, variables_in

_Found = list[tuple[Origin, Leaf]]


def detach_value(request: Request) -> Iterator[Edit]:
    """The narrowest expression first."""
    at_stores = _stored(request)
    narrowed = [(each, leaf) for origin, leaf in at_stores for each in _narrowed(origin, request)]
    at_callers = _at_callers(narrowed, request)
    prefers_callers = any(origin.place.serves_unwatched for origin, _ in narrowed)
    for found in (at_callers, narrowed, at_stores) if prefers_callers else (narrowed, at_stores, at_callers):
        if found and (edit := _edit(found, request)):
            yield from with_states_beside(edit, request)


def _stored(request: Request) -> _Found:
    """Empty unless every leaf has an origin."""
    holding = request.holding
    found = []
    for leaf in holding.leaves:
        steps = tuple(step for step in leaf.steps if step.name != "_base")  # a view's own `.detach()` lets go of that
        origins = [
            Origin(place, *value)
            for place in (request.place, *request.site.other_places)
            for value in _values(place, holding.path, steps)
        ]
        if not origins:
            return []
        found += [(origin, leaf) for origin in origins]
    return found


def _values(place: Place, path: Path, steps: Path) -> list[tuple[ast.expr, Path]]:
    statement = place.storing_statement
    values = [each for each in stored_values(statement, path, steps) if each[1] or _may_have_history(each[0], place)]
    if values or not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)):
        return values
    # A library makes the store, as in `logger.log("loss", loss)`.
    arguments = [*statement.value.args, *(keyword.value for keyword in statement.value.keywords)]
    return [(argument, ()) for argument in arguments if isinstance(argument, ast.Name) and argument.id in place.graphs]


def _may_have_history(expression: ast.expr, place: Place) -> bool:
    """An operand of an in-place method may be a plain number, such as a momentum."""
    if not is_in_place_update(place.statement):
        return not cuts_history(expression)
    return bool(variables_in(expression) & place.graphs or calls_in(expression)) and not cuts_history(expression)


def _narrowed(origin: Origin, request: Request) -> list[Origin]:
    return narrow(origin, request.facts, request.uses.stands_in_the_way)


def _at_callers(found: _Found, request: Request) -> _Found:
    """Where the storing function also gets other values, as a meter's `update` does, its caller is the place."""
    moved = []
    for origin, leaf in found:
        names = variables_in(origin.expression) & origin.place.graphs
        arguments = passed_as(origin, names.pop(), request.facts) if len(names) == 1 and not origin.steps else []
        if not arguments:
            return []
        moved += [(argument, leaf) for argument in arguments]
    return moved


def _edit(found: _Found, request: Request) -> Edit | None:
    filenames = {origin.place.filename for origin, _ in found}
    if len(filenames) != 1:
        return None
    source = request.facts.sources[filename := filenames.pop()]
    by_expression: dict[ast.expr, _Found] = {}
    for origin, leaf in found:
        by_expression.setdefault(origin.expression, []).append((origin, leaf))
    replacements = {}
    for expression, pairs in by_expression.items():
        place = pairs[0][0].place
        part = _new_part(expression, place.statement)
        leaves = [leaf._replace(steps=origin.steps) for origin, leaf in pairs]
        has_torch = place.function.has_torch if place.function else request.has_torch
        style = Style(has_torch, may_copy=not request.holding.usage.changes_in_place)
        text = detached(text_of(source, part), part, leaves, style, may_be_number=_may_be_number(part, place))
        if text is None:
            return None
        replacements[part] = text
    fix = spliced(source, replacements)
    return Edit(fix, filename, [origin for origin, _ in found]) if fix else None


def _new_part(expression: ast.expr, statement: ast.stmt) -> ast.expr:
    """`loss` in `total = total + loss`."""
    if not (isinstance(expression, ast.BinOp) and isinstance(statement, ast.Assign) and expression is statement.value):
        return expression
    is_sum = isinstance(expression.op, ast.Add) and ast.unparse(expression.left) == ast.unparse(statement.targets[0])
    return expression.right if is_sum else expression


def _may_be_number(expression: ast.expr, place: Place) -> bool:
    """The same line may see tensors and numbers in turn."""
    if isinstance(expression, ast.IfExp | ast.BoolOp):
        return True
    if isinstance(expression, ast.Call) and getattr(expression.func, "id", "") in ("min", "max"):
        return True
    return bool(variables_in(expression) & place.graphs & place.numbers)
