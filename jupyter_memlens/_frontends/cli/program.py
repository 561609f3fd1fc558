"""Finding a script or module, and setting the interpreter up for it as `python` would."""

from __future__ import annotations

import builtins
import importlib.util
import os
import pkgutil
import sys
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder, SourceFileLoader
from itertools import dropwhile
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from jupyter_memlens._frontends.cli.arguments import UsageError
from jupyter_memlens._platform.runtime.interpreter import C_CALLS_COUNT_AS_RECURSION
from jupyter_memlens._source.ownership import mark_as_launcher

_RUNPY_FRAMES = 2


class Program(NamedTuple):
    code: CodeType
    source: str | bytes | None
    depth: int  # the calls below its first frame under `python`, as the recursion limit counts them


def replace_main_module() -> ModuleType:
    """A new `__main__`, as the interpreter makes it."""
    launcher = sys.modules["__main__"]
    main = ModuleType("__main__")
    mark_as_launcher(getattr(launcher, "__file__", ""))
    vars(main).update({name: {} for name in vars(launcher) if name == "__annotations__"}, __builtins__=builtins)
    sys.modules["__main__"] = main
    return main


def load_script(main: ModuleType, words: list[str]) -> Program:
    """A file, or a folder or zip archive that has a `__main__.py`."""
    name = words[0]
    path = os.path.join(os.getcwd(), name)  # as `python` spells it, with nothing normalised
    _set_arguments(words, words)
    if importer := pkgutil.get_importer(path):
        spec = importer.find_spec("__main__")
        if spec is None:
            raise UsageError(f"{name} has no __main__.py. Name a script in it, or use -m for a package.")
        _set_first_path(None)
        sys.path.insert(0, path)
        return _load_spec(main, spec)
    source = _read(name)
    _set_first_path(os.path.dirname(os.path.realpath(path)))
    vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    return Program(compile(source, path, "exec", dont_inherit=True), source, depth=0)


def load_module(main: ModuleType, words: list[str]) -> Program:
    """This runs the `__init__.py` of the packages around it."""
    _set_arguments(["-m", *words[1:]], ["-m", *words])
    _set_first_path(os.getcwd())
    spec = _find_module(words[0])
    if spec.submodule_search_locations is not None:
        spec = _find_module(f"{words[0]}.__main__")
    sys.argv[0] = spec.origin or words[0]
    return _load_spec(main, spec)


def _read(name: str) -> bytes:
    if name.endswith(".ipynb"):
        raise UsageError(f"{name} is a notebook. Open it, and start the cell with %%memlens.")
    try:
        with open(name, "rb") as file:
            return file.read()
    except OSError as error:
        raise UsageError(f"cannot open {name}: {error.strerror}. Give a script's path, or -m MODULE.") from None


def _find_module(name: str) -> ModuleSpec:
    if name.endswith(".py") and os.path.isfile(name):  # looking for it would run the file, as a package around `py`
        raise UsageError(f"{name} is a file. Leave out -m.")
    spec = None
    try:
        if all(name.split(".")):
            spec = importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # a package around it imports something that is missing
    if spec is None:
        raise UsageError(f"there is no module named {name}. Check the name and the working folder.")
    return spec


def _load_spec(main: ModuleType, spec: ModuleSpec) -> Program:
    loader: Any = spec.loader
    code = loader.get_code(spec.name)
    if code is None:
        raise UsageError(f"{spec.name} has no Python code to run. Name a module that has.")
    vars(main).update(
        __file__=spec.origin, __cached__=spec.cached, __loader__=loader, __package__=spec.parent, __spec__=spec
    )
    return Program(code, loader.get_source(spec.name), depth=_RUNPY_FRAMES + C_CALLS_COUNT_AS_RECURSION)


def _set_arguments(argv: list[str], as_typed: list[str]) -> None:
    interpreter = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv)]
    if interpreter[-1:] == ["-m"]:
        interpreter.pop()
    sys.orig_argv[:] = [*interpreter, *as_typed]
    sys.argv[:] = argv


def _set_first_path(folder: str | None) -> None:
    """In place of the launcher's. With -I or -P there is none."""
    if sys.flags.isolated or getattr(sys.flags, "safe_path", False):
        return
    del sys.path[0]
    if folder is not None:
        sys.path.insert(0, folder)
        _forget_shadowed_modules(folder)


def _forget_shadowed_modules(folder: str) -> None:
    """The script's `import statistics` has to find the statistics.py beside it, although we have imported Python's."""
    ours = list(dropwhile(lambda name: name != "site", sys.modules))[1:]
    shadowed = {name for name in ours if "." not in name and _is_shadowed(name, folder)}
    for name in ours:
        if name.partition(".")[0] in shadowed:
            del sys.modules[name]


def _is_shadowed(name: str, folder: str) -> bool:
    spec = PathFinder.find_spec(name, [folder])
    if name == "__main__" or spec is None or spec.origin is None:
        return False
    if BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name):  # these come before any folder
        return False
    return spec.origin != getattr(sys.modules[name], "__file__", None)
