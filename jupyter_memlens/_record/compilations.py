"""Counting what the libraries' compilers compile during a run, by function and line."""

from __future__ import annotations

from dataclasses import replace

from jupyter_memlens._libraries.library import CompilerWatch
from jupyter_memlens._libraries.registry import LIBRARIES
from jupyter_memlens._recording.compilations import Compilation, CompiledFunction
from jupyter_memlens._source.files import Sources

_MOST_FUNCTIONS = 500


class CompilationLog:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._watches: dict[str, CompilerWatch] = {}
        self._functions: dict[object, CompiledFunction] = {}
        self._count = 0
        self._is_closed = False

    def count(self) -> int:
        """How many there have been. It also begins to watch a compiler that the run has imported meanwhile."""
        for library in () if self._is_closed else LIBRARIES:
            if library.name in self._watches:
                self._watches[library.name].poll()
            elif watch := library.watch_compiler(self._add):
                self._watches[library.name] = watch
        return self._count

    def functions(self) -> list[CompiledFunction]:
        return list(self._functions.values())

    def close(self) -> None:
        self._is_closed = True
        while self._watches:
            self._watches.popitem()[1].close()

    def _add(self, compilation: Compilation) -> None:
        self._count += 1
        key = compilation.function, *compilation.stack[-1:]
        if known := self._functions.get(key):
            difference = compilation.difference or known.difference
            self._functions[key] = replace(known, times=known.times + 1, last=self._count, difference=difference)
        elif len(self._functions) < _MOST_FUNCTIONS:
            stack = [self._sources[file].locate(line, function=function) for file, line, function in compilation.stack]
            self._functions[key] = CompiledFunction(
                compilation.compiler, compilation.function, stack, 1, self._count, self._count, compilation.difference
            )
