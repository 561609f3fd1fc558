"""Following a stored value back to the narrowest expression that yields its tensors."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace

from jupyter_memlens._fixes.stores.assignments import stored_values, written_by
from jupyter_memlens._fixes.stores.facts import Place, SourceFacts
from jupyter_memlens._fixes.stores.late_fills import is_empty, later_fills
from jupyter_memlens._recording.paths import Path, Step
from jupyter_memlens._recording.traces import Activation, Moment
from jupyter_memlens._source.syntax import called_name, function_at, targets_of, variable_of, walk_scope

_LONGEST_CHAIN = 12


@dataclass(frozen=True)
class Origin:
    place: Place
    expression: ast.expr
    steps: Path  # from its value to the tensors


def narrow(
    origin: Origin, facts: SourceFacts, stops_at: Callable[[Origin], bool], hops: int = _LONGEST_CHAIN
) -> list[Origin]:
    """`stops_at` tells the variables and calls that the search may not go behind."""
    if not origin.steps or not hops:
        return [origin]
    inner = _parts(origin) or ([] if stops_at(origin) else _elsewhere(origin, facts))
    if not inner or any(_returns_to_backward(each.place, origin.place) for each in inner):
        return [origin]
    return [found for each in inner for found in narrow(each, facts, stops_at, hops - 1)]


def _returns_to_backward(inner: Place, outer: Place) -> bool:
    """A function that is also called from elsewhere may serve training there."""
    if not (isinstance(inner.statement, ast.Return) and inner.function and outer.trace and outer.trace.backwards):
        return False
    return inner.function is not outer.function and outer.trace.callers[inner.function.definition] != {
        (outer.filename, inner.function.called_at.line)
    }


def _parts(origin: Origin) -> list[Origin]:
    """Inside a display, a comprehension or a record's constructor."""
    node = origin.expression
    step = origin.steps[0]
    if isinstance(node, ast.IfExp):
        return [
            replace(origin, expression=part) for part in (node.body, node.orelse) if not isinstance(part, ast.Constant)
        ]
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add) and isinstance(node.right, ast.Tuple | ast.List):
        is_appending = variable_of(node.left) in written_by(origin.place.statement)
        return [replace(origin, expression=node.right)] if is_appending else []
    return [Origin(origin.place, part, origin.steps[1:]) for part in _select(node, step)]


def _select(node: ast.expr, step: Step) -> list[ast.expr]:
    if isinstance(node, ast.Tuple | ast.List) and not any(isinstance(part, ast.Starred) for part in node.elts):
        return (
            node.elts[step.position : step.position + 1] if step.kind == "index" else node.elts * (len(node.elts) == 1)
        )
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return [value for key, value in pairs if isinstance(key, ast.Constant) and key.value == step.name]
    if isinstance(node, ast.ListComp | ast.SetComp | ast.GeneratorExp) and step.kind == "item":
        return [node.elt]
    if isinstance(node, ast.DictComp) and step.kind == "item":
        return [node.value]
    if isinstance(node, ast.Call) and (called_name(node) == "dict" or called_name(node)[:1].isupper()):
        by_keyword = [keyword.value for keyword in node.keywords if keyword.arg == step.name]
        is_positional = step.kind == "attribute" and not any(isinstance(part, ast.Starred) for part in node.args)
        return by_keyword or (
            node.args[step.position : step.position + 1] if is_positional and step.position >= 0 else []
        )
    return []


def _elsewhere(origin: Origin, facts: SourceFacts) -> list[Origin]:
    node = origin.expression
    place = origin.place
    if isinstance(node, ast.Name):
        earlier = _assigned(origin, node.id, facts) or passed_as(origin, node.id, facts)
        if later := _filled_later(origin, node.id, facts):
            return later + [each for each in earlier if len(each.steps) < len(origin.steps) or _parts(each)]
        return earlier
    if isinstance(node, ast.Attribute):
        return _filled(origin, node.attr, facts)
    if not (isinstance(node, ast.Call) and place.moment):
        return []
    step = origin.steps[0]
    if len(node.args) == 1 and isinstance(starred := node.args[0], ast.Starred) and step.position >= 0:
        as_tuple = Origin(place, starred.value, (Step("index", position=step.position), *origin.steps[1:]))
        return _elsewhere(as_tuple, facts)
    lines = range(place.statement.lineno, (place.statement.end_lineno or 0) + 1)
    callees = [callee for callee in place.moment.activation.callees if callee.called_at.line in lines and callee.ran]
    for callee in reversed(callees):
        name = callee.function.rpartition(".")[2]
        if name == "__init__" and step.kind == "attribute" and called_name(node)[:1].isupper():
            return _in_callee(origin, callee, "self", facts)
        if callee.direct and name in (called_name(node), "__call__"):
            return _returned(origin, callee, facts)
    return []


