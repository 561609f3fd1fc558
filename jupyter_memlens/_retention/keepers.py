"""`why`: every reference that has to go before an object's memory is free, and the statement that drops each."""

from __future__ import annotations

import collections
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jupyter_memlens._heap.layouts import Layout
from jupyter_memlens._retention.members import literal
from jupyter_memlens._retention.regions import Regions
from jupyter_memlens._retention.roots import Root
from jupyter_memlens._retention.trails import Target, Trail
from jupyter_memlens._runtime.objects import class_attribute, class_variables, instance_variables, owner_of_class
from jupyter_memlens._source.ownership import Owner
from jupyter_memlens._units import KB

_MOST_IN_A_CONTAINER = 6  # with more, the whole container is the keeper
_DEEPEST = 8
_SMALLEST_PART = KB
_SMALLEST_SHARE = 0.01
_TABLES = {id(cls) for cls in (dict, collections.OrderedDict, collections.defaultdict)}
_NO_KEY = object()


@dataclass
class Keeper:
    root: Root
    trail: Trail  # from the root's value
    regions: set[int]  # of the target, that it keeps
    statement: str


@dataclass
class _Cut:
    """A reference to drop, below the containers that `steps` lead through."""

    containers: list[Any]
    steps: str
    value: Any
    form: str = ""  # of its statement: "del {}"


class KeeperSearch:
    """It drops as little as it can: an entry rather than the dict, but never anything inside a library's object."""

    def __init__(self, regions: Regions, target: Target) -> None:
        self._regions, self._target = regions, target
        self._must_go: dict[int, bool] = {}  # of the shared containers that have been looked into

    def keepers(self) -> Iterator[Keeper]:
        """Variables come first, so that a container is edited under the user's name for it."""
        roots = zip(self._regions.roots, self._regions.entries, strict=True)
        for root, entries in sorted(roots, key=lambda pair: pair[0].kind != "variable"):
            if root.kind == "member" or not any(map(self._target.is_near, entries)):
                continue
            for cut in self._cuts_of(root):
                starts = self._target.starts_of(cut.value)
                regions = self._target.kept_from(starts if cut.form else entries)
                trail = self._target.trail_from(cut.value)
                statement = cut.form.format(root.name + cut.steps) if cut.form else root.statement
                if self._matters(regions):
                    yield Keeper(root, Trail([*cut.containers, *trail.objects], trail.ending), regions, statement)

    def _matters(self, regions: set[int]) -> bool:
        size = sum(self._regions.sizes[region] for region in regions)
        return self._target.region in regions or size >= max(_SMALLEST_PART, _SMALLEST_SHARE * self._target.size)

    def _is_edited(self, region: int) -> bool:
        """A way through such a container ends with the cuts inside it."""
        heads = self._regions.heads
        return region < len(heads) and not self._must_go.get(id(heads[region]), True)

    def _cuts_of(self, root: Root) -> list[_Cut]:
        if root.kind == "variable":
            return self._cuts(root.values[0], 0)
        near = [each for each in root.values if self._target.is_reached(each, self._is_edited)]
        return [_Cut([], "", each) for each in near[:1]]

    def _cuts(self, value: Any, depth: int) -> list[_Cut]:
        """A cut with no steps is of the reference to `value` itself."""
        region, whole = self._regions.region_of(value), [_Cut([], "", value)]
        if region is not None and not self._target.is_near(region):
            return []
        if id(value) in self._must_go:
            return whole if self._must_go[id(value)] else []
        is_editable = _is_editable(value, self._regions.kinds.of(value).layout)
        if self._target.is_part(value) or depth > _DEEPEST or not is_editable:
            return whole if self._target.is_reached(value, self._is_edited) else []
        if region is not None:
            self._must_go[id(value)] = False
        cuts = self._cuts_inside(value, depth)
        if cuts is None and region is not None:
            self._must_go[id(value)] = True
        return whole if cuts is None else cuts

    def _cuts_inside(self, container: Any, depth: int) -> list[_Cut] | None:
        """None where the container has to go as a whole, or would be left with little."""
        known = len(self._must_go)
        cuts = self._cuts_of_entries(container, depth)
        if cuts is not None and not self._is_mostly_parts(container, cuts):
            return cuts
        for looked_into in list(self._must_go)[known:]:  # their cuts are dropped with these
            del self._must_go[looked_into]
        return None

    def _is_mostly_parts(self, container: Any, cuts: list[_Cut]) -> bool:
        """As a `state_dict()` is of its model."""
        if not (type(container) is list or id(type(container)) in _TABLES):
            return False
        parts = [cut for cut in cuts if self._regions.region_of(cut.value) != self._target.region]
        return len(parts) >= max(2, len(container) / 2)

    def _cuts_of_entries(self, container: Any, depth: int) -> list[_Cut] | None:
        cuts: list[_Cut] = []
        for key, member in _entries(container):
            if self._regions.leads_everywhere(member) or not (found := self._cuts(member, depth + 1)):
                continue
            step, form = _step_to(container, key)
            if step is None or len(cuts) + len(found) > _MOST_IN_A_CONTAINER:
                return None
            cuts += [_Cut([container, *cut.containers], step + cut.steps, cut.value, cut.form or form) for cut in found]
        return cuts


def _is_editable(value: object, layout: Layout) -> bool:
    cls = type(value)
    if id(cls) in _TABLES or cls is list or cls is types.SimpleNamespace:
        return True
    if cls is type:
        return owner_of_class(value) is Owner.USER  # type: ignore[arg-type]
    if layout.shape != "plain" or layout.slots:
        return False
    return class_attribute(cls, "__setattr__") is object.__setattr__ and owner_of_class(cls) is Owner.USER


def _entries(container: Any) -> Iterator[tuple[Any, Any]]:
    if type(container) is list:
        yield from enumerate(container)
    elif id(type(container)) in _TABLES:
        yield from ((_NO_KEY, key) for key in dict.keys(container))
        yield from dict.items(container)
    elif type(container) is type:
        yield from list(class_variables(container).items())
    else:
        yield from list(instance_variables(container).items())
        yield "__class__", type(container)


def _step_to(container: Any, key: Any) -> tuple[str | None, str]:
    """A list's item is replaced, since deleting it would move the others."""
    if type(container) is list:
        return f"[{key}]", "{} = None"
    if id(type(container)) in _TABLES:
        text = literal(key)
        return text and f"[{text}]", "del {}"
    is_plain_name = type(key) is str and key.isidentifier() and not key.startswith("__")
    return f".{key}" if is_plain_name else None, "{} = None"
