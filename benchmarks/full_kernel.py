"""What unrelated data in the kernel costs a diagnosis, and what `top` and `auto` cost."""

from __future__ import annotations

import statistics
from collections.abc import Iterator

import psutil
from harness import Kernel, Row, cells, megabytes, proc_folder, profiled
from scale import COUNT, MEGABYTES, SECONDS, notebook, settled_megabytes

RATIO = "{:.2f}x"
FEW, MANY = 500_000, 5_000_000
HELD = "kept = []\nfor i in range(60):\n    kept.append(np.ones(125_000))\n    time.sleep(0.005)"
NATIVE = "for i in range(60):\n    ctypes.memset(malloc(1_000_000), 1, 1_000_000)\n    time.sleep(0.005)"
SETUP = """
import ctypes, time, numpy as np, jupyter_memlens
malloc = ctypes.CDLL(None).malloc
malloc.restype = ctypes.c_void_p
"""


def unrelated(lists: int) -> str:
    return f"{SETUP}\nunrelated = [[i] for i in range({lists})]"


def cost_of(kernel: Kernel, code: str) -> tuple[float, float]:
    """Seconds, and the megabytes by which the kernel's peak passed what it holds afterwards."""
    settled_megabytes(kernel)
    proc_folder(kernel).joinpath("clear_refs").write_text("5")  # restarts the high-water mark
    seconds = kernel.run(code).seconds
    peak = megabytes(kernel, "VmHWM")
    settled_megabytes(kernel)
    return seconds, peak - megabytes(kernel, "VmRSS")


def diagnosis(cell: str, lists: int, cause: str) -> tuple[float, float, bool]:
    with notebook(unrelated(lists)) as kernel:
        seconds, peak = cost_of(kernel, profiled(cell))
        return seconds, peak, cells.verdict(kernel.report()) != (True, cause)


def leaks_beside_unrelated_data() -> Iterator[Row]:
    for name, cell, cause, most in (("held by a variable", HELD, "objects", 2), ("native", NATIVE, "native", None)):
        few, _, _ = diagnosis(cell, FEW, cause)
        many, peak, is_wrong = diagnosis(cell, MANY, cause)
        yield Row(f"60 MB leak, {name}, beside 5 million lists: time", SECONDS, many)
        yield Row(f"60 MB leak, {name}: that over the time beside 0.5 million", RATIO, many / few, most)
        yield Row(f"60 MB leak, {name}, beside 5 million lists: own peak", MEGABYTES, peak, 100)
        yield Row(f"60 MB leak, {name}, beside 5 million lists: wrong verdicts", COUNT, is_wrong, 0)


def top_and_why() -> Iterator[Row]:
    with notebook(unrelated(FEW)) as kernel:
        few, _ = cost_of(kernel, "%memlens top")
        pympler, _ = cost_of(kernel, "from pympler.asizeof import asizeof\nasizeof(unrelated);")
    yield Row("`top` of 0.5 million lists: time", SECONDS, few)
    yield Row("that over the time of pympler's `asizeof`", RATIO, few / pympler, 1)
    with notebook(unrelated(MANY)) as kernel:
        many, peak = cost_of(kernel, "%memlens top")
        yield Row("`top` of 5 million lists: time an object, over that of 0.5 million", RATIO, many / few / 10, 1.5)
        yield Row("`top` of 5 million lists: own peak", MEGABYTES, peak, 100)
        kernel.run("data = np.ones(10_000_000)\nunrelated[-1].append(data)")
        yield Row("`why` through 5 million lists: own peak", MEGABYTES, cost_of(kernel, "%memlens why data")[1], 100)
        kernel.run("copy = list(unrelated)")
        yield Row("`top` of 5 million shared lists: own peak", MEGABYTES, cost_of(kernel, "%memlens top")[1], 100)
        yield Row("`scan` of them: own peak", MEGABYTES, cost_of(kernel, "%memlens scan")[1], 100)
        kernel.run("table = dict(enumerate(unrelated))\ndel unrelated, copy")
        yield Row("`why` through a dict of them: own peak", MEGABYTES, cost_of(kernel, "%memlens why data")[1], 100)


def tiny_cells(kernel: Kernel) -> tuple[float, int]:
    """The kernel's CPU time, and how many outputs there were."""
    process = psutil.Process(kernel.manager.provisioner.pid)
    before = sum(process.cpu_times()[:2])
    outputs = sum(len(kernel.run("x = 1").contents("stream", "display_data")) for _ in range(200))
    return sum(process.cpu_times()[:2]) - before, outputs


def under_auto() -> Iterator[Row]:
    ratios, outputs = [], 0
    with notebook(unrelated(FEW)) as kernel:
        for _ in range(5):
            plain, _ = tiny_cells(kernel)
            kernel.run("%memlens auto on")
            watched, shown = tiny_cells(kernel)
            kernel.run("%memlens auto off")
            ratios.append(watched / plain)
            outputs += shown
    yield Row("tiny cell under `auto`, a million objects: CPU time", RATIO, statistics.median(ratios), 2)
    yield Row("tiny cell under `auto`: outputs", COUNT, outputs, 0)


def costs() -> Iterator[Row]:
    for rows in (leaks_beside_unrelated_data(), top_and_why(), under_auto()):
        yield from rows