def _in_callee(origin: Origin, callee: Activation, name: str, facts: SourceFacts) -> list[Origin]:
    """For `self.loss = loss` in a record's `__init__`: the argument that it was given."""
    moment = Moment(callee, callee.ran[-1])
    for statement in (each for ran in callee.ran for each in facts.statements(callee.filename, ran.line)):
        for value, left in stored_values(statement, (Step("global", name),), origin.steps, by_name=True):
            if isinstance(value, ast.Name) and isinstance(targets_of(statement)[0], ast.Attribute):
                inside = Origin(Place(callee.filename, statement, moment, origin.place.trace), value, left)
                return passed_as(inside, value.id, facts)
    return []


def _returned(origin: Origin, callee: Activation, facts: SourceFacts) -> list[Origin]:
    moment = Moment(callee, callee.ran[-1])
    return [
        Origin(Place(callee.filename, statement, moment, origin.place.trace), statement.value, origin.steps)
        for statement in facts.statements_of(moment)
        if isinstance(statement, ast.Return) and statement.value
    ]


def _assigned(origin: Origin, name: str, facts: SourceFacts) -> list[Origin]:
    """The statements that filled a local variable, latest first, back to the one that made it."""
    found: dict[int, Origin] = {}
    root = (Step("global", name),)
    for place in _earlier_places(origin.place, facts):
        if name not in written_by(place.statement):
            continue
        makes_it = any(isinstance(target, ast.Name) for target in targets_of(place.statement))
        makes_it &= not isinstance(place.statement, ast.AugAssign)
        for value, left in stored_values(place.statement, root, origin.steps, by_name=True):
            if not (makes_it and (found or is_empty(value))):
                found.setdefault(id(value), Origin(place, value, left))
        if makes_it:
            break
    return list(found.values())


def _filled(origin: Origin, attribute: str, facts: SourceFacts) -> list[Origin]:
    """The one statement of the file that filled a container in an attribute. Of several, any may be another class's."""
    filename = origin.place.filename
    trace = origin.place.trace
    moments = [moment for line, moment in trace.moments.items() if line[0] == filename] if trace else []
    found = {
        id(value): Origin(Place(filename, statement, moment, trace), value, left)
        for moment in moments
        for statement in facts.statements_of(moment)
        if f".{attribute}" in written_by(statement)
        for value, left in stored_values(statement, (Step("attribute", attribute),), origin.steps, by_name=True)
        if len(left) < len(origin.steps)
    }
    return list(found.values()) if len(found) == 1 else []


def _filled_later(origin: Origin, name: str, facts: SourceFacts) -> list[Origin]:
    place = origin.place
    moments = place.trace.moments if place.trace else {}
    return [
        Origin(Place(place.filename, statement, moments.get((place.filename, statement.lineno)), place.trace), *found)
        for statement in later_fills(origin.expression, place.statement, facts.sources[place.filename].tree)
        for found in stored_values(statement, (Step("global", name),), origin.steps, by_name=True)
    ]


def _earlier_places(place: Place, facts: SourceFacts) -> list[Place]:
    if place.moment is None:
        return []
    activation = place.moment.activation
    order = place.moment.ran.order
    runs = [ran for ran in reversed(activation.ran) if ran.order < order]
    return [
        Place(place.filename, statement, Moment(activation, ran), place.trace)
        for ran in runs
        for statement in facts.statements(place.filename, ran.line)
        if statement is not place.statement
    ]


def passed_as(origin: Origin, name: str, facts: SourceFacts) -> list[Origin]:
    """The caller's argument for a parameter."""
    activation = origin.place.function
    function = function_at(facts.sources[origin.place.filename].tree, origin.place.statement.lineno)
    if not (activation and activation.caller and activation.direct and function):
        return []
    moment = Moment(activation.caller, activation.called_at)
    for statement in facts.statements_of(moment):
        for call in (node for node in walk_scope(statement) if isinstance(node, ast.Call)):
            is_constructor = function.name == "__init__" and called_name(call)[:1].isupper()
            if called_name(call) == function.name or is_constructor:
                place = Place(activation.caller.filename, statement, moment, origin.place.trace)
                return [Origin(place, *found) for found in _argument(call, function.args, name, origin.steps)]
    return []


def _argument(call: ast.Call, parameters: ast.arguments, name: str, steps: Path) -> list[tuple[ast.expr, Path]]:
    if any(isinstance(argument, ast.Starred) for argument in call.args):
        return []
    names = [each.arg for each in parameters.posonlyargs + parameters.args if each.arg not in ("self", "cls")]
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    if parameters.vararg and name == parameters.vararg.arg:
        return [(each, steps[1:]) for each in _select(ast.Tuple(call.args[len(names) :]), steps[0])] if steps else []
    if parameters.kwarg and name == parameters.kwarg.arg:
        return [(keywords[step.name], steps[1:]) for step in steps[:1] if step.name in keywords]
    given = dict(zip(names, call.args, strict=False)) | keywords
    return [(given[name], steps)] if name in given else []
