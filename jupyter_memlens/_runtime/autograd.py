"""Learning that a backward pass has reached a tensor, without keeping the tensor or changing the pass."""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType
from typing import Any

from jupyter_memlens._runtime.dynamo import never_compiled
from jupyter_memlens._runtime.tensors import TensorReader
from jupyter_memlens._source.ownership import package_of


class BackwardHook:
    """Reading `grad_fn` counts toward the depth at which freeing a graph crashes, so callers make few of these."""

    def __init__(self, tensor: Any, on_backward: Callable[[], None]) -> None:
        self._on_backward = on_backward
        node = TensorReader().field(tensor, "grad_fn")
        self._handle = None if node is None else node.register_prehook(self._fire)

    @never_compiled
    def _fire(self, gradients: object) -> None:
        self._on_backward()

    def remove(self) -> None:
        if self._handle:
            self._handle.remove()


def starts_backward(code: CodeType) -> bool:
    return code.co_name in ("backward", "grad") and package_of(code.co_filename) == "torch"
