"""The places where a statement gets at a variable in a way that could pass a tensor's history on."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from jupyter_memlens._source.syntax import called_name

# Their results have no autograd history.
CUT_HISTORY = frozenset(
    "detach item tolist numpy int len range argmax size zeros_like print str repr format bool".split()  # noqa: SIM905
)
NO_HISTORY = ("data", "shape", "dtype", "device")
BACKWARD_CALLS = ("backward", "grad", "manual_backward")


class Access(NamedTuple):
    expression: ast.expr  # a name, with all the attributes and subscripts after it
    callee: ast.expr | None = None  # what it is an argument of
    is_named_anew: bool = False  # it is the whole of an assignment to a name


def cuts_history(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        is_conversion = isinstance(node.func, ast.Name) and node.func.id == "float"  # `x.float()` keeps it
        return is_conversion or called_name(node) in CUT_HISTORY
    is_plain_field = isinstance(node, ast.Attribute) and node.attr in NO_HISTORY and isinstance(node.ctx, ast.Load)
    return is_plain_field or isinstance(node, ast.JoinedStr | ast.Compare)


def accesses_in(statement: ast.stmt) -> Iterator[Access]:
    """Of a compound statement, only its header."""
    waiting = _first_parts(statement)
    while waiting:
        node, callee, is_named_anew = waiting.pop()
        if cuts_history(node) or not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            continue
        if _is_chain(node):
            yield Access(node, callee, is_named_anew)
        elif isinstance(node, ast.Call):
            waiting += [Access(node.func), *_arguments(node)]
        else:
            waiting += map(Access, _expressions_in(node))


def _first_parts(statement: ast.stmt) -> list[Access]:
    value = getattr(statement, "value", None)
    if isinstance(statement, ast.Assign) and all(isinstance(target, ast.Name) for target in statement.targets):
        return [Access(statement.value, is_named_anew=True)]
    if isinstance(statement, ast.Expr) and isinstance(value, ast.Call) and _is_chain(value.func):
        is_for_effect = called_name(value) not in BACKWARD_CALLS and isinstance(value.func, ast.Attribute)
        if is_for_effect:  # `history.append(x)` gives nothing back
            return _arguments(value)
    if isinstance(statement, ast.If | ast.While) and _is_chain(statement.test):
        return []
    return list(map(Access, _expressions_in(statement)))


def _arguments(call: ast.Call) -> list[Access]:
    return [Access(each, call.func) for each in (*call.args, *(keyword.value for keyword in call.keywords))]


def _expressions_in(node: ast.AST) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            yield child
        elif isinstance(child, ast.comprehension | ast.withitem | ast.keyword):
            yield from _expressions_in(child)


def _is_chain(node: ast.AST) -> bool:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return isinstance(node, ast.Name)
