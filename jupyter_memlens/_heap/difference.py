"""Which reference paths grew between two snapshots."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import pairwise

from jupyter_memlens._heap.graphs import Graph
from jupyter_memlens._heap.listing import leaf_of, piles_up
from jupyter_memlens._heap.merging import joined, with_alike_joined
from jupyter_memlens._heap.paths import hops_of, path_text, step_text
from jupyter_memlens._heap.snapshot import Snapshot
from jupyter_memlens._heap.tree import Node, Totals, is_numbered, merged, with_numbered_globals_folded
from jupyter_memlens._libraries.registry import remedy_for
from jupyter_memlens._platform.runtime.tensors import MODULE_TABLES
from jupyter_memlens._recording.holdings import DeviceShare, Holding
from jupyter_memlens._recording.paths import ITEM, Path, Step, overlap

_NOTHING = Node(ITEM)
_CONTENTS = ("item", "keys")
_MOST_HOLDINGS = 40
_FEWEST_ALIKE = 5
_MOSTLY = 0.7


def find_growth(before: Snapshot, after: Snapshot, known: Collection[Path]) -> list[Holding]:
    """The largest first. Where the two snapshots have seen different parts of a container, only `known` paths count."""
    olds = before.root.children
    news = after.root.children
    news = with_numbered_globals_folded(news, news.keys() - olds.keys())
    holdings = [each for step, node in news.items() for each in _grown(olds.get(step, _NOTHING), [node], known)]
    holdings = with_alike_joined(holdings)
    largest = sorted(holdings, key=lambda holding: -holding.grown)[:_MOST_HOLDINGS]
    return [_with_its_root(holding, after) for holding in largest]


def _with_its_root(holding: Holding, snapshot: Snapshot) -> Holding:
    root = holding.path[0]
    if snapshot.is_spread:  # a path that leads through a sample, as into a long list of slots, stands for the rest too
        nodes = (snapshot.root.find(holding.path[:end]) for end in range(1, len(holding.path) + 1))
        scale = math.prod(node.offered / max(1, node.offered - node.skipped) for node in nodes if node and node.skipped)
        holding = replace(holding, kept=round(scale * holding.kept), grown=round(scale * holding.grown))
    library = holding.library or snapshot.libraries.get(root, "")
    return replace(holding, temporary=root in snapshot.temporaries, library=library)


def _grown(old: Node, trail: list[Node], known: Collection[Path]) -> Iterator[Holding]:
    """All that grows inside one of a library's wholes is one holding. Graphs keep their own paths, for the edit."""
    holdings = _grown_below(old, trail, known)
    if not trail[-1].lineage.is_whole:
        yield from holdings
        return
    inside = []
    for holding in holdings:
        if holding.is_graph:
            has_unnamed_steps = any(step.kind == "inner" for step in holding.path[len(trail) :])
            yield replace(holding, holder=path_text(holding.path[: len(trail)])) if has_unnamed_steps else holding
        else:
            inside.append(holding)
    if inside:
        yield replace(joined(inside, len(trail)), type_name=trail[-1].type_name)


def _grown_below(old: Node, trail: list[Node], known: Collection[Path]) -> Iterator[Holding]:
    new = trail[-1]
    if old.total == new.total:
        return
    path = tuple(node.step for node in trail)
    if not (_saw_the_same(old, new) or _is_known(path, old, known)):
        return
    was_folded = any(other[: len(path) + 1] == (*path, ITEM) for other in known)
    olds, news = _comparable_children(old, new, was_folded=was_folded)
    contents = [step for step, child in news.items() if _gained_items(olds.get(step, _NOTHING), child, old, new)]
    if contents:
        contents = [step for step in news if step.kind in _CONTENTS or step in contents]
    elif _is_a_state(new) or _is_longer_chain(old, trail):
        contents = list(news)
    yield from _holdings(_part(old, olds, contents), [*trail[:-1], _part(new, news, contents)])
    for step in news.keys() - contents:
        yield from _grown(olds.get(step, _NOTHING), [*trail, news[step]], known)


def _saw_the_same(old: Node, new: Node) -> bool:
    return not (old.skipped or new.skipped) or old.offered - old.skipped == new.offered - new.skipped


def _is_known(path: Path, old: Node, known: Collection[Path]) -> bool:
    """Whether it leads to a known holder, or lies in one and the earlier snapshot has at least a sample of it."""
    was_sampled = old.offered > old.skipped
    return any(overlap(path, other) and (was_sampled or len(path) <= len(other)) for other in known)


