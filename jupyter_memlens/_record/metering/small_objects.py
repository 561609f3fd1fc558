"""The bytes in Python's small objects, which malloc does not see and of which Python tells only the number."""

from __future__ import annotations

import sys

from jupyter_memlens._budget import EARNED, Account
from jupyter_memlens._units import MB

_SMALLEST_BYTES = 16
TYPICAL_BYTES = 64


class SmallObjects:
    """They are taken to be of typical size, or smaller where the memory outside malloc has no room for that."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._count = self._outside_at_count = 0
        self._first: tuple[int, int] | None = None  # count and estimate

    def size(self, outside_malloc: int, fresh: bool) -> int:
        has_moved = abs(outside_malloc - self._outside_at_count) > MB // 4
        if fresh or self._account.has_credit(EARNED if has_moved else 1):
            with self._account.timing():
                self._count, self._outside_at_count = sys.getallocatedblocks(), outside_malloc
        estimate = min(TYPICAL_BYTES * self._count, outside_malloc)
        first_count, first_estimate = self._first = self._first or (self._count, estimate)
        # The room also moves as malloc's own pages are trimmed and touched again, so the count has to bear it out.
        least, most = sorted(size * (self._count - first_count) for size in (_SMALLEST_BYTES, TYPICAL_BYTES))
        return TYPICAL_BYTES * first_count + min(most, max(least, estimate - first_estimate))
