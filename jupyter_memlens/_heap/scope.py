"""Which roots a snapshot starts from, in groups that claim objects one after another."""

from __future__ import annotations

import sys
import types
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from jupyter_memlens._heap.modules import Modules
from jupyter_memlens._heap.roots import ListRoots, Root, interpreter_roots, locals_of, variables
from jupyter_memlens._platform.runtime.arrays import sparing_arrays
from jupyter_memlens._platform.runtime.collector import all_classes, tracked_objects
from jupyter_memlens._platform.runtime.frames import frame_variables, function_of, is_top_level
from jupyter_memlens._platform.runtime.objects import class_name, instance_variables, is_a
from jupyter_memlens._platform.runtime.tensors import tensor_class
from jupyter_memlens._recording.paths import Step
from jupyter_memlens._source.ownership import is_users, package_of

Named = dict[Step, list[Any]]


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
    list_roots: ListRoots = interpreter_roots  # the host's, for `namespace`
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
        for namespace in (self.iterators, *reversed(self.namespaces())):
            if root.name in namespace:
                return namespace[root.name]
        if root.name.isidentifier():  # a variable that is not bound just now
            return None
        return next(iter(self.kept_by_host().get(root, ())), None)

    def namespaces(self) -> list[Mapping[str, Any]]:
        return [self.namespace, *self.scripts, self.extra]

    def globals(self) -> tuple[Named, Named]:
        """The global variables, and what the host keeps beside them: results, output and the last error."""
        roots = self.list_roots(self.namespace)
        for script in self.scripts:
            roots += variables(script)
        roots += [Root(name, "variable", [value]) for name, value in self.extra.items()]
        if self.only is not None:
            roots = [root for root in roots if root.name in self.only]
        of_user = [root for root in roots if root.kind == "variable"]
        of_host = [root for root in roots if root.kind != "variable" and root.values]
        return _by_step(of_user), _by_step(of_host)

    def kept_by_host(self) -> Named:
        with sparing_arrays():
            return self.globals()[1]

    def locals(self) -> Named:
        """Of a function that is on the stack twice, the outer call's."""
        found: Named = {}
        for frame in self.frames:
            for step, values in _by_step(locals_of(frame)).items():
                found.setdefault(step, values)
        return found

    def libraries_of_locals(self) -> dict[Step, str]:
        """The packages of those locals whose function is a library's."""
        packages = ((frame, package_of(frame.f_code.co_filename)) for frame in self.frames)
        return {step: package for frame, package in packages if package for step in _by_step(locals_of(frame))}


def _by_step(roots: Iterable[Root]) -> Named:
    return dict(root.start_of_paths() for root in roots)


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
