"""Long runs, many cells, big heaps and deep graphs."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager

from harness import MEMLENS, Json, Kernel, Row, cells, megabytes, proc_folder, profiled

ITERATIONS = 30_000_000
SETTLE = "import gc, psutil\ngc.collect()\npsutil.heap_trim()"
SECONDS, KILOBYTES, MEGABYTES, COUNT = "{:.2f} s", "{:.1f} kB", "{:.1f} MB", "{:,.0f}"


@contextmanager
def notebook(setup: str = "") -> Iterator[Kernel]:
    with Kernel() as kernel:
        kernel.run(f"{MEMLENS.load}\n{setup}")
        yield kernel


def kilobytes(message: Json) -> float:
    return (len(json.dumps(message["content"])) + sum(map(len, message["buffers"]))) / 1000


def settled_megabytes(kernel: Kernel) -> float:
    kernel.run(SETTLE)
    return megabytes(kernel)


def long_run() -> Iterator[Row]:
    with notebook() as kernel:
        kernel.run(profiled("import time\ntime.sleep(1)"))  # the first view of a kernel also carries BokehJS
        outcome = kernel.run(profiled(f"s = 0\nfor i in range({ITERATIONS}):\n    s += i * i % 7"))
        report = kernel.report()
    sent = [message for message in outcome.messages if message["msg_type"] in ("comm_msg", "update_display_data")]
    *updates, _ = map(kilobytes, sent)
    half = len(updates) // 2
    yield Row("30 million iterations: error of the count", COUNT, abs(report["iterations"] - ITERATIONS), 0)
    yield Row("30 million iterations: rows of the timeline", COUNT, len(report["timeline"]["x"]))
    yield Row("30 million iterations: final output", KILOBYTES, len(json.dumps(outcome.displays[-1])) / 1000, 200)
    yield Row("30 million iterations: largest update, first half", KILOBYTES, max(updates[:half], default=0))
    yield Row("30 million iterations: largest update, second half", KILOBYTES, max(updates[half:], default=0))


def many_cells() -> Iterator[Row]:
    with Kernel() as kernel:
        kernel.run(f"import numpy as np\n{cells.LEAK}del kept")
        before = settled_megabytes(kernel)
        kernel.run(MEMLENS.load)
        for _ in range(25):
            kernel.run(profiled(cells.HEALTHY))
            kernel.run(profiled(cells.LEAK))
            kernel.run("del kept")
        yield Row("own memory after 50 profiled cells", MEGABYTES, settled_megabytes(kernel) - before, 20)


def big_heap(millions: int) -> Iterator[Row]:
    """Half of the objects are lists and half are floats. A pile of graphs is made last, for the scan to find."""
    heap = f"heap = [[float(i)] for i in range({millions * 500_000})]\n"
    with notebook(cells.TORCH_SETUP + heap + cells.GRAPH_LEAK) as kernel:
        before, resident = settled_megabytes(kernel), megabytes(kernel, "VmRSS")
        proc_folder(kernel).joinpath("clear_refs").write_text("5")  # restarts the high-water mark
        seconds = kernel.run("found = __import__('jupyter_memlens').scan()").seconds
        peak, kept = megabytes(kernel, "VmHWM") - resident, megabytes(kernel) - before
        report = kernel.report("found")
    label = f"scan of {millions} million objects"
    yield Row(f"{label}: time", SECONDS, seconds)
    yield Row(f"{label}: peak working memory", MEGABYTES, peak)
    yield Row(f"{label}: memory not given back", MEGABYTES, kept, 20)
    yield Row(f"{label}: piles of graphs missed", COUNT, cells.holder(report) != "scores[*]", 0)
    yield Row(f"{label}: notes, such as of a spent budget", COUNT, len(report["notes"]))


def deep_chain() -> Iterator[Row]:
    chain = "total = 0\nfor i in range(1_000_000):\n    total = total + loss"
    with notebook("import torch\nloss = torch.ones((), requires_grad=True)") as kernel:
        plain = kernel.run(chain).seconds
        kernel.run("del total")
        yield Row("million-node chain: added by profiling", SECONDS, kernel.run(profiled(chain)).seconds - plain)
        scans = [kernel.run("%memlens scan").seconds for _ in range(3)]
        yield Row("million-node chain: slowest of three scans", SECONDS, max(scans))
        yield Row("million-node chain: deleted, with the kernel alive", SECONDS, kernel.run("del total").seconds)


def limits() -> Iterator[Row]:
    for rows in (long_run(), many_cells(), big_heap(1), big_heap(10), deep_chain()):
        yield from rows
