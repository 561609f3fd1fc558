"""Which of a run's loops are judged: every one that keeps memory, and the one that the run is mostly about."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from jupyter_memlens._loops.loop import Loop

_MOST_KEEPING = 8  # loops side by side that are judged for the memory that they keep


class Weight(NamedTuple):
    kept: int  # bytes; 0 where it is too little to count
    seconds: float  # tells the main loop from those that lead up to it
    has_proof: bool = False  # a holder has gained in each of its few iterations
    builds_object: bool = False  # it runs in a constructor, or what it keeps is a model's parameters
    runs_users_code: bool = True


class Choice(NamedTuple):
    followed: Loop
    judged: Loop  # an inner one, where the followed one has too few iterations
    is_set_up: bool = False


def choose_loops(weights: Mapping[Loop, Weight], active: Container[Loop]) -> list[Choice]:
    """The main one first. `weights` has the loops in the order in which they began."""
    return list(_Chooser(weights, active).choices())


class _Chooser:
    def __init__(self, weights: Mapping[Loop, Weight], active: Container[Loop]) -> None:
        parents = {loop.parent for loop in weights}
        self._weights = {loop: weight for loop, weight in weights.items() if loop in parents or not _is_one_call(loop)}
        self._active = active
        self._set_up: set[Loop] = set()

    def choices(self) -> Iterator[Choice]:
        outer = [loop for loop in self._weights if loop.parent is None]
        work = [loop for loop in outer if self._judged_in(loop)]
        self._set_up = {loop for loop in outer if self._leads_up_to_any(loop, work, outer)}
        for outermost in self._candidates_in(None):
            judged = self._judged_in(outermost)
            for loop in judged:
                yield Choice(loop if outermost.is_called else outermost, loop)
            if not judged:
                yield from self._too_short(outermost)
        keeping = [loop for loop in outer if loop in self._set_up and self._weights[loop].kept > 0]
        for loop in keeping[:_MOST_KEEPING]:
            yield Choice(loop, loop, is_set_up=True)

    def _leads_up_to_any(self, loop: Loop, work: list[Loop], in_order: list[Loop]) -> bool:
        """Whether it only prepares a later loop: it builds a model, or is a library's, or has a few iterations."""
        weight = self._weights[loop]
        position = in_order.index(loop)
        later = [self._weights[other] for other in work if in_order.index(other) > position]
        later = [other for other in later if not other.builds_object]
        if loop.is_chosen or not later:
            return False
        if weight.builds_object:
            return True
        if weight.runs_users_code and loop in work:
            return False
        return any(other.seconds > weight.seconds for other in later)

    def _candidates_in(self, parent: Loop | None) -> list[Loop]:
        """The main one among the loops directly inside, and then those that keep memory, by how much."""
        weights = {loop: weight for loop, weight in self._weights.items() if loop.parent is parent}
        weights = {loop: weight for loop, weight in weights.items() if loop not in self._set_up}
        chosen = [loop for loop in weights if loop.is_chosen]
        if chosen or not weights:
            return chosen
        main = max(weights, key=lambda loop: (parent is None and loop in self._active, weights[loop].seconds))
        keeping = sorted((loop for loop in weights if weights[loop].kept > 0), key=lambda loop: -weights[loop].kept)
        return list(dict.fromkeys([main, *keeping[:_MOST_KEEPING]]))

    def _judged_in(self, loop: Loop) -> list[Loop]:
        """The loop itself if it has iterations enough, and otherwise those inside it that have."""
        if loop.is_settled:
            return [loop]
        weight = self._weights[loop]
        inside = self._candidates_in(loop)
        if weight.has_proof and all(self._weights[inner].kept < weight.kept / 2 for inner in inside):
            return [loop]
        judged = [found for inner in inside for found in self._judged_in(inner)]
        if weight.has_proof and not judged:
            return [loop]
        return judged

    def _too_short(self, loop: Loop) -> Iterator[Choice]:
        if not _is_one_call(loop):
            yield Choice(loop, loop)
            return
        for inner in self._candidates_in(loop)[:1]:  # under a decorator, or a command line's `main`
            yield from self._too_short(inner)


def _is_one_call(loop: Loop) -> bool:
    return loop.started_by is not None and loop.count < 2
