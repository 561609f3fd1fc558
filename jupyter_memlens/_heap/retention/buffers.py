"""Joining the buffers that overlap into blocks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from jupyter_memlens._heap.reader import MAY_BE_UNTOUCHED
from jupyter_memlens._libraries.library import Buffer
from jupyter_memlens._platform.probes.file_ranges import FileRanges
from jupyter_memlens._platform.probes.heap import untouched_bytes
from jupyter_memlens._recording.readings import HOST


@dataclass
class Block:
    """Buffers that overlap: one piece of memory, which lives as long as any of its claimants."""

    first: Buffer
    end: int
    size: int
    buffers: list[Buffer] = field(default_factory=list)
    claimants: list[int] = field(default_factory=list)

    def resident_size(self, files: FileRanges) -> int:
        if self.first.device != HOST:
            return self.size
        if self.first.address in files:
            return 0
        if self.first.is_contiguous and self.size >= MAY_BE_UNTOUCHED:
            return self.size - untouched_bytes(self.first.address, self.size)
        return self.size


def merged(claims: list[tuple[Buffer, int]]) -> Iterator[Block]:
    """Empties `claims`, which are pairs of a buffer and its claimant."""
    claims.sort(reverse=True)
    block = None
    while claims:
        buffer, claimant = claims.pop()
        if block and (buffer.device != block.first.device or buffer.address >= block.end):
            yield block
            block = None
        block = block or Block(buffer, buffer.end, buffer.size)
        block.end = max(block.end, buffer.end)
        block.size = max(block.size, buffer.size, block.end - block.first.address)
        block.buffers.append(buffer)
        block.claimants.append(claimant)
    if block:
        yield block
