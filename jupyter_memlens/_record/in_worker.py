"""Inside a worker: the same investigation as for any code with no loop, with its recording sent to the parent."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter

from jupyter_memlens._platform.probes.workers import own_private
from jupyter_memlens._platform.runtime.every_thread import open_every_thread
from jupyter_memlens._platform.runtime.faults import Faults
from jupyter_memlens._platform.runtime.objects import instance_variables
from jupyter_memlens._record.guard import Guard
from jupyter_memlens._record.investigation.inspector import Setting
from jupyter_memlens._record.metering.checkpoints import CheckpointReader
from jupyter_memlens._record.metering.gauge import Gauge
from jupyter_memlens._record.over_time import OverTime
from jupyter_memlens._recording.traces import stack_of
from jupyter_memlens._remote.channel import Channel
from jupyter_memlens._remote.messages import Message
from jupyter_memlens._source.files import Sources

_WAIT_SECONDS = 0.02
_WORTH_TELLING = 1.04  # times the count that was told last; a worker ends with no notice


class _WorkersReader(CheckpointReader):
    """It also counts the inherited pages that our work copies, which the worker's own figures do not show."""

    taken_by_us = 0

    @contextlib.contextmanager
    def own_work(self, *, follows_checkpoint: bool = False) -> Iterator[None]:
        before = own_private()
        with super().own_work(follows_checkpoint=follows_checkpoint):
            yield
        self.taken_by_us += max(0, own_private() - before)


def record_worker(channel: Channel) -> None:
    """Until the parent hangs up."""
    setting = Setting("", instance_variables(sys.modules["__main__"]), Sources(), spares_pages=True)
    private_before = own_private() or sys.maxsize
    gauge = Gauge()
    reader = _WorkersReader(gauge)
    faults = Faults(is_strict=False)
    began = perf_counter()
    over_time = OverTime(
        setting, gauge, Guard(gauge, "off"), reader, open_every_thread(), faults, lambda: perf_counter() - began
    )
    over_time.start()
    told = 0
    try:
        while not channel.wait(_WAIT_SECONDS):
            count = over_time.count
            if count > _WORTH_TELLING * told and (loop := over_time.so_far()):
                told = count
                seen = [(path, moments) for trace in over_time.traces() for path, moments in trace.stores.items()]
                stores = [(path, stack_of(moment)) for path, moments in seen for moment in moments]
                # What a holder had at the fork is shared with the parent, and costs nothing.
                holdings = [replace(held, kept=min(held.kept, private_before + held.grown)) for held in loop.holdings]
                loop = replace(loop, holdings=holdings, notes=list(faults.notes))
                channel.send(Message(is_ready=True, loop=loop, stores=stores, taken_by_us=reader.taken_by_us))
    finally:
        over_time.close()
