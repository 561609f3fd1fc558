"""The tensors that still carry grad history in one snapshot, by access path."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memlens._heap.paths import hops_of, path_text
from jupyter_memlens._heap.snapshot import Snapshot
from jupyter_memlens._heap.tree import Node, Tensors, is_numbered, merged, with_numbered_globals_folded
from jupyter_memlens._recording.holdings import Holding, Leaf
from jupyter_memlens._recording.paths import ITEM
from jupyter_memlens._report.model import TensorGroup

_MANY_PASSES = 8


def list_tensors(snapshot: Snapshot) -> list[tuple[TensorGroup, Holding]]:
    """The largest first, each with the holding that an edit would have to mend."""
    trails = [trail for root in _roots(snapshot) for trail in _trails([root])]
    found = [_describe(trail, tensors) for trail in trails if (tensors := trail[-1].tensors)]
    return sorted(found, key=lambda pair: -pair[0].pinned_bytes)


def _roots(snapshot: Snapshot) -> list[Node]:
    roots = {step: node for step, node in snapshot.root.children.items() if node.total.graph_size or node.tensors}
    return list(with_numbered_globals_folded(roots, roots).values())


def _trails(trail: list[Node]) -> Iterator[list[Node]]:
    node = trail[-1]
    if node.tensors:
        yield trail
    children = [child for child in node.children.values() if child.total.graph_size]
    numbered = [child for child in children if child.step.kind == "key" and is_numbered(child.step)]
    if len(numbered) > 2 and node.step.name != "_modules":  # "epoch 1", "epoch 2", ...
        children = [merged(ITEM, numbered), *(child for child in children if child not in numbered)]
    for child in children:
        yield from _trails([*trail, child])


def piles_up(tensors: Tensors) -> bool:
    """One snapshot cannot see growth. It can see many separate passes, or one history that runs through many."""
    graph = tensors.graph
    if tensors.count >= 3:
        return graph.passes >= 3 or graph.partial
    if graph.partial and graph.passes < _MANY_PASSES:
        return graph.head.startswith(("Add", "CopySlices")) and not graph.head.startswith("Addmm")
    return graph.passes >= _MANY_PASSES and (graph.sums >= _MANY_PASSES or graph.partial or bool(graph.saved_bytes))


def _describe(trail: list[Node], tensors: Tensors) -> tuple[TensorGroup, Holding]:
    path = tuple(node.step for node in trail)
    group = TensorGroup(
        holder=path_text(path),
        count=tensors.count,
        shape=tensors.shape,
        dtype=tensors.dtype,
        device=tensors.device,
        grad_fn=tensors.graph.head,
        own_bytes=tensors.own_bytes,
        pinned_bytes=trail[-1].own.graph_size,
        piles_up=piles_up(tensors),
        exact=not tensors.graph.partial and not any(node.skipped for node in trail),
        path=hops_of(trail, of_graphs=True),
        saved=tensors.graph.operations(),
    )
    return group, _as_holding(group, trail)


def _as_holding(group: TensorGroup, trail: list[Node]) -> Holding:
    """The holder is the first container with many items, or else the variable or attribute that has the tensor."""
    many = [at for at, node in enumerate(trail) if node.step == ITEM and node.offered > 2]
    named = [at + 1 for at, node in enumerate(trail) if node.step.kind not in ("index", "item")]
    depth = many[0] if many else named[-1]
    holder = trail[depth - 1]
    below = trail[depth:]
    ways = [[holder, *below]] if many else list(holder.tensor_trails())
    if many and len(below) > 1:  # the records' other tensors need the same edit
        ways = [[holder, *way] for way in below[0].tensor_trails()]
    found = [tensors for way in ways if (tensors := way[-1].tensors)]
    on_devices = trail[-1].own.by_device(of_graphs=True)
    return Holding(
        path=tuple(node.step for node in trail[:depth]),
        holder=group.holder,
        is_graph=True,
        kept=group.pinned_bytes,
        grown=group.pinned_bytes,
        items=group.count,
        new_items=group.count if many else 0,
        type_name=holder.type_name,
        hops=group.path,
        device=max(on_devices, key=on_devices.__getitem__),
        exact=group.exact,
        leaves=[leaf_of(trail[: depth - 1], way) for way in ways],
        own_bytes=group.own_bytes,
        saved=group.saved,
        has_hooks=any(each.has_hooks for each in found),
        is_whole=not any(each.graph.was_freed for each in found),
    )


def leaf_of(above: list[Node], way: list[Node]) -> Leaf:
    """`way` leads from the holder to the tensors, and `above` from the root to the holder's parent."""
    tensors = way[-1].tensors
    siblings = [
        node for parent in (above + way)[-2:-1] for node in parent.children.values() if node.step.kind != "keys"
    ]
    among_tensors = all(node.tensors and node.tensors.count >= node.offered - node.skipped for node in siblings)
    types = tuple(node.type_name for node in above + way)
    return Leaf(tuple(node.step for node in way[1:]), types, among_tensors, bool(tensors and tensors.pins_storage))
