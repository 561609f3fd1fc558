"""The heap as a graph of regions, small enough to keep in a kernel that is nearly full.

An object with one reference lives and dies with its owner, so it is part of its owner's region. Only an object that is
referred to several times heads a region of its own, as do the nodes of autograd graphs and shared buffers.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, islice
from typing import Any, NamedTuple

from jupyter_memlens._heap.graphs import NODE_BYTES
from jupyter_memlens._heap.modules import current_modules
from jupyter_memlens._heap.reader import MAY_BE_UNTOUCHED, Kind, ObjectReader, address_of
from jupyter_memlens._heap.retention.autograd import map_graphs
from jupyter_memlens._heap.retention.buffers import merged
from jupyter_memlens._heap.roots import Root
from jupyter_memlens._libraries.library import Buffer, Insides
from jupyter_memlens._platform.probes.file_ranges import FileRanges
from jupyter_memlens._platform.probes.heap import untouched_bytes
from jupyter_memlens._platform.runtime.arrays import listed
from jupyter_memlens._platform.runtime.objects import ONE_OWNER, reference_counts
from jupyter_memlens._platform.runtime.watchdog import Watchdog
from jupyter_memlens._recording.readings import HOST

REGION_BYTES = 220  # of our own memory
_NOWHERE = -1  # the region of what leads everywhere
_CHUNK = 10_000
_LARGEST_SMALL_OBJECT = 512  # Python's own allocator serves these, and malloc the rest
_MANY_BUFFERS = 50_000
_LARGE_BUFFER = 16_000  # among many, only these are worth an address
_SAMPLING_STEP = 32
_SCRAMBLE = 0x9E3779B97F4A7C15  # addresses are regular, and a sample of them must not be


class Placed(NamedTuple):
    """A block of memory, which has a region of its own or is part of its only claimant's."""

    region: int
    size: int
    address: int


