"""The memory of worker processes over a run."""

from __future__ import annotations

from jupyter_memlens._evidence import WorkerGrowth
from jupyter_memlens._probes.workers import Worker, read_workers
from jupyter_memlens._recording.pacing import Pacer

_MOST_REMEMBERED = 256


class Children:
    def __init__(self) -> None:
        self._pacer = Pacer(0.12, 0.004)
        self._idle_pacer = Pacer(0.01, 0.001)
        self._seen: dict[int, tuple[Worker, Worker]] = {}  # the first reading and the largest
        self.total = 0

    def refresh(self, fresh: bool) -> None:
        pacer = self._pacer if self.total else self._idle_pacer
        if not (fresh or pacer.is_due()):
            return
        with pacer.timing():
            workers = read_workers()
        self.total = sum(worker.private for worker in workers)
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
