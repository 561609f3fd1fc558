"""Saves the recordings of the kinds of run that no leak case has. Give parts of names to save only some.

python tests/snapshots/record.py
"""

import gzip
import re
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from support.kernel import Kernel, profiled

FOLDER = Path(__file__).parent / "recordings"
GPU_TESTS = Path(__file__).parent.parent / "gpu"
NUMPY = "import numpy as np, psutil"
TORCH = "import psutil, torch\nfrom step_models import *\ntorch.set_num_threads(1)"
MODEL = "model = Transformer(widths=[256] * 6)\noptimizer = torch.optim.Adam(model.parameters())"
SMALL_GPU = """
    import stand_in
    stand_in.install(stand_in.build({scratch!r}))
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(100e6 / total)
"""
LANGUAGE_MODEL = """
    from transformers import LlamaConfig, LlamaForCausalLM
    sizes = dict(hidden_size=256, intermediate_size=512, num_hidden_layers=4, num_attention_heads=4)
    model = LlamaForCausalLM(LlamaConfig(vocab_size=2000, pad_token_id=0, eos_token_id=None, **sizes)).eval()
    prompts = torch.randint(1, 2000, (64, 16))
"""
RERUN = """
    for step in range(40):
        if step == 0:
            frames = []
        frames.append(np.ones(250_000))
"""
EVALUATION = "history = []\nfor step in range(60):\n    loss = net(x).square().mean()\n    history.append(loss)"
NET = "net = torch.nn.Sequential(torch.nn.Linear(16, 512), torch.nn.Tanh())\nx = torch.randn(800, 16)"
# The cells before it, the profiled cell, and its flags. {limit} is 300 MB above what the kernel holds.
RUNS = {
    "before-the-fix": ([TORCH, NET], EVALUATION, ""),
    "after-the-fix": ([TORCH, NET], EVALUATION.replace("(loss)", "(loss.detach())"), ""),
    "no-loop": ([NUMPY], "raw = np.ones(30_000_000)\nmeans = (raw * 2)[::3].copy()\ndel raw", ""),
    "no-loop-and-no-change": ([NUMPY], "total = np.ones(1000).sum()", ""),
    "too-few-iterations": ([NUMPY], "for fold in range(3):\n    score = np.ones(5_000_000).sum()", ""),
    "rerun-that-first-frees": ([NUMPY, "frames = [np.ones(250_000) for _ in range(100)]"], RERUN, ""),
    "error": ([NUMPY], "kept = []\nfor i in range(60):\n    kept.append(np.ones(250_000) * (1 / (40 - i)))", ""),
    "leak-stopped-at-limit": ([NUMPY], "kept = []\nwhile True:\n    kept.append(np.ones(500_000))", "--limit {limit}"),
    "training-step": ([TORCH, MODEL], "train(model, optimizer, 32, 12)", "--peak --limit {limit}"),
    "step-stopped-at-limit": ([TORCH, MODEL], "train(model, optimizer, 600, 2)", "--peak --limit {limit}"),
    "generation": ([TORCH, LANGUAGE_MODEL], "text = model.generate(prompts, max_new_tokens=60)", "--peak"),
    "gpu-out-of-memory": ([TORCH, SMALL_GPU, MODEL], "train(model, optimizer, 100, 5)", ""),
}


def save(name):
    earlier_cells, cell, flags = RUNS[name]
    with (
        Kernel(env={"MEMLENS_DEBUG": "1", "PYTHONPATH": str(GPU_TESTS)}) as kernel,
        tempfile.TemporaryDirectory() as scratch,
    ):
        kernel.run("%load_ext jupyter_memlens")
        for earlier in earlier_cells:
            kernel.run(earlier.replace("{scratch!r}", repr(scratch)))
        megabytes = kernel.value("psutil.Process().memory_full_info().uss") // 10**8 * 100 + 300
        log = kernel.attempt(profiled(cell, flags.format(limit=f"{megabytes}MB"))).stream("stderr")
        path = Path(re.search(r"the recording is in (.+)", log)[1].strip())
        text = path.read_text()
        path.unlink()
        for folder, alias in {
            GPU_TESTS.resolve(): "/project",
            kernel.folder: "/notebook",
            sys.prefix: "/environment",
        }.items():
            text = text.replace(str(folder), alias)
    (FOLDER / f"{name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    print(name, flush=True)


if __name__ == "__main__":
    for name in RUNS:
        if any(part in name for part in sys.argv[1:] or [""]):
            save(name)
