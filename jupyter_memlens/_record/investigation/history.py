"""What successive snapshots of the heap have found growing."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace

from jupyter_memlens._diagnose.growth import pace_of
from jupyter_memlens._diagnose.trend import find_trend
from jupyter_memlens._heap.difference import find_growth
from jupyter_memlens._heap.scope import Reach
from jupyter_memlens._heap.snapshot import Snapshot
from jupyter_memlens._heap.suspects import Suspects
from jupyter_memlens._platform.runtime.objects import instance_variables
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding, Progress
from jupyter_memlens._recording.paths import ITERATOR, LAST_TRACEBACK, Path
from jupyter_memlens._recording.readings import Reading
from jupyter_memlens._source.ownership import is_users_module

_Key = tuple[Path, bool]


@dataclass(frozen=True)
class LoopSnapshot:
    heap: Snapshot
    count: int
    reading: Reading
    reach: Reach
    has_locals: bool  # of the same functions as every other snapshot, so that a missing one has gone

    def covers(self, path: Path) -> bool:
        if path[0].kind == "unowned":
            return path[0].name in self.reach.unowned_types
        if _is_far(path):
            return bool(self.reach.libraries)
        if path[0].kind != "local" or self.has_locals:
            return True
        root = self.heap.root.children.get(path[0])
        return root is not None and root.offered > 0


class GrowthHistory:
    """A wide snapshot also has the variables of libraries, and the unowned objects, that a survey has pointed to."""

    def __init__(self, first: LoopSnapshot) -> None:
        self.first = first
        roots = first.heap.root.children.items()
        self.held_in_locals = sum(node.total.everything for step, node in roots if step.kind == "local")
        self.first_wide: LoopSnapshot | None = None
        self.net_growth = 0  # of all the variables together
        self.holdings: dict[_Key, Holding] = {}  # replaced, never changed, since the sampler's thread reads it
        self.at_highest: dict[_Key, Holding] = {}
        self._sizes: dict[_Key, list[tuple[int, int]]] = {}  # iterations and bytes

    def adopt_locals(self, snapshot: LoopSnapshot) -> None:
        """With no loop, a function's variables are there only while it runs, so each counts from its first sight."""
        for first in filter(None, (self.first, self.first_wide)):
            known = first.heap.root.children
            for step, root in snapshot.heap.root.children.items():
                if step.kind == "local" and root.offered and not (step in known and known[step].offered):
                    known[step] = root

    def suspects(self) -> Suspects:
        return {holding.path: holding.container for holding in self.holdings.values() if holding.is_owned}

    def new_and_sampled(self, snapshot: LoopSnapshot) -> Suspects:
        """Holders that a snapshot is the first to see growing, and that it has therefore followed only in part."""
        known = self.suspects()
        found = (holding for holding, _ in self._grown_since(self.first, snapshot).values())
        sampled = (each for each in found if each.is_owned and not (each.exact or each.is_graph))
        return {each.path: each.container for each in sampled if each.path not in known}

    def unowned_types(self) -> frozenset[str]:
        return frozenset(holding.path[0].name for holding in self.holdings.values() if not holding.is_owned)

    def has_unmeasured_graph(self) -> bool:
        """Whether a graph grows that is too large to walk whole. It explains any growth."""
        return any(each.is_graph and each.spans_passes and not each.exact for each in self.holdings.values())

    def explained(self) -> float:
        """Bytes an iteration."""
        growing = [each for each in self.holdings.values() if each.is_owned and not each.has_stopped]
        if not self.first_wide:  # a container that only a temporary leads to may be a library's
            growing = [each for each in growing if not (each.temporary and each.new_items > 0)]
        return sum(each.rate for each in growing)

    def update(self, snapshot: LoopSnapshot) -> None:
        self.net_growth = _in_variables(snapshot) - _in_variables(self.first)
        found = {} if snapshot.heap.sampled else self._grown_since(self.first_wide, snapshot)
        for key, (holding, since) in self._grown_since(self.first, snapshot).items():
            # The first snapshot may have reached only some of the containers that a holder stands for.
            is_partly_seen = key in found and bool(holding.inner) and found[key][0].grown > holding.grown
            if not (_is_far(holding.path) or is_partly_seen):
                found[key] = holding, since
        stopped = {
            key: replace(holding, progress=replace(holding.progress, pace=0))
            for key, holding in self.holdings.items()
            if key not in found and snapshot.covers(holding.path)
        }
        # Unowned tensors claim what the graphs have saved, so a snapshot that has them cannot size a variable's graphs.
        unchanged = {key: each for key, each in self.holdings.items() if each.is_owned and each.is_graph}
        unchanged = unchanged if snapshot.reach.unowned_types else {}
        noted = {key: self._noted(*pair, snapshot.count) for key, pair in found.items() if key not in unchanged}
        self.holdings = self.holdings | stopped | noted | unchanged

    def update_unowned(self, snapshot: LoopSnapshot) -> None:
        """Replaces the unowned holdings by those of a snapshot that was taken after a collection."""
        found = self._grown_since(self.first_wide, snapshot)
        survivors = {key: self._noted(*pair, snapshot.count) for key, pair in found.items() if not pair[0].is_owned}
        self.holdings = {key: each for key, each in self.holdings.items() if each.is_owned} | survivors

    def _grown_since(self, first: LoopSnapshot | None, snapshot: LoopSnapshot) -> dict[_Key, tuple[Holding, int]]:
        if first is None:
            return {}
        holdings = find_growth(first.heap, snapshot.heap, self.suspects())
        # The last traceback changes only as the run's own error ends it.
        holdings = [holding for holding in holdings if holding.path[0].name != LAST_TRACEBACK]
        wanted = (holding for holding in holdings if holding.is_graph or holding.grown >= thresholds.SMALLEST_HOLDING)
        return {each.key: (each, first.count) for each in wanted}

    def _noted(self, holding: Holding, since: int, count: int) -> Holding:
        sizes = self._sizes.setdefault(holding.key, [(since, holding.kept - holding.grown)])
        sizes.append((count, holding.kept))
        earlier = self.holdings.get(holding.key)
        rate = holding.grown / max(1, count - since)
        top_rate = max(rate, earlier.progress.top_rate if earlier else 0)
        counts, kept = zip(*dict(sizes).items(), strict=True)  # two snapshots may be of one count
        pace = pace_of(sizes, rate, top_rate)
        holding = replace(holding, progress=Progress(rate, top_rate, count, pace, find_trend(counts, kept).is_growing))
        if earlier:
            spans_passes = holding.spans_passes or (earlier.spans_passes and not holding.exact)
            holding = replace(holding, container=earlier.container, spans_passes=spans_passes)
        if holding.kept >= self.at_highest.get(holding.key, holding).kept:
            self.at_highest = self.at_highest | {holding.key: holding}
        return holding


def _in_variables(snapshot: LoopSnapshot) -> int:
    roots = snapshot.heap.root.children.items()
    return sum(node.total.everything for step, node in roots if not step.name.startswith(ITERATOR))


def _is_far(path: Path) -> bool:
    """Beyond the user's own variables."""
    root = path[0]
    is_librarys = root.kind == "module" and not is_users_module(instance_variables(sys.modules.get(root.name)))
    return is_librarys or root.kind == "unowned"
