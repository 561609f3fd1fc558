"""What successive looks at the heap have found growing."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from jupyter_memlens._evidence import Holding, Path
from jupyter_memlens._heap.census import Census
from jupyter_memlens._heap.growth import find_growth
from jupyter_memlens._heap.roots import Reach
from jupyter_memlens._heap.suspects import Suspects
from jupyter_memlens._runtime.objects import instance_variables
from jupyter_memlens._source.files import is_users_module

_SMALLEST = 1000

Key = tuple[Path, bool]


@dataclass
class Look:
    census: Census
    count: int
    level: int
    reach: Reach
    has_locals: bool

    def covers(self, path: Path) -> bool:
        if path[0].kind == "unowned":
            return path[0].name in self.reach.unowned_types
        return bool(self.reach.libraries) if _is_far(path) else self.has_locals or path[0].kind != "local"


class Ledger:
    """A wide look also has the variables of libraries, and the unowned objects, that a survey has pointed to."""

    def __init__(self, first: Look) -> None:
        self.first = first
        self.first_wide: Look | None = None
        self.holdings: dict[Key, Holding] = {}
        self.net_growth = 0  # of all the variables together
        self._history: dict[Key, list[tuple[int, int]]] = {}  # iterations and bytes

    def suspects(self) -> Suspects:
        return {holding.path: holding.container for holding in self.holdings.values() if holding.is_owned}

    def unowned_types(self) -> frozenset[str]:
        return frozenset(holding.path[0].name for holding in self.holdings.values() if not holding.is_owned)

    def has_unmeasured_graph(self) -> bool:
        """One that grows and is too deep to walk here. It explains any growth, and more looks would add nothing."""
        return any(each.is_graph and each.spans_passes and not each.exact for each in self.holdings.values())

    def explained(self) -> float:
        """Bytes an iteration."""
        growing = [each for each in self.holdings.values() if each.is_owned and each.pace != 0]
        # A container that only a temporary leads to may be a library's.
        return sum(each.rate for each in growing if self.first_wide or not (each.temporary and each.new_items > 0))

    def update(self, look: Look) -> None:
        self.net_growth = look.census.root.total.everything - self.first.census.root.total.everything
        found = self._grown_since(self.first_wide, look) if self.first_wide and not look.census.sampled else {}
        found |= {key: pair for key, pair in self._grown_since(self.first, look).items() if not _is_far(key[0])}
        for key, holding in self.holdings.items():
            if key not in found and look.covers(holding.path):
                holding.pace = 0
        self.holdings = self.holdings | {key: self._noted(*pair, look.count) for key, pair in found.items()}

    def update_unowned(self, look: Look) -> None:
        """Replaces the unowned holdings by those of a look that was taken after a collection."""
        found = self._grown_since(self.first_wide, look) if self.first_wide else {}
        survivors = {key: self._noted(*pair, look.count) for key, pair in found.items() if not pair[0].is_owned}
        self.holdings = {key: each for key, each in self.holdings.items() if each.is_owned} | survivors

    def _grown_since(self, first: Look, look: Look) -> dict[Key, tuple[Holding, int]]:
        holdings = find_growth(first.census, look.census, self.suspects())
        return {each.key: (each, first.count) for each in holdings if each.is_graph or each.grown >= _SMALLEST}

    def _noted(self, holding: Holding, since: int, count: int) -> Holding:
        history = self._history.setdefault(holding.key, [(since, holding.kept - holding.grown)])
        holding.rate, holding.seen_at = holding.grown / max(1, count - since), count
        earlier = self.holdings.get(holding.key)
        holding.container = earlier.container if earlier else holding.container
        holding.top_rate = max(holding.rate, earlier.top_rate if earlier else 0)
        holding.spans_passes |= not holding.exact and earlier is not None and earlier.spans_passes
        # Its pace since the latest look that leaves a fair stretch to judge by.
        middle = next((point for point in reversed(history[1:]) if count - point[0] >= max(2, count // 4)), None)
        if middle and middle[1] > history[0][1]:
            early = (middle[1] - history[0][1]) / max(1, middle[0] - history[0][0])
            late = (holding.kept - middle[1]) / (count - middle[0])
            # Two looks may fall within one tooth of a sawtooth, so its average has to have kept up too.
            holding.pace = max(0.0, min(late / early, 1.2 * holding.rate / max(1, holding.top_rate)))
        history.append((count, holding.kept))
        return holding


def _is_far(path: Path) -> bool:
    """Beyond the user's own variables."""
    root = path[0]
    is_librarys = root.kind == "module" and not is_users_module(instance_variables(sys.modules.get(root.name)))
    return is_librarys or root.kind == "unowned"
