"""What the loops of an instrumented cell call."""

from __future__ import annotations

import builtins
import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType, GeneratorType
from typing import Any

from jupyter_memlens._loops.counter import Gate
from jupyter_memlens._loops.lengths import length_of
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._loops.rewriting import HOOKS, CellLoop, switch_name, turnstile_name
from jupyter_memlens._loops.tracker import Clock
from jupyter_memlens._source.syntax import DRAINS

_LAZY = {id(cls) for cls in (GeneratorType, map, filter)}
_CONSUMERS = {id(getattr(builtins, name)) for name in DRAINS}


class _Exit:
    def __init__(self, leave: Callable[[FrameType], None]) -> None:
        self._leave = leave

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._leave(sys._getframe(1))


class Hooks:
    iter = iter

    def __init__(
        self, loops: list[CellLoop], clock: Clock, is_chosen: bool, begin: Callable[[FrameType], None]
    ) -> None:
        self._sites, self._clock, self._is_chosen, self._begin = loops, clock, is_chosen, begin
        self._loops: dict[int, Loop] = {}
        self._gates: dict[int, Gate] = {}
        clock.on_settling.append(self.set_switches)

    def install(self) -> None:
        vars(builtins)[HOOKS] = self
        self.set_switches()

    def remove(self) -> None:
        for name in [name for name in vars(builtins) if name.startswith(HOOKS[:-1])]:
            del vars(builtins)[name]

    def set_switches(self) -> None:
        is_counting = not self._clock.is_settled
        if vars(builtins).get(HOOKS) is self:
            vars(builtins).update({switch_name(index): is_counting for index in range(len(self._sites))})

    def begin(self) -> None:
        self._begin(sys._getframe(1))

    def measure(self, index: int, iterable: Any) -> Any:
        self._new_gate(index, length_of(iterable))
        return iterable

    def around(self, index: int, iterator: Iterator[Any]) -> Iterator[Any]:
        return self._gates[index].around(iterator)

    def drain(self, index: int, items: Any, consumer: Any) -> Any:
        """Only where nothing can tell: a built-in function that uses up an iterator of a built-in type."""
        if id(type(items)) not in _LAZY or id(consumer) not in _CONSUMERS:
            return items
        return self._new_gate(index, None).around(items)

    def open(self, index: int, iterable: Any = None) -> Any:
        vars(builtins)[turnstile_name(index)] = self._new_gate(index, None).turnstile()
        return iterable

    def forever(self, index: int) -> Iterator[Any]:
        return self._new_gate(index, None).empty_tuples()

    def finish(self, index: int, result: Any = None) -> Any:
        """The loop has run to its end."""
        if gate := self._gates.pop(index, None):
            gate.close(sys._getframe(1), exhausted=True, result=result)
        return result

    def leaving(self, index: int) -> _Exit:
        return _Exit(functools.partial(self._leave, index))

    def _leave(self, index: int, frame: FrameType) -> None:
        """Comprehensions inside it that an exception has cut short are left too."""
        for inner in [each for each in reversed(self._gates) if each >= index]:
            self._gates.pop(inner).close(frame)

    def leave_all(self) -> None:
        while self._gates:
            self._gates.popitem()[1].close(None)

    def _new_gate(self, index: int, length: int | None) -> Gate:
        if cut_short := self._gates.pop(index, None):
            cut_short.close(None)
        self._gates[index] = Gate(self._clock, functools.partial(self._find_loop, index), length)
        return self._gates[index]

    def _find_loop(self, index: int, frame: FrameType) -> Loop:
        if index not in self._loops:
            cell_loop = self._sites[index]
            parent = None if cell_loop.parent is None else self._loops.get(cell_loop.parent)
            self._loops[index] = Loop(cell_loop.site, frame.f_code, parent, is_chosen=self._is_chosen)
        return self._loops[index]
