"""CPU time of a whole cell with a magic, over that of the same cell without it.

A shared machine's speed drifts by tens of percent between runs, so two kernels run at the same time on the same core,
and swap roles each round. Work that a profiler does by the wall clock counts double this way.
"""

from __future__ import annotations

import statistics
from concurrent.futures import ThreadPoolExecutor

from harness import MEMLENS, Kernel, Profiler, Row, side_by_side
from workloads import FRAMEWORKS, Workload

STEP = "opt.zero_grad(); loss = F.cross_entropy(net(x), y); loss.backward(); opt.step()"
LOOPS = f"import torch.nn.functional as F\ndef fit(net, opt, x, y, n):\n    for _ in range(n):\n        {STEP}\n"
SETUP = """
import os, resource, torch, torch.nn.functional as F, loops
from torch import nn
torch.set_num_threads(1)
net = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
opt = torch.optim.SGD(net.parameters(), lr=1e-4)
x, y = torch.randn(32, 64), torch.randint(10, (32,))
loops.fit(net, opt, x, y, 50)
"""
ONE_CORE = """
for thread in os.listdir("/proc/self/task"):
    os.sched_setaffinity(int(thread), [min(os.sched_getaffinity(0))])
"""
# Leaves 200,000 free chunks, which malloc's statistics walk one by one.
FRAGMENT = "blocks = [bytes(600 + i % 7 * 100) for i in range(400_000)]\ndel blocks[::2]"
CPU = "sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))"

WORK = {  # label: cell, highest ratio allowed
    "training loop": (f"for _ in range(6000):\n    {STEP}", 1.05),
    "the same loop inside an imported fit()": ("loops.fit(net, opt, x, y, 6000)", 1.10),
    "pure Python for": ("s = 0\nfor i in range(12_000_000):\n    s += i * i % 7", 1.20),
    "pure Python while": ("s = i = 0\nwhile i < 12_000_000:\n    s += i * i % 7\n    i += 1", 1.50),
}
IDLE, IDLE_SECONDS = "for _ in range(200):\n    time.sleep(0.1)", 20
IDLE_LABEL = "200 x `sleep(0.1)`, torch imported"


def cpu_seconds(kernel: Kernel, code: str) -> float:
    before = kernel.value(CPU)
    kernel.run(code)
    return kernel.value(CPU) - before


def ratios(profiler: Profiler, setup: str, cells: dict[str, str]) -> dict[str, float]:
    swaps = 2 if profiler is MEMLENS else 1  # the peers have no target that needs the precision
    files, found = {"loops.py": LOOPS}, {}
    with Kernel(files) as one, Kernel(files) as other, ThreadPoolExecutor(2) as pool:
        list(pool.map(Kernel.run, (one, other), [f"{profiler.load}{SETUP}{setup}{ONE_CORE}"] * 2))
        for label, cell in cells.items():
            orders = [(one, other), (other, one)] * swaps
            pairs = [tuple(pool.map(cpu_seconds, order, (f"{profiler.magic}\n{cell}", cell))) for order in orders]
            found[label] = statistics.median(profiled / plain for profiled, plain in pairs)
    return found


def on_ordinary_heap() -> list[Row]:
    return _rows("")


def on_fragmented_heap() -> list[Row]:
    return _rows(FRAGMENT)


def _rows(heap: str) -> list[Row]:
    targets = {label: ("{:.2f}x", at_most) for label, (_, at_most) in WORK.items()}
    cells = {label: cell for label, (cell, _) in WORK.items()}
    return side_by_side(targets, lambda profiler: ratios(profiler, heap, cells))


def on_frameworks() -> list[Row]:
    return [row for label, workload in FRAMEWORKS.items() for row in _framework_rows(label, workload)]


def _framework_rows(label: str, workload: Workload) -> list[Row]:
    warmed_up = f"{workload.setup}\n{workload.cell}"
    targets = {label: ("{:.2f}x", 1.10)}
    return side_by_side(targets, lambda profiler: ratios(profiler, warmed_up, {label: workload.cell}))


def while_idle() -> list[Row]:
    def share_of_a_core(profiler: Profiler) -> dict[str, float]:
        with Kernel({"loops.py": LOOPS}) as kernel:
            kernel.run(f"{profiler.load}{SETUP}import time")
            extra = cpu_seconds(kernel, f"{profiler.magic}\n{IDLE}") - cpu_seconds(kernel, IDLE)
        return {IDLE_LABEL: extra / IDLE_SECONDS}

    return side_by_side({IDLE_LABEL: ("{:.1%}", 0.01)}, share_of_a_core)
