"""Which expression of a statement ends up where in a holder."""

from __future__ import annotations

import ast

from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.paths import Path, Step
from jupyter_memlens._source.syntax import called_name, targets_of, variable_of

_ADDS_ONE = ("append", "appendleft", "add", "insert", "put", "put_nowait", "setdefault")
_ADDS_MANY = ("extend", "extendleft", "update")
_INDEXED = ("item", "key", "index")


def written_by(statement: ast.stmt) -> set[str]:
    """The variables and attributes that it assigns to or fills."""
    call = _filling_call(statement)
    targets = [getattr(call.func, "value", call.func)] if call else targets_of(statement)
    return {name for target in targets if (name := variable_of(_before_chained_calls(target)))}


def _filling_call(statement: ast.stmt) -> ast.Call | None:
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and (call.args or call.keywords)):
        return None
    return call if call.func.attr in _ADDS_ONE + _ADDS_MANY or _is_in_place(call) else None


def _is_in_place(call: ast.Call) -> bool:
    return called_name(call).endswith("_") and not called_name(call).endswith("__")


def is_in_place_update(statement: ast.stmt) -> bool:
    call = _filling_call(statement)
    return call is not None and _is_in_place(call)


def _operands_of_chain(node: ast.expr) -> list[ast.expr]:
    """`m` and `x` for `a.mul_(m).add_(x)`."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and _is_in_place(node)):
        return []
    return [*_operands_of_chain(node.func.value), *_operands(node)]


def _operands(call: ast.Call) -> list[ast.expr]:
    name = called_name(call)
    if name.startswith(("index_", "scatter", "masked_", "put_")):
        return call.args[-1:]
    return call.args if name.startswith(("addc", "addm")) else call.args[:1]


def _before_chained_calls(node: ast.expr) -> ast.expr:
    """`a` for `a.mul_(x)`."""
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and _is_in_place(node):
        node = node.func.value
    return node


def stored_values(
    statement: ast.stmt, path: Path, steps: Path, *, by_name: bool = False
) -> list[tuple[ast.expr, Path]]:
    """The expressions that the statement puts on the way to `path + steps`, each with the steps left inside it.

    Unless `by_name`, the statement is known to store in the holder, perhaps through an alias.
    """
    if call := _filling_call(statement):
        assert isinstance(call.func, ast.Attribute)
        if _is_in_place(call):
            return [(argument, ()) for argument in _operands_of_chain(call) if not isinstance(argument, ast.Constant)]
        left = _steps_left(call.func.value, path, steps, by_name, is_container=True)
        if left is None or not call.args:
            return [
                (keyword.value, left[1:]) for keyword in call.keywords if left and left[0].name in (keyword.arg, "")
            ]
        return [(call.args[-1], left[1:] if call.func.attr in _ADDS_ONE else left)]
    value = getattr(statement, "value", None)
    if not isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign) or value is None:
        return []
    targets = targets_of(statement)
    if len(targets) > 1:
        if not (isinstance(value, ast.Tuple) and len(value.elts) == len(targets)):
            return []
        pairs = zip(targets, value.elts, strict=True)
        return [(part, left) for target, part in pairs if (left := _steps_left(target, path, steps, True)) is not None]
    left = _steps_left(targets[0], path, steps, by_name, is_container=isinstance(statement, ast.AugAssign))
    return [] if left is None else [(value, left)]


def _steps_left(target: ast.expr, path: Path, steps: Path, by_name: bool, is_container: bool = False) -> Path | None:
    """None where the target is not on the way."""
    whole = (*path, *steps)
    name = (variable_of(target) or "").lstrip(".")
    subscripts = _subscripts(target)
    if any(step.name == "_mgr" for step in path):  # a cell of a pandas object
        return steps[1:]
    named = [at for at, step in enumerate(whole) if step.name == name]
    if not named:
        return None if by_name else steps[bool(subscripts) and not is_container :]
    left = whole[named[-1] + 1 :]
    if not all(_may_be(step, index) for step, index in zip(left, subscripts, strict=False)):
        return None
    return left[len(subscripts) :]


def _subscripts(target: ast.expr) -> list[ast.expr]:
    if isinstance(target, ast.Subscript):
        return [*_subscripts(target.value), target.slice]
    if (
        isinstance(target, ast.Call)
        and isinstance(target.func, ast.Attribute)
        and called_name(target) in ("setdefault", "get")
    ):
        return [*_subscripts(target.func.value), *target.args[:1]]
    return []


def _may_be(step: Step, index: ast.expr) -> bool:
    if step.kind == "key" and isinstance(index, ast.Constant):
        return index.value == step.name
    return step.kind in _INDEXED


def holder_names(holding: Holding) -> set[str]:
    """As the source would spell the variable or attribute that is the holder."""
    steps = [step for step in holding.path if step.kind in ("global", "local", "attribute", "key")]
    if not steps:
        return set()
    at = next((at for at, step in enumerate(steps) if step.name == "_mgr"), len(steps)) - 1
    while steps[at].kind == "key" and steps[at - 1].name not in ("_buffers", "_parameters"):
        at -= 1
    name = steps[at].name
    return {name, f".{name}"} if holding.path[0].kind == "module" else {f".{name}" if at else name}
