"""The tensors that go between the modules of a pass with no graph, and which of them are alive at its fullest."""

from __future__ import annotations

import math
import weakref
from collections import Counter
from collections.abc import Container, Iterable
from typing import Any

from jupyter_memlens._platform.runtime.objects import instance_variables
from jupyter_memlens._platform.runtime.tensors import TensorReader
from jupyter_memlens._platform.runtime.training import all_tensors, named_modules
from jupyter_memlens._step.capture.models import Name
from jupyter_memlens._step.capture.tensor_sizes import SizedTensor, SizedTensors, sized


class LiveTensors:
    """It keeps none of them alive. `known` has the addresses of the weights and the inputs, which are left out."""

    def __init__(self, known: Container[int]) -> None:
        self._known = known
        self._reader = TensorReader()
        self._alive: dict[int, tuple[SizedTensor, weakref.ref[Any]]] = {}
        self._highest: Counter[str] = Counter()
        self.fullest: dict[str, SizedTensors] = {}  # by device

    def note(self, tensors: Iterable[Any], module: Name | None) -> None:
        """As a module is called with them, or returns them."""
        self._alive = {address: pair for address, pair in self._alive.items() if pair[1]() is not None}
        for tensor in tensors:
            for storage, reference in self._reader.weak_storages(tensor):
                if storage.address not in self._known and storage.address not in self._alive:
                    self._alive[storage.address] = sized(tensor, storage, self._reader, module), reference
        levels: Counter[str] = Counter()
        for tensor, _ in self._alive.values():
            levels[tensor.device] += tensor.size
        for device, level in levels.items():
            if level > self._highest[device]:
                self._highest[device] = level
                self.fullest[device] = {address: tensor for address, (tensor, _) in self._alive.items()}

    def maker_of(self, address: int) -> Name | None:
        return self._alive[address][0].module if address in self._alive else None


def hidden_temporaries(module: Any, inputs: list[Any]) -> int:
    """The most that a module can plausibly make inside itself, where it calls none of its layers, as a fused one.

    That is two results of its widest layer, and two tensors of attention scores.
    """
    reader = TensorReader()
    shape = reader.shape(inputs[0]) if inputs else None
    if not shape or not math.prod(shape):
        return 0
    weights = filter(None, map(reader.shape, all_tensors(module, "_parameters")))
    width = max((weight[0] for weight in weights if weight[1:] == shape[-1:]), default=0)
    heads = (instance_variables(inner).get("num_heads") for _, inner in named_modules(module).values())
    scores = max((count * max(shape[:2]) for count in heads if type(count) is int), default=0)
    return 2 * (width + scores) * reader.own_bytes(inputs[0]) // shape[-1]
