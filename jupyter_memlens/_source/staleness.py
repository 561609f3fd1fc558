"""Noticing that a function still has the code from before its file was edited."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType

import psutil

from jupyter_memlens._source.files import Source

bases_of = vars(type)["__mro__"].__get__  # no metaclass is asked
_members_of = vars(type)["__dict__"].__get__


def is_outdated(source: Source, function: str, values: Iterable[object]) -> bool:
    """Whether one of `values` is that function as it used to be, or has it as a method."""
    # An import hook also makes code differ from its file, so that alone does not tell.
    if source.path is None or not _is_newer_than_process(source.path):
        return False
    name = function.rpartition(".")[2]
    codes = (each.__code__ for value in values for each in _functions_named(name, value))
    loaded = [code for code in codes if code.co_filename == source.path]
    return bool(loaded) and not set(loaded) <= set(_compiled(source))


def _is_newer_than_process(path: str) -> bool:
    try:
        return os.path.getmtime(path) > psutil.Process().create_time()
    except (OSError, psutil.Error):
        return False


def _functions_named(name: str, value: object) -> Iterator[FunctionType]:
    kind = value if issubclass(type(value), type) else type(value)
    for candidate in (value, *(_members_of(base).get(name) for base in bases_of(kind))):
        if type(candidate) is FunctionType and candidate.__code__.co_name == name:
            yield candidate


def _compiled(source: Source) -> Iterator[CodeType]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the user has had these once already
        try:
            waiting = [compile(source.python, source.label, "exec", dont_inherit=True)]
        except (SyntaxError, ValueError, RecursionError):
            return
    while waiting:
        yield (code := waiting.pop())
        waiting += (constant for constant in code.co_consts if isinstance(constant, CodeType))
