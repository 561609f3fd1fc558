"""Completing the graph of a forward pass that ran out of memory, from the layers that finished. No code is run.

Each layer still to come is taken to do what the latest whole one did. After the stack there may be norms and linear
layers, whose sizes follow from their weights, and then a loss. Any other model gets no estimate.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from jupyter_memlens._platform.runtime.objects import is_a, loaded_class
from jupyter_memlens._platform.runtime.tensors import Storage, TensorReader
from jupyter_memlens._platform.runtime.training import named_modules, own_tensors
from jupyter_memlens._step.capture.calls import Call, CallLog
from jupyter_memlens._step.capture.models import Models, storages_of
from jupyter_memlens._step.capture.operations import Held, Operation, Output, StepGraph
from jupyter_memlens._step.capture.repeats import LayerStack, find_stack, parameter_addresses, parameters_used
from jupyter_memlens._step.capture.tensor_sizes import SizedTensor, SizedTensors

_LOSS_ITEM_BYTES = 4  # a loss is computed in float32, whatever the model's dtype


@dataclass(frozen=True)
class Estimate:
    graph: StepGraph
    log: CallLog
    outputs: SizedTensors


def estimate_forward(model: Any, graph: StepGraph, running: list[Any], call: Call, models: Models) -> Estimate | None:
    """None where the rest cannot be told. `running` are the modules that the error was in, and `call` the model's."""
    stack = find_stack(model, graph.operations) if graph.is_whole else None
    if stack is None:
        return None
    completion = _Completion(graph.operations, models)
    is_in_stack = any(module is layer for module in running for layer in stack.layers)
    is_unfinished = is_in_stack or len(stack.starts) < len(stack.layers)
    if is_unfinished and not completion.repeat_layers(stack, model):
        return None
    completion.name_layers(stack)
    if not completion.add_modules_after(stack, model):
        return None
    outputs = completion.add_loss()
    whole = replace(call, began=completion.operations[0].number, ended=completion.operations[-1].number)
    log = CallLog.of_calls(whole, completion.calls)
    return Estimate(StepGraph(completion.operations[::-1]), log, outputs)


