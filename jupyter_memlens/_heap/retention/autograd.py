"""Autograd graphs as plain data: numbered nodes, their edges, and the buffers that each keeps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from jupyter_memlens._heap.graphs import Graph, GraphWalk
from jupyter_memlens._libraries.library import Buffer
from jupyter_memlens._platform.runtime.graph_links import is_leaf
from jupyter_memlens._platform.runtime.objects import is_a

_MOST_NODES = 300_000


@dataclass
class GraphMap:
    """Nodes are numbered from 0."""

    nodes: int = 0
    heads: list[int | None] = field(default_factory=list)  # of each tensor, as far as the walk came
    edges: list[tuple[int, int]] = field(default_factory=list)
    buffers: list[tuple[Buffer, int]] = field(default_factory=list)
    leaves: list[tuple[int, int]] = field(default_factory=list)  # a node, and the id of the tensor that it updates
    is_partial: bool = False


def map_graphs(tensors: list[Any]) -> GraphMap:
    return _Mapping().map_of(tensors) if tensors else GraphMap()


class _Mapping(GraphWalk):
    def __init__(self) -> None:
        super().__init__(set(), _MOST_NODES)
        self._map = GraphMap()
        self._numbers: dict[Any, int] = {}

    def map_of(self, tensors: list[Any]) -> GraphMap:
        self._map.is_partial = self.measure(tensors).partial
        self._map.nodes = len(self._numbers)
        return self._map

    def _head_of(self, tensor: Any) -> Any:
        head = super()._head_of(tensor)
        self._map.heads.append(None if head is None else self._number(head))
        return head

    def _number(self, node: Any) -> int:
        return self._numbers.setdefault(node, len(self._numbers))

    def _enter(self, node: Any, graph: Graph) -> Iterator[Any]:
        inputs = list(super()._enter(node, graph))
        number = self._number(node)
        self._map.edges += [(number, self._number(child)) for child in inputs]
        if is_leaf(node):
            self._map.leaves.append((number, id(node.variable)))
        return iter(inputs)

    def _charge(self, tensor: Any, node: Any, graph: Graph) -> None:
        for storage in self._reader.storages(tensor) if is_a(tensor, self._reader.cls) else ():
            buffer = Buffer(storage.device, storage.address, storage.size)
            self._map.buffers.append((buffer, self._number(node)))
