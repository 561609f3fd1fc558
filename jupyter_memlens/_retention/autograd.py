"""Autograd graphs as plain data, since a deep one is walked in another process."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from jupyter_memlens._heap.graphs import Graph, GraphWalk, walk_safely
from jupyter_memlens._retention.buffers import Buffer
from jupyter_memlens._runtime.objects import is_a

_MOST_NODES = 300_000


@dataclass
class GraphMap:
    """Nodes are numbered from 0."""

    nodes: int = 0
    heads: list[int | None] = field(default_factory=list)  # of each tensor
    edges: list[tuple[int, int]] = field(default_factory=list)
    buffers: list[tuple[Buffer, int]] = field(default_factory=list)
    leaves: list[tuple[int, int]] = field(default_factory=list)  # a node, and the id of the tensor that it updates
    is_partial: bool = False


def map_graphs(tensors: list[Any], seconds: float) -> GraphMap:
    if not tensors:
        return GraphMap()
    return walk_safely(lambda deepest: _Mapping(seconds, deepest), _Mapping.result, [tensors], seconds)


class _Mapping(GraphWalk):
    def __init__(self, seconds: float, deepest: int | None) -> None:
        super().__init__(set(), seconds, _MOST_NODES, deepest)
        self._map = GraphMap()
        self._numbers: dict[Any, int] = {}

    def _number(self, node: Any) -> int:
        return self._numbers.setdefault(node, len(self._numbers))

    def _enter(self, node: Any, graph: Graph, depth: int) -> Iterator[Any]:
        inputs = list(super()._enter(node, graph, depth))
        number = self._number(node)
        self._map.edges += [(number, self._number(child)) for child in inputs]
        if type(node).__name__ == "AccumulateGrad":
            self._map.leaves.append((number, id(node.variable)))
        return iter(inputs)

    def _charge(self, tensor: Any, operation: str, graph: Graph) -> None:
        for storage in self._reader.storages(tensor) if is_a(tensor, self._reader.cls) else ():
            buffer = Buffer(storage.device, storage.address, storage.size)
            self._map.buffers.append((buffer, self._number(self._latest)))

    def _measure(self, tensors: list[Any], graph: Graph) -> None:
        """One at a time, so that no head is looked at once the walk has given up."""
        for tensor in tensors:
            head = None
            if not graph.partial:
                super()._measure([tensor], graph)
                head = None if self._deepest == 0 else self._reader.field(tensor, "grad_fn")
            self._map.heads.append(self._numbers.get(head))

    def result(self, graphs: list[Graph]) -> GraphMap:
        self._map.nodes, self._map.is_partial = len(self._numbers), graphs[0].partial
        return self._map
