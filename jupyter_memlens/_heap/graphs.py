"""Measuring autograd graphs without making the process crash later.

torch frees a graph in a loop, except for nodes that Python has ever looked at: those it frees by recursion, and about
2,000 of them on one path overflow a small stack. So this process walks only graphs that prove shallow, which may be
walked any number of times. A deep one is walked in a forked child, which takes the damage with it. Where there is no
fork, deep graphs are entered only as far as an allowance goes, which comes back as they are freed.
"""

from __future__ import annotations

import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from jupyter_memlens._model import Saved
from jupyter_memlens._runtime.autograd import SavedValues
from jupyter_memlens._runtime.forking import can_fork, run_forked
from jupyter_memlens._runtime.objects import instance_variables, is_a
from jupyter_memlens._runtime.tensors import TensorReader

W = TypeVar("W", bound="GraphWalk")
T = TypeVar("T")

NODE_BYTES = 700  # measured: what a node costs once backward has freed its buffers
_SHALLOW = 250
_ALLOWANCE = 1000
_GATHERS = ("StackBackward0", "CatBackward0")
_HIDES_WHAT_IT_SAVED = "CopySlices"
_SUMS = ("AddBackward", "MulBackward", "DivBackward", "SubBackward", "CopySlices", "LerpBackward", "CatBackward")


@dataclass
class Graph:
    """The history behind one group of tensors, less what earlier groups and other holders keep."""

    head: str = "?"
    nodes: int = 0
    size: int = 0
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


class _TooDeep(Exception):
    pass


class _Receipt:
    """Lives in the metadata of the deepest node that an abandoned walk looked at, and so as long as that graph."""

    def __init__(self, nodes: int) -> None:
        self.nodes = nodes


