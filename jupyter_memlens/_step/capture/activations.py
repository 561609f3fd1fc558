"""Which of the tensors that a graph saves are activations, and which of those grow with the batch."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

from jupyter_memlens._step.capture.calls import CallLog
from jupyter_memlens._step.capture.models import Name, Storages, Weights
from jupyter_memlens._step.capture.operations import Held, Operation


@dataclass
class SavedActivation:
    """One storage, under the first operation that saved it. The backward of that one frees it."""

    device: str
    size: int
    shape: tuple[int, ...]
    dtype: str
    operation: int  # a key
    module: Name | None
    is_weight_copy: bool


def parameters_of(operations: list[Operation], *, has_models: bool) -> Storages:
    """With no model, every tensor that gets a gradient counts as one."""
    found = {
        held.storage.address: held.storage for operation in operations for held in operation.saved if held.is_parameter
    }
    leaves = (leaf for operation in operations for leaf in operation.leaves if leaf.is_parameter or not has_models)
    return found | {leaf.storage.address: leaf.storage for leaf in leaves}


def find_activations(
    operations: list[Operation], weights: Weights, log: CallLog, data: Collection[int]
) -> dict[int, SavedActivation]:
    """By address. `data` has the addresses of the step's inputs."""
    found: dict[int, SavedActivation] = {}
    uncopied = weights.shapes.copy()
    for operation in reversed(operations):
        module = log.name_at(operation.number)
        for held in operation.saved:
            address, size, device = held.storage
            if address in found or address in weights.parameters or address in weights.buffers:
                continue
            if held.is_slice_of_data and (address in data or module is None):
                size = min(size, held.own_bytes)  # the rest is the data set, which was there before
            shape = tuple(sorted(held.shape))
            is_copy = address not in data and _may_be_copy(held, operation) and uncopied[shape] > 0
            uncopied[shape] -= is_copy
            found[address] = SavedActivation(device, size, held.shape, held.dtype, operation.key, module, is_copy)
    return found


def _may_be_copy(held: Held, operation: Operation) -> bool:
    """An operation that has the parameter itself needs no copy, whatever the shape of its other input."""
    has_parameter = any(each.is_parameter and len(each.shape) > 1 for each in operation.saved)
    return len(held.shape) > 1 and operation.is_product and not has_parameter


def weight_operations(operations: list[Operation], parameters: Collection[int]) -> set[int]:
    """The keys of those that only rearrange or convert parameters, so that their gradients ignore the batch."""
    elements: dict[int, int] = {}
    for operation in reversed(operations):
        sources = [elements.get(key, 0) for key, _ in operation.inputs]
        sources += [math.prod(leaf.shape) * (leaf.storage.address in parameters) for leaf in operation.leaves]
        size = sum(math.prod(output.shape) for output in operation.outputs)
        reads_data = any(held.storage.address not in parameters for held in operation.saved)
        is_plain = not (reads_data or operation.checkpoint or operation.was_freed)
        if sources and all(sources) and size <= sum(sources) and is_plain:
            elements[operation.key] = size
    return set(elements)
