"""What `memlens run` costs a script, and what the magic and the command cost healthy DataLoader workers.

As in overhead.py, the profiled and the plain run go at the same time on one core. The time is that of the process and
its workers, from the end of the script's set-up until the report has been written.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import MEMLENS, Row
from overhead import CPU, LOOPS, SETUP, WORK, ratios

_ROUNDS = 3
_COMMAND = ("-m", "jupyter_memlens", "run")
_WORKERS = """
import numpy as np
class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 4000
    def __getitem__(self, index):
        image = np.random.default_rng(index).random((3, 128, 128), dtype=np.float32)
        return torch.from_numpy(image[0, 0, :64] - image.mean()), index % 10
def epochs(count, **options):
    loader = torch.utils.data.DataLoader(Images(), 32, num_workers=2, multiprocessing_context="fork", **options)
    for epoch in range(count):
        for x, y in loader:
            opt.zero_grad(); F.cross_entropy(net(x), y).backward(); opt.step()
"""
_WITH_WORKERS = {"new workers each epoch": "epochs(6)", "persistent workers": "epochs(6, persistent_workers=True)"}
_WORKERS_AT_MOST = 1.10  # as for any loop in called code


def _cpu_seconds(setup: str, work: str) -> list[tuple[float, float]]:
    """With the command and without it, for each round."""
    timing = f"import atexit, resource\natexit.register(lambda before: print({CPU} - before), {CPU})"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "loops.py").write_text(LOOPS)
        Path(folder, "train.py").write_text(f"{setup}\n{timing}\n{work}\n")
        return [_one_round(folder) for _ in range(_ROUNDS)]


def _one_round(folder: str) -> tuple[float, float]:
    profiled, plain = (_start(folder, *launcher, "train.py") for launcher in (_COMMAND, ()))
    return float(profiled.communicate()[0]), float(plain.communicate()[0])


def _start(folder: str, *arguments: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"MEMLENS_JOURNAL_DIR": os.path.join(folder, "journals")},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]),
    )


def _ratio(setup: str, work: str) -> float:
    return statistics.median(profiled / plain for profiled, plain in _cpu_seconds(setup, work))


def on_scripts() -> list[Row]:
    rows = [Row(label, "{:.2f}x", _ratio(SETUP, work), at_most) for label, (work, at_most) in WORK.items()]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text("import atexit, time\natexit.register(lambda: print(time.process_time()))")
        extra = statistics.median(profiled - plain for profiled, plain in (_one_round(folder) for _ in range(_ROUNDS)))
    return [*rows, Row("extra CPU time for an empty script", "{:.2f} s", extra)]


def on_healthy_workers() -> list[Row]:
    in_cells = ratios(MEMLENS, _WORKERS, _WITH_WORKERS)
    in_scripts = {label: _ratio(SETUP + _WORKERS, work) for label, work in _WITH_WORKERS.items()}
    return [
        Row(f"{label}, {way}", "{:.2f}x", ratio, _WORKERS_AT_MOST)
        for way, found in {"`%%memlens`": in_cells, "`memlens run`": in_scripts}.items()
        for label, ratio in found.items()
    ]
