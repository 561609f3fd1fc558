"""Asking the allocators for their free pages after a run, to learn how much of its growth was not alive."""

from __future__ import annotations

from jupyter_memlens._diagnose.attribution import Attribution
from jupyter_memlens._diagnose.growth import Series
from jupyter_memlens._diagnose.loop_memory import LoopMemory
from jupyter_memlens._libraries.registry import release_pools
from jupyter_memlens._platform.probes.heap import trim_heap
from jupyter_memlens._record.metering.checkpoints import CheckpointReader
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.run import Recording, Trim


def trim_if_needed(recording: Recording, reader: CheckpointReader) -> Trim | None:
    """Only where a loop's growth is free memory, or may be."""
    if not any(_may_be_free(LoopMemory(recording, loop, HOST)) for loop in recording.loops):
        return None
    before = reader.read()
    trim_heap()
    release_pools()
    after = reader.read()
    return Trim(max(0, before.private - after.private), max(0, before.occupied - after.occupied))


def _may_be_free(memory: LoopMemory) -> bool:
    return memory.growth.series is Series.OCCUPIED or Attribution(memory).kept_by_allocator > thresholds.NOTABLE
