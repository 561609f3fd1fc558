"""One cause is one finding, however many paths it grows on."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from jupyter_memlens._heap.paths import path_text, shared_start, shared_text
from jupyter_memlens._recording.holdings import DeviceShare, Holding
from jupyter_memlens._recording.paths import ITERATOR, Path

_MOST_NAMED = 4


def with_alike_joined(holdings: list[Holding]) -> list[Holding]:
    """Joins the same attribute of many objects of one class under one variable, such as a table in each layer.

    They are filled by one line, and are too many to trace one by one. One that has most of the growth stays apart.
    """
    groups: dict[Hashable, list[Holding]] = {}
    for holding in holdings:
        depth = len(holding.path)
        is_attribute = holding.path[-1].kind == "attribute" and not holding.is_graph
        kind = (holding.path[0], holding.path[-1], holding.hops[depth - 2].type) if is_attribute else holding.key
        groups.setdefault((kind, holding.type_name, holding.device), []).append(holding)
    by_path: dict[tuple[Path, bool], list[Holding]] = {}
    for group in groups.values():
        for holding in _as_one_if_even(group):
            by_path.setdefault(holding.key, []).append(holding)
    return [joined(group, len(path)) if len(group) > 1 else group[0] for (path, _), group in by_path.items()]


def _as_one_if_even(group: list[Holding]) -> list[Holding]:
    sizes = [member.grown for member in group]
    if len(group) <= _MOST_NAMED or 2 * max(sizes) > sum(sizes):
        return group
    paths = [member.path for member in group]
    return [replace(joined(group, len(shared_start(paths))), holder=shared_text(paths), alike=len(group))]


def joined(group: list[Holding], depth: int) -> Holding:
    """Holdings of one snapshot as one, whose path is the first steps that they share."""
    largest = max(group, key=lambda member: member.grown)
    return replace(
        _with_sums(largest, group),
        path=largest.path[:depth],
        inner=(*largest.path[depth:], *largest.inner),
        bulk=(*largest.path[depth:], *largest.bulk),
        items=largest.items,
        new_items=largest.new_items,
        container=None,
        unsized=any(member.unsized for member in group),
    )


def merged_by_line(holdings: list[Holding]) -> list[Holding]:
    groups: dict[Hashable, list[Holding]] = {}
    for holding in holdings:
        # An iterator's backlog drains into the loop's result, so together they would seem to stand still.
        stands_alone = holding.temporary or holding.path[0].name.startswith(ITERATOR)
        location = holding.store.location if holding.store and not stands_alone else None
        line = (location.file, location.line, location.source) if location else holding.path
        groups.setdefault((line, holding.is_graph, holding.device), []).append(holding)
    return [_merged(group) if len(group) > 1 else group[0] for group in groups.values()]


def _without_emptied(group: list[Holding]) -> list[Holding]:
    """Those that a later look no longer found have the size that they once had, which is not to be added."""
    latest = max(member.progress.seen_at or 0 for member in group)
    return [member for member in group if not (member.has_stopped and (member.progress.seen_at or 0) < latest)]


def _merged(group: list[Holding]) -> Holding:
    most_used = max(group, key=lambda each: (each.usage.backward, bool(each.store and each.store.why_no_fix)))
    is_withheld = most_used.store is not None and bool(most_used.store.why_no_fix)
    group = _without_emptied(group)  # only now, since an edit of the line would reach those too
    largest = max(group, key=lambda each: (not each.has_stopped, each.kept))
    paces = [member.progress.pace for member in group]
    # Where they fill in turn, each has stopped by itself, and only the timeline can tell of them all.
    pace = None if None in paces or len(set(map(bool, paces))) > 1 else largest.progress.pace
    rate = sum(member.rate for member in group)
    return replace(
        _with_sums(largest, group),
        holder=_holder_of_all(group, largest),
        progress=replace(largest.progress, rate=rate, top_rate=max(rate, largest.progress.top_rate), pace=pace),
        usage=most_used.usage,
        store=most_used.store if is_withheld else largest.store,
    )


def _with_sums(largest: Holding, group: list[Holding]) -> Holding:
    return replace(
        largest,
        kept=sum(member.kept for member in group),
        grown=sum(member.grown for member in group),
        parts=_parts_of_all(group),
        items=sum(member.items for member in group),
        new_items=sum(member.new_items for member in group),
        new_nodes=sum(member.new_nodes for member in group),
        own_bytes=sum(member.own_bytes for member in group),
        slack=sum(member.slack for member in group),
        exact=all(member.exact for member in group),
        released=all(member.released for member in group),
        capacity=sum(filter(None, (member.capacity for member in group)))
        if all(member.capacity for member in group)
        else None,
    )


def _parts_of_all(group: list[Holding]) -> dict[str, DeviceShare]:
    parts: dict[str, DeviceShare] = {}
    for holding in group:
        for device, part in holding.by_device.items():
            kept, grown = parts.get(device, (0, 0))
            parts[device] = DeviceShare(kept + part.kept, grown + part.grown)
    return parts if len(parts) > 1 else {}


def _holder_of_all(group: list[Holding], largest: Holding) -> str:
    """Such as `scores['a' | 'b'][*]`, with what the largest one shows beyond its path."""
    paths = sorted(member.path for member in group)
    own = path_text(largest.path)
    together = path_text(*paths)
    is_one_family = len({path[0] for path in paths}) == 1 and together != path_text(paths[0])
    if is_one_family and largest.holder.startswith(own):
        return together + largest.holder.removeprefix(own)
    names = list(dict.fromkeys(member.holder for member in group))
    if len(names) > 1 and shared_start(paths):
        return shared_text(paths)
    return ", ".join(names[:_MOST_NAMED])
