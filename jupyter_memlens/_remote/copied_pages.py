"""In the parent: which of its containers a forked worker is copying, page by page.

An object has the same address in both, and Linux tells which of a process's pages have become its own. So this needs
nothing from the worker.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from itertools import islice
from typing import Any

from jupyter_memlens._heap.holders import HolderReader
from jupyter_memlens._heap.layouts import layout_of
from jupyter_memlens._heap.paths import path_text
from jupyter_memlens._heap.samples import item_count, sample_of
from jupyter_memlens._heap.scope import Scope
from jupyter_memlens._heap.snapshot import Snapshot
from jupyter_memlens._heap.tree import Node
from jupyter_memlens._platform.probes.pages import PageMap
from jupyter_memlens._recording.paths import ITEM, Path
from jupyter_memlens._recording.workers import CopiedContainer

_SAMPLE = 1000  # items; this process copies a page for each
_FEWEST_COPIED = 10  # of the sample, for its share to mean something
_FEWEST_ITEMS = 200
_MOST_CONTAINERS = 6


def find_copied(
    snapshot: Snapshot, scope: Scope, before: PageMap, after: PageMap, offset: float
) -> list[CopiedContainer]:
    """The largest share first. It disturbs the items that it reads, so each call needs a new `offset` below 1."""
    reader = HolderReader()
    found = []
    pages_copied = after.count_copied_since(before)
    candidates = sorted(_containers(snapshot.root, ()), key=lambda pair: -pair[1].total.size)
    for path, node in candidates[:_MOST_CONTAINERS]:
        addresses = _addresses_in(reader.values_at(scope, path), offset)
        copied = sum(after.is_own(address) and before.is_shared(address) for address in addresses)
        if copied < _FEWEST_COPIED:
            continue
        items = node.children[ITEM]
        # Of a large item only the page with its reference count is copied, and small ones share theirs.
        pages = min(items.total.references, items.total.size / mmap.PAGESIZE)
        share = min(1.0, copied / len(addresses) * pages / pages_copied)
        found.append(CopiedContainer(path_text(path), node.type_name, items.offered, items.total.size, share))
    return sorted(found, key=lambda each: -each.share)


def _containers(node: Node, path: Path) -> Iterator[tuple[Path, Node]]:
    """The outermost ones that are long."""
    for step, child in node.children.items():
        items = child.children.get(ITEM)
        if items and items.offered >= _FEWEST_ITEMS * max(1, child.count):
            yield (*path, step), child
        else:
            yield from _containers(child, (*path, step))


def _addresses_in(containers: list[Any], offset: float) -> list[int]:
    addresses: list[int] = []
    for container in containers:
        layout = layout_of(type(container))
        count = _SAMPLE // len(containers)
        length = item_count(container, layout)
        if length and layout.base is dict:  # its newest items say nothing of the others
            stride = max(1, length // count)
            addresses += map(id, islice(dict.values(container), int(offset * stride), None, stride))
        elif length:
            addresses += map(id, next(sample_of(container, layout, count, offset))[1])
    return addresses
