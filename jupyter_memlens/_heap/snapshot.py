"""A breadth-first walk from the user's variables that charges every object to the first path that reaches it."""

from __future__ import annotations

import collections
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from jupyter_memlens._heap.graphs import Graph, GraphWalk
from jupyter_memlens._heap.layouts import Layout
from jupyter_memlens._heap.modules import current_modules
from jupyter_memlens._heap.reader import ObjectReader
from jupyter_memlens._heap.references import references_of
from jupyter_memlens._heap.samples import item_count, sample_of
from jupyter_memlens._heap.scope import USERS_ONLY, Named, Reach, Scope, unowned
from jupyter_memlens._heap.sizes import ObjectSizer
from jupyter_memlens._heap.suspects import HeldBack, Suspects
from jupyter_memlens._heap.tree import Node, Tensors
from jupyter_memlens._platform.runtime.arrays import listed, sparing_arrays
from jupyter_memlens._platform.runtime.collector import collector_paused
from jupyter_memlens._platform.runtime.faults import Faults
from jupyter_memlens._platform.runtime.objects import ONE_OWNER, reference_counts
from jupyter_memlens._platform.runtime.tensors import TensorReader, plain_tensors
from jupyter_memlens._platform.runtime.watchdog import Watchdog
from jupyter_memlens._recording.paths import ITEM, Path, Step

WORKING_BYTES = 150  # of the walk itself, an object, at worst
_DEEPEST_PATH = 30
# What else a walk does, in units of one plain object.
_WORK_OF_A_PATH = 15
_WORK_OF_INSIDES = 5  # of a tensor, an array or a library's object
_WORK_OF_A_GRAPH_NODE = 5
_FIRST_SHARE = 500  # objects of a path that are visited before any path gets more
_CHUNK = 20_000
_MOST_REMEMBERED = 400_000  # shared objects; a set of more ids takes over 60 MB while it grows
_MOST_NAMED = 5000
_MOST_SETTINGS = 4  # instances that have the attribute
_LARGEST_SETTING = 200  # bytes
_SCALARS = {id(cls) for cls in (type(None), bool, int, float, str)}
_TABLES = {id(dict), id(collections.OrderedDict)}


class _LongList:
    """The items of a list that have yet to be visited. Even to copy a huge one takes time and memory."""

    def __init__(self, items: list[Any]) -> None:
        self._items = items
        self._left = list.__len__(items)

    def __len__(self) -> int:
        return self._left

    def take(self, count: int) -> list[Any]:
        self._left -= count
        piece = slice(self._left, self._left + count)
        return listed(chain.from_iterable(map(list.__getitem__, [self._items], [piece])))


