"""Where reference paths start, in the order in which they get to claim objects."""

from __future__ import annotations

import functools
import re
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from jupyter_memlens._platform.runtime.arrays import items_of
from jupyter_memlens._platform.runtime.collector import all_classes, tracked_objects
from jupyter_memlens._platform.runtime.frames import frame_variables, function_of, is_top_level
from jupyter_memlens._platform.runtime.objects import class_module, class_name, instance_variables, is_a
from jupyter_memlens._platform.runtime.tensors import tensor_class
from jupyter_memlens._recording.paths import Step
from jupyter_memlens._source.files import loaded_modules
from jupyter_memlens._source.ownership import is_users, is_users_module

Named = dict[Step, list[Any]]

_HISTORY = re.compile(r"_{1,3}|_\d+|_oh|Out")
_INPUT_HISTORY = re.compile(r"_i{1,3}|_i\d+|_ih|_dh|In|exit|quit|get_ipython|__\w+__")


@dataclass(frozen=True)
class Reach:
    """How far beyond the user's variables a snapshot goes."""

    libraries: frozenset[tuple[str, str]] = frozenset()  # modules and their variables
    unowned_types: frozenset[str] = frozenset()


USERS_ONLY = Reach()


@dataclass
class Scope:
    """The variables that the user knows. It holds frames, so it is never kept beyond their running."""

    namespace: Mapping[str, Any]
    frames: list[FrameType] = field(default_factory=list)  # outermost first; the last one runs the loop
    temporaries: Collection[str] = ()  # of that last frame
    extra: Mapping[str, Any] = field(default_factory=dict)
    scripts: Sequence[Mapping[str, Any]] = ()  # the globals of running scripts, which hide those of `namespace`
    iterators: Mapping[str, Any] = field(default_factory=dict)  # charged only with what no variable holds
    history: Callable[[], Mapping[str, Any]] = dict  # what the notebook keeps outside the namespace
    only: Collection[str] | None = None  # the globals to look at
    newest: Sequence[str] = ()  # globals that are charged in this order, each with what no earlier one keeps
    strays: Sequence[Any] = ()  # objects to be sized after the lasting variables, each under its position

    def is_temporary(self, root: Step) -> bool:
        if root.name not in self.temporaries or root.name in self.extra:
            return False
        runs_in_function = bool(self.frames) and not is_top_level(self.frames[-1].f_code)
        if runs_in_function:
            return root.kind == "local" and root.scope == function_of(self.frames[-1].f_code)
        return root.kind == "global"

    def value_of(self, root: Step) -> Any:
        if root.kind == "local":
            frames = (frame for frame in self.frames if function_of(frame.f_code) == root.scope)
            return next((frame_variables(frame).get(root.name) for frame in frames), None)
        if root.kind == "module":
            return sys.modules.get(root.name)
        if not root.name.isidentifier() and root.name not in self.extra:
            return {**self.history(), **self.iterators}.get(root.name)
        return next((each[root.name] for each in reversed(self.namespaces()) if root.name in each), None)

    def namespaces(self) -> list[Mapping[str, Any]]:
        return [self.namespace, *self.scripts, self.extra]

    def globals(self) -> Named:
        variables: dict[str, Any] = {}
        for namespace in self.namespaces():
            variables.update(items_of(namespace))
        return {
            Step("global", name): [value]
            for name, value in variables.items()
            if type(name) is str and self._is_wanted(name)
        }

    def _is_wanted(self, name: str) -> bool:
        if self.only is not None:
            return name in self.only
        return not _HISTORY.fullmatch(name) and not _INPUT_HISTORY.fullmatch(name)

    def locals(self) -> Named:
        roots: Named = {}
        for frame in self.frames:
            for name, value in frame_variables(frame).items():
                if type(name) is str and name.isidentifier():
                    roots.setdefault(Step("local", name, scope=function_of(frame.f_code)), [value])
        return roots

    def kept_by_notebook(self) -> Named:
        if self.only is not None:
            return {}
        variables = {name: self.namespace[name] for name in ("Out", "_", "__", "___") if name in self.namespace}
        results = variables.get("Out")
        in_results = set(map(id, list(results.values()))) if type(results) is dict else set()
        variables = {name: value for name, value in variables.items() if id(value) not in in_results}
        return {Step("global", name): [value] for name, value in {**variables, **self.history()}.items()}


def globals_of_scripts(frames: Sequence[FrameType], namespace: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """`%run` and `runpy` give a script globals of its own, which no module's name leads to while it runs."""
    found: dict[int, Mapping[str, Any]] = {}
    for frame in frames:
        variables = frame.f_globals
        name = variables.get("__name__")
        is_imported = (
            name != "__main__" and type(name) is str and instance_variables(sys.modules.get(name)) is variables
        )
        if variables is not namespace and is_users(frame.f_code.co_filename) and not is_imported:
            found[id(variables)] = variables
    return list(found.values())


class Modules:
    """The loaded modules, told apart into the user's and the libraries'. It keeps none of them alive."""

    def __init__(self) -> None:
        loaded = loaded_modules()
        self.users = {name for name, variables in loaded.items() if is_users_module(variables)}
        self.ids_of_globals = set(map(id, loaded.values()))

    def of_user(self) -> Named:
        names = sorted(self.users - {"__main__", "__mp_main__"})
        return {Step("module", name): [module] for name in names if (module := sys.modules.get(name)) is not None}

    def variables(self, names: Collection[tuple[str, str]]) -> dict[tuple[str, str], Any]:
        loaded = loaded_modules() if names else {}
        return {(module, name): loaded.get(module, {}).get(name) for module, name in sorted(names)}

    def is_users_class(self, cls: type) -> bool:
        module = class_module(cls)
        return module == "__main__" or module in self.users

    def is_users_module(self, module: object) -> bool:
        name = instance_variables(module).get("__name__")
        return type(name) is str and name in self.users and name != "__main__"


def current_modules() -> Modules:
    return _modules_while(tuple(map(id, sys.modules.copy().values())))


@functools.lru_cache(maxsize=1)
def _modules_while(loaded: tuple[int, ...]) -> Modules:
    """Sorting thousands of modules costs more than a glance at the user's variables."""
    return Modules()


def unowned(seen: set[int], modules: Modules, names: Collection[str]) -> Iterator[Named]:
    """The objects of the named types that no path has reached: the user's classes, then tensors, then the rest."""
    if not names:
        return
    wanted = {kind for kind, cls in all_classes().items() if class_name(cls) in names}
    groups: dict[tuple[int, str], list[Any]] = {}
    for value in tracked_objects(wanted):
        cls = type(value)
        is_wanted = cls is not types.FunctionType or (value.__closure__ and is_users(value.__code__.co_filename))
        if is_wanted and id(value) not in seen:
            rank = 0 if modules.is_users_class(cls) else 1 if is_a(value, tensor_class()) else 2
            groups.setdefault((rank, class_name(cls)), []).append(value)
    for key in sorted(groups):
        yield {Step("unowned", key[1]): groups.pop(key)}
