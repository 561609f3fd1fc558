"""Time budgets. What a probe costs depends on the heap, so each is timed and spaced out."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from time import perf_counter, thread_time


class Pacer:
    """Allows `share` of the run's time, and a head start that buys dense readings early on, when few exist."""

    def __init__(self, head_start: float, share: float) -> None:
        self._head_start = head_start
        self._share = share
        self._born = perf_counter()
        self.spent = 0.0
        self.last_cost = 0.0

    def left(self) -> float:
        elapsed = perf_counter() - self._born
        return self._head_start * math.sqrt(elapsed + 0.1) + self._share * elapsed - self.spent

    def is_due(self, boost: float = 1) -> bool:
        return boost * (self.left() + self.spent) >= self.spent

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        """By the thread's CPU time, so that a busy machine does not make a probe seem costly."""
        began = thread_time()
        try:
            yield
        finally:
            self.charge(thread_time() - began)

    def charge(self, seconds: float) -> None:
        self.last_cost = seconds
        self.spent += seconds
