"""Paths that are known to grow wait until the others have claimed what they keep.

A cursor is one that has moved on to another container, like `page` in `page = []; pages.append(page)`. Where its
container is one more of a series, the series is charged with it: else the series would seem to have stopped growing.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from jupyter_memlens._heap.layouts import Layout
from jupyter_memlens._heap.tree import Node
from jupyter_memlens._recording.paths import Path

Suspects = Mapping[Path, int | None]  # with the id of the container that each was first seen filling
_Group = tuple[Node, list[Any], Layout]


class HeldBack:
    def __init__(self, containers: dict[Node, int | None]) -> None:
        self._containers = containers
        self._groups: list[_Group] = []
        self._cursors: list[_Group] = []
        self.ways_to_cursors: dict[int, list[Node]] = {}  # the other paths that reach each container, by its id

    def hold(self, node: Node, group: list[Any], layout: Layout) -> bool:
        """False if the node is no suspect, or their turn has come."""
        if node not in self._containers:
            return False
        if node.identity and self._containers[node] not in (None, node.identity):
            self._cursors.append((node, group, layout))
            self.ways_to_cursors[node.identity] = []
        else:
            self._groups.append((node, group, layout))
        return True

    def release(self) -> list[_Group]:
        self._containers = {}
        return self._groups

    def release_cursors(self) -> Iterator[_Group]:
        for cursor, group, layout in self._cursors:
            ways = self.ways_to_cursors.pop(id(group[0]))
            owner = next((node for node in ways if node.count and node.type_name == layout.name), cursor)
            cursor.count -= 1
            owner.count += 1
            yield owner, group, layout
