"""The object that a question to `top` or `why` names, or why there is none."""

from __future__ import annotations

import ast
import difflib
import keyword
from collections.abc import Mapping
from typing import Any

from jupyter_memlens._libraries.library import Column
from jupyter_memlens._libraries.registry import columns_of
from jupyter_memlens._platform.runtime.expressions import follow, is_constant

_FORM = "Give a variable, followed by any attributes and constant indexes, as in results['best'].model"


def evaluate(text: str, namespace: Mapping[str, Any]) -> Any:
    try:
        tree = ast.parse(text.strip(), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError(f"{text!r} is not an expression. {_FORM}.") from None
    if isinstance(tree.body, ast.Constant):
        raise ValueError(_why_not(tree.body, namespace))
    value, stopped_at = follow(tree.body, namespace, into_records=True)
    if stopped_at is tree.body and (column := _column_at(tree.body, value)):
        return column.value
    if stopped_at:
        del value  # the traceback would keep it
        raise ValueError(_why_not(stopped_at, namespace))
    return value


def why_gone(text: str, namespace: Mapping[str, Any]) -> str | None:
    """What to say of a plain name that has been deleted or set to None. None for any other text."""
    name = text.strip()
    if not name.isidentifier() or keyword.iskeyword(name) or namespace.get(name) is not None:
        return None
    return f"{name} is None." if name in namespace else _why_not(ast.Name(name), namespace)


def _column_at(node: ast.expr, table: object) -> Column | None:
    """The column that `top` lists under this last step, or the block of columns that it is one of."""
    step = ast.unparse(node).removeprefix(ast.unparse(getattr(node, "value", node)))
    for column in columns_of(table) or ():
        if column.step == step or step[1:-1] in column.step.strip("[]").split(", "):
            return column
    return None


def spelled(text: str) -> str:
    """An expression that `evaluate` has taken, written as paths are."""
    return ast.unparse(ast.parse(text.strip(), mode="eval"))


def _why_not(node: ast.expr, namespace: Mapping[str, Any]) -> str:
    if isinstance(node, ast.Name):
        alike = difflib.get_close_matches(node.id, [name for name in namespace if type(name) is str], n=1)
        remedy = f"Did you mean {alike[0]!r}?" if alike else "`top` lists those that hold memory."
        return f"there is no variable named {node.id!r}. {remedy}"
    if not isinstance(node, ast.Attribute | ast.Subscript):
        return f"{ast.unparse(node)} would have to be run, and might make a new object. {_FORM}."
    if isinstance(node, ast.Subscript) and not is_constant(node.slice):
        return f"the index {ast.unparse(node.slice)} is not a constant. {_FORM}."
    return (
        f"{ast.unparse(node)} is not stored in {ast.unparse(node.value)}: it is missing, or code computes it. "
        f"`top` of {ast.unparse(node.value)} shows what is there."
    )
