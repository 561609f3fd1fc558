"""The memory of worker processes over a run."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from time import perf_counter, thread_time

from jupyter_memlens._budget import Account, Budget
from jupyter_memlens._platform.probes.workers import Worker, read_anonymous, read_workers
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import WorkerGrowth

_CHEAP = 0.002
_BACKS_OFF_WHEN_RISING = 0.2  # the pause is this share of the time since they were found
_SHARE_WHEN_RISING = 0.05  # of the time
_SHARE_WHEN_LEVEL = 0.002
_RISE = 0.01  # of their highest level
_JUMP = 0.1
_MOST_REMEMBERED = 256


@dataclass
class _Life:
    first: Worker
    largest: Worker
    latest: Worker
    first_read_at: float
    last_read_at: float
    left_out: int = 0
    is_paused: bool = False

    def growth(self) -> WorkerGrowth:
        first, last = self.first, self.largest
        return WorkerGrowth(last.pid, last.name, last.private - first.private, last.anonymous - first.anonymous)

    def took_turns_with(self, other: _Life) -> bool:
        """The other came after it, or came before it and grew likewise."""
        if other.largest.name != self.largest.name:
            return False
        is_alike = other.growth().private > self.growth().private / 2
        return other.first_read_at > self.last_read_at or (is_alike and other.last_read_at < self.first_read_at)


class WorkerGauge:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._found_at = self.read_at = self._glanced_at = self._rose_at = 0.0
        self._latest: list[Worker] = []
        self._highest = 0
        self._seen: dict[int, _Life] = {}
        self.total = 0

    @property
    def _account(self) -> Account:
        return self._budget.workers if self.total else self._budget.finding_workers

    def refresh_if_due(self, fresh: bool) -> None:
        """A large worker takes milliseconds to read. Its few readings are spread out, and `fresh` gets none."""
        account = self._account
        if (fresh and account.last_cost < _CHEAP) or self._is_due(account):
            self.refresh()

    def _is_due(self, account: Account) -> bool:
        pause, cost = perf_counter() - self.read_at, account.last_cost
        if pause <= 2 * cost:
            return False
        if not self.total:
            return account.has_credit()
        return pause > self._usual_pause(cost) or (account.has_credit() and self._has_jumped(cost))

    def _usual_pause(self, cost: float) -> float:
        """Ever longer, and the more so while the workers stay below their highest level."""
        if self._rose_at == self.read_at:
            return min(_BACKS_OFF_WHEN_RISING * (self.read_at - self._found_at), cost / _SHARE_WHEN_RISING)
        return min(self.read_at - self._rose_at, cost / _SHARE_WHEN_LEVEL)

    def _has_jumped(self, cost: float) -> bool:
        """By their RSS, which is cheap to read and shows all growth but copy-on-write."""
        if perf_counter() - self._glanced_at < 4 * cost:
            return False
        self._glanced_at = perf_counter()
        levels = [(worker.anonymous, read_anonymous(worker.pid)) for worker in self._latest]
        if not all(level for _, level in levels):  # one has ended, or there is no such reading here
            return True
        estimate = self.total + sum(level - earlier for earlier, level in levels)
        return estimate > self._highest + max(thresholds.MOVED, _JUMP * self._highest)

    def refresh(self) -> None:
        began = thread_time()
        workers, now = list(map(self._without_our_share, read_workers())), perf_counter()
        for worker in workers:
            life = self._seen.pop(worker.pid, None) or _Life(worker, worker, worker, now, now)
            life.latest, life.last_read_at = worker, now
            life.largest = max(life.largest, worker, key=lambda each: each.private)
            self._seen[worker.pid] = life
        for pid in list(self._seen)[:-_MOST_REMEMBERED]:
            self._seen.pop(pid, None)
        if not self._latest:
            self._found_at = now
        self._latest, self.total, self.read_at = workers, sum(worker.private for worker in workers), now
        if self.total > self._highest + max(thresholds.NOISE, _RISE * self._highest):
            self._highest, self._rose_at = self.total, now
        self._account.charge(thread_time() - began)

    def leave_out(self, pid: int, size: int, *, is_taking_more: bool) -> None:
        """The memory that the profiler has taken in a worker. While it takes more, the worker's last reading stands."""
        if life := self._seen.get(pid):
            life.left_out, life.is_paused = size, is_taking_more

    def _without_our_share(self, worker: Worker) -> Worker:
        life = self._seen.get(worker.pid)
        if life is None:
            return worker
        return life.latest if life.is_paused else worker._replace(private=max(0, worker.private - life.left_out))

    def growth(self) -> list[WorkerGrowth]:
        return [life.growth() for life in list(self._seen.values())]

    def living(self) -> list[WorkerGrowth]:
        """At the latest reading."""
        return [life.growth() for life in list(self._seen.values()) if life.last_read_at >= self.read_at]

    def were_replaced(self, pids: Collection[int]) -> bool:
        lives = dict(self._seen)
        return any(lives[pid].took_turns_with(other) for pid in pids if pid in lives for other in lives.values())
