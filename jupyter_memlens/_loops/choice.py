"""Which of a run's loops the report is about."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from jupyter_memlens._loops.loop import Loop

_INCIDENTAL = 1 / 4  # of the time of the longest loop beside it
_NEGLIGIBLE = 1 / 20  # of the time around it
_SHORT_RUN_SECONDS = 1


class Weight(NamedTuple):
    growth: int  # 0 where it is too little to count
    seconds: float
    has_proof: bool = False  # a holder has gained in each of its few iterations


class Choice(NamedTuple):
    followed: Loop
    judged: Loop  # an inner one, where the followed one has too few iterations


def choose_loops(weights: Mapping[Loop, Weight], active: Container[Loop], seconds: float) -> Choice | None:
    parents = {loop.parent for loop in weights}
    weights = {loop: each for loop, each in weights.items() if loop in parents or not _is_single_call(loop)}
    telling = {
        outer for loop, each in weights.items() if loop.is_settled or each.has_proof for outer in loop.ancestors()
    }

    def best_inside(parent: Loop | None, seconds_around: float) -> Loop | None:
        candidates = _plausible({loop: each for loop, each in weights.items() if loop.parent is parent}, seconds_around)
        return max(candidates, key=rank, default=None)

    def rank(loop: Loop) -> tuple[bool, bool, Weight]:
        # Where counting was given up in a first call, what that call kept is warm-up for all that is known.
        is_warm_up = _is_single_call(loop) and not loop.is_exact and loop not in telling
        weight = weights[loop]._replace(growth=0) if is_warm_up else weights[loop]
        return loop.is_chosen, loop in active and loop.parent is None, weight

    followed = best_inside(None, seconds)
    if followed is None:
        return None
    judged: Loop | None = followed
    while judged and not judged.is_settled:
        inner = best_inside(judged, weights[judged].seconds)
        if weights[judged].has_proof and (inner is None or weights[inner].growth < weights[judged].growth / 2):
            break
        judged = inner
    while judged is None and _is_single_call(followed):  # a decorator, or a command line's `main`
        if (inner := best_inside(followed, weights[followed].seconds)) is None:
            return None
        followed = inner
    if judged is None:
        return Choice(followed, followed)
    return Choice(judged if followed.is_called else followed, judged)


def _plausible(weights: Mapping[Loop, Weight], seconds_around: float) -> Iterator[Loop]:
    """Called code has many incidental loops. Only one that takes a good part of the time can be meant."""
    longest = max((weight.seconds for weight in weights.values()), default=0)
    for loop, weight in weights.items():
        is_minor = weight.seconds < _NEGLIGIBLE * seconds_around and not (
            loop.is_primary and _may_matter(weight, seconds_around)
        )
        is_incidental = is_minor or weight.seconds < _INCIDENTAL * longest
        if loop.is_chosen or not loop.is_called or not is_incidental:
            yield loop


def _is_single_call(loop: Loop) -> bool:
    return loop.started_by is not None and loop.count < 2


def _may_matter(weight: Weight, seconds_around: float) -> bool:
    """A user's loop that was a moment of a long run, and kept nothing, cannot give that run the all-clear."""
    return weight.growth > 0 or seconds_around < _SHORT_RUN_SECONDS
