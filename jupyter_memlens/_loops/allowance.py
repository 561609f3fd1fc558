"""How many events the search for loops in called code, and their counting, may take.

A fixed number is always granted, so that a short run is followed alike on any machine. Beyond it, events must not come
so fast that they slow the user's code, and only a clock can tell that.
"""

from __future__ import annotations

from time import perf_counter
from typing import NamedTuple


class Grant(NamedTuple):
    fixed: int
    a_second: int


# An event takes about 2 microseconds.
FOR_SEARCHING = Grant(15_000, 1000)
FOR_COUNTING = Grant(20_000, 10_000)


class EventAllowance:
    def __init__(self, grant: Grant) -> None:
        self.grant = grant
        self.spent = 0
        self._began = perf_counter()

    def left(self, stretch: int = 1) -> float:
        return stretch * (self.grant.fixed + self.grant.a_second * (perf_counter() - self._began)) - self.spent

    def spare(self) -> float:
        """What is left beyond half of the fixed number, which is kept for the user's own code."""
        return self.left() - self.grant.fixed / 2
