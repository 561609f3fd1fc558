"""What the rewritten loops of a cell call."""

from __future__ import annotations

import builtins
import functools
import sys
from collections.abc import Callable, Iterator
from operator import attrgetter
from types import FrameType, GeneratorType, SimpleNamespace
from typing import Any

from jupyter_memlens._loops.counter import IterationCounter, RangeCounter
from jupyter_memlens._loops.lengths import length_of
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._loops.rewriting import HOOKS, Rewriter, add_name, count_name, switch_name
from jupyter_memlens._loops.tracker import LoopTracker
from jupyter_memlens._platform.runtime import interpreter
from jupyter_memlens._platform.runtime.thread_state import untraced
from jupyter_memlens._source.syntax import DRAINS

_LAZY = {id(cls) for cls in (GeneratorType, map, filter)}
_CONSUMERS = {id(getattr(builtins, name)) for name in DRAINS}
_CONTAINERS: dict[str, tuple[type, str]] = {
    "list": (list, "append"),
    "set": (set, "add"),
    "dict": (dict, "__setitem__"),
}


_HOOK_NAMES = ("begin", "end", "statement", "measure", "around", "drain", "open", "forever", "finish", "leaving")


class _LeavingContext:
    """A context manager that calls `leave` as it is left, and gives a debugger nothing to step into."""

    __enter__ = staticmethod(int)
    __exit__ = property(attrgetter("_leave"))

    def __init__(self, leave: Callable[..., None]) -> None:
        self._leave = untraced(leave)


class RewrittenLoops:
    """`begin` and `end` are called by the cell's first and last statements, and `statement` before each."""

    def __init__(
        self,
        rewriter: Rewriter,
        tracker: LoopTracker,
        begin: Callable[[FrameType], None] = lambda _: None,
        end: Callable[[], None] = lambda: None,
        statement: Callable[[int], None] = lambda _: None,
    ) -> None:
        self.statement = statement
        self._rewriter = rewriter
        self._tracker = tracker
        self._begin = begin
        self._end = end
        self._loops: dict[int, Loop] = {}
        self._counters: dict[int, IterationCounter] = {}
        self._hooks = SimpleNamespace(iter=iter, **{name: untraced(getattr(self, name)) for name in _HOOK_NAMES})
        tracker.observers.append(self)

    def install(self) -> None:
        vars(builtins)[HOOKS] = self._hooks
        self.review()

    def remove(self) -> None:
        for name in [name for name in vars(builtins) if name.startswith(HOOKS[:-1])]:
            del vars(builtins)[name]

    def review(self) -> None:
        if vars(builtins).get(HOOKS) is self._hooks:
            names = map(switch_name, range(len(self._rewriter.loops)))
            vars(builtins).update(dict.fromkeys(names, self._tracker.wants_inner_loops))

    def stop(self, error: BaseException | None) -> None:
        self._leave(0, None)

    def begin(self) -> None:
        self._begin(sys._getframe(1))

    def end(self, value: Any) -> Any:
        self._end()
        return value

    def measure(self, index: int, iterable: Any, container: str | None = None) -> Any:
        self._new_counter(index, iterable, container)
        return iterable

    def around(self, index: int, iterator: Iterator[Any]) -> Iterator[Any]:
        return self._counters[index].around(iterator)

    def drain(self, index: int, items: Any, consumer: Any) -> Any:
        """Only where nothing can tell: a built-in function that uses up an iterator of a built-in type."""
        if id(type(items)) not in _LAZY or id(consumer) not in _CONSUMERS:
            return items
        counter = self._new_counter(index, None, "list" if consumer is list else None)
        if consumer is list:
            return filter(None, map(counter.unnamed.result.append, counter.around(items)))
        return counter.around(items)

    def open(self, index: int, iterable: Any = None, container: str | None = None) -> Any:
        vars(builtins)[count_name(index)] = self._new_counter(index, None, container).as_function()
        return iterable

    def forever(self, index: int) -> Iterator[Any]:
        return self._new_counter(index, None).empty_tuples()

    def finish(self, index: int, result: Any = None) -> Any:
        """The loop has run to its end. Returns the value of a comprehension."""
        counter = self._take(index)
        if counter is None:
            return result
        if counter.unnamed.result is None:
            counter.unnamed.result = result
        result = counter.unnamed.result
        counter.close_as_exhausted()
        counter.release()
        return result

    def leaving(self, index: int) -> _LeavingContext:
        return _LeavingContext(functools.partial(self._exit, index))

    def _exit(self, index: int, *error: object) -> None:
        self._leave(index, sys._getframe(1))

    def _leave(self, index: int, frame: FrameType | None) -> None:
        """Comprehensions inside it that an exception has cut short are left too."""
        for inner in [counter for counter in reversed(self._counters) if counter >= index]:
            if counter := self._take(inner):
                counter.close(frame)
                counter.release()

    def _take(self, index: int) -> IterationCounter | None:
        vars(builtins).pop(add_name(index), None)
        return self._counters.pop(index, None)

    def _new_counter(self, index: int, iterable: Any, container: str | None = None) -> IterationCounter:
        """`iterable` is None where the loop has none, or its length is of no use."""
        if cut_short := self._take(index):
            cut_short.close(None)
        find_loop = functools.partial(self._find_loop, index)
        counter: IterationCounter
        if type(iterable) is range and interpreter.IS_KNOWN:
            counter = RangeCounter(self._tracker, find_loop, length_of(iterable), iterable)
        else:
            counter = IterationCounter(self._tracker, find_loop, length_of(iterable))
        if container:
            cls, method = _CONTAINERS[container]
            counter.unnamed.result = cls()
            vars(builtins)[add_name(index)] = getattr(counter.unnamed.result, method)
        self._counters[index] = counter
        return counter

    def _find_loop(self, index: int, frame: FrameType) -> Loop:
        if index not in self._loops:
            site, parent = self._rewriter.loops[index]
            outer = None if parent is None else self._loops.get(parent)
            self._loops[index] = Loop(site, frame.f_code, outer, is_chosen=self._rewriter.only is not None)
        return self._loops[index]
