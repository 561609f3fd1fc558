"""Inside a worker: looks at its variables as it grows, and tells the parent."""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import socket
from collections.abc import Container
from dataclasses import replace
from time import perf_counter, thread_time
from types import FrameType

from jupyter_memlens._heap.difference import find_growth
from jupyter_memlens._heap.snapshot import Limits, Snapshot, take_snapshot
from jupyter_memlens._platform.probes.workers import own_private
from jupyter_memlens._platform.runtime.collector import collector_paused
from jupyter_memlens._platform.runtime.faults import Faults, describe_fault
from jupyter_memlens._platform.runtime.main_thread import run_in_main
from jupyter_memlens._platform.runtime.signals import DeferredSignals
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.paths import Path, Step
from jupyter_memlens._remote.messages import Channel, News
from jupyter_memlens._remote.scope import scope_in_worker
from jupyter_memlens._remote.store_watch import StoreWatch
from jupyter_memlens._source.ownership import is_ours

_LIMITS = Limits(work=60_000, sample=True, spares_pages=True)
_SHORTEST_WAIT = 0.004
_LONGEST_WAIT = 1.0
_WAIT_SHARE = 0.02  # of the time so far, so that a worker's last figure is off by no more
_BUSY_SHARE = 0.15  # of a core at most, since a reading of private memory takes milliseconds
_WORTH_A_LOOK = 0.4  # of the growth so far; until a holder is found, it has to double
_WORTH_TELLING = 0.03
_WORTH_NAMING = 0.1  # a holder's share of the growth
_MOST_HOLDINGS = 4


class WorkerInvestigation:
    """`follow` only reads the worker's size. Its objects are read on its main thread, between two bytecodes."""

    def __init__(self, connection: Channel) -> None:
        self._connection = connection
        self._pid = os.getpid()
        self._news = News()
        self._first: Snapshot | None = None
        self._level_at_first = self._level_at_latest = own_private()
        self._grown_by_path: dict[Path, int] = {}
        self._watch = StoreWatch(self._news.stores, self._send)
        self._is_over = False

    def follow(self) -> None:
        """Until the parent hangs up."""
        began = perf_counter()
        wait = _SHORTEST_WAIT
        try:
            while not (self._news.fault or self._connection.wait(wait)):
                busy_before = thread_time()
                self._check_growth()
                affordable = (thread_time() - busy_before) / _BUSY_SHARE
                wait = max(_SHORTEST_WAIT, affordable, min(_LONGEST_WAIT, _WAIT_SHARE * (perf_counter() - began)))
        finally:
            self._is_over = True
            run_in_main(lambda _: self._watch.stop())

    def _level(self) -> int:
        return own_private() - self._news.taken_by_us

    def _check_growth(self) -> None:
        news = self._news
        looks = self._news.looks
        grown_since = self._level() - self._level_at_latest
        if news.is_looking or looks != news.looks:
            return
        if grown_since > max(thresholds.SUSPICIOUS, (_WORTH_A_LOOK if news.holdings else 1) * news.grown):
            run_in_main(self._look_from)
        if news.holdings and grown_since > news.grown_since + _WORTH_TELLING * news.grown:
            news.grown_since = grown_since
            self._send()

    def _look_from(self, frame: FrameType) -> None:
        """An exception from here would be raised in the worker's own code."""
        if self._is_over or os.getpid() != self._pid or is_ours(frame.f_code.co_filename):
            return
        with DeferredSignals(), collector_paused():
            self._news.is_looking = True
            try:
                self._send()
                self._look(frame)
            except Exception as error:
                self._news.fault = describe_fault("looking inside a worker", error)
            finally:
                self._news.is_looking = False
            self._send()

    def _look(self, frame: FrameType) -> None:
        news = self._news
        level = self._level()
        suspects = {holding.path: holding.container for holding in news.holdings}
        snapshot = take_snapshot(scope_in_worker(frame), _LIMITS, Faults(), last=suspects)
        if self._first is None:
            self._first, self._level_at_first = snapshot, level
        roots = {step: root for step, root in snapshot.root.children.items() if root.offered}
        self._first.root.children = roots | self._first.root.children  # a function's are there only while it runs
        news.grown = level - self._level_at_first
        holdings = [_scaled_up(each, snapshot) for each in find_growth(self._first, snapshot, suspects)]
        news.shares.update((holding.path, self._share_of(holding, level)) for holding in holdings)
        news.holdings = self._piles(holdings, roots.keys())
        news.looks, news.grown_since, self._level_at_latest = news.looks + 1, 0, level
        del snapshot, roots
        news.taken_by_us += max(0, self._level() - level)
        self._watch.start([holding.path for holding in news.holdings], frame)

    def _share_of(self, holding: Holding, level: int) -> float:
        """Overall or lately, whichever is more: the pages that a worker copies as it warms up dilute either."""
        lately = (holding.grown - self._grown_by_path.get(holding.path, 0)) / max(1, level - self._level_at_latest)
        return min(1.0, max(lately, holding.grown / max(1, self._news.grown)))

    def _piles(self, holdings: list[Holding], roots: Container[Step]) -> list[Holding]:
        """A local has to grow twice running, since the batch that is being put together grows too."""
        earlier = self._grown_by_path
        self._grown_by_path = {path: grown for path, grown in earlier.items() if path[0] not in roots}
        self._grown_by_path.update((holding.path, holding.grown) for holding in holdings)

        def is_a_pile(holding: Holding) -> bool:
            if holding.grown < _WORTH_NAMING * self._news.grown:
                return False
            gains_items = holding.path[0].kind != "local" and holding.new_items > 1
            return gains_items or holding.grown > earlier.get(holding.path, math.inf) + thresholds.MIN_GROWTH_TO_INSPECT

        unseen = [holding for holding in self._news.holdings if holding.path[0] not in roots]
        piles = [self._own_part(holding) for holding in holdings if is_a_pile(holding)]
        return [*piles, *unseen][:_MOST_HOLDINGS]

    def _own_part(self, holding: Holding) -> Holding:
        """What was in it at the fork is shared with the parent, and costs nothing."""
        return replace(holding, kept=min(holding.kept, holding.grown + self._level_at_first), leaves=[], saved=[])

    def _send(self) -> None:
        """A message that does not fit is dropped: the next one has it all."""
        # RuntimeError where the other thread has changed it meanwhile.
        with contextlib.suppress(OSError, RuntimeError), self._connection.as_socket() as connection:
            connection.send(pickle.dumps(self._news), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)


def _scaled_up(holding: Holding, snapshot: Snapshot) -> Holding:
    """Where its path leads through a sample, as into a long list of slots, it stands for the items left out too."""
    nodes = (snapshot.root.find(holding.path[:end]) for end in range(1, len(holding.path) + 1))
    scale = math.prod(node.offered / max(1, node.offered - node.skipped) for node in nodes if node and node.skipped)
    return replace(holding, kept=round(scale * holding.kept), grown=round(scale * holding.grown))
