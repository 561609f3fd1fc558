"""Which variables some code has bound or filled, and how much they hold. It keeps none of them alive."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import Any, NamedTuple

from jupyter_memlens._heap.snapshot import Limits, Snapshot
from jupyter_memlens._heap.tree import Node
from jupyter_memlens._recording.paths import Step

MOST_IN_TURN = 40  # new variables that are sized one after another, each with a share of time
SIZING = Limits(seconds=0.25, objects=100_000, sample=True)
_SIZED = {id(cls) for cls in (list, dict, set, collections.deque, collections.defaultdict, collections.OrderedDict)}


class Bindings(NamedTuple):
    identities: dict[str, int]
    lengths: dict[str, int]

    def bound_since(self, earlier: Bindings) -> list[str]:
        return [name for name, identity in self.identities.items() if earlier.identities.get(name) != identity]

    def filled_since(self, earlier: Bindings) -> list[str]:
        return [name for name, length in self.lengths.items() if length > earlier.lengths.get(name, length)]


def read_bindings(namespace: Mapping[str, Any]) -> Bindings:
    items = [item for item in list(namespace.items()) if type(item[0]) is str]
    lengths = {name: len(value) for name, value in items if id(type(value)) in _SIZED}
    return Bindings({name: id(value) for name, value in items}, lengths)


def node_of(name: str, snapshot: Snapshot) -> Node | None:
    return snapshot.root.children.get(Step("global", name))
