"""Records what a real CUDA card says and does, so that tests can replay it on any machine.

    python tests/gpu/record.py NAME.json

Each recording is made in a process of its own, so its libraries start cold, as a user's do.
"""

import dataclasses
import gc
import json
import multiprocessing
import os
import sys
from pathlib import Path
from unittest import mock

import torch
from step_models import ConvNet, Decoder, Deep, Transformer, Wide, train

import jupyter_memlens
from jupyter_memlens._record import recorder

ROOM = 4 * 10**9
ALLOCATORS = ("backend:native", "expandable_segments:True", "backend:cudaMallocAsync")
STEPS = {  # the model, the batch size, and whether it runs under autocast
    "transformer": (Transformer, 256, False),
    "decoder, autocast": (Decoder, 512, True),
    "conv net": (ConvNet, 512, False),
    "wide": (lambda: Wide(32), 64, False),
    "decoder that runs out": (Decoder, 6000, False),
    "large vocabulary that runs out": (lambda: Decoder(8000), 6000, False),
    "transformer that runs out, autocast": (lambda: Transformer(widths=[256] * 6), 9000, True),
    "deep net that runs out": (Deep, 20_000, False),
}
LOOPS = ("graphs are kept", "nothing is kept", "inputs grow")


def limit_room():
    torch.cuda.set_per_process_memory_fraction(ROOM / torch.cuda.get_device_properties(0).total_memory)


def evidence_of(function, **options):
    """Runs `function` under the profiler, and returns the evidence that the report was made from."""
    with mock.patch.object(recorder, "diagnose", wraps=recorder.diagnose) as diagnose:
        try:
            with jupyter_memlens.record(**options) as run:
                function(run)
        except torch.OutOfMemoryError:
            pass
    return diagnose.call_args.args[0]


def record_refusal(allocator, is_capped):
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = allocator
    kept = torch.ones(10**9, dtype=torch.uint8, device="cuda")
    requested = ROOM if is_capped else 200 * 10**9
    if is_capped:
        limit_room()
    try:
        torch.empty(requested, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError as error:
        stats = torch.cuda.memory_stats_as_nested_dict(0)
        return {
            "allocator": allocator,
            "allowed": ROOM if is_capped else None,
            "kept": kept.nbytes,
            "requested": requested,
            "text": str(error),
            "stats": {name: stats[name] for name in stats if name.endswith("_bytes")},
        }
    raise AssertionError("the allocation was meant to fail")


def record_step(name):
    make_model, size, autocast = STEPS[name]
    limit_room()
    model = make_model().cuda()
    optimizer = torch.optim.Adam(model.parameters())
    evidence = evidence_of(lambda run: train(model, optimizer, size, 2, autocast), peak=True)
    peak = None if evidence.shortage else torch.cuda.max_memory_allocated()

    def fits(size):
        optimizer.zero_grad()
        gc.collect()
        torch.cuda.empty_cache()
        try:
            train(model, optimizer, size, 3, autocast)
        except torch.OutOfMemoryError:
            return False
        return True

    fitting, too_large = 1, 40_000
    while too_large > 1.01 * fitting + 1:
        middle = (fitting + too_large) // 2
        fitting, too_large = (middle, too_large) if fits(middle) else (fitting, middle)
    parts = [dataclasses.asdict(each) for each in evidence.step_parts]
    return {"name": name, "parts": parts, "peak": peak, "largest_batch": fitting}


def record_loop(name):
    limit_room()
    model, kept = ConvNet().cuda(), []

    def loop(run):
        for step in run.track(range(40)):
            inputs, _ = model.batch(100 + 20 * step if name == "inputs grow" else 100, "cuda")
            kept.append(model(inputs).sum() if name == "graphs are kept" else model(inputs).sum().item())

    rows = evidence_of(loop).rows
    readings = [row.reading._replace(devices=dict(row.reading.devices))._asdict() for row in rows]
    return {"name": name, "rows": [[row.x, row.seconds, reading] for row, reading in zip(rows, readings, strict=True)]}


def main():
    with multiprocessing.get_context("spawn").Pool(8, maxtasksperchild=1) as pool:
        jobs = {
            "refusals": pool.starmap_async(record_refusal, [(a, c) for a in ALLOCATORS for c in (False, True)], 1),
            "steps": pool.map_async(record_step, STEPS, 1),
            "loops": pool.map_async(record_loop, LOOPS, 1),
        }
        recorded = {name: job.get() for name, job in jobs.items()}
    card = torch.cuda.get_device_properties(0)
    about = {"card": card.name, "total": card.total_memory, "torch": torch.__version__}
    Path(sys.argv[1]).write_text(json.dumps(about | recorded, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