class Regions:
    """Past `most` regions, small shared objects are sampled by their address, and each stands for many."""

    def __init__(self, roots: Sequence[Root], namespaces: Sequence[object], most: int) -> None:
        modules = current_modules()
        self.roots = roots
        self.kinds = ObjectReader(modules)
        self._most = most
        self._index = dict.fromkeys((*modules.ids_of_globals, *map(id, namespaces)), _NOWHERE)
        self.heads: list[Any] = []  # of the first regions; the rest are graph nodes and buffers
        self.sizes = array("q")
        self.devices: dict[int, str] = {}  # of the regions that are not on the host
        self.entries: list[list[int]] = []  # the regions of each root
        self.held_outside: set[int] = set()  # regions with a reference that the walk did not find
        self.histories: dict[int, int] = {}  # the head node of a tensor, by its id
        self.graph_nodes = range(0)  # the regions that are nodes of autograd graphs
        self.blocks: dict[tuple[str, int], Placed] = {}  # by the device and address of each buffer
        self.outside_malloc: set[int] = set()  # regions with a buffer from a library's own allocator
        self.objects = self.small_objects = self.in_malloc = 0
        self.is_partial = False
        self._sampled_types: set[int] = set()
        self._found = array("q")  # references to each head
        self._weights: dict[int, int] = {}
        self._uncounted: set[int] = set()  # regions whose references cannot all be found
        self._targets, self._ends = array("i"), array("q")  # each walked region's edges, one after another
        self._later_edges: dict[int, list[int]] = {}
        self._last_source = array("i")
        self._claims: list[tuple[Buffer, int]] = []
        self._with_history: list[tuple[Any, int]] = []

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def is_sampled(self) -> bool:
        return bool(self._sampled_types)

    def region_of(self, value: object) -> int | None:
        """None for an object that heads none."""
        region = self._index.get(id(value))
        return None if region == _NOWHERE else region

    def leads_everywhere(self, value: object) -> bool:
        return self._index.get(id(value)) == _NOWHERE or self.kinds.is_everyones(value)

    def successors(self, region: int) -> Sequence[int]:
        later = self._later_edges.get(region, ())
        if region >= len(self._ends):
            return later
        walked = self._targets[self._ends[region - 1] if region else 0 : self._ends[region]]
        return [*walked, *later] if later else walked

    def children(self, value: object) -> Iterator[Any]:
        """What the walk went on to from an object."""
        kind = self.kinds.of(value)
        insides = kind.inside(value)
        for references in (kind.references(value) if kind.references else (), insides.references):
            for chunk in _chunks(references):
                yield from compress(chunk, map(self._was_followed, chunk, reference_counts(chunk)))
        yield from insides.in_c

    def _was_followed(self, value: object, references: int) -> bool:
        if id(value) in self._index:
            return self._index[id(value)] != _NOWHERE
        may_be_left_out = self.is_partial or id(type(value)) in self._sampled_types
        return not (may_be_left_out and references > ONE_OWNER)

    def blocks_of(self, insides: Insides) -> list[Placed]:
        places = (self.blocks.get((buffer.device, buffer.address)) for buffer in insides.buffers)
        return [placed for placed in places if placed]

    def build(self, progress: Callable[[int], None]) -> None:
        """An interrupt, or the watchdog, leaves what has been walked so far."""
        watchdog = Watchdog()

        def check() -> None:
            progress(self.objects)
            if watchdog.has_expired():
                raise KeyboardInterrupt

        self.entries = list(map(self._enter, self.roots))
        try:
            while len(self._ends) < len(self.heads):
                self._walk(len(self._ends), check)
        except KeyboardInterrupt:
            self.is_partial = True
        self._add_graphs()
        in_torch_or_arrow = self._add_blocks()
        if not self.is_partial:
            self.held_outside = set(self._with_unfound_references(in_torch_or_arrow))

    def _enter(self, root: Root) -> list[int]:
        regions = [self._head(value) for value in root.values]
        regions = [region for region in regions if region != _NOWHERE]
        for region in regions:
            self._found[region] += 1 + root.passing + (root.kind != "member")  # the root's own list is the first
        return regions

    def _head(self, value: object) -> int:
        region = self._index.get(id(value))
        if region is not None:
            return region
        region = self._index[id(value)] = _NOWHERE if self.kinds.is_everyones(value) else len(self.heads)
        if region != _NOWHERE:
            self.heads.append(value)
            self.sizes.append(0)
            self._found.append(0)
            self._last_source.append(_NOWHERE)
        return region

    def _sampled_head(self, value: object, siblings: int) -> int:
        """The same object always gets the same answer, or a stricter one, whichever path meets it."""
        crowding = len(self.heads) / self._most
        kind = self.kinds.of(value)
        is_one_of_many = siblings == _CHUNK or id(type(value)) in self._sampled_types or crowding > 2 / 3
        if crowding < 1 / 3 or not is_one_of_many or _is_large(value, kind):
            return self._head(value)
        self._sampled_types.add(id(type(value)))
        weight = _SAMPLING_STEP ** max(1, int(3 * crowding))
        if (id(value) * _SCRAMBLE >> 40) % weight:
            return _NOWHERE
        region = self._head(value)
        self._weights[region] = weight
        return region

    def _walk(self, region: int, check: Callable[[], None]) -> None:
        """The inner loop runs once for every reference in the heap, so it calls as little as it can."""
        index = self._index
        kinds = self.kinds
        found = self._found
        last_source = self._last_source
        first_edge = len(self._targets)
        weight = self._weights.get(region, 1)
        owned: list[Any] = [self.heads[region]]
        unread: list[Iterator[Any]] = []  # the rest of huge containers
        size = small = objects = small_objects = 0
        try:
            while owned or unread:
                if owned:
                    value = owned.pop()
                    kind = kinds.get(id(type(value))) or kinds.of(value)
                    own = (kind.size_of(value) + kind.overhead + 15) & ~15
                    objects += 1
                    if own <= _LARGEST_SMALL_OBJECT:
                        small += own
                        small_objects += 1
                    else:
                        size += own - _untouched(value, own)
                    if kind.insides:
                        size += self._add_insides(value, kind.insides(value), region, unread)
                    if kind.references is None:
                        continue
                    references = iter(kind.references(value))
                else:
                    references = unread.pop()
                try:
                    children = listed(islice(references, _CHUNK))
                except RuntimeError:  # another thread has changed it meanwhile
                    self.is_partial = True
                    continue
                if len(children) == _CHUNK:
                    unread.append(references)
                    self.objects, objects = self.objects + objects, 0
                    check()
                for child, count in zip(children, reference_counts(children), strict=False):
                    target = index.get(id(child))
                    if target is None:
                        if count <= ONE_OWNER:
                            owned.append(child)
                            continue
                        target = self._sampled_head(child, len(children))
                    if target != _NOWHERE:
                        found[target] += 1
                        if last_source[target] != region:
                            last_source[target] = region
                            self._targets.append(target)
                child = None  # it would count as a reference, as would the list
                children.clear()
        finally:
            self._ends.append(len(self._targets))
            self.sizes[region] += weight * (size + small)
            self.objects += objects
            self.small_objects += weight * small_objects
            self.in_malloc += weight * size
        if weight > 1:
            self._uncounted.update(self._targets[first_edge:], (region,))
        if region % _CHUNK == 0:
            check()

    def _add_insides(self, value: object, insides: Insides, region: int, unread: list[Iterator[Any]]) -> int:
        self._claims += [(buffer, region) for buffer in insides.buffers if buffer.size]
        if len(self._claims) > _MANY_BUFFERS:
            self.kinds.smallest_array = self.kinds.smallest_storage = _LARGE_BUFFER
        unread.append(iter(insides.references))
        for each in insides.in_c:
            self._link(region, self._head(each))
        if insides.has_history:
            self._with_history.append((value, region))
        return insides.size

    def _link(self, source: int, target: int) -> None:
        self._later_edges.setdefault(source, []).append(target)

    def _add_graphs(self) -> None:
        tensors, self._with_history = self._with_history, []
        graphs = map_graphs([tensor for tensor, _ in tensors])
        first = len(self)
        self.is_partial |= graphs.is_partial
        self.graph_nodes = range(first, first + graphs.nodes)
        self.sizes.extend([NODE_BYTES] * graphs.nodes)
        self.in_malloc += NODE_BYTES * graphs.nodes
        for (tensor, region), head in zip(tensors, graphs.heads, strict=False):
            if head is not None:
                self.histories[id(tensor)] = first + head
                self._link(region, first + head)
        for source, target in graphs.edges:
            self._link(first + source, first + target)
        for node, leaf in graphs.leaves:
            if self._index.get(leaf, _NOWHERE) != _NOWHERE:
                self._link(first + node, self._index[leaf])
        self._claims += [(buffer, first + node) for buffer, node in graphs.buffers if buffer.size]

    def _add_blocks(self) -> list[range]:
        """Returns the addresses of the blocks that several objects share."""
        files = FileRanges()
        shared = []
        for block in merged(self._claims):
            size = block.resident_size(files)
            device = block.first.device
            size *= min(self._weights.get(claimant, 1) for claimant in block.claimants)
            claimants = set(block.claimants)
            if len(claimants) == 1 and device == HOST:
                (region,) = claimants
                self.sizes[region] += size
            else:
                region = len(self)
                self.sizes.append(size)
                for claimant in claimants:
                    self._link(claimant, region)
            if device != HOST:
                self.devices[region] = device
            elif size and all(buffer.in_malloc for buffer in block.buffers):
                self.in_malloc += max(size, block.size)
            elif size:
                self.outside_malloc.add(region)
            if len(block.buffers) > 1:
                shared.append(range(block.first.address, block.end))
            placed = Placed(region, size, block.first.address)
            self.blocks.update({(device, buffer.address): placed for buffer in block.buffers})
        return shared

    def _with_unfound_references(self, shared: list[range]) -> Iterator[int]:
        for region, count in enumerate(reference_counts(self.heads)):
            unfound = count - (ONE_OWNER - 1) - self._found[region]
            if unfound > 0 and region not in self._uncounted and not self._is_explained(region, unfound, shared):
                yield region

    def _is_explained(self, region: int, unfound: int, shared: list[range]) -> bool:
        """torch and Arrow keep, out of the collector's sight, the arrays whose memory they have been given."""
        value = self.heads[region]
        shape = self.kinds.of(value).layout.shape
        if shape == "tensor":
            return unfound == 1 and self.kinds.tensors.cls._use_count(value) > 1
        if shape == "array":
            address = address_of(value)
            return any(address in each for each in shared)
        return False


def _chunks(references: Any) -> Iterator[list[Any]]:
    references = iter(references)
    while chunk := listed(islice(references, _CHUNK)):
        yield chunk


def _is_large(value: object, kind: Kind) -> bool:
    return kind.size(value) > _LARGEST_SMALL_OBJECT or bool(kind.inside(value).buffers)


def _untouched(value: object, size: int) -> int:
    """`bytes(n)` takes no memory until it is read."""
    return untouched_bytes(id(value), size) if size >= MAY_BE_UNTOUCHED and type(value) is bytes else 0
