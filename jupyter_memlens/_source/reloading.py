"""What has to be run after an edit, so that no name and no object is left with the old code."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from types import FunctionType
from typing import Any

from jupyter_memlens._report.model import Location, ReportData, SourceFile
from jupyter_memlens._source.files import Source, loaded_modules
from jupyter_memlens._source.ownership import is_users_module
from jupyter_memlens._source.staleness import bases_of, is_outdated
from jupyter_memlens._source.syntax import FUNCTIONS, last_line

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

_DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
_RESTART = "Restart the kernel and run the cells again"
_MOST_NAMES = 4


def steps_after_edit(source: Source, line: int, identity: SourceFile, report: ReportData) -> str:
    is_cell = identity.path is None
    edited = _outermost_definition(source.tree, line)
    if is_cell and (edited is None or source.label == report.title):
        return "Run that cell again."
    if not is_cell and identity.module is None:
        return f"Run {source.label} again."
    if report.status == "running":  # if it is read at all, it is by the kernel that follows a killed one
        return f"{_RESTART}."
    modules = loaded_modules()
    variables = dict(modules.get("__main__", {}))
    if identity.module:
        return _after_editing_module(identity.module, source.tree, edited, modules)
    assert edited
    return f"Run that cell again, then {_remaking(edited, variables, variables)}"


def note_on_old_code(source: Source, location: Location, identity: SourceFile, report: ReportData) -> str | None:
    """For the run that follows an edit which has not taken effect."""
    if identity.module is None or location.function is None or report.status == "running":
        return None
    modules = loaded_modules()
    namespaces = (dict(modules.get(name, {})) for name in ("__main__", identity.module))
    if not is_outdated(
        source, location.function, [value for namespace in namespaces for value in _public(namespace).values()]
    ):
        return None
    return (
        f"`{location.function}` still has the code from before {source.label} was edited, so the lines shown may not "
        f"be those that ran. {steps_after_edit(source, location.line, identity, report)}"
    )


def _outermost_definition(tree: ast.Module, line: int) -> Definition | None:
    definitions = (node for node in ast.walk(tree) if isinstance(node, _DEFINITIONS))
    return next((node for node in definitions if node.lineno <= line <= last_line(node)), None)


def _after_editing_module(
    name: str, tree: ast.Module, edited: Definition | None, modules: Mapping[str, dict[str, Any]]
) -> str:
    module = dict(modules.get(name, {}))
    variables = dict(modules.get("__main__", {}))
    exported = _defined_in(module, tree) | _left_from_earlier(name, module, variables)
    for other, theirs in modules.items():
        is_another = other != "__main__" and theirs is not modules.get(name) and is_users_module(theirs)
        if is_another and any(id(value) in exported for value in list(theirs.values())):
            return f"{_RESTART}. Reloading `{name}` is not enough, since `{other}` has imported from it."
    # `importlib.reload` would look for the name again, and after a `%cd` find another file.
    statements = ["import sys", f'sys.modules["{name}"].__loader__.exec_module(sys.modules["{name}"])']
    imported = {alias: exported[id(value)] for alias, value in _public(variables).items() if id(value) in exported}
    if imported:
        names = [original if alias == original else f"{original} as {alias}" for alias, original in imported.items()]
        statements.append(f"from {name} import {', '.join(names)}")
    reloading = f"Run `{'; '.join(statements)}`"
    if edited is None:
        return f"{reloading}."
    others = {alias: value for alias, value in variables.items() if alias not in imported}
    return f"{reloading}, then {_remaking(edited, module, others)}"


def _defined_in(module: Mapping[str, Any], tree: ast.Module) -> dict[int, str]:
    """The names of a module's own functions and classes, and of its instances of those, by their ids."""
    names = [node.name for node in ast.walk(tree) if isinstance(node, _DEFINITIONS) and node.name in module]
    defined = {id(module[name]): name for name in names}
    return defined | {id(value): name for name, value in module.items() if id(type(value)) in defined}


def _left_from_earlier(name: str, module: Mapping[str, Any], variables: Mapping[str, Any]) -> dict[int, str]:
    """The same for what was imported from it before it was last reloaded."""
    definitions = [value for value in variables.values() if type(value) is FunctionType or type(value) is type]
    return {
        id(definition): definition.__qualname__
        for definition in definitions
        if definition.__module__ == name and definition.__qualname__ in module
    }


def _public(variables: Mapping[str, Any]) -> dict[str, Any]:
    """IPython's `_` and `_7` are not the user's to mend."""
    return {name: value for name, value in variables.items() if type(name) is str and name.strip("_0123456789")}


def _remaking(edited: Definition, home: Mapping[str, Any], variables: Mapping[str, Any]) -> str:
    if not isinstance(edited, ast.ClassDef):
        return f"the cells that use `{edited.name}`. Whatever was given it, such as a hook, has to be made again."
    old = home.get(edited.name)
    instances = [name for name, value in _public(variables).items() if any(old is of for of in bases_of(type(value)))]
    named = ", ".join(f"`{name}`" for name in instances[:_MOST_NAMES]) or f"every `{edited.name}`"
    return f"the cells that use `{edited.name}`. Make {named} again: an existing object keeps the old code."