class _Damage:
    """What this process has looked at in deep graphs that are still alive."""

    receipts: ClassVar[weakref.WeakSet[_Receipt]] = weakref.WeakSet()
    has_met_deep_graph = False

    @classmethod
    def safe_depth(cls) -> int:
        return min(_SHALLOW, (_ALLOWANCE - sum(receipt.nodes for receipt in cls.receipts)) // 3)

    @classmethod
    def note(cls, node: Any, nodes: int) -> None:
        cls.has_met_deep_graph = True
        cls.receipts.add(receipt := _Receipt(nodes))
        node.metadata.setdefault("memlens", []).append(receipt)


def measure_graphs(groups: list[list[Any]], counted: set[int], *, seconds: float, nodes: int) -> list[Graph]:
    """Earlier groups are charged first. `counted` has the addresses of storages that are held elsewhere."""
    if not groups:
        return []
    return walk_safely(
        lambda deepest: GraphWalk(counted, seconds, nodes, deepest), lambda _, graphs: graphs, groups, seconds
    )


def walk_safely(
    make: Callable[[int | None], W], result: Callable[[W, list[Graph]], T], groups: list[list[Any]], seconds: float
) -> T:
    """`make` is given the depth that is safe, or None in a forked child. What `result` gives has to be picklable."""

    def walked(deepest: int | None) -> T:
        walk = make(deepest)
        return result(walk, walk.run(groups))

    if not (_Damage.has_met_deep_graph and can_fork()):
        walk = make(_Damage.safe_depth())
        graphs = walk.run(groups, stop_when_deep=can_fork())
        if not (walk.gave_up and can_fork()):
            return result(walk, graphs)
    return run_forked(lambda: walked(None), timeout=2 * seconds + 5) or walked(_Damage.safe_depth())


class GraphWalk:
    def __init__(self, counted: set[int], seconds: float, nodes: int, deepest: int | None) -> None:
        self._reader = TensorReader()
        self._counted_elsewhere = counted
        self._counted: set[int] = set()
        self._deadline = time.monotonic() + seconds
        self._most_nodes = nodes
        self._deepest = deepest
        self._heights: dict[Any, int] = {}
        self._saved = SavedValues()
        self._uses: Counter[Any] = Counter()
        self._latest: Any = None
        self._is_near_head = False
        self.gave_up = False

    def run(self, groups: list[list[Any]], stop_when_deep: bool = False) -> list[Graph]:
        graphs = [Graph() for _ in groups]
        for tensors, graph in zip(groups, graphs, strict=True):
            if not (self.gave_up and stop_when_deep):
                self._measure(tensors, graph)
        return graphs

    def _measure(self, tensors: list[Any], graph: Graph) -> None:
        self._uses.clear()
        separate = 0
        for tensor in tensors:
            if self._deepest == 0 or self._is_spent(graph):
                graph.partial = True
                break
            if (head := self._reader.field(tensor, "grad_fn")) is None:
                continue
            graph.head = type(head).__name__
            self._is_near_head = True
            try:
                separate += self._descend(head, graph)
            except _TooDeep:
                self._abandon(graph)
                break
            graph.sums = graph.sums or self._length_of_sum(head)
        graph.passes = max(separate, max(self._uses.values(), default=0))

    def _is_spent(self, graph: Graph) -> bool:
        """Every group gets a start, so that one huge graph does not hide the others."""
        return graph.nodes > 2000 and (len(self._heights) > self._most_nodes or time.monotonic() > self._deadline)

    def _abandon(self, graph: Graph) -> None:
        graph.partial = self.gave_up = True
        _Damage.note(self._latest, (self._deepest or 0) + 2)
        self._deepest = max(0, _Damage.safe_depth())

    def _descend(self, head: Any, graph: Graph) -> bool:
        """Depth first, keeping each node's longest path. Tells whether the graph shares no operation with others."""
        heights = self._heights
        if head in heights:
            return False
        known_before, met_known = len(heights), False
        arrivals: set[Any] = {head} if known_before and graph.nodes < 50_000 else set()
        stack = [(head, self._enter(head, graph, 0))]
        while stack:
            node, inputs = stack[-1]
            for child in inputs:
                if child not in heights:
                    if graph.nodes % 512 == 0 and self._is_spent(graph):
                        return self._stop_early(graph)
                    if arrivals:
                        arrivals.add(child)
                    stack.append((child, self._enter(child, graph, len(stack))))
                    break
                met_known |= heights[child] > 1 and bool(arrivals) and child not in arrivals
                self._raise_height(node, child, len(stack))
            else:
                stack.pop()
                if stack:
                    self._raise_height(stack[-1][0], node, len(stack))
        return not met_known

    def _stop_early(self, graph: Graph) -> bool:
        if self._deepest is not None:
            raise _TooDeep  # what lies below is unknown, so it has to be paid for
        graph.partial = True
        return False

    def _raise_height(self, node: Any, child: Any, depth: int) -> None:
        height = self._heights[child]
        if self._deepest is not None and depth + height > self._deepest:
            self._latest = node
            raise _TooDeep
        if height >= self._heights[node]:
            self._heights[node] = height + 1

    def _enter(self, node: Any, graph: Graph, depth: int) -> Iterator[Any]:
        self._latest, name = node, type(node).__name__
        if self._deepest is not None and depth + fan_out(node, name) >= self._deepest:
            raise _TooDeep
        self._heights[node] = 1
        graph.nodes += 1
        graph.size += NODE_BYTES
        graph.unsized |= name == _HIDES_WHAT_IT_SAVED
        for tensor in self._tensors_of(node, name, graph):
            self._charge(tensor, name, graph)
        inputs = [child for child, _ in node.next_functions if child is not None]
        for child in inputs:
            if type(child).__name__ == "AccumulateGrad":
                self._uses[child] += 1
        return iter(inputs)

    def _tensors_of(self, node: Any, name: str, graph: Graph) -> Iterator[Any]:
        if name == "AccumulateGrad":
            yield node.variable
            yield self._reader.field(node.variable, "grad")
            return
        saves, _ = self._saved.of(node)
        if saves and self._is_near_head:
            self._is_near_head = False
            graph.was_freed |= all(getattr(saved, "data", True) is None for saved in saves)
        for saved in saves:
            data = getattr(saved, "data", None)
            graph.unsized |= not hasattr(saved, "data") or not (data is None or is_a(data, self._reader.cls))
            yield data
        for value in instance_variables(node).values():  # a custom Function's ctx
            yield from value if type(value) in (tuple, list) else (value,)

    def _charge(self, tensor: Any, operation: str, graph: Graph) -> None:
        if not is_a(tensor, self._reader.cls):
            return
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
            inputs = [child for child, _ in node.next_functions if child in self._heights]
            node = max(inputs, key=self._heights.__getitem__, default=None)
        return length


def fan_out(node: Any, name: str) -> int:
    """At most how many nodes `next_functions` would look at in one go, all of which may lie on one path."""
    if name not in _GATHERS:
        return 0
    try:
        shape = node._input_metadata[0].shape
        dimension = node._saved_dim
        return int(shape[dimension - 2**64 if dimension >= 2**63 else dimension])
    except (AttributeError, IndexError, RuntimeError, TypeError):  # private to torch, and not in every version
        return _SHALLOW
