"""Which roots keep each region alive. A set of roots is an integer, with a bit for each."""

from __future__ import annotations

from array import array
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping

from jupyter_memlens._heap.retention.regions import Regions
from jupyter_memlens._recording.readings import HOST


class Owners:
    def __init__(self, regions: Regions) -> None:
        self.regions = regions
        self.roots = regions.roots
        self.outside = 1 << len(self.roots)  # whatever the walk did not come through
        seeds = dict.fromkeys(regions.held_outside, self.outside)
        for position, entries in enumerate(regions.entries):
            for region in entries:
                seeds[region] = seeds.get(region, 0) | 1 << position
        self.of_region = spread(regions, seeds)

    def bytes_by_owners(self) -> Counter[tuple[int, str]]:
        """And by device. Dropping exactly those roots frees these bytes, so no byte is in two entries."""
        sizes: Counter[tuple[int, str]] = Counter()
        devices = self.regions.devices
        for region, (owners, size) in enumerate(zip(self.of_region, self.regions.sizes, strict=True)):
            sizes[owners, devices.get(region, HOST)] += size
        return sizes

    def positions(self, owners: int) -> Iterator[int]:
        """In `roots`."""
        owners &= ~self.outside
        while owners:
            lowest = owners & -owners
            yield lowest.bit_length() - 1
            owners ^= lowest


def spread(regions: Regions, seeds: Mapping[int, int], enters: Callable[[int], bool] | None = None) -> list[int]:
    """Gives every region the bits of all that lead to it."""
    labels = [0] * len(regions)
    distinct: dict[int, int] = {}  # one object for each set, however many regions have it
    for region, label in seeds.items():
        labels[region] = label
    queue = deque(_keepers_first(regions))
    is_queued = bytearray([True]) * len(labels)
    while queue:
        region = queue.popleft()
        is_queued[region] = False
        label = labels[region]
        for target in regions.successors(region) if label else ():
            joined = labels[target] | label
            if joined != labels[target] and (enters is None or enters(target)):
                labels[target] = distinct.setdefault(joined, joined)
                if not is_queued[target]:
                    is_queued[target] = True
                    queue.append(target)
    return labels


def _keepers_first(regions: Regions) -> Iterator[int]:
    """Reverse postorder, in which a region comes after all that lead to it, cycles aside. So one pass labels it."""
    finished = array("i")
    is_seen = bytearray(len(regions))
    for start in range(len(regions)):
        pending = [start]
        while pending:
            region = pending.pop()
            if region < 0:
                finished.append(~region)
            elif not is_seen[region]:
                is_seen[region] = True
                pending.append(~region)
                pending += regions.successors(region)
    return reversed(finished)
