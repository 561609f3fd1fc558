"""Measure what %%memlens costs, beside memray and memory_profiler where they are installed.

Prints Markdown tables, and exits with 1 where a target is missed. Needs Linux and the `benchmarks` group.
"""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Iterable
from importlib.metadata import version

import clearing
import command
import full_kernel
import latency
import overhead
import peak
import scale
from harness import MEMLENS, PEERS, Row, chosen_parts, installed_profilers

PARTS = {
    "overhead": ("CPU time with the magic, over the time without it", overhead.on_ordinary_heap),
    "fragmented": ("The same on a heap with 200,000 free chunks", overhead.on_fragmented_heap),
    "frameworks": ("The same for healthy runs of frameworks", overhead.on_frameworks),
    "command": ("CPU time under `memlens run`, over the time under `python`", command.on_scripts),
    "workers": ("The same with two healthy DataLoader workers, their time included", command.on_healthy_workers),
    "idle": ("Extra share of a core while a loop waits", overhead.while_idle),
    "latency": ("Waiting, with torch and pandas loaded for the cells", latency.waits),
    "clearing": ("Time until a browser shows the last output under `clear_output`, over that without", clearing.delays),
    "scale": ("Scale", scale.limits),
    "peak": (
        "50 steps of a transformer: CPU time while its parts are measured, over the time without",
        peak.beside_mem_tracker,
    ),
    "kernel": ("A full kernel", full_kernel.costs),
}


def environment() -> str:
    packages = [profiler.extension for profiler in installed_profilers()] + ["torch"]
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    return f"Linux {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, {versions}"


def print_table(title: str, rows: list[Row]) -> None:
    peers = [peer for peer in PEERS if any(peer in row.peers for row in rows)]
    header = ["", "at most", *(f"`{profiler.magic}`" for profiler in (MEMLENS, *peers))]
    print(f"\n## {title}\n")
    print_cells(header)
    print_cells("---" for _ in header)
    for row in rows:
        target = "" if row.at_most is None else row.form.format(row.at_most)
        ours = row.form.format(row.value) + (" **missed**" if row.missed else "")
        print_cells([row.label, target, ours, *(row.form.format(row.peers[peer]) for peer in peers)])


def print_cells(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    parts, missed = chosen_parts(__doc__, PARTS), False
    if sys.platform != "linux":
        sys.exit("The benchmarks pin kernels to a core and read /proc, so they need Linux.")
    print(environment(), flush=True)
    for title, measure in (PARTS[part] for part in parts):
        rows = list(measure())
        print_table(title, rows)
        missed |= any(row.missed for row in rows)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