class _Completion:
    """A graph that is being completed. Its made-up operations and storages have negative keys and addresses."""

    def __init__(self, operations: list[Operation], models: Models) -> None:
        self.operations = operations[::-1]  # the oldest first
        self.calls: list[Call] = []
        self._models = models
        self._reader = TensorReader()
        self._unused_ids = itertools.count(-1, -1)

    def repeat_layers(self, stack: LayerStack, model: Any) -> bool:
        """Puts copies of the latest whole layer in place of the unfinished one and those after it.

        False where other modules with parameters run between the layers.
        """
        whole = len(stack.starts) - 2
        start, end = stack.starts[-2:]
        earlier = [operation for operation in self.operations if operation.number < start]
        pattern = [operation for operation in self.operations if start <= operation.number < end]
        own = parameter_addresses(stack.layers[whole])
        others = set(parameter_addresses(model)) - set(own)
        if any(parameters_used(operation) & others for operation in pattern):
            return False
        shared = {held.storage.address for operation in earlier for held in operation.saved}  # such as a mask
        self.operations = earlier + pattern
        for distance, layer in enumerate(stack.layers[whole + 1 :], start=1):
            addresses = {address: address for address in shared}
            addresses.update(zip(own, parameter_addresses(layer), strict=False))
            self._append_copy(pattern, distance * stack.period, addresses)
        return True

    def _append_copy(self, pattern: list[Operation], shift: int, addresses: dict[int, int]) -> None:
        """The copy takes the latest operation's result wherever the pattern took an earlier layer's."""
        source = self.operations[-1].key
        keys = {operation.key: next(self._unused_ids) for operation in pattern}
        checkpoints: dict[int | None, int | None] = {None: None}

        def moved(held: Held) -> Held:
            address = addresses.setdefault(held.storage.address, next(self._unused_ids))
            return held._replace(storage=held.storage._replace(address=address))

        for operation in pattern:
            copy = replace(operation, key=keys[operation.key], number=operation.number + shift)
            copy.inputs = [(keys[key], index) if key in keys else (source, 0) for key, index in operation.inputs]
            copy.leaves = list(map(moved, operation.leaves))
            copy.saved = list(map(moved, operation.saved))
            copy.checkpoint = checkpoints.setdefault(operation.checkpoint, next(self._unused_ids))
            self.operations.append(copy)

    def name_layers(self, stack: LayerStack) -> None:
        to_come = range(1, len(stack.layers) - len(stack.starts) + 1)
        starts = [*stack.starts, *(stack.starts[-1] + distance * stack.period for distance in to_come)]
        ends = [*starts[1:], starts[-1] + stack.period]
        last = next(operation for operation in reversed(self.operations) if operation.number < ends[-2])
        input_bytes = sum(output.size for output in last.outputs)
        for layer, start, end in zip(stack.layers, starts, ends, strict=True):
            self.calls.append(Call(self._models.name_of(layer), input_bytes, start, end))

    def add_modules_after(self, stack: LayerStack, model: Any) -> bool:
        """False where one that has yet to run is neither a norm nor a linear layer."""
        modules = [module for _, module in named_modules(model).values()]
        last = list(named_modules(stack.layers[-1]))[-1]
        after = modules[list(map(id, modules)).index(last) + 1 :]
        # An output layer may share its weight with the embedding, so only uses since the stack count for that.
        used_at_all = {address for operation in self.operations for address in parameters_used(operation)}
        since_stack = (operation for operation in self.operations if operation.number >= stack.starts[0])
        used_since = {address for operation in since_stack for address in parameters_used(operation)}
        owners = Counter(address for module in modules for address in storages_of(own_tensors(module, "_parameters")))
        for module in after:
            addresses = storages_of(own_tensors(module, "_parameters")).keys()
            is_tied = any(owners[address] > 1 for address in addresses)
            has_run = not addresses.isdisjoint(used_since if is_tied else used_at_all)
            if addresses and not has_run and not self._add_module(module):
                return False
        return True

    def _add_module(self, module: Any) -> bool:
        parameters = own_tensors(module, "_parameters")
        shapes = [self._reader.shape(parameter) or [] for parameter in parameters]
        is_linear = is_a(module, loaded_class("torch.nn", "Linear"))
        is_norm = all(len(shape) == 1 for shape in shapes)
        source = self._latest_of_width(shapes[0][-1]) if is_linear or is_norm else None
        if source is None:
            return False
        taken = source.outputs[0]
        made = Output((*taken.shape[:-1], shapes[0][0]), taken.size // shapes[0][-1] * shapes[0][0], taken.dtype)
        operation = self._append("LinearBackward" if is_linear else "NormBackward", source, made)
        trained = [parameter for parameter in parameters if self._reader.field(parameter, "requires_grad")]
        operation.leaves = [_as_leaf(storage) for storage in storages_of(trained).values()]
        operation.saved = [self._new_tensor(taken)]
        self.calls.append(Call(self._models.name_of(module), taken.size, operation.number, operation.number + 1))
        return True

    def _latest_of_width(self, width: int) -> Operation | None:
        """Among the operations on the batch. One on a weight alone has no operation before it."""
        for operation in reversed(self.operations):
            if operation.inputs and operation.outputs and operation.outputs[0].shape[-1:] == (width,):
                return operation
        return None

    def add_loss(self) -> SizedTensors:
        """Adds a loss that saves one more tensor of the output's shape, as most do. Returns the model's output."""
        last = self.operations[-1]
        output = last.outputs[0]
        widened = Output(output.shape, max(output.size, _LOSS_ITEM_BYTES * math.prod(output.shape)), "torch.float32")
        self._append("Loss", last, widened).saved = [self._new_tensor(widened)]
        storage = self._new_tensor(output).storage
        return {storage.address: SizedTensor(storage.size, storage.device, output.shape, output.dtype)}

    def _append(self, name: str, source: Operation, output: Output) -> Operation:
        number = max(self.operations[-1].number + 1, self.calls[-1].ended)
        self.operations.append(Operation(next(self._unused_ids), number, name, [output], [(source.key, 0)]))
        return self.operations[-1]

    def _new_tensor(self, like: Output) -> Held:
        """On the device of the latest tensors that are known."""
        known = (held for operation in reversed(self.operations) for held in (*operation.leaves, *operation.saved))
        device = next(held.storage.device for held in known if held.is_parameter)
        return Held(Storage(next(self._unused_ids), like.size, device), like.shape, like.dtype, like.size, False, False)


def _as_leaf(parameter: Storage) -> Held:
    return Held(parameter, (), "", parameter.size, is_parameter=True, is_slice_of_data=False)
