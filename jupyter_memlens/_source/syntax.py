"""Questions about syntax trees."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator
from typing import TypeVar

Node = TypeVar("Node", bound=ast.AST)

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DRAINS = ("list", "tuple", "set", "dict", "sorted", "sum", "min", "max")
SCOPES = (*FUNCTIONS, ast.Lambda, ast.ClassDef)
LOOP_STATEMENTS = (ast.For, ast.AsyncFor, ast.While)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def last_line(node: ast.stmt | ast.expr) -> int:
    return node.end_lineno or node.lineno


def last_own_line(statement: ast.stmt) -> int:
    """The end of a simple statement, or of a compound one's header."""
    body = getattr(statement, "body", None)
    if not body:
        return last_line(statement)
    parts = [getattr(part, "context_expr", part) for part in ast.iter_child_nodes(statement)]
    return max((last_line(part) for part in parts if isinstance(part, ast.expr)), default=statement.lineno)


def statements_at(tree: ast.AST, line: int) -> list[ast.stmt]:
    """The innermost statements on a line: several where `;` joins them."""
    found: list[ast.stmt] = []
    for child in ast.iter_child_nodes(tree):
        if isinstance(child, ast.stmt) and child.lineno <= line <= last_line(child):
            found += statements_at(child, line) or [child]
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            found += statements_at(child, line)
    return found


def block_of(statement: ast.stmt, tree: ast.AST) -> list[ast.stmt]:
    blocks = (getattr(node, field, None) for node in ast.walk(tree) for field in ("body", "orelse", "finalbody"))
    return next((block for block in blocks if isinstance(block, list) and statement in block), [statement])


def function_at(tree: ast.AST, line: int) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    around = [node for node in ast.walk(tree) if isinstance(node, FUNCTIONS) and node.lineno <= line <= last_line(node)]
    return around[-1] if around else None


def walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, in source order and without the functions and classes defined inside."""
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed([child for child in ast.iter_child_nodes(node) if not isinstance(child, SCOPES)])


def called_name(call: ast.Call) -> str:
    """`append` for `a.b.append(x)`."""
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")


def calls_in(node: ast.AST) -> list[ast.Call]:
    return [part for part in ast.walk(node) if isinstance(part, ast.Call)]


def variable_of(node: ast.expr) -> str | None:
    """The variable or attribute that an expression reaches into: "a" for `a[0]`, ".b" for `a.b[0]`."""
    while isinstance(node, ast.Subscript | ast.Starred):
        node = node.value
    if isinstance(node, ast.Attribute):
        return variable_of(node.value) if node.attr in ("at", "iat", "loc", "iloc") else f".{node.attr}"
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in ("setdefault", "get"):
        return variable_of(node.func.value)
    return node.id if isinstance(node, ast.Name) else None


def variables_in(node: ast.AST) -> set[str]:
    """Every variable and attribute mentioned, spelled as `variable_of` does. Methods that are called are left out."""
    methods = {id(call.func) for call in calls_in(node)}
    names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    return names | {
        f".{part.attr}" for part in ast.walk(node) if isinstance(part, ast.Attribute) and id(part) not in methods
    }


def targets_of(statement: ast.AST) -> list[ast.expr]:
    """What a statement assigns to, with tuples taken apart."""
    targets = list(getattr(statement, "targets", [])) if isinstance(statement, ast.Assign) else []
    if isinstance(statement, ast.AugAssign | ast.AnnAssign | ast.For | ast.AsyncFor | ast.comprehension):
        targets = [statement.target]
    flat: list[ast.expr] = []
    while targets:
        target = targets.pop(0)
        if isinstance(target, ast.Tuple | ast.List):
            targets[:0] = target.elts
        else:
            flat.append(target)
    return flat


def drained_by(node: ast.AST) -> ast.expr | None:
    """`results` in `list(results)`: if that is a generator or a `map`, the call is a loop."""
    if not (isinstance(node, ast.Call) and getattr(node.func, "id", None) in DRAINS and len(node.args) == 1):
        return None
    return node.args[0] if isinstance(node.args[0], ast.Name | ast.Call) else None


def copy_of(tree: Node) -> Node:
    """`copy.deepcopy` would run out of stack on a long expression."""
    root = copy.copy(tree)
    waiting: list[ast.AST] = [root]
    while waiting:
        node = waiting.pop()
        for name, value in ast.iter_fields(node):
            if isinstance(value, ast.AST | list):
                setattr(node, name, [*map(copy.copy, value)] if isinstance(value, list) else copy.copy(value))
        waiting += ast.iter_child_nodes(node)
    return root
