"""The operations of one step's autograd graph, as plain data."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from jupyter_memlens._platform.runtime.autograd import SavedValues
from jupyter_memlens._platform.runtime.graph_links import edges_of, is_leaf, start_of_walk
from jupyter_memlens._platform.runtime.objects import instance_variables
from jupyter_memlens._platform.runtime.tensors import Storage, TensorReader
from jupyter_memlens._platform.runtime.training import checkpoint_of, inputs_of_checkpoint, is_parameter, tensors_among

_MOST_NODES = 200_000


class Held(NamedTuple):
    """A tensor that an operation keeps for its backward, or one that gets a gradient."""

    storage: Storage
    shape: tuple[int, ...]
    dtype: str
    own_bytes: int
    is_parameter: bool
    is_slice_of_data: bool  # a view of a tensor that has no history


class Output(NamedTuple):
    shape: tuple[int, ...]
    size: int
    dtype: str = ""


@dataclass
class Operation:
    key: int
    number: int
    name: str
    outputs: list[Output]  # each of which gets a gradient
    inputs: list[tuple[int, int]] = field(default_factory=list)  # a key, and the index of that one's output
    leaves: list[Held] = field(default_factory=list)
    saved: list[Held] = field(default_factory=list)
    checkpoint: int | None = None  # an id of the one that recomputes what it saved
    was_freed: bool = False  # by a backward pass
    hidden: int = 0  # the bytes that a reentrant checkpoint will recompute

    @property
    def is_product(self) -> bool:
        """Such an operation saves its inputs, a weight among them."""
        return any(kind in self.name for kind in ("mm", "Mm", "Conv", "Linear", "Rnn", "Compiled"))

    @property
    def is_reentrant_checkpoint(self) -> bool:
        return self.name == "CheckpointFunctionBackward"


@dataclass
class StepGraph:
    operations: list[Operation] = field(default_factory=list)  # in the order of a backward pass
    is_whole: bool = True


def read_graph(heads: list[Any]) -> StepGraph:
    """The graph behind some tensors."""
    return _GraphReader().read(heads)


class _GraphReader:
    """It goes from the newest node to the oldest, and so comes to each after all that use it."""

    def __init__(self) -> None:
        self._reader = TensorReader()
        self._keys: dict[Any, int] = {}
        self._waiting: list[tuple[int, int, Any]] = []
        self._saved = SavedValues()
        self._taken: dict[int, Output] = {}  # by key: what a node's user has saved of it
        self._last_output: Counter[int] = Counter()

    def read(self, heads: list[Any]) -> StepGraph:
        for tensor in heads:
            if (node := start_of_walk(tensor)) is not None:
                self._reach(node)
        graph = StepGraph()
        while self._waiting and len(graph.operations) < _MOST_NODES:
            _, key, node = heapq.heappop(self._waiting)
            graph.operations.append(self._describe(key, node))
        graph.is_whole = not self._waiting
        return graph

    def _reach(self, node: Any) -> int:
        if node not in self._keys:
            self._keys[node] = len(self._keys)
            heapq.heappush(self._waiting, (-node._sequence_nr(), self._keys[node], node))
        return self._keys[node]

    def _describe(self, key: int, node: Any) -> Operation:
        metadata = getattr(node, "_input_metadata", ())
        operation = Operation(key, node._sequence_nr(), type(node).__name__, list(map(_output, metadata)))
        for child, index in edges_of(node):
            if is_leaf(child):
                operation.leaves += self._held([child.variable])
            else:
                operation.inputs.append((self._reach(child), index))
        raw, operation.was_freed = self._saved.of(node)
        for saved in raw:
            if (checkpoint := checkpoint_of(saved)) is None:
                operation.saved += self._held([saved.data])
            elif operation.checkpoint is None:
                operation.checkpoint = id(checkpoint)
                operation.saved += self._held(inputs_of_checkpoint(checkpoint))
        operation.saved += self._held(list(instance_variables(node).values()))  # a custom Function's ctx
        operation.was_freed |= bool(raw) and all(saved.data is None for saved in raw)
        if not metadata:
            self._infer_outputs(operation)
        return operation

    def _infer_outputs(self, operation: Operation) -> None:
        """torch 2.4 does not tell a node's outputs. They are taken to be like what it, or its user, has saved."""
        data = [held for held in operation.saved if not held.is_parameter]
        largest = max(data, key=attrgetter("own_bytes"), default=None)
        own = Output(largest.shape, largest.own_bytes, largest.dtype) if largest else None
        output = self._taken.pop(operation.key, own or Output((), 0))
        operation.outputs = [output] * (1 + self._last_output[operation.key])
        for key, index in operation.inputs:
            self._taken.setdefault(key, own or output)
            self._last_output[key] = max(self._last_output[key], index)
        if not operation.inputs and not operation.saved and len(operation.leaves) == 1:  # such as a weight's transpose
            operation.outputs = [Output(leaf.shape, leaf.own_bytes, leaf.dtype) for leaf in operation.leaves]

    def _held(self, values: list[Any]) -> Iterator[Held]:
        reader = self._reader
        for tensor in tensors_among(values):
            base = reader.field(tensor, "_base")
            whole = tensor if base is None else base
            is_slice = base is not None and not reader.field(base, "requires_grad")
            shape = tuple(reader.shape(tensor) or ())
            dtype = str(reader.field(tensor, "dtype"))
            for storage in reader.storages(tensor):
                yield Held(storage, shape, dtype, reader.own_bytes(tensor), is_parameter(whole), is_slice)


def _output(metadata: Any) -> Output:
    try:
        shape = tuple(map(int, metadata.shape))
        item = metadata.dtype.itemsize
    except (RuntimeError, TypeError):  # a nested tensor, or an output that takes no gradient
        return Output((), 0)
    return Output(shape, math.prod(shape) * item, str(metadata.dtype))
