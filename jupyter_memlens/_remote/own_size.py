"""Inside a worker: its private memory, at a small share of its time."""

from __future__ import annotations

import math
import os
from time import perf_counter, thread_time

from jupyter_memlens._platform.probes.heap import read_heap
from jupyter_memlens._platform.probes.workers import own_private, read_anonymous
from jupyter_memlens._recording import thresholds

_SHARE = 0.005
_SHARE_WHILE_COPYING = 0.1
_SHARE_OF_TALLIES = 0.01


class OwnSize:
    """Reading it takes milliseconds. Between readings, RSS tells of all growth but copy-on-write, and malloc's tally of
    a pile that fills the free memory which the worker has inherited."""

    def __init__(self) -> None:
        self._least_shared = math.inf
        self._pause = 0.0
        self._beside_heap: int | None = None
        self._follows_heap = True
        self.read()

    def read(self) -> int:
        began = thread_time()
        private = own_private()
        self._shared = read_anonymous(os.getpid()) - private
        self._tally_heap()
        if self._by_heap() > private + thresholds.NOTABLE:  # it allocates pages that it does not write
            self._follows_heap = False
        self._beside_heap = private - self._heap_in_use if self._follows_heap else None
        cost = thread_time() - began
        self._pause = min(max(2 * self._pause, cost / _SHARE_WHILE_COPYING), cost / _SHARE)
        if self._shared < self._least_shared - thresholds.NOISE:
            self._least_shared, self._pause = self._shared, cost / _SHARE_WHILE_COPYING
        self._due_at = perf_counter() + self._pause
        return private

    def estimate(self) -> int:
        if perf_counter() > self._due_at:
            return self.read()
        if self._follows_heap and perf_counter() > self._tally_due_at:
            self._tally_heap()
        return max(read_anonymous(os.getpid()) - self._shared, self._by_heap())

    def _by_heap(self) -> int:
        return 0 if self._beside_heap is None else self._beside_heap + self._heap_in_use

    def _tally_heap(self) -> None:
        began, heap = thread_time(), read_heap()
        self._heap_in_use = heap.in_use if heap else 0
        self._tally_due_at = perf_counter() + (thread_time() - began) / _SHARE_OF_TALLIES
