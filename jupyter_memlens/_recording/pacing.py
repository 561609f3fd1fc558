"""Time budgets. What a probe costs depends on the heap, so each is timed and spaced out."""

from __future__ import annotations

import math
from time import perf_counter


class Pacer:
    """Allows `share` of the run's time, and a head start that buys dense readings early on, when few exist."""

    def __init__(self, head_start: float, share: float) -> None:
        self._head_start = head_start
        self._share = share
        self._born = self._began = perf_counter()
        self.spent = 0.0
        self.last_cost = 0.0

    def left(self) -> float:
        elapsed = perf_counter() - self._born
        return self._head_start * math.sqrt(elapsed + 0.1) + self._share * elapsed - self.spent

    def is_due(self, boost: float = 1) -> bool:
        return boost * (self.left() + self.spent) >= self.spent

    def __enter__(self) -> None:
        self._began = perf_counter()

    def __exit__(self, *_: object) -> None:
        self.charge(perf_counter() - self._began)

    def charge(self, seconds: float) -> None:
        self.last_cost = seconds
        self.spent += seconds
