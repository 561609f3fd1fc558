"""`why`: every reference that has to go before an object's memory is free, and the statement that drops each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from jupyter_memlens._heap.retention.regions import Regions
from jupyter_memlens._heap.retention.remedies import Remedies, Remedy
from jupyter_memlens._heap.retention.slots import (
    Slot,
    entries_of,
    has_writable_keys,
    is_collection,
    is_editable,
    is_table,
    is_tuple,
    key_expression,
    slot_in,
)
from jupyter_memlens._heap.retention.trails import Target, Trail
from jupyter_memlens._heap.roots import Root
from jupyter_memlens._units import KB

LOOP_VARIABLE = "_memlens_key"
_MOST_LISTED = 6  # entries of one container; more that are alike get one statement
_DEEPEST = 8
_SMALLEST_PART = KB
_SMALLEST_SHARE = 0.01


@dataclass
class Keeper:
    root: Root
    trail: Trail  # from the root's value
    regions: set[int]  # of the target, that it keeps
    statement: str  # empty where it is left


@dataclass
class _Cut:
    """References that one statement drops, or that are left. `containers` lead to the first of them."""

    containers: list[Any]
    values: list[Any]
    statement: str
    is_drop: bool = False


class _Entry(NamedTuple):
    position: int
    slot: Slot
    cuts: list[_Cut]


class KeeperSearch:
    """It goes into containers as far as they are the user's to change, and cuts at the smallest entry."""

    def __init__(self, regions: Regions, target: Target) -> None:
        self._regions = regions
        self._target = target
        self._remedies = Remedies(regions, target)
        self._edited: set[int] = set()  # the regions of the shared containers that have been looked into

    def keepers(self) -> Iterator[Keeper]:
        """Variables come first, so that a container is edited under the user's name for it."""
        roots = zip(self._regions.roots, self._regions.entries, strict=True)
        near = [pair for pair in roots if pair[0].kind != "member" and any(map(self._target.is_near, pair[1]))]
        near.sort(key=lambda pair: pair[0].kind != "variable")
        cuts = [(root, cut) for root, entries in near for cut in self._cuts_of(root, entries)]
        for root, cut in cuts:
            values = [value for value in cut.values if self._target.is_reached(value, self._edited.__contains__)]
            regions = self._target.kept_from(start for value in values for start in self._target.starts_of(value))
            if self._matters(regions):
                trail = self._target.trail_from(values[0])
                yield Keeper(root, Trail([*cut.containers, *trail.objects], trail.ending), regions, cut.statement)

    def _matters(self, regions: set[int]) -> bool:
        size = sum(self._regions.sizes[region] for region in regions)
        return self._target.region in regions or size >= max(_SMALLEST_PART, _SMALLEST_SHARE * self._target.size)

    def _cuts_of(self, root: Root, entries: list[int]) -> list[_Cut]:
        if root.kind in ("variable", "local"):
            return self._cuts(root.values[0], Slot.assignable(root.expression, may_be_deleted=True), 0)
        if root.kind == "module":
            return self._cuts(root.values[0], Slot.assignable(root.expression), 0)
        statement = root.statement if any(map(self._target.leads_to_own, entries)) else ""
        return [_Cut([], list(root.values), statement)]

    def _cuts(self, value: Any, slot: Slot, depth: int) -> list[_Cut]:
        region = self._regions.region_of(value)
        layout = self._regions.kinds.of(value).layout
        if region is not None and (region in self._edited or not self._target.is_near(region)):
            return []
        if self._target.is_part(value) or depth > _DEEPEST or not is_editable(value, layout):
            if not self._target.starts_of(value):
                return []
            remedy = self._remedies.for_value(value, is_entry=depth > 0)
            statement = slot.statement_for(remedy)
            return [_Cut([], [value], statement, is_drop=remedy is Remedy.DROP and bool(statement))]
        if region is not None and not is_tuple(value, layout):  # each holder of a tuple needs a new one
            self._edited.add(region)
        return [replace(cut, containers=[value, *cut.containers]) for cut in self._cuts_inside(value, slot, depth)]

    def _cuts_inside(self, container: Any, holder: Slot, depth: int) -> list[_Cut]:
        layout = self._regions.kinds.of(container).layout
        entries = []
        of_keys = []
        may_delete = is_table(container) and has_writable_keys(container)
        for position, (key, member) in enumerate(entries_of(container, layout)):
            if is_table(container) and self._may_lead_there(key):
                of_keys += self._cuts(key, Slot(""), depth + 1)
            if self._may_lead_there(member):
                slot = replace(slot_in(holder, container, layout, key, position), may_be_deleted=may_delete)
                if cuts := self._cuts(member, slot, depth + 1):
                    entries.append(_Entry(position, slot, cuts))
        if is_collection(container) and holder.expression:
            return of_keys + _joined(container, holder.expression, entries)
        return of_keys + [cut for entry in entries for cut in entry.cuts]

    def _may_lead_there(self, value: object) -> bool:
        """A quick answer for the many numbers and strings in a large container."""
        if (region := self._regions.region_of(value)) is not None:
            return self._target.is_near(region)
        kind = self._regions.kinds.of(value)
        return bool(kind.references or kind.insides) and not self._regions.leads_everywhere(value)


def _joined(container: Any, expression: str, entries: list[_Entry]) -> list[_Cut]:
    """The cuts in a dict or a list, with one statement for many that are alike."""
    cuts = [cut for entry in entries for cut in entry.cuts]
    has_nothing_else = len(cuts) == len(container) and all(cut.is_drop and not cut.containers for cut in cuts)
    if has_nothing_else and len(cuts) > 1:
        return [_as_one(cuts, f"{expression}.clear()")]
    alike: defaultdict[str, list[tuple[int, _Cut]]] = defaultdict(list)
    for entry in entries:
        for cut in entry.cuts:
            is_loop = LOOP_VARIABLE in cut.statement
            body = cut.statement.replace(entry.slot.expression, f"{expression}[{LOOP_VARIABLE}]")
            alike[cut.statement if is_loop else body].append((entry.position, cut))
    joined = []
    for body, found in alike.items():
        group = [cut for _, cut in found]
        if len(group) <= _MOST_LISTED:
            joined += group
        else:
            keys = _keys_text(container, expression, [position for position, _ in found])
            joined.append(_as_one(group, body and f"for {LOOP_VARIABLE} in {keys}: {body}"))
    return joined


def _as_one(cuts: list[_Cut], statement: str) -> _Cut:
    return _Cut(cuts[0].containers, [value for cut in cuts for value in cut.values], statement)


def _keys_text(container: Any, expression: str, positions: list[int]) -> str:
    """An expression for the keys or indexes at these positions."""
    if not is_table(container):
        return f"range(len({expression}))" if len(positions) == len(container) else str(positions)
    if len(positions) == len(container):
        return f"list({expression})"
    keys = list(container)
    return f"[{', '.join(key_expression(expression, keys[position], position) for position in positions)}]"
