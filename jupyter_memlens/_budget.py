"""The time that a run may spend on evidence. What a probe costs depends on the heap, so each is timed."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from time import perf_counter, process_time, thread_time
from typing import NamedTuple

_WAITING_COUNTS = 0.1  # a run that only waits earns this much of what a busy one does
EARNED = 12  # how much further growth stretches an allowance


class Allowance(NamedTuple):
    fixed: float  # seconds
    early: float  # times the root of the run's seconds, which buys dense readings while few exist
    share: float  # of the run's seconds


class Budget:
    """The accounts of one run. A healthy run leaves most of them unused."""

    def __init__(self) -> None:
        self._began, self._cpu_before = perf_counter(), process_time()
        self.has_growth = False  # there is something to explain
        self._accounts: list[Account] = []
        self.finding_loops = self._account("finding loops", Allowance(0.03, 0, 0.002))
        self.counting = self._account("counting loops in called code", Allowance(0.04, 0, 0.02))
        self.readings = self._account("readings of calm loops", Allowance(0.02, 0, 0.005))
        self.heap_tally = self._account("malloc's tally", Allowance(0, 0.01, 0.001))
        self.small_objects = self._account("counting small objects", Allowance(0, 0.001, 0.0002))
        self.devices = self._account("reading devices", Allowance(0, 0.05, 0.005))
        self.finding_workers = self._account("looking for workers", Allowance(0, 0.005, 0.0005))
        self.workers = self._account("reading workers", Allowance(0, 0.15, 0.004))
        self.mapped_files = self._account("naming mapped files", Allowance(0, 0.08, 0.005))
        self.sampling = self._account("sampling peaks", Allowance(0, 0.01, 0.002))
        self.publishing = self._account("the live view and the journal", Allowance(0.015, 0, 0.002))
        self.glances = self._account("glances at variables", Allowance(0.03, 0, 0.002))
        self.explaining = self._account("explaining growth", Allowance(0, 1.0, 0.04))

    def _account(self, name: str, allowance: Allowance) -> Account:
        self._accounts.append(Account(self, name, allowance))
        return self._accounts[-1]

    def seconds_of_work(self) -> float:
        elapsed = perf_counter() - self._began
        busy = max(0.0, process_time() - self._cpu_before)  # the clock starts again in a forked child
        return min(elapsed, busy + _WAITING_COUNTS * elapsed)

    def statement(self) -> str:
        return ", ".join(f"{each.name} {1000 * each.spent:.0f} ms" for each in self._accounts if each.spent >= 0.0005)


class Account:
    """One kind of evidence."""

    def __init__(self, budget: Budget, name: str, allowance: Allowance) -> None:
        self._budget, self.name, self.allowance = budget, name, allowance
        self.spent = 0.0
        self.last_cost = 0.0

    def _allowed(self) -> float:
        seconds, (fixed, early, share) = self._budget.seconds_of_work(), self.allowance
        return fixed + early * math.sqrt(seconds + 0.1) + share * seconds

    def left(self) -> float:
        return self._allowed() - self.spent

    def has_credit(self, stretch: float = 1) -> bool:
        return stretch * self._allowed() >= self.spent

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        """By the thread's CPU time, so that a busy machine does not make a probe seem costly."""
        began = thread_time()
        try:
            yield
        finally:
            self.charge(thread_time() - began)

    def charge(self, seconds: float) -> None:
        self.last_cost = seconds
        self.spent += seconds