def _comparable_children(old: Node, new: Node, *, was_folded: bool) -> tuple[dict[Step, Node], dict[Step, Node]]:
    """A small dict's keys are steps of their own, until it turns out to be a dict that gains keys."""
    added = [step for step in new.children if step.kind == "key" and step not in old.children]
    gains_keys = len(added) > 1 or any(map(is_numbered, added))
    if old.count and len(_numbered(new.children)) > len(_numbered(old.children)) + 1:  # as from setattr in a loop
        return _folded(old.children, _numbered(old.children)), _folded(new.children, _numbered(new.children))
    has_items = was_folded or ITEM in new.children or ITEM in old.children
    if has_items or (gains_keys and old.count) or _entries_grow_in_turn(old, new):
        return _folded(old.children, _entries(old.children)), _folded(new.children, _entries(new.children))
    return old.children, new.children


def _entries_grow_in_turn(old: Node, new: Node) -> bool:
    """Of many alike, as the models of an ensemble are, several have grown and the others are still to come."""
    entries = [child for step, child in new.children.items() if step.kind == "key" and step in old.children]
    if len(entries) < _FEWEST_ALIKE or len({child.type_name for child in entries}) > 1:
        return False
    gains = [child.total.everything - old.children[child.step].total.everything for child in entries]
    return 2 <= sum(gain > max(gains) / 2 for gain in gains) <= gains.count(0)


def _entries(children: dict[Step, Node]) -> set[Step]:
    return {step for step in children if step.kind in ("key", "index", "item")}


def _numbered(children: dict[Step, Node]) -> set[Step]:
    return {step for step in children if step.kind == "attribute" and is_numbered(step)}


def _folded(children: dict[Step, Node], steps: set[Step]) -> dict[Step, Node]:
    if steps <= {ITEM}:
        return children
    items = merged(ITEM, [child for step, child in children.items() if step in steps])
    return {step: child for step, child in children.items() if step not in steps} | {ITEM: items}


def _gained_items(old: Node, new: Node, old_parent: Node, new_parent: Node) -> bool:
    if new.step.kind == "inner":
        return new.offered - old.offered > max(0, new_parent.offered - old_parent.offered)
    return new.step.kind in _CONTENTS and (new.offered > old.offered or new.count > old.count + old.skipped)


def _is_a_state(node: Node) -> bool:
    """Tensors that are replaced together, like an LSTM's `(h, c)`, share one history and need one edit."""
    if node.step.kind == "unowned":
        return True
    return node.type_name in ("tuple", "list") and any(child.tensors for child in node.children.values())


def _is_longer_chain(old: Node, trail: list[Node]) -> bool:
    """A linked list folds into one node, which has more objects than lead to it."""
    new = trail[-1]
    return new.step.kind == "attribute" and trail[-2].offered == 1 and new.offered > max(old.offered, 1)


def _part(node: Node, children: dict[Step, Node], steps: list[Step]) -> Node:
    """The node with only some of its children."""
    part = Node(node.step)
    part.type_name, part.count, part.offered = node.type_name, node.count, node.offered
    part.max_items, part.tensors, part.own = node.max_items, node.tensors, node.own
    part.identity = node.identity
    part.lineage = node.lineage
    part.children = {step: children[step] for step in steps if step in children}
    part.total = Totals()
    for totals in (node.own, *(child.total for child in part.children.values())):
        part.total.add(totals)
    return part


def _holdings(old: Node, trail: list[Node]) -> Iterator[Holding]:
    new = trail[-1]
    if _has_more_history(old, new):
        yield _of_graphs(old, trail)
    touched = old.total.untouched - new.total.untouched
    if new.total.size > old.total.size:
        yield _of_objects(old, trail)
    elif touched > 0 and new.total.size == old.total.size:
        kept = new.total.size - new.total.untouched
        yield replace(_of_objects(old, trail), kept=kept, grown=touched, capacity=new.total.size)


def _has_more_history(old: Node, new: Node) -> bool:
    """Two walks that were cut short find different amounts of the same graph, so its tensors have to be others."""
    if not (_has_unmeasured_graph(old) or _has_unmeasured_graph(new)):
        return new.total.graph_nodes > old.total.graph_nodes
    if not new.total.graph_size:
        return False
    return new.total.newest_node != old.total.newest_node or _items(new) > _items(old)


def _has_unmeasured_graph(node: Node) -> bool:
    return any(trail[-1].tensors and trail[-1].tensors.graph.partial for trail in node.tensor_trails())


def _items(node: Node) -> int:
    return max((child.count + child.skipped for child in node.children.values()), default=node.count)


