"""A report of every kind of run, each made from a saved recording."""

import gzip
from dataclasses import replace
from pathlib import Path

from jupyter_memlens._diagnose.verdict import diagnose
from jupyter_memlens._report.comparison import compare_runs
from jupyter_memlens._report.storage.recordings import recording_from_json
from support.cases import recording_path

FOLDER = Path(__file__).parent.parent / "snapshots" / "recordings"
CASES = {
    "graph": "core-train-and-test",
    "graph-summed": "running-loss-after-backward",
    "graph-needed-by-backward": "own-summed-losses-backward-later",
    "graph-with-no-holder": "autograd-function-two-outputs-on-ctx",
    "objects": "own-parsed-records-kept",
    "objects-concatenated": "own-np-append",
    "objects-slices": "numpy-view-pins-base",
    "objects-in-a-library": "figures-not-closed",
    "several-causes": "own-several-causes",
    "native": "core-native-solver",
    "recompilation": "jax-jit-for-each-shape",
    "workers": "dataloader-worker-copy-on-write",
    "cycles": "cycles-hold-arrays",
    "allocator": "heap-fragmentation",
    "file-backed": "core-lmdb-cursor",
    "input-size": "core-box-outliers",
    "bounded": "replay-buffer-fills",
    "flat": "own-healthy-training-with-history",
    "inner-loop": "epoch-history-nested-loops",
    "library-loop": "lightning-validation-outputs",
}
PATHS = {kind: recording_path(case) for kind, case in CASES.items()}
PATHS |= {path.name.removesuffix(".json.gz"): path for path in sorted(FOLDER.glob("*.json.gz"))}


def recording_of(kind):
    return recording_from_json(gzip.decompress(PATHS[kind].read_bytes()).decode())


def compared(before, after):
    return compare_runs([replace(replayed(before), name="before"), replace(replayed(after), name="after")])


DERIVED = {
    "still-running": lambda: diagnose(replace(recording_of("graph"), status="running")),
    "fix-worked": lambda: compared("before-the-fix", "after-the-fix"),
    "fix-changed-nothing": lambda: compared("before-the-fix", "before-the-fix"),
    "comparison-of-other-loops": lambda: compared("graph", "flat"),
}
KINDS = [*PATHS, *DERIVED]


def replayed(kind):
    return DERIVED[kind]() if kind in DERIVED else diagnose(recording_of(kind))
