"""The tree of reference paths that a snapshot fills: plain numbers, and none of the user's objects."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from jupyter_memlens._heap.graphs import Graph
from jupyter_memlens._heap.layouts import NO_LINEAGE, Lineage
from jupyter_memlens._recording.paths import ITEM, Path, Step
from jupyter_memlens._recording.readings import HOST

_FEWEST_NUMBERED = 8
_NUMBERS = re.compile(r"\d+")
_NAMESPACE = Step("global", "globals()")


@dataclass
class Tensors:
    """The tensors with history that lie on one path."""

    count: int
    shape: list[int] | None
    dtype: str
    device: str
    own_bytes: int
    graph: Graph
    pins_storage: bool  # some are views or scalars in a much larger storage
    has_hooks: bool


@dataclass(slots=True)
class Totals:
    size: int = 0  # without the graphs and the tensors that carry them
    graph_size: int = 0
    graph_nodes: int = 0
    newest_node: int = -1
    references: int = 0
    off_host: Mapping[tuple[str, bool], int] | None = None  # by device, and by whether it is in `graph_size`
    slack: int = 0
    untouched: int = 0
    unsized: int = 0
    partial: bool = False

    @property
    def everything(self) -> int:
        return self.size + self.graph_size

    def place(self, device: str, size: int, *, is_graph: bool) -> None:
        """Says where bytes lie that are counted in `size` or `graph_size`."""
        if device != HOST:
            known = self.off_host or {}
            self.off_host = {**known, (device, is_graph): known.get((device, is_graph), 0) + size}

    def by_device(self, *, of_graphs: bool) -> dict[str, int]:
        sizes = {device: size for (device, is_graph), size in (self.off_host or {}).items() if is_graph == of_graphs}
        return {HOST: max(0, (self.graph_size if of_graphs else self.size) - sum(sizes.values())), **sizes}

    def on(self, device: str) -> int:
        return sum(self.by_device(of_graphs=each).get(device, 0) for each in (False, True))

    def add(self, other: Totals, weight: float = 1) -> None:
        self.size += round(weight * other.size)
        self.graph_size += round(weight * other.graph_size)
        self.graph_nodes += round(weight * other.graph_nodes)
        self.newest_node = max(self.newest_node, other.newest_node)
        self.references += round(weight * other.references)
        for (device, is_graph), size in other.off_host.items() if other.off_host else ():
            self.place(device, round(weight * size), is_graph=is_graph)
        self.slack += round(weight * other.slack)
        self.untouched += other.untouched
        self.unsized += other.unsized
        self.partial |= other.partial


@dataclass(slots=True, eq=False)
class Node:
    """All the objects at the end of one path, indices folded."""

    step: Step
    depth: int = 0
    type_name: str = ""
    lineage: Lineage = NO_LINEAGE
    offered: int = 0  # references that lead here
    count: int = 0  # objects that no shorter path has claimed
    skipped: int = 0  # references that the budget left out
    identity: int | None = None  # the id of its object, where it has just one
    max_items: int | None = None
    tensors: Tensors | None = None
    own: Totals = field(default_factory=Totals)
    total: Totals = field(init=False)
    children: dict[Step, Node] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.total = self.own

    def child(self, step: Step) -> Node:
        if step not in self.children:
            self.children[step] = Node(step, self.depth + 1)
        return self.children[step]

    def find(self, path: Path) -> Node | None:
        node: Node | None = self
        for step in path:
            node = node.children.get(step) if node else None
        return node

    def sum_up(self, extrapolate: bool) -> None:
        """With `extrapolate`, the references that were left out count like those that were followed."""
        self.own.references = self.offered - self.skipped
        self.own.partial |= self.skipped > 0
        if not self.children and not self.skipped:
            return
        measured = Totals()
        measured.add(self.own)
        for child in self.children.values():
            child.sum_up(extrapolate)
            measured.add(child.total)
        followed = self.offered - self.skipped
        self.total = Totals(references=0 if extrapolate and followed else self.skipped)
        self.total.add(measured, self.offered / followed if extrapolate and followed else 1)

    def tensor_trails(self) -> Iterator[list[Node]]:
        """Each way down to tensors with history, this node first."""
        if self.tensors:
            yield [self]
        for child in self.children.values():
            if child.total.graph_size or child.tensors:
                yield from ([self, *trail] for trail in child.tensor_trails())


def merged(step: Step, nodes: list[Node]) -> Node:
    """Several paths as one, such as the keys of a dict that turns out to gain keys."""
    result = Node(step)
    result.total = Totals()
    parts: dict[Step, list[Node]] = {}
    for node in nodes:
        if node.type_name:
            result.type_name = node.type_name
            result.lineage = node.lineage
        result.offered += node.offered
        result.count += node.count
        result.skipped += node.skipped
        result.tensors = _merged_tensors(result.tensors, node.tensors)
        result.own.add(node.own)
        result.total.add(node.total)
        for child in node.children.values():
            parts.setdefault(child.step, []).append(child)
    result.children = {step: merged(step, group) if len(group) > 1 else group[0] for step, group in parts.items()}
    return result


def is_numbered(step: Step) -> bool:
    return any(map(str.isdigit, step.name))


def with_numbered_globals_folded(roots: dict[Step, Node], candidates: Iterable[Step]) -> dict[Step, Node]:
    """Variables whose names differ only in a number are taken as the items of `globals()`."""
    by_stem: dict[str, list[Step]] = {}
    for step in candidates:
        if step.kind == "global" and is_numbered(step):
            by_stem.setdefault(_NUMBERS.sub("#", step.name), []).append(step)
    numbered = {step for steps in by_stem.values() if len(steps) >= _FEWEST_NUMBERED for step in steps}
    if not numbered:
        return roots
    namespace = merged(_NAMESPACE, [])
    namespace.type_name, namespace.children[ITEM] = "dict", merged(ITEM, [roots[step] for step in numbered])
    namespace.total = namespace.children[ITEM].total
    return {step: node for step, node in roots.items() if step not in numbered} | {_NAMESPACE: namespace}


def _merged_tensors(one: Tensors | None, other: Tensors | None) -> Tensors | None:
    if one is None or other is None:
        return one or other
    shape = one.shape if one.shape == other.shape else None
    own_bytes = one.own_bytes + other.own_bytes
    pins_storage = one.pins_storage or other.pins_storage
    has_hooks = one.has_hooks or other.has_hooks
    graph = one.graph.plus(other.graph)
    graph.passes = one.graph.passes + other.graph.passes  # a walk leaves out what earlier ones have been through
    return Tensors(one.count + other.count, shape, one.dtype, one.device, own_bytes, graph, pins_storage, has_hooks)
