"""Going straight to a known holder: its tensors, and a fingerprint that changes when something is stored in it."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from itertools import chain, islice
from types import FrameType, GeneratorType
from typing import Any

from jupyter_memlens._heap.layouts import LRU_CACHE, Layout, layout_of
from jupyter_memlens._heap.references import references_of
from jupyter_memlens._heap.scope import Scope
from jupyter_memlens._platform.runtime import interpreter
from jupyter_memlens._platform.runtime.frames import frame_variables, frames_from
from jupyter_memlens._platform.runtime.objects import class_name, is_a
from jupyter_memlens._platform.runtime.tensors import TensorReader
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.paths import ITEM, Path, Step

_WIDEST = 64
_LARGEST_HASHED = 100_000


def _running_frame(value: Any) -> FrameType | None:
    """The collector cannot see into a generator while it runs. Only one on this thread's stack is safe to read."""
    if not (interpreter.HAS_SPLIT_FRAMES and type(value) is GeneratorType and value.gi_running):
        return None
    return next((frame for frame in frames_from(sys._getframe()) if frame is value.gi_frame), None)


class HolderReader:
    """Follows the path afresh each time, so that it keeps nothing alive and notices a holder being replaced."""

    def __init__(self) -> None:
        self._layouts: dict[int, tuple[type, Layout]] = {}  # the class is kept so that its id stays its own

    def fingerprint(self, scope: Scope, path: Path) -> Hashable:
        return tuple(map(self._fingerprint, self.values_at(scope, path)))

    def fingerprint_below(self, root: object, steps: Path) -> Hashable:
        return tuple(map(self._fingerprint, self._below([root], steps)))

    def values_at(self, scope: Scope, path: Path) -> list[Any]:
        """Where the path goes through a large container, only its oldest and newest items are followed."""
        root = scope.value_of(path[0])
        return [] if root is None else self._below([root], path[1:])

    def tensors_in(self, scope: Scope, holding: Holding) -> list[Any]:
        holders = self.values_at(scope, holding.path)
        found = {id(value): value for leaf in holding.leaves for value in self._below(holders, leaf.steps)}
        reader = TensorReader()
        return [value for value in found.values() if is_a(value, reader.cls) and reader.has_history(value)]

    def containers_of(self, scope: Scope, holding: Holding) -> set[int]:
        """The ids of the holder, and of the records between it and its tensors."""
        holders = self.values_at(scope, holding.path)
        ways = {leaf.steps[:end] for leaf in holding.leaves for end in range(len(leaf.steps))}
        return {id(value) for steps in ways for value in self._below(holders, steps)}

    def _below(self, values: list[Any], steps: Path) -> list[Any]:
        try:
            for step in steps:
                values = _ends([child for value in values for child in self._follow(value, step)])
        except RuntimeError:  # another thread changed it
            return []
        return values

    def _layout(self, value: object) -> Layout:
        cls = type(value)
        if id(cls) not in self._layouts:
            self._layouts[id(cls)] = cls, layout_of(cls)
        return self._layouts[id(cls)][1]

    def _follow(self, value: Any, step: Step) -> list[Any]:
        layout = self._layout(value)
        if step == ITEM and layout.shape in ("dict", "sequence", "tuple"):
            return _ends_of_container(value, layout)
        if step.kind == "key" and layout.shape == "dict":
            return [entry for key, entry in islice(dict.items(value), _WIDEST) if _is_text(key, step.name)]
        if frame := _running_frame(value):
            return [each for each in frame_variables(frame).values() if class_name(type(each)) == step.name]
        return next((values for name, values in references_of([value], layout) if name == step), [])

    def _fingerprint(self, value: Any) -> Hashable:
        layout = self._layout(value)
        if layout.shape == "tensor":
            return id(value), TensorReader().field(value, "_version")
        if layout.base is LRU_CACHE:
            return int(LRU_CACHE.cache_info(value).misses)
        if layout.shape == "array":
            is_hashed = (
                layout.base.dtype.__get__(value).kind == "O" and layout.base.size.__get__(value) < _LARGEST_HASHED
            )
            return id(value), hash(layout.base.tobytes(value)) if is_hashed else 0
        if layout.shape in ("dict", "sequence", "tuple"):
            length = layout.base.__len__(value)
            # The iterator is made and used up in one C call, so that no other thread can change the container between.
            items = chain.from_iterable(map(dict.values if layout.shape == "dict" else layout.base.__iter__, [value]))
            return id(value), length, hash(tuple(map(id, islice(items, 2000))))
        return id(value), layout.size_of(value), tuple(len(values) for _, values in references_of([value], layout))


def _is_text(key: Any, text: str) -> bool:
    return type(key) is str and key == text


def _ends(values: list[Any]) -> list[Any]:
    return values if len(values) <= _WIDEST else values[: _WIDEST // 2] + values[-_WIDEST // 2 :]


def _ends_of_container(container: Any, layout: Layout) -> list[Any]:
    base = layout.base
    items = dict.values(container) if base is dict else None
    oldest = list(islice(base.__iter__(container) if items is None else items, _WIDEST))
    if base.__len__(container) <= _WIDEST or not hasattr(base, "__reversed__"):
        return oldest
    newest = list(islice(base.__reversed__(container) if items is None else reversed(items), _WIDEST // 2))
    return oldest[: _WIDEST // 2] + newest[::-1]
