"""What the bytes of one row are, as a tree of names. Large containers are sampled, so the row's own size rules."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from jupyter_memlens._heap.layouts import Layout
from jupyter_memlens._heap.paths import step_text
from jupyter_memlens._heap.retention.members import LONG, members_of
from jupyter_memlens._heap.retention.owners import Owners
from jupyter_memlens._heap.samples import item_count, sample_of
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._report.model import Part

_MOST_OBJECTS = 20_000
_SAMPLE = 200
_DEEPEST = 6  # in the tree, which has no level for a step that leads only one way
_MOST_PARTS = 12
_WORTH_SHOWING = 0.005  # of the row
_NEARLY_ALL = 0.95
_GRAPH = ".grad_fn"


@dataclass
class _Node:
    name: str
    type_name: str = ""
    count: float = 0
    size: float = 0  # its own at first, and then with all below it
    children: dict[str, _Node] = field(default_factory=dict)

    def child(self, name: str) -> _Node:
        return self.children.setdefault(name, _Node(name))


class Contents:
    """The part of what `values` lead to that is kept by exactly the roots in `row`, on one device."""

    def __init__(self, owners: Owners, row: int, device: str) -> None:
        self._owners = owners
        self._regions = owners.regions
        self._row = row
        self._device = device
        self._seen: dict[int, object] = {}  # the values keep their ids from being used again
        self._seen_blocks: set[int] = set()
        self._seen_regions: set[int] = set()

    def parts(self, values: list[Any], size: int) -> list[Part]:
        root = _Node("")
        queue = deque([(root, values, self._row, 1.0)])
        while queue and len(self._seen) < _MOST_OBJECTS:
            node, values, owners, weight = queue.popleft()
            sample = values[:: -(-len(values) // _SAMPLE) or 1]
            weight *= len(values) / max(1, len(sample))
            for (_, label), group in self._groups(sample, owners).items():
                self._weigh(node, group, label, weight)
                for name, members, stands_for in _sampled_members(group, self._regions.kinds.of(group[0]).layout):
                    queue.append((node.child(name), members, label, weight * stands_for))
        nodes = [root]
        for node in nodes:
            nodes += node.children.values()
        for node in reversed(nodes):
            node.size += sum(child.size for child in node.children.values())
        return self._parts(root, min(1.0, size / max(1, root.size)), _WORTH_SHOWING * size, 1)

    def _groups(self, values: list[Any], owners: int) -> dict[tuple[int, int], list[Any]]:
        """By class and by who keeps them. Whatever has a keeper outside the row leads to nothing in it."""
        groups = defaultdict(list)
        for value in values:
            region = self._regions.region_of(value)
            label = owners if region is None else self._owners.of_region[region]
            if not (label & ~self._row or id(value) in self._seen or self._regions.leads_everywhere(value)):
                self._seen[id(value)] = value
                groups[id(type(value)), label].append(value)
        return groups

    def _weigh(self, node: _Node, group: list[Any], label: int, weight: float) -> None:
        kind = self._regions.kinds.of(group[0])
        if weight * len(group) > node.count:
            node.type_name = kind.layout.name
        node.count += weight * len(group)
        for value in group:
            insides = kind.inside(value)
            if label == self._row and self._device == HOST:
                node.size += weight * (kind.size(value) + insides.size)
            for block in self._regions.blocks_of(insides):
                if block.address not in self._seen_blocks and self._is_counted(block.region):
                    self._seen_blocks.add(block.address)
                    self._seen_regions.add(block.region)
                    node.size += weight * block.size
            if (head := self._regions.histories.get(id(value))) is not None:
                node.child(_GRAPH).type_name = "autograd graph"
                node.child(_GRAPH).size += weight * self._graph_size(head)

    def _is_counted(self, region: int) -> bool:
        is_here = self._regions.devices.get(region, HOST) == self._device
        return is_here and self._owners.of_region[region] == self._row

    def _graph_size(self, head: int) -> int:
        size = 0
        pending = [head]
        while pending:
            region = pending.pop()
            is_object = region < len(self._regions.heads)
            if not (is_object or region in self._seen_regions or self._owners.of_region[region] & ~self._row):
                self._seen_regions.add(region)
                size += self._regions.sizes[region] * self._is_counted(region)
                pending += self._regions.successors(region)
        return size

    def _parts(self, node: _Node, scale: float, smallest: float, depth: int) -> list[Part]:
        parts = []
        ranked = sorted(node.children.values(), key=lambda child: -child.size)[:_MOST_PARTS]
        for child in (each for each in ranked if scale * each.size >= max(1, smallest) and depth <= _DEEPEST):
            name, last = _while_one_way(child)
            detail = f"{last.count:,.0f} x {last.type_name}" if last.count >= 1.5 else last.type_name
            inside = self._parts(last, scale, smallest, depth + 1)
            parts.append(Part(name, int(scale * child.size), detail, self._device, inside))
        return parts


def _sampled_members(group: list[Any], layout: Layout) -> Iterator[tuple[str, list[Any], float]]:
    """With how many objects each one stands for."""
    short = [member for member in group if item_count(member, layout) <= LONG]
    if short:
        yield from ((name, members, 1) for name, members in members_of(short, layout))
    for container in group:
        if (length := item_count(container, layout)) > LONG:
            for step, members in sample_of(container, layout, max(1, _SAMPLE // len(group))):
                yield step_text(step), members, length / len(members)


def _while_one_way(node: _Node) -> tuple[str, _Node]:
    name = node.name
    for _ in range(_DEEPEST):
        largest = max(node.children.values(), key=lambda child: child.size, default=None)
        if largest is None or largest.size < _NEARLY_ALL * node.size:
            break
        name = name + largest.name
        node = largest
    return name, node
