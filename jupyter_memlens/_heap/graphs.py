"""Measuring autograd graphs: their nodes, and the tensors that those have saved."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from jupyter_memlens._platform.runtime import torch_version
from jupyter_memlens._platform.runtime.autograd import SavedValues
from jupyter_memlens._platform.runtime.graph_links import edges_of, is_leaf, number_of_node, start_of_walk
from jupyter_memlens._platform.runtime.objects import instance_variables, is_a
from jupyter_memlens._platform.runtime.tensors import TensorReader
from jupyter_memlens._platform.runtime.watchdog import Watchdog
from jupyter_memlens._report.model import Saved

NODE_BYTES = 700  # measured: what a node costs once backward has freed its buffers
_HIDES_WHAT_IT_SAVED = "CopySlices"
_SUMS = ("AddBackward", "MulBackward", "DivBackward", "SubBackward", "CopySlices", "LerpBackward", "CatBackward")


@dataclass
class Graph:
    """The history behind one group of tensors, less what earlier groups and other holders keep."""

    head: str = "?"
    nodes: int = 0
    size: int = 0
    newest_node: int = -1  # autograd's running number, of the latest among its tensors
    on_devices: Counter[str] = field(default_factory=Counter)
    saved_bytes: Counter[str] = field(default_factory=Counter)
    saved_counts: Counter[str] = field(default_factory=Counter)
    passes: int = 0  # how many forward passes it spans, at a guess
    sums: int = 0  # length of the running sum that ends in it
    partial: bool = False
    unsized: bool = False
    was_freed: bool = False  # the first node that saves anything has been through a backward pass

    def plus(self, other: Graph) -> Graph:
        return Graph(
            head=self.head if self.size >= other.size else other.head,
            nodes=self.nodes + other.nodes,
            size=self.size + other.size,
            newest_node=max(self.newest_node, other.newest_node),
            on_devices=self.on_devices + other.on_devices,
            saved_bytes=self.saved_bytes + other.saved_bytes,
            saved_counts=self.saved_counts + other.saved_counts,
            passes=max(self.passes, other.passes),
            sums=max(self.sums, other.sums),
            partial=self.partial or other.partial,
            unsized=self.unsized or other.unsized,
            was_freed=self.was_freed or other.was_freed,
        )

    def operations(self) -> list[Saved]:
        return [Saved(name, self.saved_counts[name], size) for name, size in self.saved_bytes.most_common(8)]


class GraphWalk:
    """`counted` has the addresses of storages that are held elsewhere. `nodes` limits the walk."""

    def __init__(self, counted: set[int], nodes: int) -> None:
        self._reader = TensorReader()
        self._counted_elsewhere = counted
        self._counted: set[int] = set()
        self._watchdog = Watchdog()
        self._most_nodes = nodes
        self._heights: dict[Any, int] = {}
        self._saved = SavedValues()
        self._uses: Counter[Any] = Counter()
        self._is_near_head = False

    def measure(self, tensors: list[Any]) -> Graph:
        """The history behind a group of tensors, less what earlier groups were charged with."""
        if torch_version.is_too_old():
            return Graph(partial=True, unsized=True)
        graph = Graph()
        self._uses.clear()
        separate = 0
        graph.newest_node = max(map(number_of_node, (tensors[0], tensors[-1])))
        for tensor in tensors:
            if self._is_spent(graph):
                graph.partial = True
                break
            if (head := self._head_of(tensor)) is None:
                continue
            graph.head = type(head).__name__
            self._is_near_head = True
            separate += self._descend(head, graph)
            graph.sums = graph.sums or self._length_of_sum(head)
        graph.passes = max(separate, max(self._uses.values(), default=0))
        return graph

    def _head_of(self, tensor: Any) -> Any:
        return start_of_walk(tensor)

    def _is_spent(self, graph: Graph) -> bool:
        """Every group gets a start, so that one huge graph does not hide the others."""
        return graph.nodes > 2000 and (len(self._heights) > self._most_nodes or self._watchdog.has_expired())

    def _descend(self, head: Any, graph: Graph) -> bool:
        """Depth first, keeping each node's longest path. Tells whether the graph shares no operation with others."""
        heights = self._heights
        if head in heights:
            return False
        known_before = len(heights)
        met_known = False
        arrivals: set[Any] = {head} if known_before and graph.nodes < 50_000 else set()
        stack = [(head, self._enter(head, graph))]
        while stack:
            node, inputs = stack[-1]
            for child in inputs:
                if child not in heights:
                    if graph.nodes % 512 == 0 and self._is_spent(graph):
                        graph.partial = True
                        return False
                    if arrivals:
                        arrivals.add(child)
                    stack.append((child, self._enter(child, graph)))
                    break
                met_known |= heights[child] > 1 and bool(arrivals) and child not in arrivals
                self._raise_height(node, child)
            else:
                stack.pop()
                if stack:
                    self._raise_height(stack[-1][0], node)
        return not met_known

    def _raise_height(self, node: Any, child: Any) -> None:
        self._heights[node] = max(self._heights[node], self._heights[child] + 1)

    def _enter(self, node: Any, graph: Graph) -> Iterator[Any]:
        self._heights[node] = 1
        graph.nodes += 1
        graph.size += NODE_BYTES
        graph.unsized |= type(node).__name__ == _HIDES_WHAT_IT_SAVED
        for tensor in self._tensors_of(node, graph):
            self._charge(tensor, node, graph)
        inputs = [child for child, _ in edges_of(node)]
        for child in inputs:
            if is_leaf(child):
                self._uses[child] += 1
        return iter(inputs)

    def _tensors_of(self, node: Any, graph: Graph) -> Iterator[Any]:
        if is_leaf(node):
            yield node.variable
            yield self._reader.field(node.variable, "grad")
            return
        saves, _ = self._saved.of(node)
        if saves and self._is_near_head:
            self._is_near_head = False
            graph.was_freed |= all(saved.data is None for saved in saves)
        for saved in saves:
            data = saved.data
            graph.unsized |= not (data is None or is_a(data, self._reader.cls))
            yield data
        for value in instance_variables(node).values():  # a custom Function's ctx
            yield from value if type(value) in (tuple, list) else (value,)

    def _charge(self, tensor: Any, node: Any, graph: Graph) -> None:
        if not is_a(tensor, self._reader.cls):
            return
        operation = type(node).__name__
        for address, size, device in self._reader.storages(tensor):
            if address not in self._counted and address not in self._counted_elsewhere:
                self._counted.add(address)
                graph.size += size
                graph.on_devices[device] += size
                graph.saved_bytes[operation] += size
                graph.saved_counts[operation] += 1

    def _length_of_sum(self, node: Any) -> int:
        """Follows only nodes that the walk has been through."""
        length = 0
        while node in self._heights and type(node).__name__.startswith(_SUMS) and length < 100:
            length += 1
            inputs = [child for child, _ in edges_of(node) if child in self._heights]
            node = max(inputs, key=self._heights.__getitem__, default=None)
        return length
