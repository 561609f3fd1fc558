"""The C heap's figures, kept to a budget. One reading of a fragmented heap costs more than all the rest of a run's."""

from __future__ import annotations

import threading
from typing import ClassVar, NamedTuple

from jupyter_memlens._budget import EARNED, Account
from jupyter_memlens._platform.probes.heap import Heap, read_heap
from jupyter_memlens._units import MB

_CHEAP = 0.002
_UNEARNED = 0.2
_MUCH_FREE = 10 * MB
WORTH_A_SLOW_TALLY = 3 * MB


class _Reading(NamedTuple):
    heap: Heap | None
    private: int  # at that moment
    seconds: float
    usual_seconds: float  # the lesser of that and the tally before, since a stall of the machine counts as CPU time


class HeapGauge:
    """Between readings, the heap in use moves with the process's private memory."""

    _last_in_process: ClassVar[_Reading | None] = None

    def __init__(self, private: int, account: Account) -> None:
        self._account = account
        self._thread = self._last_reader = threading.get_ident()
        self.tallies = 0
        self._top = private
        self._shift = Heap(0, 0)
        earlier = HeapGauge._last_in_process
        # Where the last run found it slow, this one goes on from that reading until memory moves.
        self._is_borrowed = earlier is not None and earlier.usual_seconds > 5 * _CHEAP
        if earlier and self._is_borrowed:
            self._reading = earlier
            self._account.charge(earlier.usual_seconds)
        else:
            self._read(private)

    @property
    def is_cheap(self) -> bool:
        return self._reading.usual_seconds < _CHEAP

    @property
    def has_much_free(self) -> bool:
        """A leak could fill that much with no other reading moving."""
        heap = self._reading.heap
        return heap is not None and heap.free > _MUCH_FREE

    def at(self, private: int) -> Heap | None:
        heap = self._reading.heap
        if heap is None:
            return None
        return Heap(heap.in_use + self._shift.in_use + private - self._reading.private, heap.free + self._shift.free)

    def refresh_if_due(self, private: int, fresh: bool) -> bool:
        is_record = private > self._top + (MB if self.is_cheap else WORTH_A_SLOW_TALLY)
        # The sampler reads in mid-iteration, and malloc keeps what is freed after that: private memory would not tell.
        has_temporaries = threading.get_ident() == self._thread != self._last_reader
        is_wanted = ((fresh or has_temporaries) and self.is_cheap) or (is_record and self._is_borrowed)
        stretch = 1 if self.is_cheap else _UNEARNED
        is_due = is_wanted or self._account.has_credit(EARNED if is_record else stretch)
        if is_due:
            self._refresh(private)
        return is_due

    def settle(self, private: int, *, for_frees: bool = False) -> None:
        """Even a slow heap is read if memory has moved, or to see frees, which need not move it."""
        moved = private - (self._top if self._is_borrowed else self._reading.private)
        if not self.is_cheap and (for_frees or abs(moved) > WORTH_A_SLOW_TALLY):
            self._refresh(private)

    def _refresh(self, private: int) -> None:
        expected = self.at(private)
        self._read(private)
        heap = self._reading.heap
        if self._is_borrowed and expected and heap:  # what changed between the runs is not this one's
            self._shift = Heap(expected.in_use - heap.in_use, expected.free - heap.free)
        self._is_borrowed = False

    def _read(self, private: int) -> None:
        with self._account.timing():
            heap = read_heap()
        earlier, seconds = HeapGauge._last_in_process, self._account.last_cost
        usual = min(seconds, earlier.seconds) if earlier else seconds
        self._reading = HeapGauge._last_in_process = _Reading(heap, private, seconds, usual)
        self.tallies += 1
        self._top, self._last_reader = max(self._top, private), threading.get_ident()