def _common(old: Node, trail: list[Node], is_graph: bool) -> Holding:
    new = trail[-1]
    kept, earlier = (node.total.graph_size if is_graph else node.total.size for node in (new, old))
    max_items = next((node.max_items for node in reversed(trail[-2:]) if node.max_items), None)
    new_items = _items(new) - _items(old) if new.children else new.count - old.count
    before, now = (node.total.by_device(of_graphs=is_graph) for node in (old, new))
    parts = {device: DeviceShare(size, max(0, size - before.get(device, 0))) for device, size in now.items()}
    return Holding(
        path=tuple(node.step for node in trail),
        holder="",
        is_graph=is_graph,
        kept=kept,
        grown=max(0, kept - earlier),
        items=_items(new),
        new_items=new_items,
        type_name=new.type_name,
        device=max(parts, key=lambda device: (parts[device].grown, parts[device].kept)),
        parts=parts if len(parts) > 1 else {},
        exact=not new.total.partial,
        max_items=max_items,
        container=new.identity if new_items > 0 else None,
        capacity=kept * max_items // max(1, _items(new)) if max_items else None,
    )


def _of_objects(old: Node, trail: list[Node]) -> Holding:
    holding = _common(old, trail, is_graph=False)
    new = trail[-1]
    is_unsized = new.total.unsized > old.total.unsized
    to_bytes = _heaviest_trail(new)
    below = list(_while_mostly_there(new, to_bytes))
    named = _while_named(trail, below, is_unsized=is_unsized)
    return replace(
        holding,
        holder=path_text(tuple(node.step for node in named)),
        hops=hops_of([*trail, *below], of_graphs=False),
        bulk=tuple(node.step for node in to_bytes),
        slack=new.total.slack,
        unsized=is_unsized,
        library=_library_around(trail),
        remedy=remedy_for(_signs_of(trail), _signs_of([*trail, *to_bytes])),
    )


def _heaviest_trail(node: Node) -> list[Node]:
    trail: list[Node] = []
    while node.children:
        node = max(node.children.values(), key=lambda child: child.total.size)
        trail.append(node)
    return trail


def _while_mostly_there(holder: Node, below: list[Node]) -> Iterator[Node]:
    """The first step, and those after it that each have most of their parent's bytes."""
    for parent, child in pairwise([holder, *below]):
        if parent is not holder and child.total.size < _MOSTLY * parent.total.size:
            return
        yield child


def _while_named(trail: list[Node], below: list[Node], *, is_unsized: bool) -> list[Node]:
    """As far as the holder's name goes. It does not go past the objects that cannot be sized, which may have most."""
    named = [*trail, *below[:1]]
    for node in below[1:]:
        is_past_private = named[-1].step.kind == "attribute" and named[-1].step.name.startswith("_")
        if is_past_private or not _has_name(node.step) or (is_unsized and not node.total.unsized):
            break
        named.append(node)
    whole = next((position for position, node in enumerate(named) if node.lineage.is_whole), len(named))
    return named[: whole + 1]


def _has_name(step: Step) -> bool:
    if step.kind == "attribute":
        return step.name not in ("base", "_base", "*", *MODULE_TABLES)
    return step.kind != "inner"


def _library_around(trail: list[Node]) -> str:
    """The package of the object that the last node is part of. Python's own containers belong to whoever has them."""
    is_own_owner = trail[-1].lineage.is_whole or trail[0].step.kind == "unowned"
    owners = trail if is_own_owner else trail[:-1]
    libraries = [node.lineage.library for node in owners if node.lineage.library is not None]
    return libraries[-1] if libraries else ""


def _signs_of(trail: list[Node]) -> set[str]:
    return {sign for node in trail for sign in (step_text(node.step), *node.lineage.names)}


def _of_graphs(old: Node, trail: list[Node]) -> Holding:
    holding = _common(old, trail, is_graph=True)
    new = trail[-1]
    ways = sorted(new.tensor_trails(), key=lambda way: -way[-1].own.graph_size)
    groups = [tensors for way in ways if (tensors := way[-1].tensors)]
    graph = functools.reduce(Graph.plus, (tensors.graph for tensors in groups), Graph())
    leaves = [leaf_of(trail[:-1], way) for way in ways]
    in_order = [tuple(node.step for node in way[1:]) for way in new.tensor_trails()]
    alike = [steps for steps in in_order if len(steps) == len(leaves[0].steps)]
    return replace(
        holding,
        leaves=leaves,
        holder=path_text(*((*holding.path, *steps) for steps in alike or [()])),
        hops=hops_of([*trail[:-1], *ways[0]], of_graphs=True),
        items=sum(tensors.count for tensors in groups),
        own_bytes=sum(tensors.own_bytes for tensors in groups),
        saved=graph.operations(),
        new_nodes=new.total.graph_nodes - old.total.graph_nodes,
        spans_passes=any(map(piles_up, groups)),
        unsized=graph.unsized or graph.partial,
        has_hooks=any(tensors.has_hooks for tensors in groups),
        is_whole=not graph.was_freed,
    )
