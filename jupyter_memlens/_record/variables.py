"""Under which global names some code has kept memory. It is the one difference that code with no loop gets."""

from __future__ import annotations

import collections
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from jupyter_memlens._heap.snapshot import Snapshot
from jupyter_memlens._heap.tree import Node
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.paths import Step
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.statements import KeptName, Statement

_MOST_IN_TURN = 40  # new variables that are sized one after another
_MOST_NAMES = 20
_SIZED = {id(cls) for cls in (list, dict, set, collections.deque, collections.defaultdict, collections.OrderedDict)}


class Bindings(NamedTuple):
    """The variables at one moment. It keeps none of them alive."""

    identities: dict[str, int]
    lengths: dict[str, int]

    @classmethod
    def of(cls, namespace: Mapping[str, Any]) -> Bindings:
        items = [item for item in list(namespace.items()) if type(item[0]) is str]
        lengths = {name: len(value) for name, value in items if id(type(value)) in _SIZED}
        return cls({name: id(value) for name, value in items}, lengths)

    def bound_since(self, earlier: Bindings) -> list[str]:
        return [name for name, identity in self.identities.items() if earlier.identities.get(name) != identity]

    def filled_since(self, earlier: Bindings) -> list[str]:
        return [name for name, length in self.lengths.items() if length > earlier.lengths.get(name, length)]


@dataclass(frozen=True)
class Span:
    """Some code that has run: a statement, a cell or a script."""

    bound: list[str]
    changed: list[str]  # the containers that it filled, and then any other names that may have gained
    kept: int
    peak: int  # above the level at which it began
    statement: Statement | None = None


def newest_names(spans: Sequence[Span]) -> list[str]:
    """For `Scope.newest`, so that each is charged with what no older variable keeps."""
    return list(dict.fromkeys(name for span in spans for name in span.bound))[-_MOST_IN_TURN:]


def kept_names(spans: Sequence[Span], snapshot: Snapshot, earlier: Container[str], most: int) -> list[KeptName]:
    """The largest first. A new value counts in full, up to `most`. Of an older one, only what its span kept does.

    `earlier` has the names that there were before.
    """
    binders = {name: span for span in spans for name in span.bound}
    sizes = {name: min(most, _size_of(name, snapshot)) for name in binders}
    origins = dict(binders)
    added: dict[str, int] = {}  # by the span that added most
    for span in spans:
        rest = span.kept - sum(sizes[name] for name in span.bound)
        for name in dict.fromkeys(span.changed):
            if name in binders:
                if _fills_late(span, origins[name], sizes[name], spans):
                    origins[name] = span
            elif rest >= thresholds.SUSPICIOUS:
                more = min(rest, _size_of(name, snapshot) - sizes.get(name, 0))
                sizes[name] = sizes.get(name, 0) + more
                rest -= more
                if more >= added.get(name, 0):
                    origins[name] = span
                    added[name] = more
    names = []
    for name, size in sizes.items():
        if size >= thresholds.NOISE:
            is_rebound = name in binders and name in earlier
            whole = KeptName(name, size, HOST, origins[name].statement, name in binders, is_rebound, has_graph=False)
            names += _by_device(whole, snapshot.root.children[Step("global", name)])
    return sorted(names, key=lambda name: -name.size)[:_MOST_NAMES]


def _fills_late(span: Span, origin: Span, size: int, in_order: Sequence[Span]) -> bool:
    """`rows = []` keeps nothing: the line that matters is the one that fills it."""
    if origin.peak >= size / 2 or origin.kept >= span.kept:
        return False
    return in_order.index(span) > in_order.index(origin)


def _size_of(name: str, snapshot: Snapshot) -> int:
    node = snapshot.root.children.get(Step("global", name))
    return node.total.everything if node else 0


def _by_device(name: KeptName, node: Node) -> list[KeptName]:
    total = node.total
    own_bytes = sum(trail[-1].tensors.own_bytes for trail in node.tensor_trails() if trail[-1].tensors)
    name = replace(name, has_graph=own_bytes < name.size / 2 < total.graph_size)
    devices = total.by_device(of_graphs=False) | total.by_device(of_graphs=True)
    sizes = {device: name.size * total.on(device) // total.everything for device in devices}
    return [replace(name, size=size, device=device) for device, size in sizes.items() if size >= thresholds.NOISE]
