"""`torch.no_grad()` around an evaluation whose results are stored in a form that no expression can detach."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterator

from jupyter_memlens._fixes.edit import Edit, Request, indent_of
from jupyter_memlens._report.model import Fix
from jupyter_memlens._source.syntax import block_of, calls_in, last_line, targets_of, variable_of, variables_in


def without_grad(request: Request) -> Iterator[Edit]:
    source = request.source
    store = request.place.statement
    first = _first_input(store, block_of(store, source.tree))
    indent = indent_of(first, source)
    old = source.text(first.lineno, last_line(store))
    has_long_string = '"""' in old or "'''" in old  # indenting would change it
    computes = first is not store or len(calls_in(store)) > isinstance(store, ast.Expr)  # beyond an `append`
    if indent is None or has_long_string or not (request.has_torch and computes) or request.site.is_filled_later:
        return
    body = textwrap.indent(old, "\t" if "\t" in indent else "    ")
    fix = Fix(source.label, first.lineno, old, f"{indent}with torch.no_grad():\n{body}")
    yield Edit(fix, request.place.filename, stops_all_history=True)


def _first_input(store: ast.stmt, block: list[ast.stmt]) -> ast.stmt:
    """The earliest statement of the block that computes something for the store."""
    inputs = variables_in(store)
    first = store
    for statement in reversed(block[: block.index(store)]):
        if calls_in(statement) and any(variable_of(target) in inputs for target in targets_of(statement)):
            inputs = inputs | variables_in(statement)
            first = statement
    return first
