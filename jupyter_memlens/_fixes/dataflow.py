"""How the source uses a holder. It goes by names and errs toward "needed": a wrong edit is worse than none."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property

from jupyter_memlens._evidence import Holding
from jupyter_memlens._fixes.slicing import Place
from jupyter_memlens._source.syntax import FUNCTIONS, called_name, calls_in, targets_of, variables_in, walk_scope
from jupyter_memlens._stores.assignments import written_by
from jupyter_memlens._stores.facts import Clues

_CUTS_HISTORY = ("detach", "item", "tolist", "numpy", "float", "int", "len", "range", "argmax", "size", "zeros_like")
_FEEDS_FRAMEWORKS = ("forward", "training_step", "compute_loss")
_TENSOR_METHODS = {
    "item",
    "detach",
    "cpu",
    "numpy",
    "tolist",
    "mean",
    "sum",
    "to",
    "float",
    "sqrt",
    "view",
    "reshape",
    "clone",
}
_BACKWARD = re.compile(r"backward\(|\bgrad\(|\.fit\(|\.train\(\s*[^)\s]|[tT]rainer")
_MOST_FILES = 40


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


class Uses:
    def __init__(self, clues: Clues, store: Place) -> None:
        self._clues, self._store = clues, store

    @cached_property
    def _scopes(self) -> list[ast.AST]:
        """The code in reach: this cell and the store's, and the functions of the user's other files."""
        sources = self._clues.sources
        traced = [filename for trace in self._clues.traces for filename, _ in trace.moments]
        training = (name for name in sources.users_files() if "backward(" in sources[name].python)
        filenames = list(dict.fromkeys([self._store.filename, self._clues.filename, *traced, *training]))[:_MOST_FILES]
        functions = [node for name in filenames for node in ast.walk(sources[name].tree) if isinstance(node, FUNCTIONS)]
        return [*(sources[name].tree for name in {self._store.filename, self._clues.filename}), *functions]

    @cached_property
    def trains(self) -> bool:
        """A trace that ran no backward pass may have come between two of them, so the source has a say too."""
        if any(trace.backwards for trace in self._clues.traces):
            return True
        traced = {filename for trace in self._clues.traces for filename, _ in trace.moments}
        filenames = traced | {self._store.filename, self._clues.filename}
        return any(_BACKWARD.search(self._clues.sources[name].python) for name in filenames)

    def feeds_backward(self, names: set[str]) -> bool:
        return bool(names & self._read_by_backward)

    @cached_property
    def _read_by_backward(self) -> set[str]:
        return _Slice(self._scopes).variables(self.trains)

    def needs_tensors(self, names: set[str], besides: Collection[ast.stmt] = ()) -> bool:
        """Other statements treat the values as tensors, so a Python number would break them."""
        statements = (node for scope in self._scopes for node in walk_scope(scope) if isinstance(node, ast.stmt))
        return any(
            _takes_tensor(call)
            for statement in statements
            if statement not in (self._store.statement, *besides)
            and not hasattr(statement, "body")
            and variables_in(statement) & names
            for call in calls_in(statement)
        )


def _takes_tensor(call: ast.Call) -> bool:
    if not isinstance(call.func, ast.Attribute):
        return False
    owner = getattr(call.func.value, "id", None)
    return owner == "torch" or (
        call.func.attr in _TENSOR_METHODS and owner not in ("np", "numpy", "math", "statistics")
    )


class _Slice:
    """Everything that the value of a backward pass may have been computed from."""

    def __init__(self, scopes: list[ast.AST]) -> None:
        self._nodes = {scope: list(walk_scope(scope)) for scope in scopes}
        self._functions: dict[str, list[ast.AST]] = defaultdict(list)
        for scope in scopes:
            self._functions[getattr(scope, "name", "")].append(scope)
        self._found: set[str] = set()
        self._followed: set[int] = set()
        self._waiting: list[tuple[ast.expr, ast.AST]] = []

    def variables(self, trains: bool) -> set[str]:
        for scope, nodes in self._nodes.items():
            self._waiting += [(value, scope) for node in nodes for value in _differentiated(node)]
        for name in _FEEDS_FRAMEWORKS if trains else ():
            self._follow_returns(name)
        while self._waiting:
            expression, scope = self._waiting.pop()
            if id(expression) not in self._followed:
                self._followed.add(id(expression))
                self._follow(expression, scope)
        return self._found

    def _follow(self, node: ast.AST, scope: ast.AST) -> None:
        if isinstance(node, ast.Call):
            if called_name(node) in _CUTS_HISTORY and not (called_name(node) == "float" and not node.args):
                return
            self._follow_returns(called_name(node))
            receiver = [node.func.value] if isinstance(node.func, ast.Attribute) else []
            for part in (*receiver, *node.args, *node.keywords):
                self._follow(part, scope)
        elif isinstance(node, ast.Name):
            self._found.add(node.id)
            self._follow_local(node, scope)
        elif not (isinstance(node, ast.Attribute) and node.attr in ("data", "shape")):
            if isinstance(node, ast.Attribute) and f".{node.attr}" not in self._found:
                self._found.add(f".{node.attr}")
                for other in self._nodes:
                    self._waiting += [(value, other) for _, value in self._writes(f".{node.attr}", other)]
            for part in ast.iter_child_nodes(node):
                self._follow(part, scope)

    def _follow_returns(self, name: str) -> None:
        for function in self._functions.get(name, ()) if name else ():
            returns = (node for node in self._nodes[function] if isinstance(node, ast.Return | ast.Yield))
            self._waiting += [(node.value, function) for node in returns if node.value]

    def _follow_local(self, name: ast.Name, scope: ast.AST) -> None:
        """Back to the last plain assignment that is sure to have run, since names are reused."""
        writes = list(self._writes(name.id, scope))
        earlier = [(statement, value) for statement, value in writes if statement.lineno < name.lineno]
        depth = min(
            (
                node.col_offset
                for node in self._nodes[scope]
                if isinstance(node, ast.stmt)
                and node.lineno <= name.lineno <= (node.end_lineno or 0)
                and not hasattr(node, "body")
            ),
            default=0,
        )
        for statement, value in reversed(earlier):
            self._waiting.append((value, scope))
            if statement.col_offset == depth and _replaces(statement):
                return
        self._waiting += [(value, scope) for _, value in writes]
        if isinstance(scope, FUNCTIONS) and name.id in variables_of_parameters(scope.args):
            self._follow_arguments(scope.name)

    def _follow_arguments(self, function: str) -> None:
        for scope, nodes in self._nodes.items():
            for call in (node for node in nodes if isinstance(node, ast.Call) and called_name(node) == function):
                self._waiting += [(value, scope) for value in (*call.args, *(each.value for each in call.keywords))]

    def _writes(self, name: str, scope: ast.AST) -> Iterator[tuple[ast.stmt, ast.expr]]:
        for node in self._nodes[scope]:
            value = getattr(node, "iter", None) or getattr(node, "value", None)
            if isinstance(node, ast.stmt) and isinstance(value, ast.expr) and name in written_by(node):
                yield node, value


def variables_of_parameters(parameters: ast.arguments) -> set[str]:
    return {node.arg for node in ast.walk(parameters) if isinstance(node, ast.arg)} - {"self"}


def _replaces(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and all(isinstance(each, ast.Name) for each in targets_of(statement))


def _differentiated(node: ast.AST) -> list[ast.expr]:
    if not isinstance(node, ast.Call) or called_name(node) not in ("backward", "grad", "manual_backward"):
        return []
    return [*node.args[:1], *([node.func.value] if isinstance(node.func, ast.Attribute) else [])]
