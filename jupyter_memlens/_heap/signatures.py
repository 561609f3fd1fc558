"""A cheap fingerprint of a holder, which changes when something is stored in it."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from itertools import islice
from types import GeneratorType
from typing import Any

from jupyter_memlens._evidence import ITEM, Path, Step
from jupyter_memlens._heap.layouts import LRU_CACHE, Layout, layout_of
from jupyter_memlens._heap.references import references_of
from jupyter_memlens._heap.roots import Scope
from jupyter_memlens._runtime.objects import class_name, frame_variables
from jupyter_memlens._runtime.tensors import TensorReader

_WIDEST = 64
_LARGEST_HASHED = 100_000


def _is_opaque_generator(value: Any) -> bool:
    """From Python 3.11, the collector sees into one only while it is suspended."""
    return sys.version_info >= (3, 11) and type(value) is GeneratorType and value.gi_running


class Signatures:
    """Follows the path afresh each time, so that it keeps nothing alive and notices a holder being replaced."""

    def __init__(self) -> None:
        self._layouts: dict[int, tuple[type, Layout]] = {}  # the class is kept so that its id stays its own
        self._reader = TensorReader()

    def of(self, scope: Scope, path: Path) -> Hashable:
        try:
            values = [scope.value_of(path[0])]
            for step in path[1:]:
                values = [child for value in values for child in self._follow(value, step)][-_WIDEST:]
            return tuple(map(self._fingerprint, values))
        except RuntimeError:  # another thread changed it
            return None

    def _layout(self, value: object) -> Layout:
        cls = type(value)
        if id(cls) not in self._layouts:
            self._layouts[id(cls)] = cls, layout_of(cls)
        return self._layouts[id(cls)][1]

    def _follow(self, value: Any, step: Step) -> list[Any]:
        layout = self._layout(value)
        if step == ITEM and layout.shape in ("dict", "sequence", "tuple"):
            return list(islice(dict.values(value) if layout.shape == "dict" else layout.base.__iter__(value), _WIDEST))
        if _is_opaque_generator(value):
            return [each for each in frame_variables(value.gi_frame).values() if class_name(type(each)) == step.name]
        return next((values for name, values in references_of([value], layout) if name == step), [])

    def _fingerprint(self, value: Any) -> Hashable:
        layout = self._layout(value)
        if layout.shape == "tensor":
            return id(value), self._reader.field(value, "_version")
        if layout.base is LRU_CACHE:
            return int(LRU_CACHE.cache_info(value).misses)
        if layout.shape == "array":
            is_hashed = (
                layout.base.dtype.__get__(value).kind == "O" and layout.base.size.__get__(value) < _LARGEST_HASHED
            )
            return id(value), hash(layout.base.tobytes(value)) if is_hashed else 0
        if layout.shape in ("dict", "sequence", "tuple"):
            length = layout.base.__len__(value)
            items = dict.values(value) if layout.shape == "dict" else layout.base.__iter__(value)
            return id(value), length, hash(tuple(map(id, islice(items, 2000))))
        return id(value), layout.size_of(value), tuple(len(values) for _, values in references_of([value], layout))
