"""Inside a worker: its private memory, at a small share of its time."""

from __future__ import annotations

import math
import os
from time import perf_counter, thread_time

from jupyter_memlens._diagnosis import thresholds
from jupyter_memlens._probes.workers import own_private, read_anonymous

_SHARE = 0.005
_SHARE_WHILE_COPYING = 0.1  # a pile can be such growth too, where it fills free memory that the worker has inherited


class OwnSize:
    """Reading it takes milliseconds. Between readings, RSS tells of all growth but copy-on-write."""

    def __init__(self) -> None:
        self._least_shared = math.inf
        self._pause = 0.0
        self.read()

    def read(self) -> int:
        began = thread_time()
        private = own_private()
        self._shared = read_anonymous(os.getpid()) - private
        cost = thread_time() - began
        self._pause = min(max(2 * self._pause, cost / _SHARE_WHILE_COPYING), cost / _SHARE)
        if self._shared < self._least_shared - thresholds.NOISE:
            self._least_shared, self._pause = self._shared, cost / _SHARE_WHILE_COPYING
        self._due_at = perf_counter() + self._pause
        return private

    def estimate(self) -> int:
        return self.read() if perf_counter() > self._due_at else read_anonymous(os.getpid()) - self._shared
