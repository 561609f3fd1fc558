"""Containers that are stored first and filled afterwards. A detached copy made at the store would stay empty."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import takewhile

from jupyter_memlens._fixes.stores.assignments import written_by
from jupyter_memlens._source.accesses import accesses_in
from jupyter_memlens._source.files import Sources, loaded_modules
from jupyter_memlens._source.syntax import (
    FUNCTIONS,
    LOOP_STATEMENTS,
    block_of,
    called_name,
    function_at,
    last_line,
    targets_of,
    variable_of,
    walk_scope,
)


def later_fills(container: ast.expr, store: ast.stmt, tree: ast.AST) -> list[ast.stmt]:
    """The statements that fill it between the store and its next replacement."""
    name = _name_of(container)
    writes = (each for each in _statements_after(store, tree) if name in written_by(each))
    return list(takewhile(lambda each: not _replaces(each, name), writes))


def is_unfinished(container: ast.expr, store: ast.stmt, tree: ast.AST) -> bool:
    """Also where it is handed on afterwards, or has just been made empty and so must be filled out of sight."""
    block = block_of(store, tree)
    at = block.index(store)
    is_new = at > 0 and _replaces(block[at - 1], _name_of(container))
    value = getattr(block[at - 1], "value", container) if is_new else container
    until_replaced = takewhile(lambda each: not _replaces(each, _name_of(container)), _statements_after(store, tree))
    afterwards = [*block[at + 1 :], *until_replaced]
    return is_empty(value) or bool(later_fills(container, store, tree)) or _is_handed_on(container, afterwards)


def is_named_by_a_function(container: ast.expr, store: ast.stmt, tree: ast.AST, sources: Sources) -> bool:
    """Whether another function uses the container's variable, as a global or through a closure, and so may fill it."""
    if not isinstance(container, ast.Name):
        return False
    owner = function_at(tree, store.lineno)
    scopes: list[ast.AST] = [owner or tree]
    if owner is None or container.id not in _own_variables(owner):
        scopes = [tree, *_code_elsewhere(container.id, sources)]
    functions = (node for scope in scopes for node in ast.walk(scope) if isinstance(node, (*FUNCTIONS, ast.Lambda)))
    return any(function is not owner and _uses_outer(function, container.id) for function in functions)


def _code_elsewhere(name: str, sources: Sources) -> Iterator[ast.stmt]:
    """The statements of the cells and modules that mention a name, less the definitions that were deleted since."""
    cells = set(sources.cells())
    variables = loaded_modules().get("__main__", {})
    for filename in sources.users_files():
        for statement in sources[filename].tree.body if name in sources[filename].python else ():
            is_definition = isinstance(statement, (*FUNCTIONS, ast.ClassDef))
            if not (filename in cells and is_definition and getattr(statement, "name", None) not in variables):
                yield statement


def _uses_outer(function: ast.AST, name: str) -> bool:
    is_used = any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(function))
    return is_used and name not in _own_variables(function)


def _own_variables(function: ast.AST) -> set[str]:
    own = set()
    declared = set()
    for node in ast.walk(function):
        if isinstance(node, ast.arg):
            own.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            own.add(node.id)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            declared.update(node.names)
    return own - declared


def _is_handed_on(container: ast.expr, statements: list[ast.stmt]) -> bool:
    name = _name_of(container)
    accesses = (
        access for statement in statements for access in accesses_in(statement) if access.callee or access.is_named_anew
    )
    return name is not None and any(_name_of(access.expression) == name for access in accesses)


def is_empty(value: ast.expr) -> bool:
    if isinstance(value, ast.Call):
        name = called_name(value)
        return name == "defaultdict" or (name in ("list", "dict", "OrderedDict") and not (value.args or value.keywords))
    return (isinstance(value, ast.List) and not value.elts) or (isinstance(value, ast.Dict) and not value.keys)


def _name_of(node: ast.expr) -> str | None:
    return variable_of(node) if isinstance(node, ast.Name | ast.Attribute) else None


def _replaces(statement: ast.stmt, name: str | None) -> bool:
    return bool(name) and not isinstance(statement, ast.AugAssign) and name in map(_name_of, targets_of(statement))


def _statements_after(store: ast.stmt, tree: ast.AST) -> list[ast.stmt]:
    """Once round the outermost loop, or else to the end of the function."""
    scope = function_at(tree, store.lineno) or tree
    loops = (node for node in walk_scope(scope) if isinstance(node, LOOP_STATEMENTS))
    loop = next((node for node in loops if node.lineno <= store.lineno <= last_line(node)), None)
    statements = [node for node in walk_scope(loop or scope) if isinstance(node, ast.stmt)]
    if store not in statements:
        return []
    at = statements.index(store)
    return statements[at + 1 :] + (statements[:at] if loop else [])
