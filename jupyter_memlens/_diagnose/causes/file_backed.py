"""`file-backed`: pages of mapped files, which the OS takes back on demand."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from jupyter_memlens._diagnose.attribution import Attribution, mapped_from_memory
from jupyter_memlens._recording import thresholds
from jupyter_memlens._report.model import Finding
from jupyter_memlens._units import format_bytes

_CROWDED = 0.5  # of the machine's memory
_ON_TMPFS = "The file takes memory for as long as it exists. Move it to a disk to get that back."


def find_file_backed(attribution: Attribution) -> Iterator[Finding]:
    memory = attribution.memory
    recording = memory.recording
    loop = memory.loop
    files = sorted(
        ((size, path) for path, size in recording.mapped.items() if size > thresholds.ALARM / 4), reverse=True
    )
    highest = max(row.reading.file_backed for row in loop.rows)
    # Libraries' code is paged in early, and is no news. A file may have grown further between its last reading and
    # its closing.
    after_warm_up = highest - memory.first.file_backed if files or not recording.names_files else 0
    size = max(sum(recording.mapped.values()), after_warm_up)
    if size < thresholds.ALARM or not memory.is_host:
        return
    source = _short(files[0][1]) if len(files) == 1 else "mapped files"
    if mapped_from_memory(memory) > size / 2:
        summary = f"Reading {source} took {format_bytes(size)}, on a file system that lives in memory."
        yield replace(memory.finding("file-backed", False, summary, size), advice=_ON_TMPFS)
        return
    summary = (
        f"Reading {source} filled {format_bytes(size)} of the system's file cache. It shows in RSS, but the system "
        "takes it back when memory is needed."
    )
    rate = size / max(1, memory.span)
    finding = memory.finding("file-backed", False, summary, size, rate)
    finding.evidence += [f"At least {format_bytes(grown)} of it is from {path}" for grown, path in files[:5]]
    finding.evidence.append("`top` and `ps` count these pages. The peak RAM in this report leaves them out.")
    ahead = max(0, (loop.total_steps or 0) - loop.steps) * rate
    if highest + ahead > _CROWDED * recording.machine_bytes > 0:
        verb = "are" if highest > _CROWDED * recording.machine_bytes else "will be"
        finding.summary += (
            f" The cached pages {verb} close to the machine's {format_bytes(recording.machine_bytes)}, which can make "
            "it very slow."
        )
    finding.advice = (
        "Nothing has to change: these pages never get a process killed. To keep RSS down anyway, close the map "
        "and open it again every so often (for LMDB, reopen the environment, with readahead=False), or call "
        "madvise(mmap.MADV_DONTNEED) on a read-only mmap."
    )
    yield finding


def _short(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(os.path.basename(folder), name)
