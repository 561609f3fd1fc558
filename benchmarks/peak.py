"""CPU time of 50 training steps under `%%memlens --peak` and under torch's MemTracker, over the time with neither.

As in overhead.py, two kernels run at the same time on the same core, and swap roles each round.
"""

from __future__ import annotations

import statistics
from concurrent.futures import ThreadPoolExecutor

from harness import MEMLENS, Kernel, Row
from overhead import ONE_CORE, cpu_seconds

SETUP = """
import os, resource, torch, torch.nn.functional as F
from torch import nn
from torch.distributed._tools.mem_tracker import MemTracker
torch.set_num_threads(1)
layers = [nn.TransformerEncoderLayer(128, 4, 512, batch_first=True) for _ in range(3)]
model = nn.Sequential(nn.Embedding(1000, 128), *layers, nn.Linear(128, 1000))
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randint(1000, (8, 64))
def step():
    optimizer.zero_grad()
    F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
    optimizer.step()
step()
"""
PLAIN = "for _ in range(50):\n    step()"
# MemTracker refuses a second step unless its figures by module are reset.
TRACKED = """
tracker = MemTracker()
tracker.track_external(model, optimizer)
with tracker:
    for _ in range(50):
        step()
        tracker.reset_mod_stats()
"""
DEEP_SETUP = """
deep = nn.Sequential(*(layer for _ in range(1000) for layer in (nn.Linear(64, 64), nn.Tanh())))
inputs = torch.randn(32, 64)
deep(inputs).sum().backward()
"""
DEEP = "for _ in range(50):\n    deep(inputs).sum().backward()"
CELLS = {  # label: set-up, cell, the same without a profiler, highest ratio allowed
    "`%%memlens --peak`": ("", f"{MEMLENS.magic} --peak\n{PLAIN}", PLAIN, 1.10),
    "`%%memlens` alone": ("", f"{MEMLENS.magic}\n{PLAIN}", PLAIN, None),
    "torch's `MemTracker`": ("", TRACKED, PLAIN, None),
    "`%%memlens --peak` on 2,000 tiny layers": (DEEP_SETUP, f"{MEMLENS.magic} --peak\n{DEEP}", DEEP, 1.10),
}


def beside_mem_tracker() -> list[Row]:
    rows = []
    with Kernel() as one, Kernel() as other, ThreadPoolExecutor(2) as pool:
        list(pool.map(Kernel.run, (one, other), [f"{MEMLENS.load}{SETUP}{ONE_CORE}"] * 2))
        for label, (setup, *cells, at_most) in CELLS.items():
            list(pool.map(Kernel.run, (one, other), [setup] * 2))
            pairs = [tuple(pool.map(cpu_seconds, order, cells)) for order in [(one, other), (other, one)] * 2]
            rows.append(Row(label, "{:.2f}x", statistics.median(watched / plain for watched, plain in pairs), at_most))
    return rows
