"""Finding the stack of repeated layers in a model, and the stretch of an unfinished graph that each layer made."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from jupyter_memlens._platform.runtime.objects import instance_variables
from jupyter_memlens._platform.runtime.tensors import TensorReader
from jupyter_memlens._platform.runtime.training import all_tensors, named_modules
from jupyter_memlens._step.capture.models import storages_of
from jupyter_memlens._step.capture.operations import Operation


@dataclass(frozen=True)
class LayerStack:
    """Sibling modules of one class whose parameters have the same shapes. It holds the user's objects."""

    layers: list[Any]
    starts: list[int]  # for each layer that has begun, the number of its first operation on a parameter

    @property
    def period(self) -> int:
        """The operations from one layer's start to the next one's."""
        return self.starts[-1] - self.starts[-2]


def parameter_addresses(module: Any) -> list[int]:
    return list(storages_of(all_tensors(module, "_parameters")))


def parameters_used(operation: Operation) -> set[int]:
    """The addresses of the tensors that it saves or gives a gradient, a frozen weight among them."""
    return {held.storage.address for held in (*operation.leaves, *operation.saved)}


def find_stack(model: Any, operations: list[Operation]) -> LayerStack | None:
    """The stack with the most parameters of which one layer has finished and the next has begun, or None."""
    first_uses: dict[int, int] = {}
    for operation in operations:  # the newest first, so the earliest use is written last
        first_uses.update(dict.fromkeys(parameters_used(operation), operation.number))
    stacks = []
    for layers in _alike_siblings(model):
        starts = _starts_of(layers, first_uses)
        if len(starts) > 1 and starts == sorted(set(starts)):
            stacks.append(LayerStack(layers, starts))
    return max(stacks, key=_parameter_bytes, default=None)


def _alike_siblings(model: Any) -> Iterator[list[Any]]:
    for _, parent in named_modules(model).values():
        groups: defaultdict[Hashable, list[Any]] = defaultdict(list)
        for child in instance_variables(parent).get("_modules", {}).values():
            if child is not None and (shapes := _parameter_shapes(child)):
                groups[id(type(child)), shapes].append(child)
        yield from groups.values()


def _parameter_shapes(module: Any) -> tuple[tuple[int, ...], ...]:
    reader = TensorReader()
    return tuple(tuple(reader.shape(parameter) or ()) for parameter in all_tensors(module, "_parameters"))


def _starts_of(layers: list[Any], first_uses: dict[int, int]) -> list[int]:
    starts = []
    for layer in layers:
        uses = [first_uses[address] for address in parameter_addresses(layer) if address in first_uses]
        if not uses:
            break
        starts.append(min(uses))
    return starts


def _parameter_bytes(stack: LayerStack) -> int:
    storages = storages_of(parameter for layer in stack.layers for parameter in all_tensors(layer, "_parameters"))
    return sum(storage.size for storage in storages.values())
