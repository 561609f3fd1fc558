"""Observing whether backward passes use the tensors that a holder keeps."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from jupyter_memlens._heap.holders import HolderReader
from jupyter_memlens._heap.scope import Scope
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._platform.runtime.autograd import BackwardHook
from jupyter_memlens._platform.runtime.objects import ONE_OWNER, reference_counts
from jupyter_memlens._platform.runtime.tensors import plain_tensors
from jupyter_memlens._recording.holdings import BackwardUse, Holding, Usage
from jupyter_memlens._recording.paths import Path, overlap

_FRESH_AN_ITERATION = 4  # tensors of one holder that get a hook as they are stored
_MOST_FRESH = 64
_LEFTOVERS_A_TIME = 16
_MOST_LEAVINGS = 8


@dataclass(eq=False)
class _Batch:
    """Tensors that were hooked together, and what it means if a backward pass reaches one."""

    meaning: BackwardUse
    size: int
    reached: int = 0


@dataclass
class _Watched:
    use: BackwardUse = BackwardUse.NONE
    was_read: bool = False  # in this iteration
    aliases: set[str] = field(default_factory=set)
    fresh: list[_Batch] = field(default_factory=list)
    has_hooks: bool = False
    changes_in_place: bool = False
    shares_containers: bool = False
    stores: int = 0
    leavings: int = 0

    def on_backward(self, batch: _Batch) -> None:
        batch.reached += 1
        use = batch.meaning
        if use is BackwardUse.BESIDE and self.was_read:
            use = BackwardUse.POSSIBLE
        if use is BackwardUse.CONSUMED and 2 * batch.reached <= batch.size:  # perhaps only the last `loss`
            use = BackwardUse.LATER
        self.use = max(self.use, use)


class BackwardObserver:
    def __init__(self) -> None:
        self._watched: dict[Path, _Watched] = {}
        self._in_iteration: dict[Loop, set[Path]] = {}
        self._hooks: list[BackwardHook] = []
        self._reader = HolderReader()

    def usage_of(self, path: Path) -> Usage:
        related = [each for other, each in list(self._watched.items()) if overlap(path, other)]
        return Usage(
            backward=max((each.use for each in related if each.has_hooks), default=BackwardUse.UNKNOWN),
            saw_stores=any(each.stores for each in related),
            aliases=frozenset().union(*(each.aliases.copy() for each in related)),
            changes_in_place=any(each.changes_in_place for each in related),
            shares_containers=any(each.shares_containers for each in related),
        )

    def note_change_in_place(self, path: Path) -> None:
        self._of(path).changes_in_place = True

    def note_shared_container(self, path: Path) -> None:
        self._of(path).shares_containers = True

    def note_aliases(self, path: Path, names: Iterable[str]) -> None:
        self._of(path).aliases.update(names)

    def note_read(self, loop: Loop, path: Path) -> None:
        self._of(path).was_read = True
        self._in_iteration.setdefault(loop, set()).add(path)

    def watch_stored(self, loop: Loop, holding: Holding, tensors: list[Any]) -> None:
        """`tensors` have just been put in the holder. The list must be the caller's only reference to them."""
        watched = self._of(holding.path)
        if len(watched.fresh) >= _FRESH_AN_ITERATION * len(holding.leaves) or watched.stores >= _MOST_FRESH:
            return
        watched.stores += 1
        self._in_iteration.setdefault(loop, set()).add(holding.path)
        for at, references in enumerate(reference_counts(tensors)):
            has_another_name = holding.new_items > 0 and references > ONE_OWNER
            batch = self._hook(watched, [tensors[at]], BackwardUse.BESIDE if has_another_name else BackwardUse.THROUGH)
            watched.fresh.append(batch)

    def end_iteration(self, loop: Loop) -> None:
        for path in self._in_iteration.pop(loop, ()):
            watched = self._watched[path]
            for batch in watched.fresh:
                batch.meaning = BackwardUse.LATER
            watched.fresh, watched.was_read = [], False

    def watch_leftovers(self, scope: Scope, holdings: list[Holding]) -> None:
        """What a loop leaves in its holders as it ends."""
        with plain_tensors():
            for holding in holdings:
                watched = self._of(holding.path)
                watched.leavings += 1
                if watched.leavings <= _MOST_LEAVINGS:
                    tensors = self._reader.tensors_in(scope, holding)
                    self._hook(watched, _spread(tensors, _LEFTOVERS_A_TIME), BackwardUse.CONSUMED)

    def close(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def _of(self, path: Path) -> _Watched:
        return self._watched.setdefault(path, _Watched())

    def _hook(self, watched: _Watched, tensors: list[Any], meaning: BackwardUse) -> _Batch:
        batch = _Batch(meaning, len(tensors))
        self._hooks += [BackwardHook(tensor, functools.partial(watched.on_backward, batch)) for tensor in tensors]
        watched.has_hooks |= bool(tensors)
        return batch


def _spread(items: list[Any], most: int) -> list[Any]:
    """Evenly, with both ends."""
    if len(items) <= most:
        return items
    return [items[at * (len(items) - 1) // (most - 1)] for at in range(most)]
