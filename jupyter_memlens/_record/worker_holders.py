"""Finding the holders inside workers that grow, and the containers whose pages they copy."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from dataclasses import dataclass, replace
from types import FrameType

from jupyter_memlens._fixes.stores.facts import SourceFacts
from jupyter_memlens._fixes.stores.held import find_store
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._platform.probes.workers import is_python_worker
from jupyter_memlens._platform.runtime import debug
from jupyter_memlens._record.copy_watch import CopyWatch
from jupyter_memlens._record.plugins import RecorderPlugin, Run
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding, Store
from jupyter_memlens._recording.readings import WorkerGrowth
from jupyter_memlens._recording.run import InsideWorkers, Recording, WorkerRecording
from jupyter_memlens._recording.traces import Trace, moment_of
from jupyter_memlens._remote.channel import Channel
from jupyter_memlens._remote.injection import Refusal, inject
from jupyter_memlens._remote.messages import Message
from jupyter_memlens._remote.new_workers import NewWorkers

_MOST_LINKS = 16  # at a time; workers are mostly alike
_NOT_INSTALLED = "jupyter_memlens cannot be imported in them. Install it in their environment."
_NO_WAY = "on this system and interpreter, memlens cannot look inside another process."


@dataclass
class _Link:
    pid: int
    channel: Channel
    message: Message

    @property
    def size(self) -> int:
        return sum(holding.kept for holding in self.message.loop.holdings) if self.message.loop else 0


class WorkerHolders(RecorderPlugin):
    """A worker that was started during the run has a doorbell. An earlier one gets it as `memlens attach` gives it."""

    activity = "looking inside workers"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._gauge = run.instruments.gauge.workers
        self._copies = CopyWatch(run.instruments)
        self._new_workers = NewWorkers()
        self._earlier: set[int] = set()  # the workers from before the run that have no doorbell yet
        self._asked: set[int] = set()
        self._links: dict[int, _Link] = {}
        self._fullest: list[_Link] = []  # that were alive together, which each epoch's new workers are not
        self._obstacles: dict[int, str] = {}
        self._stores: dict[Hashable, Store | None] = {}
        self._worth_a_look = thresholds.NOTABLE  # the growth of the living workers together
        self._updating = threading.RLock()

    def start(self) -> None:
        self._earlier = {worker.pid for worker in self._gauge.read()}
        self._new_workers.open()

    def on_tick(self, loop: Loop, frame: FrameType | None, *, is_last: bool) -> None:
        if self._gauge.total:
            self.sample()
            self._copies.explain(loop, frame)

    def sample(self) -> None:
        """From either thread. One that finds the other at it has nothing to add."""
        if not (self._gauge.total or self._new_workers.switchboard) or not self._updating.acquire(blocking=False):
            return
        try:
            self._receive()
            growing = [worker for worker in self._gauge.living() if worker.private > thresholds.SUSPICIOUS]
            if self._links or sum(worker.private for worker in growing) > self._worth_a_look:
                for worker in growing:
                    self._connect(worker)
                self._copies.follow(growing)
        finally:
            self._updating.release()

    def stop(self, error: BaseException | None) -> None:
        with self._updating:
            self._receive()
        self._copies.explain(None, None)
        self.close()

    def close(self) -> None:
        links, self._links = self._links, {}
        for link in links.values():
            link.channel.close()
        self._new_workers.close()

    def _connect(self, worker: WorkerGrowth) -> None:
        pid = worker.pid
        if pid in self._asked or len(self._links) >= _MOST_LINKS:
            return
        switchboard = self._new_workers.opened_switchboard()
        if switchboard is None:
            self._obstacles[pid] = _NO_WAY
        elif channel := switchboard.take(pid):
            debug.log(f"worker {pid} grows, and was asked to record")
            channel.ask("worker")
            self._asked.add(pid)
            self._links[pid] = _Link(pid, channel, Message(is_ready=True))
        elif pid in self._earlier and is_python_worker(pid):
            self._earlier.remove(pid)
            try:
                inject(pid, switchboard, waits=False)
            except Refusal as refusal:
                self._obstacles[pid] = f"they were started before this run, and {refusal}"

    def _receive(self) -> None:
        if switchboard := self._new_workers.switchboard:
            switchboard.answer_calls()
        links = list(self._links.values())
        for link in links:
            link.message = link.channel.latest() or link.message
            self._gauge.leave_out(link.pid, link.message.taken_by_us)
            if not link.message.is_ready:
                self._obstacles[link.pid] = _NOT_INSTALLED
            if not link.channel.is_open:
                self._links.pop(link.pid).channel.close()
        if links and sum(link.size for link in links) >= sum(link.size for link in self._fullest):
            self._fullest = links
        if links and not self._links:  # their successors are only of interest if they grow further
            pids = {link.pid for link in links}
            grown = sum(worker.private for worker in self._gauge.growth() if worker.pid in pids)
            self._worth_a_look = max(self._worth_a_look, 2 * grown)

    def add_to(self, recording: Recording) -> Recording:
        recordings = []
        notes = list(recording.notes)
        for link in self._fullest:
            message = link.message
            if message.loop:
                holdings = [replace(held, store=self._store_of(held, message)) for held in message.loop.holdings]
                recordings.append(WorkerRecording(link.pid, replace(message.loop, holdings=holdings)))
                notes += message.loop.notes
        were_replaced = self._gauge.were_replaced([worker.pid for worker in recordings])
        inside = InsideWorkers(recordings, dict(self._obstacles), self._copies.found, were_replaced)
        return replace(recording, inside_workers=inside, notes=notes)

    def _store_of(self, holding: Holding, message: Message) -> Store | None:
        """It has no edit, since what the worker does with the holder later on was not observed."""
        seen = tuple(stack for path, stack in message.stores if path == holding.path)
        key = holding.path, seen
        if key not in self._stores and holding.grown > thresholds.NOISE:
            setting = self._run.setting
            trace = Trace(stores={holding.path: list(map(moment_of, seen))})
            site = find_store(holding, SourceFacts(setting.sources, setting.origin[0], [trace]))
            self._stores[key] = Store(site.location, site.calls, site.observed) if site else None
        return self._stores.get(key)