@dataclass(frozen=True)
class Limits:
    work: int  # objects, with paths, buffers and graph nodes counting as several
    sample: bool = False  # follow only the first share of each path
    extrapolate: bool = True  # what is left out counts like what was followed; otherwise sizes are lower bounds
    unsuspected: int | None = None  # objects of the variables that are not known to grow, beyond each first share
    spares_pages: bool = False  # touch only a sample of a large container, whose pages a fork shares

    def within(self, headroom: int) -> Limits:
        affordable = max(30_000, headroom // (3 * WORKING_BYTES))
        return replace(self, work=min(self.work, affordable))


@dataclass
class Snapshot:
    root: Node
    temporaries: frozenset[Step]
    sampled: bool
    objects: int
    work: int
    interrupted: bool = False
    meets_users_code: bool = False  # an instance of a class of the user's
    is_spread: bool = False  # its samples are spread evenly over their containers
    libraries: Mapping[Step, str] = field(default_factory=dict)  # the packages of the roots that are not the user's


def take_snapshot(
    scope: Scope,
    limits: Limits,
    faults: Faults,
    *,
    reach: Reach = USERS_ONLY,
    last: Suspects | None = None,
    progress: Callable[[int], None] | None = None,
) -> Snapshot:
    """The paths in `last` are charged only with what nothing else keeps.

    With `progress`, the snapshot is a command of its own, and an interrupt ends it with lower bounds.
    """
    with collector_paused(), plain_tensors(), sparing_arrays():
        walk = _Walk(scope, limits, reach, last or {}, faults, progress)
        try:
            return walk.run()
        finally:
            walk.let_go()  # a traceback would keep the walk, and the walk the user's objects


class _Walk:
    def __init__(
        self,
        scope: Scope,
        limits: Limits,
        reach: Reach,
        last: Suspects,
        faults: Faults,
        progress: Callable[[int], None] | None,
    ) -> None:
        self._scope = scope
        self._limits = limits
        self._reach = reach
        self._faults = faults
        self._progress = progress
        self._modules = current_modules()
        self._root = Node(Step("global"))
        self._held_back = HeldBack({self._node_at(path): container for path, container in last.items()})
        self._queue: collections.deque[tuple[Node, list[Any] | _LongList]] = collections.deque()
        self._rest: collections.deque[tuple[Node, list[Any] | _LongList]] = collections.deque()
        # A module's globals are reached through the module, not through each function and frame.
        self._seen = self._modules.ids_of_globals | set(map(id, scope.namespaces()))
        self._kinds = ObjectReader(self._modules)
        self._sizer = ObjectSizer(self._kinds)
        self._reader = TensorReader()
        self._histories: dict[Node, dict[int, Any]] = {}
        self._with_history: set[int] = set()
        self._temporaries: set[Step] = set()
        self._library_roots: set[Node] = set()
        self._locals: list[list[Any]] = []
        self._visited = 0
        self._work = 0
        # Unowned objects are told by not having been reached, so for them every variable is walked in full.
        self._spare = None if reach.unowned_types else limits.unsuspected
        self._meets_users_code = False
        self._watchdog = Watchdog()

    def let_go(self) -> None:
        self.__dict__.clear()

    def _node_at(self, path: Path) -> Node:
        node = self._root
        for step in path:
            node = node.child(step)
        return node

    def run(self) -> Snapshot:
        interrupted = False
        try:
            self._walk_all()
            self._measure_graphs()
        except KeyboardInterrupt:
            if self._progress is None:
                raise
            interrupted = True
            self._skip_all()
            self._record_graphs([Graph(partial=True) for _ in self._histories], list(self._histories))
        self._root.sum_up(self._limits.extrapolate)
        libraries = [Step("module", module) for module, _ in self._reach.libraries]
        return Snapshot(
            self._root,
            frozenset(self._temporaries),
            self._limits.sample,
            self._visited,
            self._work,
            interrupted,
            self._meets_users_code,
            self._limits.spares_pages,
            self._scope.libraries_of_locals() | {step: step.name.partition(".")[0] for step in libraries},
        )

    def _walk_all(self) -> None:
        temporaries: Named = {}
        variables, of_host = self._scope.globals()
        steps = [Step("global", name) for name in self._scope.newest]
        newest = [{step: variables.pop(step)} for step in steps if step in variables]
        in_functions = self._scope.locals()
        # A local's one owner may be a cell, which a closure leads to as well. This reference has it recorded as seen.
        self._locals = [list(values) for values in in_functions.values()]
        for roots in (variables, *newest, in_functions):
            temporaries |= {step: roots.pop(step) for step in list(roots) if self._scope.is_temporary(step)}
            self._walk(roots)
        self._temporaries = set(temporaries)
        if self._scope.only is None:
            self._walk({Step("module", name): [module] for name, module in self._modules.of_user().items()})
        self._walk(of_host)
        self._spare = None
        self._release_held_back()
        self._walk({Step("global", name): [value] for name, value in self._scope.iterators.items()})
        for (module, name), value in self._modules.variables(self._reach.libraries).items():
            node = self._node_at((Step("module", module), Step("attribute", name)))
            self._library_roots.add(node)
            self._offer(node, [value])
        self._walk({})
        self._walk({Step("unowned", str(at)): [value] for at, value in enumerate(self._scope.strays)})
        self._walk(temporaries)
        for roots in unowned(self._seen, self._modules, self._reach.unowned_types):
            self._walk(roots)

    def _release_held_back(self) -> None:
        for release in (self._held_back.release, self._held_back.release_cursors):
            for node, group, layout in release():
                self._expand(node, group, layout)
            self._walk({})

    def _walk(self, roots: Named) -> None:
        for step, named in roots.items():
            self._offer(self._root.child(step), named)
        # Each kind of root gets a start, however much the earlier ones took.
        most = max(self._limits.work, self._work + self._limits.work // 8)
        while self._queue or (self._rest and self._may_go_past_first_shares()):
            if self._work > most or self._watchdog.has_expired():
                break
            queue, share = (self._queue, _FIRST_SHARE) if self._queue else (self._rest, _CHUNK)
            node, values = queue.popleft()
            if len(values) > share:
                self._rest.append((node, values))
            taken = _take(values, min(share, len(values)))
            if self._spare is not None and queue is self._rest:
                self._spare -= len(taken)
            self._visit(node, taken)
        self._skip_all()

    def _may_go_past_first_shares(self) -> bool:
        has_spare = self._spare is None or self._spare > 0
        return has_spare and not self._limits.sample and len(self._seen) < _MOST_REMEMBERED

    def _skip_all(self) -> None:
        for queue in (self._queue, self._rest):
            while queue:
                node, values = queue.pop()
                node.skipped += len(values)

    def _offer(self, node: Node, values: list[Any] | _LongList) -> None:
        node.offered += len(values)
        self._queue.append((node, values))

    def _visit(self, node: Node, values: list[Any]) -> None:
        self._visited += len(values)
        self._work += _WORK_OF_A_PATH + len(values)
        if self._progress and len(values) > _FIRST_SHARE:
            self._progress(self._visited)
        for kind, group in self._claim(node, values).items():
            if kind not in self._kinds:
                self._meets_users_code |= self._modules.is_users_class(type(group[0]))
            layout = self._kinds.of(group[0]).layout
            if layout.shape in ("class", "module"):
                group = self._worth_entering(node, group, layout)
            if len(group) > node.count or not node.type_name:
                node.type_name = layout.name
                node.lineage = layout.lineage
            node.count += len(group)
            if group:
                node.identity = id(group[0]) if node.count == 1 else None
                if not self._held_back.hold(node, group, layout):
                    self._expand(node, group, layout)

    def _claim(self, node: Node, values: list[Any]) -> dict[int, list[Any]]:
        """The objects that are new, by type. One with a single owner cannot come up again, and needs no record."""
        seen = self._seen
        ways_to_cursors = self._held_back.ways_to_cursors
        one_owner = 0 if self._reach.unowned_types else ONE_OWNER
        groups: dict[int, list[Any]] = {}
        for value, references in zip(values, reference_counts(values), strict=True):
            if references > one_owner:
                if id(value) in seen:
                    if id(value) in self._with_history:
                        self._note_history(node, [value])
                    elif id(value) in ways_to_cursors:
                        ways_to_cursors[id(value)].append(node)
                    continue
                seen.add(id(value))
            kind = id(type(value))
            if kind in groups:
                groups[kind].append(value)
            else:
                groups[kind] = [value]
        return groups

    def _worth_entering(self, node: Node, group: list[Any], layout: Layout) -> list[Any]:
        """Libraries' classes and modules lead everywhere, so they are entered only where they are the root."""
        if node.step.kind == "module" or node in self._library_roots:
            return group
        wanted = self._modules.is_users_class if layout.shape == "class" else self._modules.is_users_module
        self._seen.difference_update(id(value) for value in group if not wanted(value))
        return list(filter(wanted, group))

    def _expand(self, node: Node, group: list[Any], layout: Layout) -> None:
        named = node.count <= _MOST_NAMED or any(child in self._histories for child in node.children.values())
        try:
            kind = self._kinds.of(group[0])
            self._sizer.add(node, group, kind, with_dicts=named)
            if kind.insides:
                self._work += _WORK_OF_INSIDES * len(group)
            if layout.shape == "tensor":
                self._note_history(node, list(filter(self._reader.has_history, group)))
            if self._limits.spares_pages:
                group = [member for member in group if not self._offer_sample(node, member, layout)]
            if not group:
                return
            if _is_one_long_list(group, layout) and node.depth < _DEEPEST_PATH:
                self._offer(node.child(ITEM), _LongList(group[0]))
                return
            for step, values in references_of(group, layout, named):
                if values and not _is_a_setting(step, values):
                    self._offer(node if _folds_into(node, step) else node.child(step), values)
        except RuntimeError:  # another thread has changed it meanwhile
            node.own.partial = True
        except Exception as error:
            node.own.partial = True
            self._faults.record(f"reading a {layout.name}", error)

    def _offer_sample(self, node: Node, container: Any, layout: Layout) -> bool:
        """False for one that is small enough to be listed whole."""
        length = item_count(container, layout)
        if length <= _FIRST_SHARE:
            return False
        for step, values in sample_of(container, layout, _FIRST_SHARE):
            node.child(step).offered += length - len(values)
            node.child(step).skipped += length - len(values)
            self._offer(node.child(step), values)
        return True

    def _note_history(self, node: Node, tensors: list[Any]) -> None:
        if tensors:
            self._histories.setdefault(node, {}).update((id(tensor), tensor) for tensor in tensors)
            self._with_history.update(map(id, tensors))
            self._seen.update(map(id, tensors))

    def _measure_graphs(self) -> None:
        """Piles first and temporaries last, so that the latest `loss` is not charged with the pile behind it."""
        late = {
            node
            for step, root in self._root.children.items()
            if step in self._temporaries or step.kind == "unowned"
            for node in _descendants(root)
        }
        order = sorted(self._histories, key=lambda node: (node in late, len(self._histories[node]) < 3))
        groups = [list(self._histories[node].values()) for node in order]
        walk = GraphWalk(self._sizer.buffers, self._limits.work // _WORK_OF_A_GRAPH_NODE)
        graphs = list(map(walk.measure, groups))
        self._work += _WORK_OF_A_GRAPH_NODE * sum(graph.nodes for graph in graphs)
        self._record_graphs(graphs, order)

    def _record_graphs(self, graphs: list[Graph], nodes: list[Node]) -> None:
        reader = self._reader
        for node, graph in zip(nodes, graphs, strict=True):
            tensors = list(self._histories[node].values())
            shapes = [reader.shape(tensor) for tensor in tensors[:_FIRST_SHARE]]
            node.tensors = Tensors(
                count=len(tensors),
                shape=shapes[0] if shapes.count(shapes[0]) == len(shapes) else None,
                dtype=str(reader.field(tensors[0], "dtype")).removeprefix("torch."),
                device=str(reader.field(tensors[0], "device")),
                own_bytes=sum(map(reader.own_bytes, tensors)),
                graph=graph,
                pins_storage=any(map(reader.pins_storage, tensors[:_FIRST_SHARE])),
                has_hooks=any(map(reader.awaits_gradient, tensors)),
            )
            node.own.graph_size += max(1, graph.size)
            node.own.graph_nodes += graph.nodes
            node.own.newest_node = graph.newest_node
            node.own.partial |= graph.partial
            for device, size in graph.on_devices.items():
                node.own.place(device, size, is_graph=True)


def _take(values: list[Any] | _LongList, count: int) -> list[Any]:
    """From the end, where a container that grows has its newest items."""
    if isinstance(values, _LongList):
        return values.take(count)
    taken = values[-count:]
    del values[-count:]
    return taken


def _is_one_long_list(group: list[Any], layout: Layout) -> bool:
    is_plain_list = layout.base is list and not layout.has_dict and not layout.slots
    return is_plain_list and len(group) == 1 and list.__len__(group[0]) > _FIRST_SHARE


def _is_a_setting(step: Step, values: list[Any]) -> bool:
    """A model or a trainer has thousands of flags, names and empty tables of hooks: most of a walk."""
    if step.kind != "attribute" or len(values) > _MOST_SETTINGS:
        return False
    if "hook" in step.name:
        return all(id(type(value)) in _TABLES and not value for value in values)
    return all(id(type(value)) in _SCALARS and sys.getsizeof(value) < _LARGEST_SETTING for value in values)


def _folds_into(node: Node, step: Step) -> bool:
    """A linked list is one path, however long."""
    return node.depth >= _DEEPEST_PATH or (step == node.step and step.kind in ("attribute", "inner"))


def _descendants(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children.values():
        yield from _descendants(child)
