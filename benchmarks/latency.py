"""Wall time that a user waits for: loading the extension, a short healthy cell, and the diagnosis of a leak."""

from __future__ import annotations

import compileall
import statistics
from pathlib import Path

from harness import Kernel, Profiler, Row, cells, megabytes, side_by_side

import jupyter_memlens

SHORT = "for i in range(30):\n    net(x[:8]).sum().item()"
LOAD_TIME, LOAD_MEMORY = "%load_ext, time", "%load_ext, memory"
FIRST, LATER = "added to a short healthy cell, the first in a kernel", "added to a short healthy cell, later ones"
DIAGNOSIS = "added to a leaking loop, diagnosis included"
TARGETS = {
    LOAD_TIME: ("{:.2f} s", 0.3),
    LOAD_MEMORY: ("{:.1f} MB", 10),
    FIRST: ("{:.2f} s", None),
    LATER: ("{:.2f} s", 0.2),
    DIAGNOSIS: ("{:.2f} s", 2),
}


def load_cost(profiler: Profiler) -> tuple[float, float]:
    with Kernel() as kernel:
        kernel.run("pass")
        before = megabytes(kernel)
        return kernel.run(profiler.load).seconds, megabytes(kernel) - before


def added_seconds(kernel: Kernel, profiler: Profiler, cell: str, rounds: int) -> float:
    def seconds(code: str) -> float:
        kernel.run("scores = None")
        return kernel.run(code).seconds

    seconds(cell)  # warms up torch, not the profiler
    return statistics.median(seconds(f"{profiler.magic}\n{cell}") - seconds(cell) for _ in range(rounds))


def figures(profiler: Profiler) -> dict[str, float]:
    times, sizes = zip(*(load_cost(profiler) for _ in range(3)), strict=True)
    with Kernel() as kernel:
        kernel.run(f"{profiler.load}\nimport pandas\n{cells.TORCH_SETUP}")
        return {
            LOAD_TIME: statistics.median(times),
            LOAD_MEMORY: statistics.median(sizes),
            FIRST: added_seconds(kernel, profiler, SHORT, rounds=1),
            LATER: added_seconds(kernel, profiler, SHORT, rounds=5),
            DIAGNOSIS: added_seconds(kernel, profiler, cells.GRAPH_LEAK, rounds=3),
        }


def waits() -> list[Row]:
    # pip compiles what it installs, but not a checkout, which may also be barred from caching its bytecode.
    compileall.compile_dir(Path(jupyter_memlens.__file__).parent, quiet=1)
    return side_by_side(TARGETS, figures)
