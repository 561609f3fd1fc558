"""What successive looks at the heap have found growing."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from .._evidence import Holding, Path
from .._scanning.census import Census, Reach
from .._scanning.growth import find_growth
from .._scanning.raw import instance_variables
from .._sources.files import is_users_module

_SMALLEST = 1000
_SMALLEST_REMEMBERED = 2000


@dataclass
class Look:
    census: Census
    count: int
    level: int


class Ledger:
    def __init__(self, first: Look) -> None:
        self.first = first
        self.first_wide: Look | None = None
        self.holdings: dict[tuple[Path, bool], Holding] = {}
        self._history: dict[tuple[Path, bool], list[tuple[int, int]]] = {}  # iterations and bytes

    def begin_wide(self, look: Look) -> None:
        look.census.root.prune(_SMALLEST_REMEMBERED)
        self.first_wide = look

    def paths(self) -> list[Path]:
        return [holding.path for holding in self.holdings.values() if holding.is_owned]

    def reach_of_libraries(self) -> Reach:
        return Reach(libraries={path[0].name for path in self.paths() if _is_librarys(path)})

    def unowned_types(self) -> frozenset[str]:
        return frozenset(holding.path[0].name for holding in self.holdings.values() if not holding.is_owned)

    def explained(self) -> float:
        """Bytes an iteration."""
        growing = [each for each in self.holdings.values() if each.is_owned and each.pace != 0]
        # A container that only a temporary leads to may be a library's.
        return sum(each.rate for each in growing if self.first_wide or not (each.temporary and each.new_items > 0))

    def update(self, look: Look, reach: Reach, *, has_locals: bool = True) -> None:
        found: dict[tuple[Path, bool], tuple[Holding, int]] = {}
        if self.first_wide and not look.census.sampled:
            found |= self._found_widely(self.first_wide, look, is_everywhere=reach.libraries is None)
        for holding in find_growth(self.first.census, look.census, self.paths()):
            if holding.is_owned and not _is_librarys(holding.path):
                found[holding.key] = holding, self.first.count
        for key, holding in self.holdings.items():
            if key not in found and _covers(reach, holding.path, has_locals):
                holding.pace = 0
        noted = {key: self._noted(*pair, look.count) for key, pair in found.items() if _matters(pair[0])}
        self.holdings = self.holdings | noted

    def update_unowned(self, look: Look) -> None:
        """Replaces the unowned holdings by those of a look that was taken after a collection."""
        kept = {key: holding for key, holding in self.holdings.items() if holding.is_owned}
        if self.first_wide and len(kept) < len(self.holdings):
            for holding in find_growth(self.first_wide.census, look.census, ()):
                if not holding.is_owned and _matters(holding):
                    kept[holding.key] = self._noted(holding, self.first_wide.count, look.count)
        self.holdings = kept

    def _found_widely(
        self, first: Look, look: Look, is_everywhere: bool
    ) -> dict[tuple[Path, bool], tuple[Holding, int]]:
        """A look that skips libraries charges their objects to others, so it is believed only about known paths."""
        if is_everywhere:
            look.census.root.prune(_SMALLEST_REMEMBERED)
        holdings = find_growth(first.census, look.census, self.paths())
        return {each.key: (each, first.count) for each in holdings if is_everywhere or each.key in self.holdings}

    def _noted(self, holding: Holding, since: int, count: int) -> Holding:
        history = self._history.setdefault(holding.key, [(since, holding.kept - holding.grown)])
        holding.rate, holding.seen_at = holding.grown / max(1, count - since), count
        earlier = self.holdings.get(holding.key)
        holding.top_rate = max(holding.rate, earlier.top_rate if earlier else 0)
        # Its pace since the latest look that leaves a fair stretch to judge by.
        middle = next((point for point in reversed(history[1:]) if count - point[0] >= max(2, count // 4)), None)
        if middle and middle[1] > history[0][1]:
            early = (middle[1] - history[0][1]) / max(1, middle[0] - history[0][0])
            holding.pace = max(0.0, (holding.kept - middle[1]) / (count - middle[0]) / early)
        history.append((count, holding.kept))
        return holding


def _matters(holding: Holding) -> bool:
    return holding.is_graph or holding.grown >= _SMALLEST


def _is_librarys(path: Path) -> bool:
    return path[0].kind == "module" and not is_users_module(instance_variables(sys.modules.get(path[0].name)))


def _covers(reach: Reach, path: Path, has_locals: bool) -> bool:
    if path[0].kind == "unowned":
        return reach.unowned_types != ()
    if _is_librarys(path):
        return reach.libraries != ()
    return has_locals or path[0].kind != "local"
