"""What the source says of a holder's uses. It goes by names, so it can withhold an edit but never justify one."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from jupyter_memlens._fixes.stores.assignments import holder_names, written_by
from jupyter_memlens._fixes.stores.facts import Place, SourceFacts
from jupyter_memlens._fixes.stores.slicing import Origin
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._source.accesses import BACKWARD_CALLS, accesses_in, cuts_history
from jupyter_memlens._source.syntax import (
    FUNCTIONS,
    block_of,
    called_name,
    calls_in,
    function_at,
    last_line,
    statements_at,
    targets_of,
    variable_of,
    variables_in,
    walk_scope,
)

_FEEDS_FRAMEWORKS = ("forward", "training_step", "compute_loss")
_TRAINS = re.compile(r"backward\b|\bgrad\(|autograd|\.fit\(|\.train\(\s*[^)\s]|[tT]rainer")
_MOST_FILES = 40
_DECLARATIONS = (ast.Global, ast.Nonlocal)


class Uses:
    def __init__(self, facts: SourceFacts, store: Place) -> None:
        self._facts = facts
        self._store = store
        traced = (filename for trace in facts.traces for filename, _ in trace.moments)
        self._ran = list(dict.fromkeys([store.filename, facts.filename, *traced]))
        self.has_seen_backward = any(trace.backwards for trace in facts.traces)

    @cached_property
    def may_train(self) -> bool:
        """A trace that ran no backward pass may have come between two of them, so the source has a say too."""
        return self.has_seen_backward or any(_TRAINS.search(self._facts.sources[name].python) for name in self._ran)

    @cached_property
    def _training_files(self) -> list[str]:
        sources = self._facts.sources
        return list(islice((name for name in sources.users_files() if "backward" in sources[name].python), _MOST_FILES))

    @cached_property
    def _slice(self) -> _Slice:
        """Of the code in reach: this cell and the store's, and the functions of the user's other files."""
        trees = {name: self._facts.sources[name].tree for name in (*self._ran, *self._training_files)}
        functions = [node for tree in trees.values() for node in ast.walk(tree) if isinstance(node, FUNCTIONS)]
        top_levels = [trees[name] for name in {self._store.filename, self._facts.filename}]
        return _Slice([*top_levels, *functions], self.may_train)

    def feeds_backward(self, holding: Holding) -> bool:
        store = function_at(self._facts.sources[self._store.filename].tree, self._store.statement.lineno)
        functions = {holding.path[0].scope.rpartition(".")[2], store.name if store else ""}
        by_own_name = self._slice.has_any(holder_names(holding), functions)
        return by_own_name or self._slice.has_any(holding.usage.aliases - holder_names(holding), None)

    def stands_in_the_way(self, origin: Origin) -> bool:
        """Whether the variable or the call that gives this value has other uses, for which it needs its history."""
        node = origin.expression
        place = origin.place
        if isinstance(node, ast.Call):
            return self._is_called_in_training(called_name(node), place)
        name = variable_of(node) if isinstance(node, ast.Name | ast.Attribute) else None
        if name is None or not (self.may_train or self._training_files):
            return False
        tree = self._facts.sources[place.filename].tree
        function = function_at(tree, place.statement.lineno)
        if self._slice.has_any({name}, {function.name if function else ""}):
            return True
        nodes = ast.walk(tree) if name.startswith(".") else walk_scope(function or tree)
        others = (node for node in nodes if isinstance(node, ast.stmt) and node is not place.statement)
        return self.has_seen_backward and any(_reads(other, name) for other in others)

    def _is_called_in_training(self, name: str, place: Place) -> bool:
        """From a statement that the trace has not seen. The same text in an earlier cell counts as seen."""
        callees = place.function.callees if place.function else []
        if not any(callee.function.rpartition(".")[2] in (name, "__call__") for callee in callees):
            return False
        trees = [self._facts.sources[filename].tree for filename in self._training_files]
        statements = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.stmt))
        calling = (
            statement
            for statement in statements
            if not hasattr(statement, "body") and name in map(called_name, calls_in(statement))
        )
        moments = place.trace.moments.values() if place.trace else []
        seen = {ast.unparse(statement) for moment in moments for statement in self._facts.statements_of(moment)}
        return any(ast.unparse(each) not in seen for each in calling)


def _reads(statement: ast.stmt, name: str) -> bool:
    return any(name in variables_in(access.expression) for access in accesses_in(statement))


class _Slice:
    """Every variable that the value of a backward pass may have been computed from."""

    def __init__(self, scopes: list[ast.AST], may_train: bool) -> None:
        self._nodes = {scope: list(walk_scope(scope)) for scope in scopes}
        self._functions: dict[str, list[ast.AST]] = defaultdict(list)
        self._writes: dict[tuple[str, ast.AST], list[tuple[ast.stmt, ast.expr]]] = defaultdict(list)
        self._found: dict[str, set[str]] = defaultdict(set)  # with the functions that each is a local of, or ""
        self._waiting: list[tuple[ast.AST, ast.AST]] = []
        for scope in scopes:
            self._index(scope)
        for name in _FEEDS_FRAMEWORKS if may_train else ():
            self._follow_returns(name)
        followed: set[int] = set()
        while self._waiting:
            node, scope = self._waiting.pop()
            if id(node) not in followed and not cuts_history(node):
                followed.add(id(node))
                self._follow(node, scope)

    def has_any(self, names: Iterable[str], functions: set[str] | None) -> bool:
        """A local counts only as that of one of the `functions`, if they are given."""
        found = [self._found[name] for name in names if name in self._found]
        return any(functions is None or scopes & {"", *functions} for scopes in found)

    def _index(self, scope: ast.AST) -> None:
        self._functions[getattr(scope, "name", "")].append(scope)
        for node in self._nodes[scope]:
            self._waiting += [(value, scope) for value in _differentiated(node)]
            value = getattr(node, "iter", None) or getattr(node, "value", None)
            if isinstance(node, ast.stmt) and isinstance(value, ast.expr):
                for name in written_by(node):
                    self._writes[name, scope].append((node, value))

    def _follow(self, node: ast.AST, scope: ast.AST) -> None:
        parts = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Call):
            self._follow_returns(called_name(node))
            receiver = [node.func.value] if isinstance(node.func, ast.Attribute) else []
            parts = [*receiver, *node.args, *node.keywords]
        elif isinstance(node, ast.Name):
            self._follow_name(node, scope)
        elif isinstance(node, ast.Attribute) and f".{node.attr}" not in self._found:
            self._found[f".{node.attr}"].add("")
            self._waiting += [(value, each) for each in self._nodes for _, value in self._writes[f".{node.attr}", each]]
        self._waiting += [(part, scope) for part in parts]

    def _follow_returns(self, name: str) -> None:
        for function in self._functions.get(name, ()) if name else ():
            returns = (node for node in self._nodes[function] if isinstance(node, ast.Return | ast.Yield))
            self._waiting += [(node.value, function) for node in returns if node.value]

    def _follow_name(self, name: ast.Name, scope: ast.AST) -> None:
        """Back to the last plain assignment that is sure to have run, since names are reused."""
        writes = self._writes[name.id, scope]
        is_parameter = isinstance(scope, FUNCTIONS) and name.id in _parameters_of(scope.args)
        is_declared = any(name.id in each.names for each in self._nodes[scope] if isinstance(each, _DECLARATIONS))
        is_local = not is_declared and (is_parameter or any(_replaces(statement) for statement, _ in writes))
        self._found[name.id].add(getattr(scope, "name", "") if is_local else "")
        enclosing = self._statements_leading_to(name, scope)
        for statement, value in reversed([write for write in writes if last_line(write[0]) < name.lineno]):
            self._waiting.append((value, scope))
            if statement in enclosing and _replaces(statement):
                return
        self._waiting += [(value, scope) for _, value in writes]
        if is_parameter:
            self._follow_arguments(getattr(scope, "name", ""))

    def _statements_leading_to(self, name: ast.Name, scope: ast.AST) -> list[ast.stmt]:
        """Those of the innermost block that has the name."""
        statements = statements_at(scope, name.lineno)
        return block_of(statements[0], scope) if statements else []

    def _follow_arguments(self, function: str) -> None:
        for scope, nodes in self._nodes.items():
            for call in (node for node in nodes if isinstance(node, ast.Call) and called_name(node) == function):
                self._waiting += [(value, scope) for value in (*call.args, *call.keywords)]


def _parameters_of(parameters: ast.arguments) -> set[str]:
    return {node.arg for node in ast.walk(parameters) if isinstance(node, ast.arg)} - {"self"}


def _replaces(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and all(isinstance(target, ast.Name) for target in targets_of(statement))


def _differentiated(node: ast.AST) -> list[ast.AST]:
    """What `x.backward` is asked of, called or not, and all that a call of `backward` or `grad` is given."""
    if isinstance(node, ast.Attribute) and node.attr == "backward":
        return [node.value]
    if isinstance(node, ast.Call) and called_name(node) in BACKWARD_CALLS:
        return [*node.args, *node.keywords]
    return []
