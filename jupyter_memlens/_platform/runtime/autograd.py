"""Reading autograd without changing it: what a node has saved, and whether a backward pass has reached a tensor."""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType
from typing import Any

from jupyter_memlens._platform.runtime.dynamo import never_compiled
from jupyter_memlens._platform.runtime.graph_links import node_of
from jupyter_memlens._platform.runtime.saved_tensors import readable
from jupyter_memlens._source.ownership import package_of


class SavedValues:
    """Reads only a node's raw fields: the others raise after backward, run unpack hooks and recompute checkpoints."""

    def __init__(self) -> None:
        self._fields: dict[type, list[str]] = {}

    def of(self, node: Any) -> tuple[list[Any], bool]:
        """What the node has saved, and whether backward has freed a list that it saved."""
        cls = type(node)
        if cls not in self._fields:
            self._fields[cls] = [name for name in dir(cls) if name.startswith("_raw_saved_")]
        values: list[Any] = []
        has_freed_list = False
        for name in self._fields[cls]:
            try:
                saved = getattr(node, name)
            except RuntimeError:
                has_freed_list = True
            else:
                values += saved if type(saved) is tuple else (saved,)
        return [readable(value) for value in values if value is not None], has_freed_list


class BackwardHook:
    """Calls a function when a backward pass reaches a tensor. It keeps neither the tensor nor its graph alive."""

    def __init__(self, tensor: Any, on_backward: Callable[[], None]) -> None:
        self._on_backward = on_backward
        node = node_of(tensor)
        self._handle = None if node is None else node.register_prehook(self._fire)

    @never_compiled
    def _fire(self, gradients: object) -> None:
        self._on_backward()

    def remove(self) -> None:
        if self._handle:
            self._handle.remove()


def starts_backward(code: CodeType) -> bool:
    return code.co_name in ("backward", "grad") and package_of(code.co_filename) == "torch"
