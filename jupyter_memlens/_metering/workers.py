"""The memory of worker processes over a run."""

from __future__ import annotations

from time import perf_counter, thread_time

from jupyter_memlens._budget import Account, Budget
from jupyter_memlens._evidence.readings import WorkerGrowth
from jupyter_memlens._probes.workers import Worker, read_workers

_CHEAP = 0.002
_MOST_REMEMBERED = 256


class WorkerGauge:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._read_at = 0.0
        self._seen: dict[int, tuple[Worker, Worker]] = {}  # the first reading and the largest
        self.total = 0

    @property
    def _account(self) -> Account:
        return self._budget.workers if self.total else self._budget.finding_workers

    def refresh_if_due(self, fresh: bool) -> None:
        """A large worker takes milliseconds to read. Its few readings are spread out, and `fresh` gets none."""
        account = self._account
        has_paused = perf_counter() - self._read_at > 2 * account.last_cost
        if (fresh and account.last_cost < _CHEAP) or (has_paused and account.has_credit()):
            self.refresh()

    def refresh(self) -> None:
        began = thread_time()
        workers = read_workers()
        self.total, self._read_at = sum(worker.private for worker in workers), perf_counter()
        self._account.charge(thread_time() - began)
        for worker in workers:
            first, largest = self._seen.pop(worker.pid, (worker, worker))
            self._seen[worker.pid] = first, worker if worker.private > largest.private else largest
        for pid in list(self._seen)[:-_MOST_REMEMBERED]:
            self._seen.pop(pid, None)

    def growth(self) -> list[WorkerGrowth]:
        return [
            WorkerGrowth(last.pid, last.name, last.private - first.private, last.anonymous - first.anonymous)
            for first, last in list(self._seen.values())
        ]
