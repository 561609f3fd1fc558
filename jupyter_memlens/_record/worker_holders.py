"""Finding the holders inside workers that grow, and the containers whose pages they copy."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from dataclasses import replace
from time import perf_counter
from types import FrameType

from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._platform.runtime import debug
from jupyter_memlens._record.copy_watch import CopyWatch
from jupyter_memlens._record.plugins import RecorderPlugin, Run
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding, Store
from jupyter_memlens._recording.readings import WorkerGrowth
from jupyter_memlens._recording.run import Recording
from jupyter_memlens._recording.workers import InsideWorkers, Obstacle, WorkerLook
from jupyter_memlens._remote.link import WorkerLink, connect_to
from jupyter_memlens._remote.listener import listen_in_future_workers
from jupyter_memlens._remote.messages import News
from jupyter_memlens._remote.stores import store_in_worker

_MOST_LINKS = 128  # at a time, since each takes a descriptor

listen_in_future_workers()


class WorkerHolders(RecorderPlugin):
    activity = "looking inside workers"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._gauge = run.instruments.gauge.workers
        self._copies = CopyWatch(run.instruments)
        self._asked: set[int] = set()
        self._links: dict[int, WorkerLink] = {}
        self._fullest: list[WorkerLink] = []  # that were alive together, which each epoch's new workers are not
        self._obstacles: dict[int, Obstacle] = {}
        self._stores: dict[Hashable, Store | None] = {}
        self._worth_a_look = thresholds.NOTABLE  # the growth of the living workers together
        self._stopped_at: float | None = None
        self._updating = threading.RLock()

    def on_tick(self, loop: Loop, frame: FrameType | None, *, is_last: bool) -> None:
        if self._gauge.total:
            self.sample()
            self._copies.explain(loop, frame)

    def sample(self) -> None:
        """From either thread. One that finds the other at it has nothing to add."""
        if not (self._gauge.total or self._links) or not self._updating.acquire(blocking=False):
            return
        try:
            self._receive()
            growing = [each for each in self._gauge.living() if each.private > thresholds.SUSPICIOUS]
            if self._links or sum(each.private for each in growing) > self._worth_a_look:
                self._connect(growing)
                self._copies.follow(growing)
        finally:
            self._updating.release()

    def stop(self, error: BaseException | None) -> None:
        self.sample()
        self._stopped_at = perf_counter()
        self._copies.explain(None, None)
        self.close()

    def close(self) -> None:
        for link in list(self._links.values()):
            link.close()
        self._links = {}

    def _connect(self, growing: list[WorkerGrowth]) -> None:
        for worker in growing:
            if worker.pid in self._asked or len(self._links) >= _MOST_LINKS:
                continue
            self._asked.add(worker.pid)
            answer = connect_to(worker.pid)
            debug.log(f"worker {worker.pid} grows: {'asked it to look' if isinstance(answer, WorkerLink) else answer}")
            if isinstance(answer, WorkerLink):
                self._links[worker.pid] = answer
            elif answer:
                self._obstacles[worker.pid] = answer

    def _receive(self) -> None:
        links = list(self._links.values())
        for link in links:
            looks = link.news.looks
            link.receive()
            if link.news.looks != looks:
                debug.log(f"worker {link.pid}: {link.news}")
            self._gauge.leave_out(link.pid, link.news.taken_by_us, is_taking_more=link.news.is_looking and link.is_open)
            if link.news.fault:
                self._run.instruments.faults.note(f"{link.news.fault} The worker was not affected.")
        if links and _weight(links) >= _weight(self._fullest):
            self._fullest = links
        self._links = {link.pid: link for link in links if link.is_open}
        if links and not self._links:  # their successors are only of interest if they grow further
            pids = {link.pid for link in links}
            grown = sum(each.private for each in self._gauge.growth() if each.pid in pids)
            self._worth_a_look = max(self._worth_a_look, 2 * grown)

    def add_to(self, recording: Recording) -> Recording:
        looks = [self._look_of(link) for link in self._fullest if link.news.looks > 1]
        were_replaced = self._gauge.were_replaced([look.pid for look in looks])
        inside = InsideWorkers(looks, dict(self._obstacles), self._copies.found, were_replaced)
        return replace(recording, inside_workers=inside)

    def _look_of(self, link: WorkerLink) -> WorkerLook:
        news = link.news
        holdings = [
            replace(holding, kept=news.kept_by(holding), store=self._store_of(holding, news))
            for holding in news.holdings
        ]
        return WorkerLook(link.pid, holdings, link.was_growing_at(self._stopped_at or perf_counter()))

    def _store_of(self, holding: Holding, news: News) -> Store | None:
        seen = news.stores.get(holding.path, [])
        key = holding.path, tuple(seen)
        if key not in self._stores:
            self._stores[key] = store_in_worker(holding, seen, self._run.setting.sources, self._run.setting.origin[0])
        return self._stores[key]


def _weight(links: list[WorkerLink]) -> int:
    return sum(link.news.growth for link in links)
