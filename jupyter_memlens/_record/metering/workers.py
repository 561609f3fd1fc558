"""The memory of worker processes over a run."""

from __future__ import annotations

import sys
from collections.abc import Collection
from dataclasses import dataclass
from operator import attrgetter
from time import perf_counter, thread_time

from jupyter_memlens._platform.probes.workers import Worker, read_anonymous, read_workers
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import WorkerGrowth

_SHARE = 0.01  # of the sampler's time
_SHARE_AFTER_JUMP = 0.1
_JUMP = 0.1  # of their highest level
_MOST_REMEMBERED = 256


@dataclass
class _Life:
    first: Worker
    largest: Worker
    first_read_at: float
    last_read_at: float
    left_out: int = 0

    def growth(self) -> WorkerGrowth:
        first = self.first
        last = self.largest
        return WorkerGrowth(last.pid, last.name, last.private - first.private, last.anonymous - first.anonymous)

    def took_turns_with(self, other: _Life) -> bool:
        """The other came after it, or came before it and grew likewise."""
        if other.largest.name != self.largest.name:
            return False
        is_alike = other.growth().private > self.growth().private / 2
        return other.first_read_at > self.last_read_at or (is_alike and other.last_read_at < self.first_read_at)


class WorkerGauge:
    def __init__(self) -> None:
        self._read_at = 0.0
        self._seconds_to_read = 0.0
        self._latest: list[Worker] = []
        self._highest = 0
        self._seen: dict[int, _Life] = {}
        self.total = 0

    def sample(self) -> None:
        """Reads them if that is due. A large worker takes milliseconds."""
        pause = perf_counter() - self._read_at
        if pause * _SHARE_AFTER_JUMP < self._seconds_to_read:
            return
        if pause * _SHARE > self._seconds_to_read or self._has_jumped():
            self._refresh()

    def read(self) -> list[Worker]:
        """For a checkpoint. Off Linux a search for children takes milliseconds, so it is left to the sampler."""
        if sys.platform == "linux" or self._latest:
            return self._refresh()
        return []

    def _has_jumped(self) -> bool:
        """By their RSS, which is cheap to read and shows all growth but copy-on-write."""
        estimate = self.total
        for worker in self._latest:
            anonymous = read_anonymous(worker.pid)
            if not anonymous:  # it has ended, or there is no such reading here
                return True
            estimate += anonymous - worker.anonymous
        return estimate > self._highest + max(thresholds.MOVED, _JUMP * self._highest)

    def _refresh(self) -> list[Worker]:
        began = thread_time()
        workers = list(map(self._without_our_share, read_workers()))
        now = perf_counter()
        for worker in workers:
            life = self._seen.pop(worker.pid, None) or _Life(worker, worker, now, now)
            life.last_read_at = now
            life.largest = max(life.largest, worker, key=attrgetter("private"))
            self._seen[worker.pid] = life
        for pid in list(self._seen)[:-_MOST_REMEMBERED]:
            self._seen.pop(pid, None)
        self._latest = workers
        self.total = sum(worker.private for worker in workers)
        self._highest = max(self._highest, self.total)
        self._read_at = now
        self._seconds_to_read = thread_time() - began
        return workers

    def leave_out(self, pid: int, size: int) -> None:
        """The memory that the profiler has taken in a worker."""
        if life := self._seen.get(pid):
            life.left_out = size

    def _without_our_share(self, worker: Worker) -> Worker:
        life = self._seen.get(worker.pid)
        if life is None:
            return worker
        return worker._replace(private=max(0, worker.private - life.left_out))

    def growth(self) -> list[WorkerGrowth]:
        return [life.growth() for life in list(self._seen.values())]

    def living(self) -> list[WorkerGrowth]:
        """At the latest reading."""
        return [life.growth() for life in list(self._seen.values()) if life.last_read_at >= self._read_at]

    def were_replaced(self, pids: Collection[int]) -> bool:
        lives = dict(self._seen)
        return any(lives[pid].took_turns_with(other) for pid in pids if pid in lives for other in lives.values())
