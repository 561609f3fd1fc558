"""The memory of one object, and the ways that lead to it."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from jupyter_memlens._heap.retention.owners import spread
from jupyter_memlens._heap.retention.regions import Regions
from jupyter_memlens._units import KB

_NEARLY_ALL = 0.99
_SMALL_CONSTANT = KB
_LONGEST_TRAIL = 200

Ending = Literal["object", "part", "storage", "graph"]


class Trail(NamedTuple):
    """Each of the objects refers to the next. The last is the target, a part of it, or shares memory with it."""

    objects: list[Any]
    ending: Ending


class _Exit(NamedTuple):
    """A way out of a region."""

    objects: list[Any]
    region: int
    ending: Ending | None = None  # where the region is no object


class Target:
    def __init__(self, regions: Regions, region: int) -> None:
        self._regions = regions
        self.region = region
        self._is_inside = spread(regions, {region: 1}, self._may_be_part)
        self.size = sum(regions.sizes[each] for each in self.regions())
        sources = defaultdict(list)
        for source in range(len(regions)):
            for target in regions.successors(source):
                if target >= len(regions.heads) or not self._is_constant(target) or self._is_inside[target]:
                    sources[target].append(source)
        self._to_object = _distances([region], sources)
        bulk = _distances(self._bulk(), sources)
        self._to_part = _distances([region, *(each for each in bulk if self._is_inside[each])], sources)
        # A graph leads on to the weights and the data that went into it, which are not the object's to give up.
        self._is_own = spread(regions, {region: 1}, self._may_be_own)
        own_bulk = [each for each, distance in self._to_part.items() if distance == 0 and self._is_own[each]]
        self._to_own = _distances(own_bulk, sources)

    def regions(self) -> Iterator[int]:
        return (region for region, is_inside in enumerate(self._is_inside) if is_inside)

    def _is_constant(self, region: int) -> bool:
        is_atom = self._regions.kinds.of(self._regions.heads[region]).references is None
        return is_atom and self._regions.sizes[region] < _SMALL_CONSTANT

    def _may_be_part(self, region: int) -> bool:
        """An object's class is not its memory, nor is a string that the interpreter keeps anyway."""
        if region >= len(self._regions.heads):
            return True
        if self._regions.kinds.of(self._regions.heads[region]).layout.shape == "class":
            return False
        return not (region in self._regions.held_outside and self._is_constant(region))

    def _may_be_own(self, region: int) -> bool:
        return region not in self._regions.graph_nodes and self._may_be_part(region)

    def _bulk(self) -> list[int]:
        """The regions that make up nearly all of it. Whoever shares a setting with a model does not keep the model."""
        sizes = self._regions.sizes
        covered = 0
        smallest = 0
        for smallest in sorted(map(sizes.__getitem__, self.regions()), reverse=True):
            covered += smallest
            if covered >= _NEARLY_ALL * self.size:
                break
        return [region for region in self.regions() if sizes[region] >= smallest]

    def is_near(self, region: int) -> bool:
        """It leads to the object, or to its bulk."""
        return region in self._to_part

    @property
    def value(self) -> Any:
        return self._regions.heads[self.region]

    def owns(self, region: int | None) -> bool:
        """Whether a region is the object's memory other than through an autograd graph."""
        return region is not None and bool(self._is_own[region])

    def leads_to_own(self, region: int | None) -> bool:
        """Whether a region keeps the object, or much of the memory that it owns."""
        return region in self._to_own

    def is_part(self, value: object) -> bool:
        region = self._regions.region_of(value)
        return region is not None and self._to_part.get(region) == 0

    def kept_from(self, starts: Iterable[int]) -> set[int]:
        """The regions of the object's memory that these lead to."""
        seen = set(starts)
        pending = list(seen)
        while pending:
            for region in self._regions.successors(pending.pop()):
                if region not in seen and (self._is_inside[region] or self.is_near(region)):
                    seen.add(region)
                    pending.append(region)
        return {region for region in seen if self._is_inside[region]}

    def is_reached(self, value: object, avoiding: Callable[[int], bool]) -> bool:
        """From an object, without passing through the regions to avoid."""
        pending = list(seen := self.starts_of(value))
        while pending:
            region = pending.pop()
            if self._to_part[region] == 0:
                return True
            if not avoiding(region):
                onward = set(filter(self.is_near, self._regions.successors(region))) - seen
                seen |= onward
                pending += onward
        return False

    def starts_of(self, value: object) -> set[int]:
        """The first regions on the ways from an object to the target."""
        region = self._regions.region_of(value)
        starts = [region] if region is not None else (each.region for each in self._exits(value))
        return set(filter(self.is_near, starts))

    def trail_from(self, value: object) -> Trail:
        """The shortest one, and to the object itself if there is one."""
        reaches_object = any(region in self._to_object for region in self.starts_of(value))
        distances = self._to_object if reaches_object else self._to_part
        objects = [value]
        while distances.get(self._regions.region_of(objects[-1])) != 0 and len(objects) < _LONGEST_TRAIL:  # type: ignore[arg-type]
            exits = (each for each in self._exits(objects[-1]) if each.region in distances)
            nearest = min(exits, key=lambda each: (distances[each.region], each.ending is not None), default=None)
            if nearest is None:
                break
            objects += nearest.objects
            if nearest.ending:
                return Trail(objects, nearest.ending)
        return Trail(objects, "object" if reaches_object else "part")

    def _exits(self, start: object) -> Iterator[_Exit]:
        """Depth first, through the objects that have no region of their own."""
        regions = self._regions
        trail: dict[int, Any] = {}  # by id, since another thread may have made a cycle after the walk
        yield from self._hidden_exits(start, [])
        pending = [regions.children(start)]
        while pending:
            for child in pending[-1]:
                region = regions.region_of(child)
                if region is None and id(child) not in trail:
                    trail[id(child)] = child
                    yield from self._hidden_exits(child, trail.values())
                    pending.append(regions.children(child))
                    break
                if region is not None and self.is_near(region):
                    yield _Exit([*trail.values(), child], region)
            else:
                pending.pop()
                if trail:
                    trail.popitem()

    def _hidden_exits(self, value: object, trail: Iterable[Any]) -> Iterator[_Exit]:
        regions = self._regions
        for block in regions.blocks_of(regions.kinds.of(value).inside(value)):
            if block.region >= len(regions.heads):
                yield _Exit(list(trail), block.region, "storage")
        if id(value) in regions.histories:
            yield _Exit(list(trail), regions.histories[id(value)], "graph")


def _distances(goals: Iterable[int], sources: dict[int, list[int]]) -> dict[int, int]:
    distances = dict.fromkeys(goals, 0)
    queue = deque(distances)
    while queue:
        region = queue.popleft()
        for source in sources.get(region, ()):
            if source not in distances:
                distances[source] = distances[region] + 1
                queue.append(source)
    return distances
